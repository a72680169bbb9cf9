"""Time limits and progress for long work.

The deadline is a context variable, so each thread has its own and no solver needs an argument for it.
Compiled loops return to Python a few times a second to ask `out_of_time`, which also lets Ctrl-C through.
"""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from convexising.core.errors import require_positive

# INFO is for a passing status line; WARNING is for what the user should still see afterwards.
logger = logging.getLogger("convexising")

_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Ask the work inside to stop after `seconds`, or sooner if an outer limit says so."""
    if seconds is not None:
        require_positive("the time limit", seconds)
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    token = _deadline.set(min(deadline, _deadline.get()))
    try:
        yield
    finally:
        _deadline.reset(token)


def seconds_left() -> float:
    return _deadline.get() - time.monotonic()


def out_of_time() -> bool:
    return seconds_left() <= 0
