"""Solving (I − map′) step = residual for either fixed-point map, as one n×n system."""

from abc import ABC, abstractmethod

import numpy as np
import scipy.sparse as sp

from convexising.core.arrays import Floats, sum_by
from convexising.core.model import IsingModel
from convexising.methods.fixed_point.linear import SequenceSolver

# Strong couplings make 1 − a·a cancel. A slope held below 1 only shortens the step, which is safe.
_LARGEST_SLOPE = 1 - 1e-8


class Jacobian(ABC):
    """I − map′ for a pairwise model. Set the slopes, then solve for as many residuals as needed."""

    def __init__(self, model: IsingModel) -> None:
        self._model = model
        self._sources, self._targets = np.ascontiguousarray(model.directed_edges.T)
        places = [
            np.concatenate([ends, np.arange(model.n)]).astype(np.int32)
            for ends in (self._targets, self._sources)
        ]
        # The pattern's data say where each entry comes from, so that later matrices need no sort.
        self._pattern = sp.csr_array((np.arange(len(places[0])), tuple(places)), shape=(model.n, model.n))
        self._solver = SequenceSolver()

    def _set_entries(self, on_edges: Floats, diagonal: Floats) -> None:
        pattern = self._pattern
        data = np.concatenate([-on_edges, diagonal])[pattern.data]
        self._solver.set_matrix(sp.csr_array((data, pattern.indices, pattern.indptr), shape=pattern.shape))

    @abstractmethod
    def set_slopes(self, slopes: Floats) -> None:
        """Linearise where the map's curve has these slopes."""

    def solve(self, residual: Floats, accuracy: float) -> tuple[Floats, bool]:
        """The step, and whether the linear solve reached this relative accuracy."""
        return self._solver.solve(residual, accuracy)


class MeanFieldJacobian(Jacobian):
    """I − Diag(slopes) · |J|."""

    def set_slopes(self, slopes: Floats) -> None:
        couplings = np.tile(np.abs(self._model.couplings), 2)
        self._set_entries(slopes[self._targets] * couplings, np.ones(self._model.n))


class BetheJacobian(Jacobian):
    """The 2m×2m system, solved through the change in each spin's total field."""

    def set_slopes(self, slopes: Floats) -> None:
        self._slopes = np.clip(slopes, -_LARGEST_SLOPE, _LARGEST_SLOPE)
        echoes = self._slopes * self._reverse(self._slopes)
        self._gains = 1 / (1 - echoes)
        diagonal = 1 + sum_by(self._targets, echoes * self._gains, self._model.n)
        self._set_entries(self._slopes * self._gains, diagonal)

    def solve(self, residual: Floats, accuracy: float) -> tuple[Floats, bool]:
        rhs = sum_by(self._targets, self._slopes * self._within_edges(residual), self._model.n)
        totals, done = super().solve(rhs, accuracy)
        return self._within_edges(residual + totals[self._sources]), done

    def _reverse(self, values: Floats) -> Floats:
        return np.roll(values, self._model.m)

    def _within_edges(self, values: Floats) -> Floats:
        """Solve the 2×2 system that joins the two directions of each edge."""
        return self._gains * (values - self._reverse(self._slopes * values))
