"""Timing and reporting. A topic is a module here with `measure(seed)`, which yields `Figure`s."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Figure:
    """One measurement. `remark` holds what it is set against: a peer, a target or a ratio."""

    work: str
    seconds: float
    remark: str = ""


def timed(work, repeats=1):
    """The least time that `work()` takes, and its result."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - start)
    return best, result


@contextmanager
def one_core():
    """Pin this thread, and the threads and processes that it starts, to one core."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        with threadpool_limits(1):
            yield
    finally:
        os.sched_setaffinity(0, allowed)


def command(*arguments):
    """Run the command line, and return what it printed."""
    line = [sys.executable, "-m", "convexising", *map(str, arguments)]
    return subprocess.run(line, check=True, capture_output=True, text=True).stdout
