"""Elimination on a fixed structure, run as often as wanted with changing coefficients."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import Self

import numpy as np

from convexising.core.arrays import Floats, Ints
from convexising.core.errors import ConvergenceError, TooLargeError
from convexising.core.model import IsingModel
from convexising.core.progress import logger, out_of_time
from convexising.core.resources import cores, in_threads
from convexising.graphs import orders
from convexising.methods.elimination import passes
from convexising.methods.elimination.plan import lay_out

_BATCH = 1 << 24  # entries between looks at the clock
_STEP_OVERHEAD = 32  # in entries
_THREADED_WIDTH = 17
_NOTHING = np.empty(0)


def coefficients_of(model: IsingModel) -> Floats:
    """All n fields, the couplings, then each higher degree: the terms of `Elimination.of(model, ...)`."""
    return np.concatenate([model.h, *(block.coefficients for block in model.blocks[1:])])


class Elimination:
    """Sums out n spins in `order`, for terms given as blocks with one row of spins for each.

    Coefficients and moments are flat arrays, block after block. A run that takes more than a moment raises
    `ConvergenceError` if the time limit passes. Tables are allocated on first use and then reused, so one
    object serves one thread.
    """

    def __init__(self, n: int, blocks: list[Ints], order: Ints) -> None:
        scopes = orders.scopes(orders.Graph.of(n, blocks), order)
        if scopes is None:
            raise TooLargeError(f"this order joins more than {orders.WIDEST} spins in one table")
        self._order = order
        self._step_of = np.empty(n, dtype=np.int64)
        self._step_of[order] = np.arange(n)
        self._plan = lay_out(*scopes, [self._step_of[rows] for rows in blocks])
        self._levels = np.empty(n)

    @classmethod
    def of(cls, model: IsingModel, order: Ints) -> Self:
        """For the terms of this model, without its constant; see `coefficients_of`."""
        return cls(
            model.n, [np.arange(model.n)[:, None], *(block.spins for block in model.blocks[1:])], order
        )

    @property
    def entries(self) -> int:
        """The total size of the tables, to which the time of a run is about proportional."""
        return self._plan.entries

    def memory(self, moments: bool = True) -> int:
        """Bytes of tables that `log_z` or `moments` will allocate."""
        return 8 * (self._plan.working_entries + moments * self._plan.entries)

    def log_z(self, coefficients: Floats) -> float:
        return self._forward(coefficients, np.ones(len(self._order)), _NOTHING, _NOTHING)

    def moments(self, coefficients: Floats) -> tuple[float, Floats]:
        """log Z, and its gradient: the mean of each term's product of spins."""
        value = self._forward(coefficients, np.ones(len(self._order)), self._biases, _NOTHING)
        return value, self._backward(_NOTHING)[0]

    def weighted(self, coefficients: Floats, weights: Floats) -> tuple[float, Floats, Floats]:
        """The value when each spin's sum is (Σ F^(1/w))^w, and its gradients in coefficients and weights."""
        value = self._forward(coefficients, weights[self._order], self._biases, self._entropies)
        moments, entropies = self._backward(self._entropies)
        return value, moments, entropies[self._step_of]

    @cached_property
    def _tables(self) -> Floats:
        return np.empty(self._plan.working_entries)

    @cached_property
    def _biases(self) -> Floats:
        return np.empty(self._plan.entries)

    @cached_property
    def _entropies(self) -> Floats:
        return np.empty(self._plan.entries)

    @cached_property
    def _batches(self) -> list[Ints]:
        """The schedule, cut into runs of small steps and single large ones."""
        schedule = self._plan.schedule
        widths = self._plan.widths[schedule]
        large = widths >= _THREADED_WIDTH
        batch = np.cumsum((1 << widths) + _STEP_OVERHEAD) // _BATCH
        cuts = np.flatnonzero(large[1:] | large[:-1] | (np.diff(batch) > 0)) + 1
        return [schedule[first:end] for first, end in pairwise([0, *cuts, len(schedule)]) if end > first]

    def _slices(self, batches: list[Ints]) -> Iterator[tuple[Ints, int, int, int]]:
        """Pieces of work of bounded length, as (steps, part, parts, threads)."""
        available, since_look = cores(), 0
        for number, steps in enumerate(batches):
            width = int(self._plan.widths[steps[0]])
            large = width >= _THREADED_WIDTH
            parts = max((1 << width) // _BATCH, 1)
            for part in range(parts):
                if since_look >= _BATCH:
                    since_look = 0
                    if out_of_time():
                        raise ConvergenceError("the time limit passed before the elimination ended")
                    if self._plan.entries > 16 * _BATCH:
                        logger.info("elimination: batch %d of %d", number + 1, len(batches))
                yield steps, part, parts, min(available, 1 << width - _THREADED_WIDTH + 1) if large else 1
                since_look += (
                    (1 << width) if large else int(((1 << self._plan.widths[steps]) + _STEP_OVERHEAD).sum())
                )

    def _forward(self, coefficients: Floats, weights: Floats, biases: Floats, entropies: Floats) -> float:
        if len(coefficients) != len(self._plan.terms):
            raise ValueError(f"{len(coefficients)} coefficients do not fit {len(self._plan.terms)} terms")
        arrays = (
            np.array(coefficients, dtype=np.float64),
            weights,
            self._tables,
            self._levels,
            biases,
            entropies,
        )
        for steps, part, parts, threads in self._slices(self._batches):
            run = partial(passes.forward, self._plan, passes.LOOKUPS, *arrays, steps, parts * threads)
            in_threads(run, range(part * threads, (part + 1) * threads))
        return float(self._levels.sum())

    def _backward(self, entropies: Floats) -> tuple[Floats, Floats]:
        moments, step_entropies = np.zeros((2, len(self._plan.terms))), np.zeros((2, len(self._order)))
        arrays = self._tables, self._biases, entropies, moments, step_entropies
        for steps, part, parts, threads in self._slices(self._batches[::-1]):
            sides = min(threads, 2)
            run = partial(
                passes.backward, self._plan, passes.LOOKUPS, *arrays, steps[::-1].copy(), parts, part, sides
            )
            in_threads(run, range(sides))
        return moments.sum(axis=0), step_entropies.sum(axis=0)
