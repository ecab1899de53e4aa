"""The settings under which every call computes. They are undone when it returns."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from greyscape.model.runtime import keep_programs

_libraries = functools.cache(ThreadpoolController)


@contextmanager
def computing() -> Iterator[None]:
    """Trials that overflow are expected. The matrices are small, and BLAS threads would only fight XLA's."""
    if folder := os.environ.get("GREYSCAPE_CACHE"):
        keep_programs(Path(folder))
    with np.errstate(all="ignore"), _libraries().limit(limits=1, user_api="blas"):
        yield
