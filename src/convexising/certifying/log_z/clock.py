"""A time limit that stands still while kernels are compiled or loaded, so that a first run loses nothing."""

import math
import threading
import time
from typing import Any

from numba.core import event

from convexising.core.progress import seconds_left


class _CompilerTime(event.Listener):
    """How long, in all, some thread has held or waited for numba's compiler."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users, self._since, self._total = 0, 0.0, 0.0

    def on_start(self, _: Any) -> None:
        with self._lock:
            self._since = self._since if self._users else time.monotonic()
            self._users += 1

    def on_end(self, _: Any) -> None:
        with self._lock:
            self._total += time.monotonic() - self._since if self._users == 1 else 0.0
            self._users = max(self._users - 1, 0)

    def __call__(self) -> float:
        with self._lock:
            return self._total + (time.monotonic() - self._since if self._users else 0.0)


compiler_seconds = _CompilerTime()
event.register("numba:compiler_lock", compiler_seconds)


class Clock:
    """Counts down from `seconds`, which may be infinite. An enclosing `time_limit` still holds as it is."""

    def __init__(self, seconds: float) -> None:
        self.seconds = max(min(seconds, seconds_left()), 0.0)
        self._start = time.monotonic() - compiler_seconds()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - compiler_seconds() - self._start

    @property
    def left(self) -> float:
        return min(self.seconds - self.elapsed, seconds_left())

    @property
    def is_limited(self) -> bool:
        return self.seconds < math.inf
