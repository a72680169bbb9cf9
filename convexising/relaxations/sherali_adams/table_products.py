"""Product distributions on a factor graph, as rounding needs them. A product is its marginals, end to end."""

from contextlib import suppress

import numpy as np

from convexising._runtime.arrays import Floats, Ints, starts_of
from convexising._runtime.errors import NoAllowedStateError
from convexising.models.model import Model
from convexising.models.variables import FREE
from convexising.numerics.allowed_state import find_allowed_state
from convexising.relaxations.fixed_point.reduced import Reduced
from convexising.relaxations.fixed_point.sweeper import settle
from convexising.relaxations.mean_field.tables import ProductObjective, TableSweeper

# A nudge lets the ascent leave a saddle, such as uniform marginals in a Potts model without fields.
_NUDGE = 1e-3
# A forbidden entry counts as each of these in turn, until the product avoids it.
_PENALTIES = (-2.0, -3.0, -5.0, -8.0, -15.0, -30.0, -1e2, -1e3, -1e9, -1e300)
_TURNS = 20
# A smaller probability is dropped, so that no product of them underflows and hides a forbidden entry.
_NEGLIGIBLE = 1e-15


class TableProducts:
    def __init__(self, model: Model) -> None:
        self.model, self._reduced = model, Reduced.of(model)
        self._objective, self._rng = ProductObjective(self._reduced), np.random.default_rng(0)
        self._states = np.arange(model.sizes.sum()) - starts_of(model.sizes)[:-1].repeat(model.sizes)

    def from_marginals(self, marginals: Floats) -> Floats:
        return marginals

    def free_energies(self, products: Floats) -> Floats:
        """Less the constant. It is −∞ for a product that can give a forbidden state."""
        is_ruled_out = self._reduced.forced == 0
        is_ruled_out[self._reduced.places] = False
        values = np.array([self._objective.value(row[self._reduced.places]) for row in products])
        return np.where(products[:, is_ruled_out].any(axis=1), -np.inf, values - self.model.constant)

    def ascended(self, product: Floats, states: Ints, sweeps: int) -> Floats:
        """After mean field on the variables whose state is `FREE`, unless no allowed state is found."""
        own, places, clamps = self._objective, self._reduced.places, states.repeat(self.model.sizes)
        agrees = (clamps == FREE) | (clamps == self._states)
        result = self._reduced.forced.copy()
        result[places] = (
            product[places] * self._rng.uniform(1 - _NUDGE, 1, len(places)) + _NEGLIGIBLE * agrees[places]
        )
        totals = np.add.reduceat(result * agrees, starts_of(self.model.sizes)[:-1])
        if not len(places) or not totals.all():
            return result if totals.all() else product
        sweeper = TableSweeper(own, (result / totals.repeat(self.model.sizes))[places])
        sweeper.unary = np.where(agrees[places], own.unary, -np.inf)
        for penalty in _PENALTIES if own.energy(sweeper.point()) == -np.inf else ():
            sweeper.floor = penalty
            sweeper.sweep(2)
        sweeper.floor = -np.inf
        if own.energy(sweeper.point()) == -np.inf:
            if (start := self._point_mass(product, states)) is None:
                return product
            sweeper.move_to(start[places])
        settle(sweeper, 1e-8, sweeps)
        result[places] = np.where(sweeper.point() > _NEGLIGIBLE, sweeper.point(), 0)
        return result

    def _point_mass(self, product: Floats, states: Ints) -> Floats | None:
        """On an allowed state that the product favours."""
        is_free, sizes, found = states == FREE, self.model.sizes, None
        if (clamped := self.model.clamped(states)).constant > -np.inf:
            with suppress(NoAllowedStateError):
                found = find_allowed_state(clamped, self._rng, product[is_free.repeat(sizes)], _TURNS)
        if found is None:
            return None
        whole = states.copy()
        whole[is_free] = found
        return (whole.repeat(sizes) == self._states).astype(np.float64)
