"""Following the central path, with Newton steps on the edge weights along the way."""

from dataclasses import replace

import numpy as np

from convexising.core.arrays import Floats
from convexising.core.model import IsingModel
from convexising.core.progress import logger, out_of_time
from convexising.graphs.forests import heaviest_forest, minimise_quadratic, total_on
from convexising.methods.choices import InteriorPoint
from convexising.methods.tree_reweighted.barrier import Iterate, Linearisation
from convexising.methods.tree_reweighted.linear import GraphSystem
from convexising.methods.tree_reweighted.solution import Solution, proportional_mixture
from convexising.proofs.pair_tables import arc_weights, dual_value, root_weights
from convexising.relaxations.tree_reweighted.edge_weights import GivenWeights

_FIRST_FORESTS = 16
_FORESTS_FOR_A_STEP = 400
_CENTRING_STEPS = 40
_FINAL_STEPS = 100
# The gap that the linear algebra can resolve, as a share of the sum of the coefficients' sizes.
_RESOLUTION = 2e-10


class Path:
    """One solve. `forests` is how many more the search for weights may try."""

    def __init__(self, model: IsingModel, given: GivenWeights | None, method: InteriorPoint, forests: int):
        self._model, self._given, self._most_steps = model, given, method.steps
        self._mixture = given.mixture if given else proportional_mixture(model, min(forests, _FIRST_FORESTS))
        self._forests = 0 if given else forests
        self._system = GraphSystem(model.n, model.edges)
        size = np.abs(model.couplings).sum() + np.abs(model.h[np.unique(model.edges)]).sum()
        self._wanted = max(method.tolerance, _RESOLUTION * (size + model.n + model.m))
        self._entries = 4 * max(model.m, 1)
        self._barrier = size / self._entries / 2 + 1e-3
        self._point = Iterate.uniform(model, self._arcs().sum(axis=0), self._barrier)
        self._steps, self._stride = 0, 1.0

    def _arcs(self) -> Floats:
        return (
            self._given.arcs(self._model) if self._given else arc_weights(self._model.edges, *self._mixture)
        )

    @property
    def _must_stop(self) -> bool:
        return self._steps == self._most_steps or out_of_time()

    def solve(self) -> Solution:
        least = self._wanted / self._entries / 4
        while self._forests > 0 and not self._must_stop:
            self._point = self._centred(self._point)
            informations = self._point.entropies[1]
            best = heaviest_forest(self._model.n, self._model.edges, informations)
            gap = float(total_on(best, informations) - self._point.weights @ informations)
            logger.info("tree reweighting: step %d, better weights may gain %.2g", self._steps, gap)
            if gap > self._entries * self._barrier:
                self._reweigh(gap)
            elif self._barrier > least:
                self._barrier = max(self._barrier / 4, least)
            else:
                break
        return self._finish(least)

    def _step(self, point: Iterate) -> tuple[Iterate, float]:
        self._steps += 1
        return Linearisation(point, self._system).step(self._barrier)

    def _centred(self, point: Iterate) -> Iterate:
        for _ in range(_CENTRING_STEPS):
            if self._must_stop:
                break
            point, gain = self._step(point)
            if gain <= 0.01 * self._barrier * self._entries:
                break
        return point

    def _reweigh(self, gap: float) -> None:
        """A Newton step on the weights, shortened until the centre's value falls."""
        point, model = self._point, self._model
        informations, curvature = point.entropies[1], Linearisation(point, self._system).curvature
        most = min(self._forests, max(self._forests // 8, 8), _FORESTS_FOR_A_STEP)
        target, added = minimise_quadratic(
            self._mixture, model.edges, -informations, curvature, most, gap / 5
        )
        self._forests -= max(added, len(self._mixture.shares) // 2, 1)
        for _ in range(6):
            mixture = self._mixture.towards(target, self._stride)
            trial = self._centred(replace(point, weights=mixture.weights(model.m)))
            if trial.value(self._barrier) <= point.value(self._barrier) + 1e-3 * gap:
                self._mixture, self._point, self._stride = mixture, trial, min(2 * self._stride, 1.0)
                return
            self._stride /= 3
        self._stride = 1.0

    def _finish(self, least: float) -> Solution:
        """Close the gap at the present weights."""
        arcs, best = self._arcs(), None
        for _ in range(_FINAL_STEPS):
            point = self._point
            if self._barrier <= 10 * least or self._must_stop:
                shifts = point.shifts(arcs)
                upper = dual_value(self._model, arcs, point.logs, shifts, root_weights(self._model, arcs))
                converged = upper - point.value(0.0) <= self._wanted
                if best is None or upper < best.upper or converged:
                    dual = self._mixture, arcs, point.logs, shifts, upper
                    best = Solution(*dual, point.means, point.correlations, converged=converged)
                if converged or self._must_stop:
                    break
            logger.info("tree reweighting: step %d, gap about %.2g", self._steps, point.slackness)
            self._point, gain = self._step(point)
            self._barrier = max(
                min(self._barrier, (self._point.slackness + gain) / self._entries / 10), least
            )
        assert best is not None
        return best._replace(steps=self._steps)
