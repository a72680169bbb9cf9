"""Holding BLAS to its share of the cores. Its threads spin while they wait, which starves other provers.

A limit holds for the whole process in some builds of BLAS, and only for the thread that sets it in others.
So each prover's thread sets it, and the last search to end restores what the first found.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import LibController, ThreadpoolController

_lock = threading.Lock()
_found: dict[LibController, int] = {}
_searches = 0


@contextmanager
def searching() -> Iterator[None]:
    """While any search is inside this, `hold_to` has effect."""
    global _searches
    with _lock:
        if not _searches:
            libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            _found.update({library: library.num_threads for library in libraries if library.num_threads})
        _searches += 1
    try:
        yield
    finally:
        with _lock:
            _searches -= 1
            while _found and not _searches:
                library, threads = _found.popitem()
                library.set_num_threads(threads)


def hold_to(most: int) -> None:
    """Let BLAS use at most this many threads when this thread calls it."""
    with _lock:
        for library, threads in _found.items():
            if library.num_threads > min(most, threads):
                library.set_num_threads(min(most, threads))
