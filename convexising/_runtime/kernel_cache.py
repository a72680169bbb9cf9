"""Keeping compiled kernels on disk, so that no process ever loads stale, mismatched or damaged code.

Numba's own cache has three gaps. It misses a change to a kernel or a constant from another file, so an
upgrade could keep running the old checker. One index numbers all of a kernel's variants, so processes that
compile at once, for other types or processors, can take each other's code. And it trusts what it reads.
"""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps
from numba.extending import is_jitted

from convexising._runtime.compiler_time import before_compiling
from convexising._runtime.files import atomic_write
from convexising._runtime.progress import logger

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):
    """Gives each variant one file, which is named after all that went into it and starts with a checksum.

    Any failure, of the disk or of numba's internals, costs only a compile, whose result replaces the file.
    The base class caches nothing, so the same holds if numba comes to call other methods than these.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # Read now, while the files still hold the code that was imported.
        self._settings = _source(str(Path(__file__).with_name("kernels.py")))
        _source(function.__globals__["__file__"])

    def load_overload(self, *arguments: Any, **_: Any) -> Any:
        with suppress(Exception):
            signature, context = arguments
            context.refresh()
            stored = self._path(signature, context.codegen()).read_bytes()
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(code).digest() == checksum:
                return self._numba.rebuild(context, pickle.loads(code))
        _warn_once("Compiling kernels for this machine. They are cached, so later runs start at once.")
        while before_compiling:
            before_compiling.pop()()
        return None

    def save_overload(self, *arguments: Any, **_: Any) -> None:
        try:
            signature, result = arguments
            if self._numba.check_cachable(result):
                code, path = dumps(self._numba.reduce(result)), self._path(signature, result.codegen)
                path.parent.mkdir(parents=True, exist_ok=True)
                # A new file would inherit the mode of one that could not be read.
                path.unlink(missing_ok=True)
                with atomic_write(path) as file:
                    file.write(hashlib.sha256(code).digest() + code)
        except Exception as error:
            logger.debug("%s was not cached: %r", self._function.__name__, error)
            _warn_once(
                "Some kernels could not be cached, so the next run compiles them again. "
                "If the disk is full or read-only, set NUMBA_CACHE_DIR to another folder."
            )

    @cached_property
    def _numba(self) -> Any:
        """Numba's choice of a folder, and its way of turning compiled code into plain data and back."""
        return CompileResultCacheImpl(self._function)

    def _path(self, signature: Any, codegen: Any) -> Path:
        variant = repr((signature, codegen.magic_tuple(), numba.__version__)).encode()
        closure = [dumps(cell.cell_contents) for cell in self._function.__closure__ or ()]
        parts = [variant, self._settings, *closure, *_ingredients(self._function.__globals__, set())]
        name = f"{self._numba.filename_base}.{hashlib.sha256(b''.join(parts)).hexdigest()[:16]}.kernel"
        return Path(self._numba.locator.get_cache_path(), name)


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)


@cache
def _source(path: str) -> bytes:
    return Path(path).read_bytes()


def _ingredients(namespace: dict[str, Any], seen: set[str]) -> Iterator[bytes]:
    """A module's source and constants, and those of every module whose kernels it can reach."""
    if namespace["__name__"] in seen:
        return
    seen.add(namespace["__name__"])
    yield _source(namespace["__file__"])
    for value in namespace.values():
        if is_jitted(value):
            yield from _ingredients(value.py_func.__globals__, seen)
        elif isinstance(value, ModuleType) and value.__name__.startswith("convexising."):
            yield from _ingredients(vars(value), seen)
        else:
            yield from _frozen(value)


def _frozen(value: Any) -> Iterator[bytes]:
    """What numba copies from a global into a kernel's code."""
    if isinstance(value, Number):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray):
        yield value.tobytes()
    elif isinstance(value, tuple):
        for each in value:
            yield from _frozen(each)
    elif isinstance(value, type) and issubclass(value, tuple):
        # A kernel reads a named tuple's fields by position, and its signature leaves their names out.
        yield repr(getattr(value, "_fields", ())).encode()
