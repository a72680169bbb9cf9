"""log Z itself, to rounding error, for a model that is narrow in some order."""

from dataclasses import dataclass

from convexising.core.arrays import Ints
from convexising.core.model import IsingModel
from convexising.proofs.bounds import Bounds
from convexising.proofs.claim import Claim, Cost
from convexising.proofs.elimination.enclosure import exact_schedule


@dataclass(frozen=True, eq=False)
class ExactElimination(Claim):
    """Sum the spins out in `order`."""

    kind = "exact-elimination"
    order: Ints

    def cost(self, model: IsingModel) -> Cost:
        return exact_schedule(model, self.order).cost()

    def check(self, model: IsingModel) -> Bounds:
        log_z = exact_schedule(model, self.order).enclose(model)
        return Bounds(log_z=log_z, lower_method="exact elimination", upper_method="exact elimination")
