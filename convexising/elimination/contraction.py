"""Choosing a contraction that fits the time: its sweep, its weights and its sizes."""

import math
import time
from collections import deque

import numpy as np

from convexising._runtime.arrays import Floats
from convexising._runtime.errors import CertificateError
from convexising._runtime.progress import raise_if_late, seconds_left
from convexising.certificates.limits import LONGEST_CHECK, seconds_for
from convexising.check.arithmetic.contraction.chains import Chain, Envelope, MatrixProduct
from convexising.check.arithmetic.contraction.passes import work
from convexising.check.arithmetic.contraction.sweep import Sweep
from convexising.check.rules.contract import LARGEST_WEIGHT, WEIGHT_UNIT, Contraction, quiet_arithmetic
from convexising.elimination.balancing import rebalanced
from convexising.elimination.fronts import find_sweep
from convexising.models.model import Model

_BONDS = (4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, 256, 384, 512)
_SWEEPS = 4
_SMALL_GATE = 4  # axes: no other sweep is tried after one whose gates have on average no more
# Larger gates come from long links, which make a small bond useless. This share of the time for a bond of
# 32 must be at hand before they are balanced.
_WIDE_GATE_SHARE = 0.25
_MOST_ROUNDS = 4
_SETTLED = 0.2  # a round that moves the weights no further than this, on average, is the last
# For each variable, on an idle core: one round of weights, and all that the first claim needs.
_ROUND_SECONDS, _FIRST_SECONDS = 1.3e-4, 1e-3
_MARGIN = 1.2
_LOOSE = 5.0  # an envelope this far above log Z costs more than a second contraction
_LEAST_CENTRE = 1100  # entries: a smaller one saves no time, and can cost a large lattice its lower end
_FIRST_TESTED_BOND = 12  # below it, the test of the envelope would take about as long as the contraction


