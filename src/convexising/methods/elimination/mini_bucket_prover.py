"""The upper side of log Z by weighted mini-buckets, as wide as the time and the memory allow."""

import math
import time
from contextlib import suppress
from typing import NamedTuple

from convexising.core.arrays import Ints
from convexising.core.errors import ConvergenceError
from convexising.core.model import IsingModel
from convexising.core.progress import out_of_time, seconds_left, time_limit
from convexising.graphs import orders
from convexising.methods.elimination.descent import Descent, planned_evaluations
from convexising.methods.elimination.mini_buckets import MiniBucketBound
from convexising.methods.elimination.partition import weakest_fill_order
from convexising.methods.prover import Prover
from convexising.proofs.claim import Claim

_MOST_TERMS = 80_000  # keeps the claim to a few megabytes
_MOST_DENSE_SPINS = 2000
_PILOT_WIDTH = 9
_LEAST_WIDTH = 4
_SETTLED = 2e-5  # a spin
_GROWTH = 1.85  # of the tables, for each spin of width

# Costs on a typical core. `_slowness` corrects them.
_SECONDS_PER_ENTRY = 7e-9
_SECONDS_PER_CUBE = 1e-10  # of the number of squares
_SECONDS_PER_TERM = 2e-6  # in one evaluation
_SETUP_PER_TERM = 4e-5
_BYTES_PER_TERM = 8000


class _Found(NamedTuple):
    value: float
    order: Ints
    claim: Claim


class MiniBucketProver(Prover):
    """Suits sparse models that no front can sweep: lattices in three dimensions, and expanders.

    It compares two orders on narrow tables, then goes to the widest on which a descent can finish.
    """

    sides = ("upper",)

    def __init__(self, model: IsingModel, memory: float) -> None:
        super().__init__(model, memory)
        self._terms = model.n + sum(len(block.spins) for block in model.blocks[1:])
        self._latest: Descent | None = None
        self._orders: list[Ints] = []
        self._best: _Found | None = None
        self._offered = math.inf
        self._slowness, self._evaluations = 1.0, planned_evaluations(model)

    def improve(self, seconds: float) -> Claim | None:
        fits = 0 < self._terms <= min(_MOST_TERMS, self.memory / 2 / _BYTES_PER_TERM)
        if not fits or seconds <= 3 * _SETUP_PER_TERM * self._terms:
            return None
        # The rest is for the check, which takes about as long as building and a few evaluations.
        with time_limit(0.95 * seconds - 0.5 * _SETUP_PER_TERM * self._terms), suppress(ConvergenceError):
            self._search()
        if self._best is None or self._best.value > self._offered - _SETTLED * self.model.n:
            return None
        self._offered = self._best.value
        return self._best.claim

    def _search(self) -> None:
        if self._latest is None:
            self._orders = self._orders or _candidate_orders(self.model)
            self._latest = Descent(self._build(self._orders[0], _PILOT_WIDTH))
            self._descend(self._latest)
        while not out_of_time():
            bound = self._next_bound(self._latest.bound)
            if bound is not None:
                self._latest = None  # frees its tables
                self._latest = Descent(bound)
            elif self._latest.has_settled(_SETTLED * self.model.n):
                return
            self._descend(self._latest)

    def _next_bound(self, latest: MiniBucketBound) -> MiniBucketBound | None:
        """A new structure, if one is a better use of the time than going on with the latest."""
        left, needed = seconds_left(), self._evaluations * self._evaluation_seconds(latest)
        tables = self._evaluations * self._slowness * _SECONDS_PER_ENTRY * latest.elimination.plan.entries
        if self._best is None or latest.is_exact or needed + (_GROWTH - 1) * tables > left:
            return None
        if len(self._orders) > 1 and 12 * needed < left:
            rival = MiniBucketBound(self.model, self._orders.pop(), latest.width, latest.most_squares)
            if _table_bytes(rival) <= self.memory / 2:
                return rival
        growth = min((left - needed + tables) / tables, self.memory / 2 / _table_bytes(latest))
        wider = self._build(self._best.order, latest.width + math.ceil(math.log(growth, _GROWTH)))
        return wider if wider.width > latest.width or wider.squares > 1.5 * latest.squares else None

    def _build(self, order: Ints, width: int) -> MiniBucketBound:
        """The widest structure, up to this width, on which a descent fits the time and the memory."""
        each, width = seconds_left() / self._evaluations, min(max(width, 1), orders.WIDEST)
        by_time = (0.5 * each / self._slowness / _SECONDS_PER_CUBE) ** (1 / 3) if each > 0 else 0
        most_squares = int(min(by_time, math.sqrt(self.memory / 200)))
        while True:
            bound = MiniBucketBound(self.model, order, width, most_squares)
            slow = self._evaluation_seconds(bound) / max(each, 1e-9) if width > _LEAST_WIDTH else 0
            excess = max(slow, _table_bytes(bound) / (self.memory / 2))
            if excess <= 1 or width == 1:
                return bound
            width = max(width - max(min(round(math.log2(excess)), width // 2), 1), 1)

    def _evaluation_seconds(self, bound: MiniBucketBound) -> float:
        tables, squares = (
            _SECONDS_PER_ENTRY * bound.elimination.plan.entries,
            _SECONDS_PER_CUBE * bound.squares**3,
        )
        return self._slowness * (tables + squares + _SECONDS_PER_TERM * self._terms + 3e-4)

    def _descend(self, descent: Descent) -> None:
        began, count = time.monotonic(), 0
        try:
            while (
                count < self._evaluations
                and not descent.has_settled(_SETTLED * self.model.n)
                and not out_of_time()
            ):
                descent.advance()
                count += 1
        finally:
            if count >= 10:
                self._slowness *= (time.monotonic() - began) / count / self._evaluation_seconds(descent.bound)
            best = descent.best()
            if best.value < (self._best.value if self._best else math.inf):
                self._best = _Found(best.value, descent.bound.order, descent.bound.claim(best))


def _table_bytes(bound: MiniBucketBound) -> float:
    """Beside the biases it keeps entropies, and the checker's tables may be there too."""
    return 2 * bound.elimination.memory() + 64 * min(2**bound.width, bound.elimination.plan.entries)


def _candidate_orders(model: IsingModel) -> list[Ints]:
    graph = orders.Graph.of_model(model)
    is_small = model.n <= _MOST_DENSE_SPINS and 2e-9 * model.n**3 < seconds_left() * 4
    return [
        weakest_fill_order(model) if is_small else orders.narrow_first(graph, 2 * _PILOT_WIDTH),
        orders.sweep(graph),
    ]
