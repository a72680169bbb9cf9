"""Moments in about the square root of the memory, at the cost of a second forward pass."""

import math

import numpy as np

from convexising.core.arrays import Floats, Ints
from convexising.methods.elimination.plan import Plan
from convexising.methods.elimination.segment import NOTHING, Segment, require_time

_LEAST_SEGMENT = 1 << 21  # entries


class Checkpoints:
    """Keeps the live tables at the start of each segment, and recomputes one segment's biases at a time."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        length = max(math.isqrt(plan.entries * plan.working_entries), _LEAST_SEGMENT)
        cuts = np.flatnonzero(np.diff(plan.kept_offsets[plan.schedule] // length)) + 1
        self._parts: list[Ints] = np.split(plan.schedule, cuts)
        self._longest = max(int((1 << plan.widths[steps]).sum()) for steps in self._parts)

    @property
    def memory(self) -> int:
        return 8 * ((len(self._parts) + 1) * self._plan.working_entries + self._longest)

    def moments(self, coefficients: Floats) -> tuple[float, Floats]:
        """As `Eliminator.moments`."""
        plan, n = self._plan, len(self._plan.widths)
        ones, levels, saved = np.ones(n), np.empty(n), [np.zeros(plan.working_entries)]
        for steps in self._parts[:-1]:
            saved.append(saved[-1].copy())
            Segment(plan, steps).forward(coefficients, ones, saved[-1], levels, NOTHING, NOTHING)
            require_time()
        probabilities, biases = np.empty(plan.working_entries), np.empty(self._longest)
        moments = np.zeros((2, len(coefficients)))
        for steps in reversed(self._parts):
            require_time()
            segment = Segment(plan, steps)
            segment.forward(coefficients, ones, saved.pop(), levels, biases, NOTHING)
            segment.backward(probabilities, biases, NOTHING, moments, np.empty((2, 0)))
        return float(levels.sum()), moments.sum(axis=0)
