"""Following the central path by Mehrotra's predictor and corrector, with Gondzio's further corrections."""

import numpy as np

from convexising.core.arrays import Floats
from convexising.methods.interior_point.newton import Entropies, Linearisation
from convexising.methods.interior_point.point import Point, Products
from convexising.methods.interior_point.systems import System
from convexising.relaxations.sherali_adams_values import DualPoint, Objective, square_root

# The entropy constraints are curved, and iterates that hug them take short steps. So their barriers
# together get this share of the weight of the tables' barriers, and the moment matrix's likewise.
_CHOICE_EMPHASIS = 0.1
_MATRIX_EMPHASIS = 0.1
# The products never aim below this share of the true gap, which lags when the point is far from central.
_LEAST_AIM = 0.1
_STEP_SHARE = 0.99
_CORRECTIONS = 2
_SOLVE_ACCURACY = 1e-3


class Path:
    def __init__(self, objective: Objective, system: System) -> None:
        self.objective, self.system = objective, system
        self.hierarchy = hierarchy = objective.hierarchy
        self.entropies = Entropies(hierarchy)
        entries, choices, side = map(
            len, (hierarchy.slots, hierarchy.entropy.groups, hierarchy.moment_matrix)
        )
        for_choices = np.full(choices, max(1, _CHOICE_EMPHASIS * entries / choices))
        for_matrix = max(1, _MATRIX_EMPHASIS * entries / max(side, 1)) * np.eye(side)
        self.emphasis = Products(np.ones(1), for_choices, for_matrix)
        self.total_emphasis = entries + for_choices.sum() + for_matrix.sum()

    def start(self) -> Point:
        """The uniform distribution, with multipliers that already balance f."""
        hierarchy, bound = self.hierarchy, self.hierarchy.entropy
        tables, shares = hierarchy.uniform, self.objective.shared_out(self.objective.coefficients)
        product = 2 * np.abs(shares * tables).max() + max(hierarchy.family.n, 1) / len(tables)
        weights = 1 / np.bincount(bound.groups)[bound.groups]
        slacks = product * self.emphasis.choices / weights
        return Point(
            moments=np.eye(1, len(hierarchy.family))[0],
            least=bound.least(self.entropies.values(tables) - slacks),
            tables=tables,
            multipliers=product / tables - shares,
            slacks=slacks,
            weights=weights,
            matrix=np.eye(len(hierarchy.moment_matrix)),
            squares=product * self.emphasis.matrix,
            prices=-self.objective.context_weights(weights) * self.entropies.conditional(np.log(tables)),
        )

    def dual_point(self, point: Point) -> DualPoint:
        return self.objective.priced(
            point.weights, point.prices, point.multipliers, square_root(point.squares)
        )

    def step(self, point: Point, gap: float) -> Point:
        """The next point. `gap` is how far this one's dual value lies above its primal value."""
        newton = Linearisation(self.objective, self.entropies, self.system, point)
        products, total = point.products(), point.complementarity()
        predictor = newton.direction(Products(*(-each for each in products)), accuracy=total)
        predicted = point.moved(predictor, min(1, point.reach(predictor))).complementarity()
        aim = min(total, max(predicted**3 / total**2, _LEAST_AIM * gap))
        targets = Products(*(aim / self.total_emphasis * each for each in self.emphasis))
        parts = zip(targets, products, predictor.products(), strict=True)
        changes = Products(*(target - now - second_order for target, now, second_order in parts))
        direction = newton.direction(changes, _SOLVE_ACCURACY * total)
        reach = point.reach(direction)
        for _ in range(_CORRECTIONS):
            if reach > 0.9:
                break
            beyond = point.moved(direction, min(1, 1.5 * reach + 0.1)).products()
            changes = changes._replace(
                tables=changes.tables + _towards(beyond.tables, targets.tables),
                choices=changes.choices + _towards(beyond.choices, targets.choices),
            )
            corrected = newton.direction(changes, _SOLVE_ACCURACY * total)
            if (farther := point.reach(corrected)) < 1.02 * reach:
                break
            direction, reach = corrected, farther
        return point.moved(direction, min(1, _STEP_SHARE * reach))


def _towards(products: Floats, targets: Floats) -> Floats:
    """The change that brings outliers within a factor of 10 of their targets."""
    return np.maximum(np.clip(products, targets / 10, 10 * targets) - products, -10 * targets)
