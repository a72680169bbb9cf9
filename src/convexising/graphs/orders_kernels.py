"""Compiled graph walks behind `orders`. A graph is (starts, neighbours), as in `orders.Graph`."""

import heapq

import numpy as np

from convexising.core.arrays import Floats, Ints
from convexising.core.compiled import kernel


@kernel
def breadth_first(starts: Ints, neighbours: Ints, roots: Ints) -> Ints:
    """Every spin, each component outward from the first of `roots` that lies in it."""
    queue = np.empty(len(roots), np.int64)
    seen = np.zeros(len(roots), np.int64)
    head = tail = 0
    for root in roots:
        if not seen[root]:
            seen[root], queue[tail] = 1, root
            tail += 1
        while head < tail:
            # Spins that the rest of the front also touches go last, which keeps the front in one line.
            for is_last in range(2):
                for link in range(starts[queue[head]], starts[queue[head] + 1]):
                    spin, touching = neighbours[link], 0
                    if not seen[spin]:
                        for back in range(starts[spin], starts[spin + 1]):
                            touching += seen[neighbours[back]]
                        if is_last or touching == 1:
                            seen[spin], queue[tail] = 1, spin
                            tail += 1
            head += 1
    return queue


@kernel
def _with_room(array: Ints, length: int) -> Ints:
    if length <= len(array):
        return array
    longer = np.empty(2 * length, np.int64)
    for i in range(len(array)):
        longer[i] = array[i]
    return longer


@kernel
def _insert(steps: Ints, first: int, end: int, step: int) -> None:
    while end > first and steps[end - 1] > step:
        steps[end] = steps[end - 1]
        end -= 1
    steps[end] = step


@kernel
def later_neighbours(starts: Ints, neighbours: Ints, order: Ints, widest: int) -> tuple[bool, Ints, Ints]:
    """Whether no step joins more than `widest` later steps, and if so the sorted list for each."""
    n = len(order)
    step_of = np.empty(n, np.int64)
    for step in range(n):
        step_of[order[step]] = step
    # Linked lists and marks hold step + 1, so that zero means none.
    child, sibling, marked = np.zeros(n, np.int64), np.zeros(n, np.int64), np.zeros(n, np.int64)
    bounds = np.zeros(n + 1, np.int64)
    steps: Ints = np.empty(n, np.int64)
    for step in range(n):
        first = end = bounds[step]
        steps = _with_room(steps, first + widest + 1)
        source = step
        while source >= 0:
            own = source == step
            low = starts[order[step]] if own else bounds[source]
            high = starts[order[step] + 1] if own else bounds[source + 1]
            for link in range(low, high):
                other = step_of[neighbours[link]] if own else steps[link]
                if other > step and marked[other] != step + 1:
                    if end - first == widest:
                        return False, bounds, steps
                    marked[other] = step + 1
                    _insert(steps, first, end, other)
                    end += 1
            source = (child[step] if own else sibling[source]) - 1
        bounds[step + 1] = end
        if end > first:
            sibling[step], child[steps[first]] = child[steps[first]], step + 1
    return True, bounds, steps[: bounds[n]]


@kernel
def _living(spin: int, heads: Ints, links: Ints, degree: Ints, found: Ints) -> int:
    """Copy the neighbours that remain into `found` and count them, unlinking the others."""
    count, previous, link = 0, -1, heads[spin]
    while link >= 0:
        if degree[links[link]] >= 0:
            found[count], previous = links[link], link
            count += 1
        elif previous < 0:
            heads[spin] = links[link + 1]
        else:
            links[previous + 1] = links[link + 1]
        link = links[link + 1]
    return count


@kernel
def least_fill(starts: Ints, neighbours: Ints, noise: Floats, widest: int) -> Ints:
    """Take in turn the spin whose elimination adds fewest edges, plus its noise.

    The order stops short if every spin left has more than `widest` neighbours.
    """
    n = len(noise)
    # Each spin's neighbours form a linked list of pairs (neighbour, next link). Degree −1 means eliminated.
    heads, degree = np.empty(n, np.int64), np.empty(n, np.int64)
    links: Ints = np.empty(2 * len(neighbours), np.int64)
    used, edges = 0, {-1}
    for spin in range(n):
        heads[spin], degree[spin] = -1, starts[spin + 1] - starts[spin]
        for other in neighbours[starts[spin] : starts[spin + 1]]:
            links[used], links[used + 1], heads[spin] = other, heads[spin], used
            used += 2
            edges.add(min(spin, other) * n + max(spin, other))
    order, done = np.empty(n, np.int64), 0
    near, around = np.empty(widest + 1, np.int64), np.empty(widest + 1, np.int64)
    stale, stale_count, stamp = np.empty(n, np.int64), n, np.zeros(n, np.int64)
    for spin in range(n):
        stale[spin] = spin
    score, heap = np.empty(n, np.float64), [(np.inf, 0)]
    while True:
        for spin in stale[:stale_count]:
            score[spin] = -1.0
            if degree[spin] <= widest:
                fill = 0
                for a in range(_living(spin, heads, links, degree, around)):
                    for b in range(a):
                        fill += min(around[a], around[b]) * n + max(around[a], around[b]) not in edges
                score[spin] = fill + noise[spin]
                heapq.heappush(heap, (score[spin], spin))
        key, spin = heapq.heappop(heap)
        while key < np.inf and (degree[spin] < 0 or key != score[spin]):
            key, spin = heapq.heappop(heap)
        if key == np.inf:
            return order[:done]
        count = _living(spin, heads, links, degree, near)
        order[done], degree[spin] = spin, -1
        done += 1
        links = _with_room(links, used + 2 * count * count)
        for a in range(count):
            stale[a], stamp[near[a]] = near[a], done
            degree[near[a]] -= 1
        stale_count = count
        for a in range(count):
            for b in range(a):
                i, j = min(near[a], near[b]), max(near[a], near[b])
                if i * n + j in edges:
                    continue
                # A new edge spares each common neighbour one edge of fill.
                if degree[i] <= widest:
                    for other in around[: _living(i, heads, links, degree, around)]:
                        shared = min(other, j) * n + max(other, j) in edges
                        if shared and stamp[other] != done and score[other] >= 1:
                            score[other] -= 1
                            heapq.heappush(heap, (score[other], other))
                edges.add(i * n + j)
                links[used], links[used + 1], heads[i] = j, heads[i], used
                links[used + 2], links[used + 3], heads[j] = i, heads[j], used + 2
                used += 4
                degree[i] += 1
                degree[j] += 1
