"""Which rows are held out, and data sets with some rows taken away."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Int

from greyscape.data.dataset import Dataset
from greyscape.data.segments import measured_rows

ENOUGH_SERIES = 5


def take(data: Dataset, rows: Int[np.ndarray, " rows"]) -> Dataset:
    """The data set of these rows, which must be in the order of their series. Empty series and groups go."""
    kept, counts = np.unique(data.series[rows], return_counts=True)
    groups = {}
    for per, (labels, group) in data.groups.items():
        present, index = np.unique(group[rows], return_inverse=True)
        groups[per] = (tuple(labels[g] for g in present), index)
    by_row: tuple[str, ...] = ("time", "measured", "sd", "inputs", "jumps", "source")
    by_row += tuple(key for key in ("censored", "infusions") if getattr(data, key).size)
    return replace(
        data,
        labels=tuple(data.labels[s] for s in kept),
        offsets=np.concatenate([[0], np.cumsum(counts)]),
        origin=data.origin[kept],
        stamps=tuple(data.stamps[s] for s in kept) if data.stamps else (),
        extras={name: column[rows] for name, column in data.extras.items()},
        groups=groups,
        covariates={name: column[kept] for name, column in data.covariates.items()},
        **{name: getattr(data, name)[rows] for name in by_row},
    )


def sort_rows(data: Dataset) -> Dataset:
    """A regression's rows by time, then inputs, so that no result depends on their order in the file."""
    size = len(data.time)
    keys = np.concatenate([data.inputs.reshape(size, -1)[:, :8], data.measured.reshape(size, -1)[:, :8]], 1)
    return take(data, np.lexsort([*keys.T[::-1], data.time, data.series]))


def hold_out(
    data: Dataset, used: np.ndarray, share: float, *, dynamic: bool, rng: np.random.Generator
) -> Bool[np.ndarray, " rows"]:
    """Rows of a regression; whole series if enough can be predicted; else each one's end."""
    held = np.zeros(len(used), bool)
    if share == 0:
        return held
    series = data.series
    if dynamic:
        present, first = np.unique(series[used], return_index=True)
        units, unit_of_row = np.flatnonzero(used)[first], np.searchsorted(present, series)
    else:
        units, unit_of_row = np.flatnonzero(used), np.cumsum(used) - 1
    order = rng.permutation(len(units))
    # Each group keeps one unit: without it, its own parameters could not be fitted.
    for _, group in data.groups.values():
        order = np.delete(order, np.unique(group[units[order]], return_index=True)[1])
    if not dynamic or len(order) >= ENOUGH_SERIES:
        return used & np.isin(unit_of_row, order[: max(1, round(share * len(units)))])
    for begin, end in zip(data.offsets[:-1], data.offsets[1:], strict=True):
        times = np.unique(data.time[begin:end][used[begin:end]])
        if count := min(round(share * len(times)), max(len(times) - 2, 0)):
            held[begin:end] = data.time[begin:end] >= times[-count]
    return held & used


def sealed_rows(data: Dataset, share: float, *, dynamic: bool) -> tuple[Dataset, Bool[np.ndarray, " rows"]]:
    """The data in the order that fits take, and the rows kept for `confirm`. No seed moves those."""
    data = data if dynamic else sort_rows(data)
    return data, hold_out(data, measured_rows(data), share, dynamic=dynamic, rng=np.random.default_rng(0))


def without(data: Dataset, sealed: np.ndarray, *, dynamic: bool) -> Dataset:
    """The data with no trace of the sealed rows, nor of what follows them in their series."""
    if not sealed.any():
        return data
    if not dynamic:
        return take(data, np.flatnonzero(~sealed))
    total = np.cumsum(sealed)
    keep = total == (total - sealed)[data.offsets[:-1]][data.series]
    seen = keep & measured_rows(data)
    return take(data, np.flatnonzero(keep & np.isin(data.series, data.series[seen])))
