"""Choosing the sets and the spin order of a chain-rule program."""

import heapq
from contextvars import Context

import numpy as np

from convexising.core.arrays import Ints
from convexising.core.family import Family
from convexising.core.model import IsingModel
from convexising.graphs.orders import WIDEST, Graph, find_order, sweep


def default_order(model: IsingModel, width: int) -> Ints:
    """The reverse of an elimination order that needs no splitting, or else of a cheap one."""
    # The order is part of the program, so the search must not see the caller's time limit.
    found = Context().run(find_order, model, min(width, WIDEST)) or Context().run(find_order, model, effort=0)
    return (sweep(Graph.of_model(model)) if found is None else found.spins)[::-1].astype(np.int64)


def cardinality_order(family: Family) -> Ints:
    """Next is always a spin with the most neighbours before it, so a junction tree's chain rule is exact."""
    neighbours: list[list[int]] = [[] for _ in range(family.n)]
    for first, second in family.sets[2].tolist() if family.largest >= 2 else ():
        neighbours[first].append(second)
        neighbours[second].append(first)
    earlier, order = [0] * family.n, {}
    waiting = [(0, spin) for spin in range(family.n)]
    while waiting:
        _, spin = heapq.heappop(waiting)
        if spin not in order:
            order[spin] = None
            for other in neighbours[spin]:
                earlier[other] += 1
                heapq.heappush(waiting, (-earlier[other], other))
    return np.array(list(order), dtype=np.int64)


def mini_buckets(model: IsingModel, order: Ints, width: int) -> list[list[int]]:
    """Eliminate the spins backward along `order`, and split each bucket into sets of at most width + 1."""
    rank = np.argsort(order)
    buckets: list[list[frozenset[int]]] = [[] for _ in range(model.n)]
    for spins, coefficients in model.blocks:
        # Strong terms come first, and so get the places in the largest sets.
        for scope in rank[spins[np.argsort(-np.abs(coefficients), kind="stable")]].tolist():
            buckets[max(scope)].append(frozenset(scope))
    sets = []
    for last in range(model.n - 1, -1, -1):
        for part in _packed(buckets[last], width + 1):
            sets.append(order[list(part)].tolist())
            if rest := part - {last}:
                buckets[max(rest)].append(rest)
    return sets


def _packed(scopes: list[frozenset[int]], capacity: int) -> list[frozenset[int]]:
    """Each scope, from the largest, joins the part that it enlarges least."""
    parts: list[frozenset[int]] = []
    for scope in sorted(dict.fromkeys(scopes), key=len, reverse=True):
        fitting = [place for place, part in enumerate(parts) if len(part | scope) <= capacity]
        if fitting:
            parts[min(fitting, key=lambda place: len(scope - parts[place]))] |= scope
        else:
            parts.append(scope)
    return parts
