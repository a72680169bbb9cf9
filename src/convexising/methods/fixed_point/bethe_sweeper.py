"""Compiled belief propagation: on ratios e^{2λ} where they cannot overflow, and otherwise on fields."""

import numpy as np
import scipy.sparse as sp

from convexising.core.arrays import Floats, Ints, in_chunks, sum_by
from convexising.core.compiled import kernel, prefetch
from convexising.graphs.structure import breadth_first_order
from convexising.methods.fixed_point.sweeper import Sweeper
from convexising.relaxations.fixed_point.bethe_objective import SATURATED, pair_message
from convexising.relaxations.fixed_point.factor_graph import FactorGraph

# A ratio times e^{2J} is then at most e^{4·160 + 40}.
_LARGEST_TOTAL_FOR_RATIOS = 160.0
_BATCH = 128
_CACHED_SLOTS = 2**17

_pair_message = kernel(pair_message)


def certain_fields(graph: FactorGraph) -> Floats:
    """Cavity fields that act as +∞ does, which is ν = 1."""
    return 2 * graph.strengths + SATURATED


def bethe_sweeper(graph: FactorGraph, start: Floats, sequential: bool, damping: float = 0.0) -> Sweeper:
    """The fastest sweeper that is safe for this model, from these cavity fields."""
    totals = np.abs(graph.model.h) + sum_by(graph.slot_spins, graph.strengths, graph.model.n)
    if graph.tables or damping or totals.max(initial=0) > _LARGEST_TOTAL_FOR_RATIOS:
        return FieldSweeper(graph, start, sequential, damping)
    return RatioSweeper(graph, start, sequential)


class _SlotSweeper(Sweeper):
    """Holds the slots sorted by spin, so that an update writes one run of memory."""

    def __init__(self, graph: FactorGraph, start: Floats, sequential: bool, work: float) -> None:
        n, count = graph.model.n, len(graph.slot_spins)
        by_spin = sp.csr_array(
            (np.ones(count, np.int8), (graph.slot_spins, np.arange(count))), shape=(n, count)
        )
        self._starts, self._slot_at = by_spin.indptr.astype(np.uint32), by_spin.indices
        self._place_of = np.empty(count, dtype=np.uint32)
        self._place_of[self._slot_at] = np.arange(count)
        self._largest_degree = int(np.diff(by_spin.indptr).max(initial=0))
        pairs = self._place_of[: graph.pairs.size]
        self._partners, self._couplings = np.zeros(count, dtype=np.uint32), np.zeros(count)
        self._partners[pairs] = np.roll(pairs, len(graph.pairs))
        self._couplings[pairs] = np.tile(graph.couplings, 2)
        order: Ints = np.arange(n)
        if sequential and graph.is_forest:
            # In to the roots and out again settles a forest in one sweep.
            outward = breadth_first_order(n, graph.links)
            order = np.concatenate([outward[::-1], outward])
        super().__init__(start[self._slot_at], order, sequential, work + 2 * n)

    def point(self) -> Floats:
        return self._state[self._place_of]


class RatioSweeper(_SlotSweeper):
    """One division for each message, and no exp or log."""

    def __init__(self, graph: FactorGraph, start: Floats, sequential: bool) -> None:
        largest = _LARGEST_TOTAL_FOR_RATIOS + SATURATED
        ratios = in_chunks(lambda fields: np.exp(2 * np.clip(fields, -largest, largest)), start)
        super().__init__(graph, ratios, sequential, 1.5 * len(start))
        self._batch = 1 if sequential else _BATCH
        # On a large random graph each read misses the cache, so the next batch's are started early.
        jumps = np.abs(self._partners[::_BATCH] - np.arange(0, len(start), _BATCH))
        self._scattered = bool(jumps.sum() > _CACHED_SLOTS * len(jumps))
        self._factors = (np.exp(2 * graph.model.h), self._starts, self._partners, np.exp(2 * self._couplings))

    def _update(self, old: Floats, new: Floats, spins: Ints, sweeps: int) -> None:
        received = np.empty(min(self._batch * self._largest_degree, len(old)))
        _sweep_ratios(old, new, spins, sweeps, self._batch, self._scattered, received, *self._factors)

    def _change(self, old: Floats, new: Floats) -> float:
        growth = in_chunks(lambda a, b: np.maximum(a, b) / np.minimum(a, b), old, new)
        return float(np.log(growth.max(initial=1))) / 2

    def point(self) -> Floats:
        return in_chunks(lambda places: np.log(self._state[places]) / 2, self._place_of)


