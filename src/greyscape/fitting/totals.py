"""Where each measured total begins and ends."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from greyscape.data.dataset import Dataset


class Periods(NamedTuple):
    closes: Bool[np.ndarray, "rows totals"]
    """Whether it starts again after the row: where it is measured, and past its last measurement."""
    opened: Int[np.ndarray, "rows totals"]
    """The row since which it runs; -1 at the time of a series' first row, which has none."""


def periods(data: Dataset, totals: Sequence[int]) -> Periods:
    measured, series, rows = data.measured[:, list(totals)], data.series, np.arange(len(data.time))[:, None]
    present = np.isfinite(measured).any(axis=tuple(range(2, measured.ndim)))
    count = np.cumsum(present, axis=0)
    closes = present | (count == count[data.offsets[1:] - 1][series])
    # Replicates share a total, which goes on to the last of them.
    last = np.r_[(np.diff(data.time) != 0) | (np.diff(series) != 0), True]
    closes[last] = np.logical_or.reduceat(closes, np.flatnonzero(np.roll(last, 1)))
    closes &= last[:, None]
    since = np.roll(np.maximum.accumulate(np.where(closes, rows, 0)), 1, axis=0)
    return Periods(
        closes, np.where(data.time[:, None] > 0, np.maximum(since, data.offsets[series, None]), -1)
    )
