"""Cutting a model into narrow blocks, and summing out the spins along the cuts.

Mean field between blocks loses about half the square of each coupling that is cut. Once a spin on a cut is
summed out, what crosses is the weaker coupling that it carried between its neighbours.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from convexising.core.arrays import Flags, Floats, Ints, sum_by
from convexising.core.compiled import kernel
from convexising.core.model import IsingModel
from convexising.core.progress import out_of_time
from convexising.core.terms import Terms
from convexising.graphs.orders import find_order
from convexising.proofs.claims.independent_blocks import Fragments
from convexising.proofs.claims.summed_out import summed_out
from convexising.proofs.submodels import separated

CORE = 4  # spins are summed out in the rounds before this one, or never
_MOST_NEIGHBOURS = 10
_CROWDING = 0.05  # the price of each spin beyond a block's share, in typical couplings squared


class Plan(NamedTuple):
    """Arrays by spin: the round in which it is summed out, and for the core its block and its rank."""

    rounds: Ints
    blocks: Ints
    ranks: Ints
    entries: float  # in the tables of one elimination of every block
    loss: float  # a guess at the gap that the cuts leave

    def without(self, spin: int) -> "Plan":
        return Plan(*(np.delete(each, spin) for each in self[:3]), self.entries, self.loss)


class Effort(NamedTuple):
    """Limits on a plan, and on the search for it."""

    entries: float
    new_terms: float
    sweeps: int


def make_plan(
    model: IsingModel, blocks: Ints, heat: float, means: Floats, effort: Effort, rng: np.random.Generator
) -> Plan | None:
    """Improve these blocks by annealing from `heat`. None if they stay too wide, or if time runs out."""
    capacity = 1.02 * model.n / (blocks.max() + 1)
    rounds, alive = np.full(model.n, CORE), np.arange(model.n)
    # A spin that is frozen anyway loses little by being cut off.
    freedom, blocks = 1.2 - means**2, blocks.copy()
    for number in range(CORE + 1):
        links = _links(model, freedom)
        scale = links.data.mean() if links.data.any() else 1.0
        sweeps, start = (max(effort.sweeps // 15, 2), 0.1) if number else (effort.sweeps, heat)
        heats = np.geomspace(start, 0.04, sweeps)
        _anneal(*_arrays(links), links.data / scale, blocks, capacity, heats, rng.integers(2**62))
        crossing = _crossing(links, blocks)
        if out_of_time():
            return None
        if number == CORE or not (chosen := _choose(links, crossing, effort.new_terms)).any():
            break
        model, rounds[alive[chosen]] = summed_out(model, chosen)[0], number
        alive, blocks, freedom = alive[~chosen], blocks[~chosen], freedom[~chosen]
    blocks = np.unique(blocks, return_inverse=True)[1]
    found = _ranks(model, blocks, effort.entries)
    if found is None:
        return None
    by_spin = np.zeros((2, len(rounds)), dtype=np.int64)
    by_spin[:, alive] = blocks, found[0]
    return Plan(rounds, *by_spin, found[1], crossing.sum() / 4)


def _links(model: IsingModel, freedom: Floats) -> sp.csr_array:
    """For each two spins that share a term, roughly twice the loss if they were parted."""
    pairs, sizes = [], []
    for spins, coefficients in model.blocks[1:]:
        for columns in combinations(range(spins.shape[1]), 2):
            pairs.append(spins[:, columns])
            sizes.append(coefficients**2 / (spins.shape[1] - 1))
    first, second = np.concatenate(pairs).T
    # The floor keeps a link whose square underflows.
    weights = np.concatenate(sizes) * freedom[first] * freedom[second] + 1e-300
    upper = sp.csr_array((weights, (first, second)), shape=(model.n, model.n))
    return upper + upper.T


def _arrays(links: sp.csr_array) -> tuple[Ints, Ints]:
    return links.indptr.astype(np.int64), links.indices.astype(np.int64)


def _crossing(links: sp.csr_array, blocks: Ints) -> Floats:
    pairs = links.tocoo()
    return sum_by(pairs.row, pairs.data * (blocks[pairs.row] != blocks[pairs.col]), len(blocks))


def _choose(links: sp.csr_array, crossing: Floats, new_terms: float) -> Flags:
    """Spins on the cuts, no two of them linked, the most heavily cut first."""
    degrees = np.diff(links.indptr)
    most = min(np.log2(max(4 * new_terms / max(np.count_nonzero(crossing), 1), 1)), _MOST_NEIGHBOURS)
    candidates = np.flatnonzero((crossing > 0) & (degrees <= most))
    chosen, barred = np.zeros((2, len(degrees)), dtype=bool)
    for spin in candidates[np.argsort(-crossing[candidates] / degrees[candidates])].tolist():
        if not barred[spin]:
            chosen[spin] = barred[links.indices[links.indptr[spin] : links.indptr[spin + 1]]] = True
    return chosen


def _ranks(model: IsingModel, blocks: Ints, most_entries: float) -> tuple[Ints, float] | None:
    """Each spin's place in an order for its block, and the entries of all tables, if they are few enough."""
    shapes = [Terms(rows, np.ones(len(rows))) for rows in Fragments.of(model, blocks).spins]
    parts = separated(IsingModel.from_terms(model.n, shapes), blocks, blocks.max(initial=-1) + 1)
    ranks, entries = [np.empty(0, dtype=np.int64)], 0.0
    for part in parts:
        order = find_order(part, int(np.log2(most_entries)), effort=1.0)
        if order is None or (entries := entries + order.entries) > most_entries or out_of_time():
            return None
        ranks.append(np.argsort(order.spins))
    return np.concatenate(ranks)[np.argsort(np.argsort(blocks, kind="stable"))], entries


@kernel
def _anneal(
    starts: Ints, neighbours: Ints, weights: Floats, blocks: Ints, capacity: float, heats: Floats, seed: int
) -> None:
    """Metropolis moves of one spin to a neighbour's block, which lower the weight that is cut."""
    sizes = np.zeros(len(blocks) + 1)
    # In a dense graph a large block draws spins by its size alone.
    crowding = _CROWDING + 3 * len(neighbours) / len(blocks) ** 2
    for block in blocks:
        sizes[block] += 1
    for heat in heats:
        for spin in range(len(blocks)):
            # A linear congruential generator: numba's own takes longer to compile and to run.
            seed = seed * 6364136223846793005 + 1442695040888963407
            degree = starts[spin + 1] - starts[spin]
            if degree == 0:
                continue
            old, new = (
                blocks[spin],
                blocks[neighbours[starts[spin] + ((seed >> 44 & 0xFFFFF) * degree >> 20)]],
            )
            if old == new:
                continue
            gain = crowding * (max(sizes[old] - capacity, 0.0) - max(sizes[new] + 1 - capacity, 0.0))
            for link in range(starts[spin], starts[spin + 1]):
                gain += weights[link] * (
                    (blocks[neighbours[link]] == new) - (blocks[neighbours[link]] == old)
                )
            if gain >= 0 or (seed >> 24 & 0xFFFFF) + 1 < 0xFFFFF * np.exp(gain / heat):
                blocks[spin] = new
                sizes[old] -= 1
                sizes[new] += 1
