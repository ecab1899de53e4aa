"""Running compiled programs in float64 without touching the user's JAX settings."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from greyscape.workers import usable_cores

MOST_THREADS = 8
"""More only wait for Python's lock."""
MOST_PROGRAMS = 150
"""That stay in memory. JAX keeps every one, each maps up to a few hundred regions, and Linux ends a process
that has 65,530. Those that are dropped come back from the cache on disk."""

_traced: list[None] = []


def compiled(*static: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `jax.jit` with these static arguments, but in float64, and returning NumPy arrays."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def counted(*args: Any) -> Any:
            _traced.append(None)
            return function(*args)

        program = jax.jit(counted, static_argnums=static)

        @functools.wraps(function)
        def run(*args: Any) -> Any:
            if len(_traced) > MOST_PROGRAMS:
                _traced.clear()
                jax.clear_caches()
            with jax.enable_x64(True):
                return jax.tree.map(np.asarray, program(*args))

        return run

    return decorate


def on_device[Value](tree: Value) -> Value:
    with jax.enable_x64(True):
        return jax.device_put(tree)


def in_parallel[Item, Value](function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """`map` on threads, which run side by side while XLA compiles or computes."""
    items = list(items)
    if len(items) < 2:
        return [function(item) for item in items]

    def run(item: Item) -> Value:
        with np.errstate(all="ignore"):
            return function(item)

    pool = ThreadPoolExecutor(min(len(items), usable_cores(), MOST_THREADS))
    try:
        return list(pool.map(run, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def together(*jobs: Callable[[], Any]) -> list[Any]:
    return in_parallel(lambda job: job(), jobs)


def spread_points(count: int, dimensions: int, shift: Any = 0.5) -> np.ndarray:
    """Points that fill the unit cube evenly: a Kronecker sequence on the generalised golden ratio.

    Sobol points would do as well, but importing `scipy.stats.qmc` adds a third of a second to every fit.
    """
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    return (shift + np.outer(np.arange(count), ratio ** -np.arange(1.0, dimensions + 1))) % 1
