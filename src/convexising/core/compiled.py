"""The one way in which kernels are compiled."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, overload

import numba
from numba.core import event

from convexising.core.progress import logger

_Function = TypeVar("_Function", bound=Callable[..., Any])


@overload
def kernel(function: _Function, /) -> _Function: ...
@overload
def kernel(**options: Any) -> Callable[[_Function], _Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """`numba.njit`, cached on disk, free of the GIL and with IEEE division, which lets loops vectorise.

    The cache notices changes only in the kernel's own file, not in kernels that it calls from others.
    """
    compile_function = numba.njit(cache=True, nogil=True, error_model="numpy", **options)
    return compile_function if function is None else compile_function(function)


@cache
def _explain_wait() -> None:
    logger.warning("Compiling kernels for this machine. They are cached, so later runs start at once.")


class _CompileListener(event.Listener):
    def on_start(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"].py_func.__module__.startswith("convexising."):
            _explain_wait()

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())
