"""A command's other processes: those that `--jobs` or `--scheduler` asks for, and one that compiles."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError, ProcessPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any

from convexising._runtime.compiler_time import before_compiling
from convexising._runtime.errors import InputError, require_count
from convexising._runtime.resources import cores
from convexising.cli.signals import handling

_SECONDS_TO_CONNECT = 10


@contextmanager
def executor_for(jobs: int | None, scheduler: str | None, module: str) -> Iterator[Any]:
    """Local processes start by importing `module`, and the first is ready on entry."""
    if jobs is not None:
        require_count("--jobs", jobs, 1)
        if scheduler is not None:
            raise InputError("give --jobs or --scheduler, not both")
    if scheduler is not None:
        with _client(scheduler) as client:
            yield client
    elif jobs is None or jobs == 1:
        yield None
    else:
        with _pool(jobs, module) as pool:
            yield pool


@contextmanager
def compiling_ahead(command: str, model: object) -> Iterator[None]:
    """Once a kernel is missing from the cache, `rehearse` the command on a spare core until it ends."""
    line = [sys.executable, "-P", "-m", "convexising.cli.rehearsal", command, type(model).__name__]

    def start() -> None:
        # Without it the command only takes longer.
        with suppress(OSError):
            helper = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            stack.enter_context(helper)
            stack.callback(helper.kill)

    with ExitStack() as stack:
        if cores() > 1:
            before_compiling.append(start)
        stack.callback(before_compiling.clear)
        yield


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'convexising[dask]'") from None
    if not address.strip():
        raise InputError("--scheduler needs an address, such as tcp://127.0.0.1:8786")
    try:
        return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None


class _Pool(ProcessPoolExecutor):
    """In Python 3.11, a pool that loses a worker fails its cancelled futures too, and crashes doing so."""

    def submit(self, *arguments: Any, **keywords: Any) -> Future:
        future = super().submit(*arguments, **keywords)

        def fail_unless_cancelled(error: BaseException | None) -> None:
            with suppress(InvalidStateError):
                Future.set_exception(future, error)

        future.set_exception = fail_unless_cancelled  # type: ignore[method-assign, assignment]
        return future


@contextmanager
def _pool(jobs: int, module: str) -> Iterator[Any]:
    others = set(multiprocessing.active_children())
    # A forked child would inherit locks that our threads hold.
    pool = _Pool(jobs, multiprocessing.get_context("spawn"), _start_worker, (module,))
    try:
        # Workers inherit the ignoring of Ctrl-C, which is then left to this process.
        with handling(signal.SIGINT, signal.SIG_IGN):
            started = [pool.submit(int) for _ in range(jobs)]
        wait(started)
        yield pool
    finally:
        # Whatever still runs is no longer wanted, as after Ctrl-C.
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown()


def _start_worker(module: str) -> None:
    """Take one BLAS thread, and never outlive the parent."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    import_module(module)
