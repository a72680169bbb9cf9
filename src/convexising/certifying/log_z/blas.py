"""Holding BLAS to its share of the cores. Its threads spin while they wait, which starves other provers."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_info, threadpool_limits

_lock = threading.Lock()
_limit = ExitStack()
_users = 0


@contextmanager
def blas_threads(most: int) -> Iterator[None]:
    """The limit is for the whole process, so the first caller sets it and the last to leave lifts it."""
    global _users
    with _lock:
        if not _users:
            present = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
            _limit.enter_context(threadpool_limits(min([most, *present]), "blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
