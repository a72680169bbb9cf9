"""What both methods share: the first mixture of forests, and a primal-dual pair with its values."""

from typing import NamedTuple

import numpy as np

from convexising.core.arrays import Floats, Ints
from convexising.core.model import IsingModel
from convexising.core.progress import out_of_time
from convexising.graphs.forests import Mixture, heaviest_forest


class Solution(NamedTuple):
    """A dual point with its forests, and a primal point. `upper` omits the model's constant."""

    mixture: Mixture
    arcs: Floats
    log_tables: Floats
    shifts: Floats
    upper: float
    means: Floats
    correlations: Floats
    steps: int = 0
    converged: bool = False
    history: Floats | None = None


def proportional_mixture(model: IsingModel, forests: int, cover: bool = False) -> Mixture:
    """Equal forests whose weights follow |J|, which is optimal without fields. `cover` reaches every edge."""
    counts = np.zeros(model.m + 1)
    rows: list[Ints] = []
    while not rows or (len(rows) < forests and not out_of_time()):
        rows.append(heaviest_forest(model.n, model.edges, np.abs(model.couplings) / (counts[:-1] + 0.5)))
        counts[rows[-1]] += 1
    while cover and not counts[:-1].all():
        rows.append(heaviest_forest(model.n, model.edges, 1 / (1 + counts[:-1])))
        counts[rows[-1]] += 1
    return Mixture(np.array(rows), np.full(len(rows), 1 / len(rows))).merged()
