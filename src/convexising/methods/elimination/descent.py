"""L-BFGS with a preconditioner that changes from step to step, which scipy's does not allow."""

from collections import deque

from convexising.core.arrays import Floats
from convexising.methods.elimination.mini_buckets import MiniBucketBound

_MEMORY = 20
_WINDOW = 15
_SHORTEST_STEP = 1e-12


class Descent:
    """Each `advance` evaluates the bound once. `best` is the lowest so far."""

    def __init__(self, bound: MiniBucketBound) -> None:
        self.bound, self.best = bound, bound.evaluate(bound.start())
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
        self._recent: deque[float] = deque(maxlen=_WINDOW)
        self._scale = 0.1
        self._aim()

    def has_settled(self, tolerance: float) -> bool:
        """Whether the last several steps together gained less than this."""
        is_slow = len(self._recent) == _WINDOW and self._recent[0] - self.best.value < tolerance
        return is_slow or not self._length * (self.best.gradient @ self._direction) > _SHORTEST_STEP

    def advance(self) -> None:
        step = -self._length * self._direction
        trial = self.bound.evaluate(self.best.point + step)
        if not trial.value <= self.best.value + 1e-4 * (self.best.gradient @ step):
            self._length *= 0.3
            return
        change, self.best = trial.gradient - self.best.gradient, trial
        self._recent.append(trial.value)
        curvature = step @ change
        if curvature > 1e-6 * abs(step @ trial.gradient):
            self._pairs.append((step, change, 1 / curvature))
            self._scale = curvature / (change @ self.bound.precondition(self.best.ease, change))
        else:
            self._scale *= 4 * self._length
        self._aim()

    def _aim(self) -> None:
        """The two-loop recursion."""
        residual, factors = self.best.gradient.copy(), []
        for step, change, inverse in reversed(self._pairs):
            factors.append(inverse * (step @ residual))
            residual -= factors[-1] * change
        direction = self._scale * self.bound.precondition(self.best.ease, residual)
        for (step, change, inverse), factor in zip(self._pairs, reversed(factors), strict=True):
            direction += (factor - inverse * (change @ direction)) * step
        self._direction, self._length = direction, min(1.0, self.bound.longest_step(direction))
