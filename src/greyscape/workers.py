"""Independent jobs on local processes, or on a Dask cluster. A death costs only one job."""

import contextlib
import os
import signal
import tempfile
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, as_completed, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection
from typing import Any

from greyscape.study.errors import StudyError

ATTEMPTS = 2
"""A process may die by bad luck. If the next one dies of the same job, the job is the likely cause."""


def usable_cores() -> int:
    """Those that this process may run on, which `taskset` or a cluster's scheduler can limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_processes[Key](calls: Mapping[Key, Callable[[], Any]], processes: int) -> Iterator[tuple[Key, Any]]:
    """Each key with what its call returned, as they finish; with None if every process that tried it died.

    A pool fails all its jobs when one of its processes dies, so each process has a pool of its own.
    """
    context = get_context("spawn")  # JAX's threads forbid a fork.
    lifeline, held_end = context.Pipe(duplex=False)
    waiting, deaths = deque(calls), Counter[Key]()
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future[Any], tuple[Key, ProcessPoolExecutor]] = {}
    with tempfile.TemporaryDirectory() as scratch, lifeline, contextlib.ExitStack() as pools, held_end:

        def new_pool() -> ProcessPoolExecutor:
            return pools.enter_context(ProcessPoolExecutor(1, context, _attach, (lifeline, scratch)))

        while waiting or running:
            while waiting and len(running) < processes:
                key, pool = waiting.popleft(), idle.pop() if idle else new_pool()
                running[_submit(pool, calls[key])] = key, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key, pool = running.pop(future)
                if not isinstance(future.exception(), BrokenProcessPool):
                    idle.append(pool)
                    yield key, future.result()
                    continue
                deaths[key] += 1
                if deaths[key] < ATTEMPTS:
                    waiting.append(key)
                else:
                    yield key, None
        pools.close()  # All is done, so the processes end in their own time, before the lifeline is cut.


def on_cluster[Key](calls: Mapping[Key, partial[Any]], scheduler: str) -> Iterator[tuple[Key, Any]]:
    """As `on_processes`, on the workers of the Dask scheduler at this address."""
    try:
        from distributed import Client, KilledWorker

        client = Client(scheduler, set_as_default=False)
    except ImportError:
        raise StudyError("A scheduler needs Dask. Install greyscape with its `dask` extra.") from None
    except (OSError, ValueError) as error:
        raise StudyError(f"No Dask scheduler answers at {scheduler}: {error}\nCheck the address.") from None
    with client:
        executor = client.get_executor(pure=False)
        futures = {executor.submit(call.func, *call.args): job for job, call in calls.items()}
        try:
            for future in as_completed(futures):
                died = isinstance(future.exception(), KilledWorker)  # Dask has tried it on other workers.
                yield futures[future], None if died else future.result()
        finally:
            for future in futures:
                future.cancel()


def _submit(pool: ProcessPoolExecutor, call: Callable[[], Any]) -> Future[Any]:
    try:
        with _interrupts_blocked():
            return pool.submit(call)
    except BrokenProcessPool, BrokenPipeError:  # Its process died between two jobs, or as it started.
        failed: Future[Any] = Future()
        failed.set_exception(BrokenProcessPool())
        return failed


@contextlib.contextmanager
def _interrupts_blocked() -> Generator[None]:
    """Ctrl-C is for the parent to act on. A process that starts in here is deaf to it from its first line."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _attach(lifeline: Connection, scratch: str) -> None:
    """In a new process: end as soon as the parent lets go of the lifeline, as it also does by dying."""

    def watch() -> None:
        with contextlib.suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tempfile.tempdir = scratch  # The parent removes what a killed process leaves.
    threading.Thread(target=watch, daemon=True).start()
