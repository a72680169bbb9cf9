"""Structured mean field on blocks that are as wide as the time and the memory allow."""

import math
import time
from dataclasses import dataclass

import numpy as np

from convexising.core.arrays import Flags, Floats, Ints
from convexising.core.errors import ConvergenceError
from convexising.core.model import IsingModel
from convexising.core.progress import out_of_time, seconds_left, time_limit
from convexising.graphs import orders
from convexising.methods.lower_bounds.block_ascent import BlockAscent
from convexising.methods.lower_bounds.mean_field import MeanFieldSearch
from convexising.methods.lower_bounds.partition import CORE, Effort, Plan, make_plan
from convexising.methods.prover import Prover
from convexising.proofs.claim import Claim
from convexising.proofs.claims.split import Split
from convexising.proofs.submodels import clampings

_SECONDS_PER_LINK = 3e-6  # the least for one plan, its ascent and its check
_SECONDS_PER_ENTRY = 7e-8  # for a few sweeps and the check
_BYTES_PER_ENTRY = 40
_BYTES_PER_LINK = 500
_MOST_NEW_TERMS = 3e5
_MOST_SWEEPS = 12
_MOST_PLANS = 40
_PLANNING_SHARE = 0.4


@dataclass
class _Style:
    """One way to start a partition, and the number of blocks to try with it next."""

    line: Ints | None  # blocks are slabs along this order of the spins, or else scattered
    count: float = 8.0
    step: float = 1.5
    direction: int = -1
    loss: float = math.inf

    def start(self, n: int, rng: np.random.Generator) -> tuple[Ints, float]:
        count = min(round(self.count), n)
        if self.line is None:
            return rng.permutation(n) % count, 1.5
        return np.argsort(self.line) * count // n, 0.2

    def move(self, direction: int) -> None:
        self.step = min(self.step**1.5, 3.0) if direction == self.direction else max(self.step**0.5, 1.1)
        self.count, self.direction = max(self.count * self.step**direction, 1.0), direction


class BlocksProver(Prover):
    """Suits sparse models of any degree that are too wide for pruning: cubes and random graphs.

    Each call cuts the model afresh and starts from the best means so far, which mends the last cuts' errors.
    """

    sides = ("lower",)

    def __init__(self, model: IsingModel, memory: float, seed: int = 0) -> None:
        super().__init__(model, memory)
        self._rng = np.random.default_rng(seed)
        self._links = model.n + sum(block.spins.size * (block.degree - 1) for block in model.blocks)
        self._styles: list[_Style] = []
        self._means = np.empty(0)
        self._value = -math.inf

    def improve(self, seconds: float) -> Claim | None:
        room = self.memory - _BYTES_PER_LINK * self._links
        if self.model.degree < 2 or seconds < _SECONDS_PER_LINK * self._links or room < 1000 * self.model.n:
            return None
        with time_limit(seconds):
            if not self._styles:
                search = MeanFieldSearch(self.model, self._rng)
                search.run(seconds / 10)
                lines = None, np.arange(self.model.n), orders.sweep(orders.Graph.of_model(self.model))
                self._means, self._styles = search.means, list(map(_Style, lines))
            best = None
            # Narrow blocks settle which way each region leans, before the wide ones take the time.
            for share in (0.03, 0.03, 0.06, 1.0):
                if share * seconds_left() >= _SECONDS_PER_LINK * self._links:
                    best = self._attempt(share * seconds_left(), room) or best
            return best

    def _attempt(self, seconds: float, room: float) -> Claim | None:
        """A claim that beats all earlier ones, leaving time to check it."""
        deadline = time.monotonic() + seconds
        effort = Effort(
            entries=max(min(seconds / 2 / _SECONDS_PER_ENTRY, room / 2 / _BYTES_PER_ENTRY), 4 * self.model.n),
            new_terms=min(2e4 * seconds, _MOST_NEW_TERMS, room / 4e4),
            sweeps=int(np.clip(3e6 * seconds / self._links, 10, 5000)),
        )
        mirrored = self._mirror_spin() is not None
        with time_limit(_PLANNING_SHARE * seconds):
            plan = self._search(effort._replace(entries=effort.entries / (1 + mirrored)))
        if plan is None or time.monotonic() >= deadline:
            return None
        try:
            value, means, claim = self._solve(plan, deadline, mirrored)
        except ConvergenceError:
            return None
        if not value > self._value:
            return None
        self._value, self._means = value, means
        return claim

    def _search(self, effort: Effort) -> Plan | None:
        best = None
        for turn in range(_MOST_PLANS):
            if out_of_time():
                break
            # The best style so far gets two turns in three.
            leader = min(self._styles, key=lambda each: each.loss)
            style = leader if turn % 3 < 2 else self._styles[self._rng.integers(len(self._styles))]
            plan = make_plan(
                self.model, *style.start(self.model.n, self._rng), self._means, effort, self._rng
            )
            if plan is None and not out_of_time():
                style.move(1)
            elif plan is not None:
                style.loss = min(style.loss, plan.loss)
                best = plan if best is None or plan.loss < best.loss else best
                if plan.loss == 0:
                    break
                if plan.entries < effort.entries / 3:
                    style.move(-1)
        return best

    def _mirror_spin(self, among: Flags | bool = True) -> int | None:
        """A spin that tells the best mode from its mirror image, if that holds a fair share of Z too."""
        polarity = np.abs(self._means) * among
        odd_part = self.model.log_weight(self._means) - self.model.log_weight(-self._means)
        return int(polarity.argmax()) if polarity.max() > 0.9 and odd_part < 1.0 else None

    def _solve(self, plan: Plan, deadline: float, mirrored: bool) -> tuple[float, Floats, Claim]:
        spin = self._mirror_spin(plan.rounds == CORE) if mirrored else None
        if spin is None:
            return _climb(self.model, plan, self._means, deadline - time.monotonic())
        upward = np.delete(self._means * np.sign(self._means[spin]), spin)
        seconds = (deadline - time.monotonic()) / 2
        (low, minus, first), (high, plus, second) = (
            _climb(half, plan.without(spin), sign * upward, seconds)
            for sign, (half, _) in zip((-1, 1), clampings(self.model, np.array([spin])), strict=True)
        )
        means = np.insert(plus, spin, 1.0) if high > low else np.insert(minus, spin, -1.0)
        return float(np.logaddexp(low, high)), means, Split(np.array([spin]), ((first,), (second,)))


def _climb(model: IsingModel, plan: Plan, means: Floats, seconds: float) -> tuple[float, Floats, Claim]:
    start = time.monotonic()
    ascent = BlockAscent(model, plan, means)
    built, value = time.monotonic(), -math.inf
    for sweeps in range(1, _MOST_SWEEPS + 1):
        before, value = value, ascent.sweep()
        # The check builds the same models, and then takes about as long as three sweeps.
        now = time.monotonic()
        if (
            value - before < 1e-3 * plan.loss
            or now + built - start + 4 * (now - built) / sweeps > start + seconds
        ):
            break
    return value, ascent.means(), ascent.claim()
