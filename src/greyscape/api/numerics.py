"""The settings under which every call computes."""

import contextlib
import functools
import os
from collections.abc import Generator
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from greyscape.store.programs import keep_programs

_libraries = functools.cache(ThreadpoolController)


@functools.cache
def _cache_in(folder: str) -> None:
    """The cache only saves time, so a folder that cannot be written to is done without."""
    with contextlib.suppress(OSError):
        (path := Path(folder).expanduser().absolute()).mkdir(parents=True, exist_ok=True)
        if os.access(path, os.W_OK | os.X_OK):
            keep_programs(path)


@contextlib.contextmanager
def computing() -> Generator[None]:
    """Trials that overflow are expected. The matrices are small, and BLAS threads would only fight XLA's."""
    if folder := os.environ.get("GREYSCAPE_CACHE"):
        _cache_in(folder)
    with np.errstate(all="ignore"), _libraries().limit(limits=1, user_api="blas"):
        yield
