"""The time that goes to compiling and loading our kernels, which a search does not count as its own."""

import gc
import threading
import time
from collections.abc import Callable
from typing import Any

from convexising._runtime.progress import raise_if_stopped

# Each is called once, when a kernel is next found missing from the cache.
before_compiling: list[Callable[[], None]] = []

_lock = threading.Lock()
_compiling: set[int] = set()  # threads
_since, _total = 0.0, 0.0


def compiler_seconds() -> float:
    """How long, in all, some thread has been compiling or loading a kernel, or waiting to."""
    global _since, _total
    with _lock:
        now = time.monotonic()
        _total += now - _since if _compiling else 0.0
        _since = now
        return _total


def is_compiling() -> bool:
    return bool(_compiling)


def timed(compile_: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel's `compile` method, counted. It cannot be cut short, so stopped work starts none."""

    def compile_and_count(*arguments: Any, **keywords: Any) -> Any:
        thread = threading.get_ident()
        if thread in _compiling:  # for another kernel, which calls this one
            return compile_(*arguments, **keywords)
        raise_if_stopped()
        compiler_seconds()
        # The compiler makes millions of objects, and is faster if they are not collected as it goes.
        was_collecting = gc.isenabled()
        try:
            _compiling.add(thread)
            if was_collecting:
                gc.disable()
            return compile_(*arguments, **keywords)
        finally:
            try:
                if was_collecting:
                    gc.enable()
                compiler_seconds()
            finally:
                _compiling.discard(thread)

    return compile_and_count
