"""The Bethe objective at consistent tables, which is at most log Z if the model is attractive."""

from dataclasses import dataclass

import numpy as np
from flint import arb

from convexising.core.arrays import Ints
from convexising.core.model import IsingModel
from convexising.proofs.ball_maps import require_attractive_signs
from convexising.proofs.balls import at_least, balls, entropies, precision, total
from convexising.proofs.bounds import Bounds, Interval
from convexising.proofs.claim import Claim, Cost
from convexising.proofs.witness import integers, require

# Probabilities are whole multiples of 1 / CERTAIN, so that tables agree exactly.
CERTAIN = 2**52


@dataclass(frozen=True, eq=False)
class BetheTables(Claim):
    """Tables on the spins and edges, in the model's own spins.

    Attributes:
        signs: Flips that make every coupling positive.
        ups: Each spin's probability of +1, times `CERTAIN`.
        both_up: Each edge's probability of (+1, +1), likewise.
        bounds_optimum: Whether to report the value as a bound on the Bethe optimum too.
    """

    kind = "bethe-tables"
    signs: Ints
    ups: Ints
    both_up: Ints
    bounds_optimum: bool = False

    def cost(self, model: IsingModel) -> Cost:
        return checking_cost(model)

    def check(self, model: IsingModel) -> Bounds:
        require_attractive_signs(model, integers("signs", self.signs, (model.n,), -1, 1))
        ups = integers("ups", self.ups, (model.n,), 0, CERTAIN)
        both = integers("both_up", self.both_up, (model.m,), 0, CERTAIN)
        first, second = ups[model.edges].T
        cells = [both, first - both, second - both, CERTAIN - first - second + both]
        require(all((cell >= 0).all() for cell in cells), "an edge's table has a negative entry")
        correlations = cells[0] - cells[1] - cells[2] + cells[3]
        counts = balls(1 - np.bincount(model.edges.ravel(), minlength=model.n))
        with precision(96):
            energy = total(balls(model.h) * balls((2 * ups - CERTAIN) / CERTAIN))
            energy += total(balls(model.couplings) * balls(correlations / CERTAIN))
            entropy = sum((total(entropies(balls(cell / CERTAIN))) for cell in cells), arb(0))
            entropy += sum(total(counts * entropies(balls(cell / CERTAIN))) for cell in (ups, CERTAIN - ups))
            value = at_least(model.constant + energy + entropy)
        return Bounds(
            log_z=value,
            optimum=value if self.bounds_optimum else Interval(),
            relaxation="bethe" if self.bounds_optimum else None,
            lower_method="Bethe tables",
        )


def checking_cost(model: IsingModel) -> Cost:
    return Cost(1e-3 + 4e-6 * model.n + 6e-6 * model.m, 500 * (model.n + model.m))