class ContractionPlanner:
    """Proposes ever larger contractions of one model, within the time limit in force.

    Attributes:
        is_finished: Whether the graph has no sweep, or no larger contraction is possible.
    """

    def __init__(self, model: Model, memory: float, each_gate: bool = False, seed: int = 0) -> None:
        self._model, self._memory, self._each_gate, self._seed = model, memory, each_gate, seed
        self._sweep: Sweep | None = None
        self._weights: Floats = np.zeros(0)
        self._least_seconds = 0.0
        self._last: tuple[float, float] | None = None  # when a claim was proposed, and its expected seconds
        self._rounds_left, self._bonds = _MOST_ROUNDS, list(_BONDS)
        self._slowness, self._is_loose = 1.0, True if each_gate else None
        # A forbidden state must stay unlikely whatever the factors around it would gain.
        spread = max(
            (np.ptp(tables[tables > -np.inf]) for _, tables in model.factors if tables.max() > -np.inf),
            default=0,
        )
        self._penalty = int(min(10 + 2 * spread, 100))
        self.is_finished = False

    def propose(self, largest_bond: float = math.inf) -> Contraction | None:
        """The largest new one that can be checked in the time left. If time runs out first, this raises."""
        if self._last is not None:
            # The last claim has been checked by now, which shows the true speed if the first guess was slow.
            (proposed, expected), self._last = self._last, None
            self._slowness = min(self._slowness, max(_MARGIN * (time.monotonic() - proposed) / expected, 0.5))
        with quiet_arithmetic():
            sweep = self._prepared()
            if sweep is None:
                return None
            bond = self._largest(sweep, largest_bond)
            if bond >= _FIRST_TESTED_BOND and self._is_loose is None:
                excess = self._log_z(sweep, Envelope(self._reach(bond))) - self._log_z(
                    sweep, MatrixProduct(6)
                )
                self._is_loose = excess > _LOOSE
                bond = self._largest(sweep, largest_bond)
        if not bond:
            return None
        self._bonds = [each for each in self._bonds if each > bond and bond < self._exact_bond(sweep)]
        self.is_finished = not self._bonds
        weights = np.clip(np.rint(self._weights / WEIGHT_UNIT), -LARGEST_WEIGHT, LARGEST_WEIGHT)
        order, slots = (each.astype(np.min_scalar_type(each.max(initial=0))) for each in self._path)
        settings = self._penalty, bond, self._reach(bond), bool(self._is_loose)
        self._last = time.monotonic(), seconds_for(work(sweep, *settings[1:], self._each_gate))
        return Contraction(order, slots, weights.astype(np.int16), *settings)

    def _prepared(self) -> Sweep | None:
        """The sweep, once its weights are balanced. What was done in earlier calls is kept."""
        n = self._model.n
        if self._sweep is None and not self.is_finished and seconds_left() > _FIRST_SECONDS * n:
            self._find_sweep()
        if self._rounds_left == _MOST_ROUNDS and seconds_left() < self._least_seconds:
            return None
        while self._sweep and self._rounds_left and seconds_left() > self._slowness * _ROUND_SECONDS * n:
            start, old = time.monotonic(), self._weights
            self._weights = rebalanced(self._sweep, old, self._penalty)
            expected = seconds_for(work(self._sweep, 1, 2, False, False)) / 2
            self._slowness = float(np.clip((time.monotonic() - start) / expected, 0.5, 10))
            is_settled = np.abs(self._weights - old).sum() <= _SETTLED * len(old)
            self._rounds_left = 0 if is_settled else self._rounds_left - 1
        return None if self._rounds_left else self._sweep

    def _find_sweep(self) -> None:
        found = []
        for attempt in range(_SWEEPS):
            path = find_sweep(self._model, self._seed + attempt)
            if path is None:
                break
            try:
                sweep = Sweep(self._model, *path, raise_if_late)
            except CertificateError:
                continue
            found.append((work(sweep, 32, 2, False, False).flops, attempt, sweep, path))
            if _has_small_gates(sweep):
                break
        if found:
            _, _, sweep, self._path = min(found)
            if work(sweep, 1, 2, True, False).memory <= self._memory:
                self._sweep, self._weights = sweep, np.zeros(sweep.weight_count)
            if not _has_small_gates(sweep):
                self._least_seconds = _WIDE_GATE_SHARE * seconds_for(work(sweep, 32, 2, False, False))
        self.is_finished = self._sweep is None

    def _largest(self, sweep: Sweep, largest_bond: float) -> int:
        """Of the bonds not yet tried, the largest that fits the time left, or 0."""
        costs = {
            bond: work(sweep, bond, self._reach(bond), bool(self._is_loose), self._each_gate)
            for bond in self._bonds
        }
        seconds = {bond: seconds_for(cost) for bond, cost in costs.items() if cost.memory <= self._memory}
        # Whoever receives the certificate must be able to check it under the default limit.
        self._bonds = [bond for bond in seconds if seconds[bond] < LONGEST_CHECK / 2]
        self.is_finished = not self._bonds
        in_time = [bond for bond in self._bonds if self._slowness * seconds[bond] <= seconds_left()]
        return max((bond for bond in in_time if bond <= max(largest_bond, in_time[0])), default=0)

    def _reach(self, bond: int) -> int:
        """An envelope whose centre is about as costly as the matrix product's, or less if it matters less."""
        entries = max((min(bond, 64) ** 2 + 200) * (1 if self._is_loose else 16), _LEAST_CENTRE)
        return int(np.clip(math.log(entries) / math.log(max(self._model.sizes.max(initial=2), 2)) / 2, 2, 8))

    def _exact_bond(self, sweep: Sweep) -> float:
        """No larger bond is of use."""
        longest = max(sum(step.outside) + len(step.shape) for step in sweep.steps)
        return float(self._model.sizes.max(initial=1)) ** min(longest // 2, 10)

    def _log_z(self, sweep: Sweep, chain: Chain) -> float:
        gates = sweep.gates(self._weights, self._penalty, raise_if_late).soft
        return deque(chain.through(sweep.steps, gates, True, raise_if_late), maxlen=1)[0][1].log_length


def _has_small_gates(sweep: Sweep) -> bool:
    return sum(len(step.shape) for step in sweep.steps) <= _SMALL_GATE * sweep.model.n
