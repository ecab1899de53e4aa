"""Values so far from the rest that they are likely slips, or codes for a gap. They are named, never removed.

No model is fitted, so the tests are blunt on purpose: pulses, doses and decays over decades pass them.
"""

import re

import numpy as np
from jaxtyping import Bool, Float, Int

from greyscape.data.rows import Rows
from greyscape.study.errors import listed
from greyscape.study.system import System

_CODE = re.compile(r"-([78])\1\1+|-99+(\.9+)?|999+(\.9+)?|-?32767|-32768|65535|9\.96921e\+36")
"""What loggers write for a gap: nines, -777 or -888, the ends of 16 bits, and NetCDF's fill value."""
_GROSS = 10
"""How many times the range of the others, or their steps nearby, a value must lie beyond them."""
_FEWEST = 6
"""How many different values show what is usual. Doses and switches have fewer."""
_MOST = 3
"""How many different values can be outliers at one end of a column. More are a part of the data."""
_SPREADS = 2
"""Positive values may span decades, so on a log scale a gap must be this many interquartile ranges too."""
_NEARBY = 4
"""How many neighbours on each side show the size of the steps around a value."""
_CALM = 8
"""Steps are even if the largest is at most this many times their median. The flanks of a peak are not."""
_WIDE = 3
"""A value may jump if it is this many times further from a neighbour than usual. On a log scale, a spike
must be as many times the steps nearby."""
_VISIBLE = 0.25
"""The least height of a spike, as a share of the others' range. Smaller ones are left to the residuals."""


def outliers(rows: Rows, system: System) -> list[str]:
    """A note for each measured or input column with gross outliers."""
    equations, notes = system.equations, []
    along = rows.time
    if not equations.states and not along.any() and len(equations.inputs) == 1:
        along = rows.values[equations.inputs[0]]
    ordered = bool(np.nan_to_num(along).any())
    for name in (name for name in (*equations.measured, *equations.inputs) if name in rows.values):
        values, measured = rows.values[name], name in equations.measured
        if rows.kept is not None and (measured or not equations.states):
            values = np.where(rows.kept, values, np.nan)
        # The input that the others go along has the neighbours that the file gives it.
        order = np.lexsort((rows.series,) if along is rows.values[name] else (along, rows.series))
        index, values = _in_order(values, order)
        if not len(values):
            continue
        series = rows.series[index]
        with np.errstate(all="ignore"):
            wild = _codes(values)
            rest = np.flatnonzero(~wild)
            wild[rest] = _far_above(values[rest], series[rest]) | _far_above(-values[rest], series[rest])
            rest = np.flatnonzero(~wild)
            if measured and ordered and not equations.grid:
                wild[rest] = _spikes(values[rest], along[index[rest]], series[rest])
        if wild.any():
            found = listed((f"{value:g}" for value in np.unique(values[wild])), _MOST)
            notes.append(
                f"{rows.at(*index[wild])}: `{name}` is {found}, far from its other values, and is used as it "
                "stands. If that is a slip or marks a gap, correct it or empty the cell."
            )
    return notes


def _in_order(
    values: Float[np.ndarray, "rows *grid"], order: Int[np.ndarray, " rows"]
) -> tuple[Int[np.ndarray, " values"], Float[np.ndarray, " values"]]:
    """The values that are there, and the row of each. A field is judged by its frames' extremes."""
    if values.ndim > 1:
        flat = values.reshape(len(values), -1)
        extremes = [reduce(flat, axis=1)[order] for reduce in (np.fmin.reduce, np.fmax.reduce)]
        order, values = np.tile(order, 2), np.concatenate(extremes).astype(float)
    else:
        values = values[order]
    return order[~np.isnan(values)], values[~np.isnan(values)]


def _codes(values: Float[np.ndarray, " values"]) -> Bool[np.ndarray, " values"]:
    """Codes for a gap that lie half the others' range beyond them, or are the only values below zero."""
    distinct = np.unique(values)
    ends = np.unique([*distinct[:_MOST], *distinct[-_MOST:]])
    codes = [value for value in ends if _CODE.fullmatch(f"{value:g}")]
    rest = distinct[~np.isin(distinct, codes)]
    if not len(rest):
        return np.zeros(len(values), bool)
    low, high = rest[0], rest[-1]
    margin = (high - low) / 2
    return np.isin(values, [c for c in codes if c < 0 <= low or not low - margin <= c <= high + margin])


def _far_above(
    values: Float[np.ndarray, " values"], series: Int[np.ndarray, " values"]
) -> Bool[np.ndarray, " values"]:
    """The few largest values, if a gross gap parts them from the rest and nothing leads up to them."""
    distinct, joins = np.unique(values), np.diff(series) == 0
    for count in range(min(_MOST, len(distinct) - _FEWEST), 0, -1):
        top, lowest = distinct[-count - 1], distinct[-count]
        wild = values >= lowest
        # The far end may hold outliers of its own, which must not widen the range.
        bottom = distinct[min(_MOST, (len(distinct) - count - _FEWEST) // 2)]
        if lowest - top < _GROSS * (top - bottom) or 2 * wild.sum() > len(values):
            continue
        if distinct[0] >= 0 and top > 0:
            low, high = np.percentile(np.log(distinct[distinct > 0]), [25, 75])
            if np.log(lowest / top) < _SPREADS * (high - low):
                continue
        beside = np.append(False, wild[:-1] & joins) | np.append(wild[1:] & joins, False)
        others = values[~wild & ~beside]
        peak = len(np.unique(values[wild & beside])) > 1
        flank = not len(others) or top - others.max() > _WIDE * np.ptp(others)
        if not (peak or flank):
            return wild
    return np.zeros(len(values), bool)


def _spikes(
    values: Float[np.ndarray, " values"],
    along: Float[np.ndarray, " values"],
    series: Int[np.ndarray, " values"],
) -> Bool[np.ndarray, " values"]:
    """Single values that leave an even course by many times its steps, and come straight back."""
    wild = np.zeros(len(values), bool)
    if len(values) <= _FEWEST:
        return wild
    before, after = values[1:-1] - values[:-2], values[1:-1] - values[2:]
    heights = np.minimum(np.abs(before), np.abs(after)) * (before * after > 0) * (series[:-2] == series[2:])
    ranked = np.sort(values)
    tall = (heights > _VISIBLE * (ranked[-2] - ranked[1])) & (heights > _GROSS * np.abs(before - after) / 2)
    for row in (np.flatnonzero(tall) + 1).tolist():
        near = np.arange(max(row - _NEARBY, 0), min(row + _NEARBY + 1, len(values)))
        near = near[series[near] == series[row]]
        around, height = values[near[near != row]], heights[row - 1]
        # The step across the value itself is two steps long.
        lengths = np.diff(near[near != row])
        steps = np.abs(np.diff(around)) / lengths
        if len(np.unique(around)) <= _NEARBY or not 0 < _GROSS * steps.max() < height:
            continue
        even = steps.max() <= _CALM * np.median(steps)
        gaps = np.diff(along[near])
        close = (
            np.diff(along[row - 1 : row + 2]).max() <= _WIDE * np.median(gaps[gaps > 0])
            if (gaps > 0).any()
            else True
        )
        # Proportional noise throws up tall values that are nothing special on a log scale.
        logs = np.log(np.maximum(around, around[around > 0].min(initial=np.inf)))
        ordinary = (
            around.min() >= 0
            and 0 < np.log(values[row]) - logs.max() < _WIDE * (np.abs(np.diff(logs)) / lengths).max()
        )
        wild[row] = even and close and not ordinary
    return wild
