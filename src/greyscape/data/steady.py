"""Rows at a steady state. In a file their time is `inf`, or `-inf` for the settling before a series begins.

Each is kept one usual step beyond its series' other rows, and the gap to it is marked as endless.
"""

import numpy as np
import pandas as pd

from greyscape.data.dataset import ADDED
from greyscape.data.ordering import SERIES, TIME, Columns, with_blanks

STEADY = "steady state"
"""Among a data set's extras: -1 or 1 in such a row, and else 0. No user's name holds a space."""


def placed(time: np.ndarray, series: np.ndarray, start: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Finite times, and the column `STEADY`."""
    sides, finite = (
        np.where(np.isinf(time), np.sign(time), 0.0),
        pd.Series(np.where(np.isinf(time), np.nan, time)),
    )
    own, begin = finite.groupby(series), 0.0 if start is None else start
    first, last = (own.transform(end).fillna(begin).to_numpy() for end in ("min", "max"))
    gap = _usual_step(finite.to_numpy())
    first = first if start is None else np.minimum(first, start)
    return np.select([sides < 0, sides > 0], [first - gap, np.maximum(last, first) + gap], time), sides


def _usual_step(time: np.ndarray) -> float:
    steps = np.diff(np.unique(time[np.isfinite(time)]))
    return float(np.median(steps)) if len(steps) else 1.0


def with_settling(columns: Columns) -> Columns:
    """With a row at `-inf` for each series that has none. It has the inputs of the row after it."""
    sides, time = columns.get(("extra", STEADY), np.zeros(len(columns[TIME]))), columns[TIME]
    order = np.lexsort((time, columns[SERIES]))
    first = order[np.unique(columns[SERIES][order], return_index=True)[1]]
    first = first[sides[first] >= 0]
    longer = with_blanks(columns, first, time[first] - _usual_step(time), ADDED)
    return longer | {("extra", STEADY): np.r_[sides, -np.ones(len(first))]}


def endless(sides: np.ndarray, series: np.ndarray) -> np.ndarray:
    """For sorted rows: whether the gap before each lasts until the states have settled."""
    return np.r_[False, (np.diff(sides) > 0) & (np.diff(series) == 0)]
