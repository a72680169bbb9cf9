"""Mixtures of rooted forests, and convex minimisation over the edge weights that they give."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexising.core.arrays import Floats, Ints, sum_by
from convexising.core.compiled import kernel
from convexising.core.progress import out_of_time


class Mixture(NamedTuple):
    """Row k of `links` holds each spin's edge to its parent in forest k, or m for a root. Shares sum to 1."""

    links: Ints
    shares: Floats

    def weights(self, m: int) -> Floats:
        """The share of the forests that hold each edge."""
        return sum_by(self.links.ravel(), np.repeat(self.shares, self.links.shape[1]), m + 1)[:m]

    def merged(self) -> "Mixture":
        """The same mixture, with each forest that counts listed once."""
        shares: dict[bytes, float] = defaultdict(float)
        for links, share in zip(self.links, self.shares, strict=True):
            if share > 0:
                shares[links.tobytes()] += share
        rows = [np.frombuffer(key, self.links.dtype) for key in shares]
        return Mixture(np.array(rows), np.array(list(shares.values())))

    def towards(self, other: "Mixture", step: float) -> "Mixture":
        """The mixture `step` of the way to `other`."""
        shares = np.concatenate([(1 - step) * self.shares, step * other.shares])
        return Mixture(np.vstack([self.links, other.links]), shares).merged()


@kernel
def _grow(edges: Ints, ranking: Ints, links: Ints, peeled: Ints) -> None:
    n = len(links)
    leader, degree, incident = np.empty(n, np.int32), np.empty(n, np.int32), np.empty(n, np.int32)
    for spin in range(n):
        leader[spin], degree[spin], incident[spin] = spin, 0, 0
    # Gathering first lets the reads overlap, which the unpredictable loop below would prevent.
    ends, taken = np.empty((len(ranking), 2), np.int32), 0
    for k in range(len(ranking)):
        ends[k, 0], ends[k, 1] = edges[ranking[k], 0], edges[ranking[k], 1]
    for k in range(len(ranking)):
        if taken == n - 1:
            break
        a, b = ends[k, 0], ends[k, 1]
        while leader[a] != a:
            leader[a] = a = leader[leader[a]]
        while leader[b] != b:
            leader[b] = b = leader[leader[b]]
        if a != b:
            leader[max(a, b)] = min(a, b)
            taken += 1
            for side in range(2):
                degree[ends[k, side]] += 1
                incident[ends[k, side]] ^= ranking[k]
    # When a spin has one edge left, the exclusive or of its edges is that edge.
    count = 0
    for start in range(n):
        spin = start
        while degree[spin] == 1:
            edge = incident[spin]
            links[spin], degree[spin], peeled[count] = edge, 0, spin
            spin = edges[edge, 0] + edges[edge, 1] - spin
            degree[spin] -= 1
            incident[spin] ^= edge
            count += 1


def grow_forest(n: int, edges: Ints, ranking: Ints) -> tuple[Ints, Ints]:
    """Take these edges in turn unless they close a cycle. Gives links, and non-roots, children first."""
    links, peeled = np.full(n, len(edges), dtype=np.int32), np.full(n, -1, dtype=np.int32)
    _grow(edges, ranking, links, peeled)
    return links, peeled[peeled >= 0]


def heaviest_forest(n: int, edges: Ints, scores: Floats) -> Ints:
    """The links of a forest with the greatest total score."""
    ranking = np.argsort(-scores, kind="stable")
    return grow_forest(n, edges, ranking[: np.count_nonzero(scores >= 0)])[0]


def total_on(links: Ints, scores: Floats) -> Floats:
    """The total score of each forest."""
    return np.append(scores, 0.0)[links].sum(axis=-1)


def minimise_quadratic(
    start: Mixture,
    edges: Ints,
    gradient: Floats,
    hessian: Callable[[Floats], Floats],
    forests: int,
    gap: float,
) -> tuple[Mixture, int]:
    """Minimise gradientᵀd + ½ dᵀ hessian(d) over the changes d that other mixtures make to the edge weights.

    This is Wolfe's method: add the forest that the slope favours, then find the best shares of those in hand.
    It stops within `gap` of the minimum or after adding `forests`, and returns how many it added.
    """
    m, (links, shares) = len(edges), start
    base = start.weights(m)

    def bend(forest: Ints) -> Floats:
        return hessian(Mixture(forest[None], np.ones(1)).weights(m) - base)

    def relative(scores: Floats) -> Floats:
        return total_on(links, scores) - base @ scores

    gram = np.array([relative(bend(forest)) for forest in links])
    for added in range(forests + 1):
        shares = _best_shares((gram + gram.T) / 2, relative(gradient), shares)
        kept = shares > 0
        links, shares, gram = links[kept], shares[kept], gram[kept][:, kept]
        if added == forests or out_of_time():
            break
        weights = Mixture(links, shares).weights(m)
        slope = gradient + hessian(weights - base)
        forest = heaviest_forest(links.shape[1], edges, -slope)
        if weights @ slope - total_on(forest, slope) <= gap:
            break
        links, shares = np.vstack([links, forest]), np.append(shares, 0.0)
        column = relative(bend(forest))
        gram = np.block([[gram, column[:-1, None]], [column[None]]])
    return Mixture(links, shares / shares.sum()), added


def _best_shares(gram: Floats, linear: Floats, start: Floats) -> Floats:
    """Descend on ½ wᵀ gram w + linearᵀw with Σw = 1, dropping each share that reaches zero."""
    shares, active = start.copy(), np.arange(len(start))
    # Forests may be affinely dependent.
    ridge = 1e-12 * np.abs(gram.diagonal()).max() + 1e-14 * np.abs(linear).max() + 1e-100
    while True:
        system = np.ones((len(active) + 1, len(active) + 1))
        system[:-1, :-1], system[-1, -1] = gram[active][:, active] + ridge * np.eye(len(active)), 0.0
        step = np.linalg.solve(system, np.append(-(gram @ shares + linear)[active], 0.0))[:-1]
        room = np.where(step < 0, shares[active], np.inf) / np.maximum(-step, 1e-300)
        shares[active] = np.maximum(shares[active] + min(room.min(), 1.0) * step, 0.0)
        if not room.min() < 1:
            return shares
        shares[active[room.argmin()]] = 0.0
        active = np.delete(active, room.argmin())