class FieldSweeper(_SlotSweeper):
    """Any factors, fields of any size, and damping. With `anchors` it runs the double loop's inner loop.

    Attributes:
        totals: Each spin's total field at its last update.
        anchors: Empty, or the total fields at which each spin's own entropy term is linearised.
    """

    def __init__(self, graph: FactorGraph, start: Floats, sequential: bool, damping: float = 0.0) -> None:
        work = 40 * graph.pairs.size + sum(
            10 * each.tables.size * each.scopes.shape[1] for each in graph.tables
        )
        super().__init__(graph, start, sequential, work)
        self._fields, self._damping = graph.model.h, float(damping)
        self.totals, self.anchors = np.zeros(graph.model.n), np.empty(0)
        # For each table factor: where its slots begin, its arity, and where its table begins.
        arities = np.concatenate(
            [np.zeros(0, int), *(np.full(len(t.scopes), t.scopes.shape[1]) for t in graph.tables)]
        )
        sizes = 1 << arities
        layout = np.column_stack(
            [graph.pairs.size + arities.cumsum() - arities, arities, sizes.cumsum() - sizes]
        )
        self._partners[self._place_of[graph.pairs.size :]] = np.repeat(np.arange(len(arities)), arities)
        entries = np.concatenate([[], *(each.tables.ravel() for each in graph.tables)])
        self._tables, self._largest_table = (layout, self._place_of, entries), int(sizes.max(initial=0))

    def move_to(self, cavity: Floats) -> None:
        self._state[:] = cavity[self._slot_at]

    def _update(self, old: Floats, new: Floats, spins: Ints, sweeps: int) -> None:
        scratch = (
            np.empty(self._largest_degree),
            np.empty(self._largest_degree),
            np.empty(self._largest_table),
        )
        pairs = (self._starts, self._partners, self._couplings)
        spin_data = (self._fields, self.anchors, self.totals)
        _sweep_fields(old, new, spins, sweeps, self._damping, spin_data, pairs, self._tables, scratch)


@kernel
def _sweep_ratios(
    old: Floats,
    new: Floats,
    spins: Ints,
    sweeps: int,
    batch: int,
    scattered: bool,
    received: Floats,
    fields: Floats,
    starts: Ints,
    partners: Ints,
    couplings: Floats,
) -> None:
    """Takes `batch` consecutive spins at a time, so that loads overlap and divisions vectorise."""
    one, last = np.uint64(1), np.uint64(len(old) - 1)
    for _ in range(sweeps):
        for index in range(0, len(spins), batch):
            low, high = np.uint64(spins[index]), spins[min(index + batch, len(spins)) - 1] + one
            base = np.uint64(starts[low])
            count = np.uint64(starts[high]) - base
            for k in range(count):
                received[k] = old[partners[base + k]]
            for k in range(count):
                ratio, coupling = received[k], couplings[base + k]
                received[k] = (ratio * coupling + 1) / (ratio + coupling)
            for spin in range(low, high):
                # Products from the left and then from the right leave out each slot without dividing.
                first, place, end = (
                    np.uint64(starts[spin]),
                    np.uint64(starts[spin]),
                    np.uint64(starts[spin + one]),
                )
                product = fields[spin]
                while place != end:
                    if scattered:
                        prefetch(old, partners[min(place + count, last)])
                    new[place] = product
                    product *= received[place - base]
                    place += one
                product = 1.0
                while place != first:
                    place -= one
                    new[place] *= product
                    product *= received[place - base]
        old, new = new, old


@kernel
def _table_message(
    cavity: Floats, place: np.int64, factor: int, tables: tuple[Ints, Ints, Floats], logits: Floats
) -> float:
    layout, place_of, entries = tables
    first_slot, arity, first_entry = layout[factor, 0], layout[factor, 1], layout[factor, 2]
    logits[0], own_bit = 0.0, 0
    for bit in range(arity):
        member = place_of[first_slot + arity - 1 - bit]
        field = cavity[member]
        if member == place:
            own_bit, field = 1 << bit, 0.0
        for entry in range(1 << bit):
            logits[entry + (1 << bit)] = logits[entry] + field
            logits[entry] -= field
    top_up = top_down = -np.inf
    for entry in range(1 << arity):
        logits[entry] += entries[first_entry + entry]
        if entry & own_bit:
            top_up = max(top_up, logits[entry])
        else:
            top_down = max(top_down, logits[entry])
    up = down = 0.0
    for entry in range(1 << arity):
        if entry & own_bit:
            up += np.exp(logits[entry] - top_up)
        else:
            down += np.exp(logits[entry] - top_down)
    return (top_up - top_down + np.log(up / down)) / 2


@kernel
def _sweep_fields(
    old: Floats,
    new: Floats,
    spins: Ints,
    sweeps: int,
    damping: float,
    spin_data: tuple[Floats, Floats, Floats],
    pairs: tuple[Ints, Ints, Floats],
    tables: tuple[Ints, Ints, Floats],
    scratch: tuple[Floats, Floats, Floats],
) -> None:
    fields, anchors, totals = spin_data
    starts, partners, couplings = pairs
    received, before, logits = scratch
    for _ in range(sweeps):
        for spin in spins:
            first = np.int64(starts[spin])
            degree = np.int64(starts[spin + 1]) - first
            total = fields[spin]
            for k in range(degree):
                place = first + k
                # A zero coupling marks a slot of a table factor, and its partner is that factor.
                if couplings[place] != 0:
                    received[k] = _pair_message(old[partners[place]], couplings[place])
                else:
                    received[k] = _table_message(old, place, partners[place], tables, logits)
                before[k] = total
                total += received[k]
            after = (anchors[spin] - total) * (degree - 1) / degree if len(anchors) and degree else 0.0
            totals[spin] = total + after
            for k in range(degree - 1, -1, -1):
                new[first + k] = damping * old[first + k] + (1 - damping) * (before[k] + after)
                after += received[k]
        old, new = new, old
