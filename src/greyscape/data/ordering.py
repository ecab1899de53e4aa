"""Rows in time: sorting them, joining those of one moment, and bridging gaps."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from greyscape.data.dataset import ADDED
from greyscape.study.errors import counted

Columns = dict[tuple[str, str], np.ndarray]
"""Arrays with one entry a row, by their kind and name."""

SERIES, TIME, SOURCE = ("row", "series"), ("row", "time"), ("row", "source")


def take(columns: Columns, index: np.ndarray) -> Columns:
    """The rows that a mask or a list of indices picks. Fields are large, so all rows are not copied."""
    everything = index.all() if index.dtype == bool else np.array_equal(index, np.arange(len(columns[TIME])))
    return dict(columns) if everything else {key: values[index] for key, values in columns.items()}


def present(values: Float[np.ndarray, "rows *grid"]) -> Bool[np.ndarray, " rows"]:
    return ~np.isnan(values).all(axis=tuple(range(1, values.ndim)))


def moments(series: Int[np.ndarray, " rows"], time: Float[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """For sorted rows, a number that those of one series and time share."""
    return np.cumsum(np.append(False, (np.diff(series) != 0) | (np.diff(time) != 0)))


def in_time_order(columns: Columns, notes: list[str], driving: set[str]) -> Columns:
    """The rows by series and time. Replicates go by their values, so that the file's order has no effect.

    Rows of one time that disagree about a `driving` input describe a step in it, and keep the file's order.
    """
    columns = take(columns, np.lexsort((columns[TIME], columns[SERIES])))
    moment = moments(columns[SERIES], columns[TIME])
    if moment[-1] + 1 == len(moment):
        return columns
    first = np.flatnonzero(np.diff(moment, prepend=-1))
    step = np.zeros(len(first), bool)
    for (kind, name), values in list(columns.items()):
        if kind in ("input", "extra"):
            low, high = np.fmin.reduceat(values, first), np.fmax.reduceat(values, first)
            columns[kind, name] = np.where((low == high)[moment], low[moment], values)
            step |= (low < high).reshape(len(first), -1).any(axis=1) & (kind == "input" and name in driving)
    if step.any():
        notes.append(
            f"At {counted(int(step.sum()), 'time')}, rows of one series disagree about an input: the last in "
            "the file holds from then on. If they are separate runs, name their column as `series`."
        )
    flat = [
        np.nan_to_num(values.reshape(len(moment), -1)[:, 0], nan=np.inf)
        for (kind, _), values in columns.items()
        if kind in ("measured", "sd", "side", "extra", "input")
    ]
    empty = np.sum([~present(values) for (kind, _), values in columns.items() if kind == "measured"], axis=0)
    return take(columns, np.lexsort((*flat[::-1], empty, columns[SOURCE] * step[moment], moment)))


def merged(columns: Columns) -> Columns:
    """The rows of a long table side by side: one row a moment, and another for each replicate.

    Each measurement keeps its source, and the first of those is the row's.
    """
    columns = take(columns, np.lexsort((columns[TIME], columns[SERIES])))
    moment = moments(columns[SERIES], columns[TIME])
    ranks, depth = {}, np.ones(moment[-1] + 1, int)
    for (kind, name), values in columns.items():
        if kind == "measured":
            ranks[name] = pd.Series(values).groupby(moment).rank(method="first").to_numpy() - 1
            np.maximum.at(depth, moment, np.nan_to_num(ranks[name]).astype(int) + 1)
    offset = np.cumsum(depth) - depth
    joined = {}
    for (kind, name), values in columns.items():
        if kind in ("measured", "sd", "side", "jump"):
            joined[kind, name] = np.full(depth.sum(), 0.0 if kind == "jump" else np.nan)
        if kind == "jump":
            np.add.at(joined[kind, name], offset[moment], values)
        elif kind in ("measured", "sd", "side"):
            has = ~np.isnan(ranks[name])
            joined[kind, name][offset[moment[has]] + ranks[name][has].astype(int)] = values[has]
        else:
            grouped = pd.Series(values).groupby(moment)
            chosen = grouped.last() if kind == "input" else grouped.first()
            joined[kind, name] = np.repeat(chosen.to_numpy(), depth)
    sources = np.full((len(ranks), depth.sum()), np.nan)
    for source, rank in zip(sources, ranks.values(), strict=True):
        has = ~np.isnan(rank)
        source[offset[moment[has]] + rank[has].astype(int)] = columns[SOURCE][has]
    first = np.fmin.reduce(sources)
    joined[SOURCE] = np.where(np.isnan(first), joined[SOURCE], first).astype(int)
    for name, source in zip(ranks, sources, strict=True):
        joined["source", name] = np.where(np.isnan(source), joined[SOURCE], source).astype(int)
    return joined


def with_starts(columns: Columns, start: float) -> Columns:
    """The rows, and an empty one at `start` for each series that has none there."""
    series, first = np.unique(columns[SERIES], return_index=True)
    added = first[~np.isin(series, columns[SERIES][columns[TIME] == start])]
    return with_blanks(columns, added, start, ADDED)


def with_blanks(columns: Columns, like: Int[np.ndarray, " added"], time: Any, source: Any) -> Columns:
    """With an empty row in the series and groups of each of these."""
    blank = {"measured": np.nan, "sd": np.nan, "side": 0, "input": np.nan, "extra": np.nan, "jump": 0}
    longer = {}
    for key, values in columns.items():
        filler = {TIME: time, SOURCE: source}.get(key, blank.get(key[0]))
        longer[key] = np.concatenate(
            [values, values[like] if filler is None else np.full_like(values[like], filler)]
        )
    return longer


def bridged(
    values: Float[np.ndarray, "rows *grid"],
    series: Int[np.ndarray, " rows"],
    time: Float[np.ndarray, " rows"],
    linear: bool,
) -> Float[np.ndarray, "rows *grid"]:
    """Gaps filled from within their series: held or interpolated, and from the nearest value at its ends."""
    gaps = np.isnan(values)
    if not gaps.any():
        return values
    count = len(values)
    row = np.arange(count).reshape(-1, *[1] * (values.ndim - 1))
    before = np.maximum.accumulate(np.where(gaps, 0, row))
    after = np.minimum.accumulate(np.where(gaps, count - 1, row)[::-1])[::-1]
    left, right = (
        np.where(series[side] == series[row], np.take_along_axis(values, side, 0), np.nan)
        for side in (before, after)
    )
    left, right = np.where(np.isnan(left), right, left), np.where(np.isnan(right), left, right)
    if not linear:
        return left
    span = time[after] - time[before]
    share = np.divide(time[row] - time[before], span, out=np.zeros(span.shape), where=span > 0)
    return (left + share * (right - left)).astype(values.dtype)
