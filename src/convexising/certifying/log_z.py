"""A request for log Z and marginals as a list of goals, and their claims as one certificate."""

import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from convexising.certifying.arms import arms_for
from convexising.certifying.clock import Clock
from convexising.certifying.goal import Goal
from convexising.certifying.portfolio import Portfolio
from convexising.core.arrays import Ints
from convexising.core.model import IsingModel
from convexising.core.progress import logger
from convexising.graphs.structure import components
from convexising.proofs.bounds import Bounds
from convexising.proofs.claim import Claim
from convexising.proofs.claims.components import Components, added
from convexising.proofs.claims.marginal import Marginal, own_component
from convexising.proofs.submodels import clampings, separated

_TINY = 20  # a component with no more spins, or no more cycles, is summed exactly at once
_MOST_GROUPS = 12
_LANES_FOR_A_GOAL = 3
_LEAST_LANE_MEMORY = 2.5e8


class Search:
    """The goals behind log Z of a model without fixed spins, and behind the marginals of some spins."""

    def __init__(self, model: IsingModel, spins: Sequence[int] = ()) -> None:
        self._model, self._groups = model, _groups(model)
        count = int(self._groups.max(initial=0)) + 1
        self._parts = list(map(Goal, separated(model, self._groups, count) if count > 1 else [model]))
        self._halves = {}
        for spin in spins:
            component, place = own_component(model, spin)
            self._halves[spin] = [Goal(half) for half, _ in clampings(component, np.array([place]))]

    @property
    def bounds(self) -> Bounds:
        parts = [goal.bounds for goal in self._parts]
        return parts[0] if len(parts) == 1 else added(self._model.constant, parts)

    @property
    def claims(self) -> list[Claim]:
        parts = tuple(goal.claims for goal in self._parts)
        whole = parts[0] if len(parts) == 1 else [Components(self._groups.astype(np.uint8), parts)]
        return [*whole, *(Marginal(spin, a.claims, b.claims) for spin, (a, b) in self._halves.items())]

    def is_done(self, width: float) -> bool:
        """Whether log Z and each clamped log Z is exact, or known to this width."""
        is_narrow = self.bounds.log_z.width <= Decimal(width) or all(goal.is_exact for goal in self._parts)
        halves = (goal for pair in self._halves.values() for goal in pair)
        return is_narrow and all(goal.is_exact or goal.width <= width for goal in halves)

    def run(
        self,
        clock: Clock,
        memory: float,
        width: float,
        cores: int,
        seed: int,
        longest_check: float = math.inf,
    ) -> None:
        goals = [*self._parts, *(goal for pair in self._halves.values() for goal in pair)]
        lanes = int(max(min(cores, _LANES_FOR_A_GOAL * len(goals), memory // _LEAST_LANE_MEMORY), 1))
        # Provers keep some of their memory while they wait; exact elimination keeps none.
        shares = memory / (lanes + len(goals)), memory / (lanes + 0.25)
        arms = [arm for goal in goals for arm in arms_for(goal, *shares, seed)]

        def report() -> bool:
            bounds = self.bounds
            status = "log Z in %s, width %.3g (lower: %s; upper: %s)"
            logger.info(status, bounds.log_z, bounds.log_z.width, bounds.lower_method, bounds.upper_method)
            return self.is_done(width)

        Portfolio(arms, lanes, longest_check).run(clock, report, stops_early=width > 0)


def _groups(model: IsingModel) -> Ints:
    """Tiny components share one group, which exact elimination sums in one pass. Large ones get their own."""
    count, labels = components(model)
    sizes = np.bincount(labels, minlength=count)
    links = sum(np.bincount(labels[b.spins[:, 0]], minlength=count) * (b.degree - 1) for b in model.blocks)
    large = np.flatnonzero((sizes > _TINY) & (links - sizes >= _TINY))
    groups = np.zeros(count, dtype=np.int64)
    for number, members in enumerate(np.array_split(large[np.argsort(sizes[large])], _MOST_GROUPS)):
        groups[members] = number + 1
    return np.unique(groups, return_inverse=True)[1][labels]
