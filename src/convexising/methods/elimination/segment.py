"""Running the passes over part of a schedule: in threads, and with an eye on the clock."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from convexising.core.arrays import Floats, Ints
from convexising.core.errors import ConvergenceError
from convexising.core.progress import logger, out_of_time
from convexising.core.resources import cores, in_threads
from convexising.methods.elimination import passes
from convexising.methods.elimination.plan import Plan

NOTHING = np.empty(0)
BATCH = 1 << 24  # entries between looks at the clock
_STEP_OVERHEAD = 32  # in entries
_THREADED_WIDTH = 17


def require_time() -> None:
    if out_of_time():
        raise ConvergenceError("the time limit passed before the elimination ended")


class Segment:
    """Consecutive steps of a plan's schedule. Its biases and entropies start at index 0."""

    def __init__(self, plan: Plan, steps: Ints) -> None:
        self._plan = plan._replace(kept_offsets=plan.kept_offsets - plan.kept_offsets[steps[:1]].sum())
        widths = plan.widths[steps]
        work, large = (1 << widths) + _STEP_OVERHEAD, widths >= _THREADED_WIDTH
        # A batch is one large step, or a run of small ones.
        cuts = np.flatnonzero(large[1:] | large[:-1] | (np.diff(np.cumsum(work) // BATCH) > 0)) + 1
        spans = [slice(*ends) for ends in pairwise([0, *cuts, len(steps)])] if len(steps) else []
        self._batches = [(steps[span], int(work[span].sum())) for span in spans]

    def forward(
        self,
        coefficients: Floats,
        weights: Floats,
        tables: Floats,
        levels: Floats,
        biases: Floats,
        entropies: Floats,
    ) -> None:
        arrays = np.array(coefficients, dtype=np.float64), weights, tables, levels, biases, entropies
        for steps, part, parts, threads in self._slices(self._batches):
            run = partial(passes.forward, self._plan, passes.LOOKUPS, *arrays, steps, parts * threads)
            in_threads(run, range(part * threads, (part + 1) * threads))

    def backward(
        self, tables: Floats, biases: Floats, entropies: Floats, moments: Floats, step_entropies: Floats
    ) -> None:
        """`moments` and `step_entropies` have two rows to add to, one for each thread."""
        arrays = self._plan, passes.LOOKUPS, tables, biases, entropies, moments, step_entropies
        for steps, part, parts, threads in self._slices(self._batches[::-1]):
            sides = min(threads, 2)
            in_threads(
                partial(passes.backward, *arrays, steps[::-1].copy(), parts, part, sides), range(sides)
            )

    def _slices(self, batches: list[tuple[Ints, int]]) -> Iterator[tuple[Ints, int, int, int]]:
        """Pieces of work of bounded length, as (steps, part, parts, threads)."""
        available, since_look = cores(), 0
        for steps, work in batches:
            width = int(self._plan.widths[steps[0]])
            parts = max((1 << width) // BATCH, 1)
            threads = min(available, max(2 << width >> _THREADED_WIDTH, 1))
            for part in range(parts):
                if since_look >= BATCH:
                    since_look = 0
                    require_time()
                    if self._plan.entries > 16 * BATCH:
                        done = (
                            self._plan.kept_offsets[steps[0]]
                            - self._plan.kept_offsets[self._plan.schedule[0]]
                        )
                        logger.info("elimination: at %.0f%% of the tables", 100 * done / self._plan.entries)
                yield steps, part, parts, threads
                since_look += work // parts
