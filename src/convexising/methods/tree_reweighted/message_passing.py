"""Tree-reweighted belief propagation, with conditional-gradient steps on the edge weights."""

import numpy as np

from convexising.core.arrays import Floats, Ints
from convexising.core.compiled import kernel
from convexising.core.errors import InputError, NotApplicableError
from convexising.core.model import IsingModel
from convexising.core.progress import out_of_time
from convexising.graphs.forests import Mixture, heaviest_forest
from convexising.methods.choices import MessagePassing
from convexising.methods.fixed_point.sweeper import Sweeper, settle, sweep_limit, without_progress
from convexising.methods.tree_reweighted.solution import Solution, proportional_mixture
from convexising.proofs.pair_tables import (
    FIRST,
    SECOND,
    arc_weights,
    at_spins,
    dual_value,
    edge_surplus,
    entropies,
    feasible_moments,
    primal_value,
    root_weights,
)
from convexising.relaxations.fixed_point.bethe_objective import pair_message
from convexising.relaxations.tree_reweighted.edge_weights import GivenWeights
from convexising.relaxations.tree_reweighted.moments import moments_of

_FIRST_FORESTS = 8
_MOST_FORESTS = 200
_SWEEPS_FOR_A_FOREST = 5
_PATIENCE = 3000

_pair_message = kernel(pair_message)


@kernel
def _sweep(
    starts: Ints,
    slots: Ints,
    h: Floats,
    couplings: Floats,
    weights: Floats,
    damping: float,
    old: Floats,
    new: Floats,
    spins: Ints,
    sweeps: int,
) -> None:
    """Slot e holds the field that edge e sends to its first spin, and slot m + e that to its second."""
    m = len(couplings)
    for _ in range(sweeps):
        for spin in spins:
            total = h[spin]
            for k in range(starts[spin], starts[spin + 1]):
                total += weights[slots[k] % m] * old[slots[k]]
            for k in range(starts[spin], starts[spin + 1]):
                edge, opposite = slots[k] % m, (slots[k] + m) % (2 * m)
                sent = _pair_message(total - old[slots[k]], couplings[edge] / weights[edge])
                new[opposite] = damping * old[opposite] + (1 - damping) * sent
        old, new = new, old


class _Messages(Sweeper):
    def __init__(self, model: IsingModel, method: MessagePassing, arcs: Floats) -> None:
        self._model, self.arcs, self._damping = model, arcs, float(method.damping)
        owners = model.edges.T.ravel()
        self._slots = np.argsort(owners, kind="stable")
        self._starts = np.searchsorted(owners[self._slots], np.arange(model.n + 1))
        with np.errstate(divide="ignore"):
            cavities = np.arctanh(_start(model, method))
        received = pair_message(np.roll(cavities, model.m), np.tile(model.couplings, 2))
        super().__init__(received, np.arange(model.n), method.schedule != "parallel", 100.0 * model.m)

    def _update(self, old: Floats, new: Floats, spins: Ints, sweeps: int) -> None:
        terms = self._model.h, self._model.couplings, self.arcs.sum(axis=0)
        _sweep(self._starts, self._slots, *terms, self._damping, old, new, spins, sweeps)

    def point(self) -> Floats:
        return self._state

    def solution(self, mixture: Mixture) -> Solution:
        model, weights, received = self._model, self.arcs.sum(axis=0), self._state.reshape(2, -1)
        totals = model.h + at_spins(model, weights * received)
        cavities = totals[model.edges.T] - received
        logs = model.couplings / weights * FIRST * SECOND + cavities[0] * FIRST + cavities[1] * SECOND
        tables = np.exp(logs - logs.max(axis=(0, 1)))
        correlations = moments_of(tables)[2] / tables.sum(axis=(0, 1))
        shifts = moments_of(edge_surplus(model.couplings, self.arcs, logs))[:2] / 4
        upper = dual_value(model, self.arcs, logs, shifts, root_weights(model, self.arcs))
        return Solution(
            mixture, self.arcs, logs, shifts, upper, *feasible_moments(model, np.tanh(totals), correlations)
        )


def _start(model: IsingModel, method: MessagePassing) -> Floats:
    if method.start == "random":
        return np.random.default_rng(method.seed).uniform(-1, 1, 2 * model.m)
    if isinstance(method.start, str):
        # The fixed point is unique, and without fields it is zero, which sweeps from ones reach very slowly.
        return np.full(2 * model.m, float(method.start == "ones" and method.fixes_steps))
    if np.size(method.start) != 2 * model.m:
        raise InputError(f"start has {np.size(method.start)} values for {2 * model.m} directed edges")
    return np.array(method.start)


def pass_messages(
    model: IsingModel, given: GivenWeights | None, method: MessagePassing, forests: int
) -> Solution:
    mixture = given.mixture if given else proportional_mixture(model, _FIRST_FORESTS, cover=True)
    arcs = given.arcs(model) if given else arc_weights(model.edges, *mixture)
    if len(bare := np.flatnonzero(arcs.sum(axis=0) < 1e-12)):
        a, b = (model.labels[spin] for spin in model.edges[bare[0]])
        raise NotApplicableError(
            f"messages need a weight on every edge, but {a}–{b} has none; use InteriorPoint"
        )
    messages = _Messages(model, method, arcs)
    values: list[float] = []

    def record() -> None:
        values.append(model.constant + messages.solution(mixture).upper)

    observe = record if method.history else None
    if observe:
        observe()
    most = sweep_limit(messages) if method.sweeps is None else method.sweeps
    done, count = 0, max(len(mixture.shares), _FIRST_FORESTS)
    for _ in range(
        0 if given or not model.m else min(forests, _MOST_FORESTS, most // (2 * _SWEEPS_FOR_A_FOREST))
    ):
        done += settle(
            messages, method.tolerance, _SWEEPS_FOR_A_FOREST, stop_early=False, observe=observe
        ).sweeps
        if out_of_time():
            break
        reached, count = messages.solution(mixture), count + 1
        best = heaviest_forest(model.n, model.edges, entropies(model, reached.means, reached.correlations)[1])
        mixture = mixture.towards(Mixture(best[None], np.ones(1)), 1 / count)
        messages.arcs = arc_weights(model.edges, *mixture)
    early = not method.fixes_steps
    give_up = without_progress(_PATIENCE) if early else None
    run = settle(messages, method.tolerance, most - done, stop_early=early, give_up=give_up, observe=observe)
    reached = messages.solution(mixture)
    gap = reached.upper - primal_value(model, reached.means, reached.correlations, reached.arcs.sum(axis=0))
    return reached._replace(
        steps=done + run.sweeps,
        # On a cold model, messages may go on drifting in ways that change no table.
        converged=run.converged or gap <= method.tolerance * (1 + reached.upper),
        history=np.array(values) if observe else None,
    )
