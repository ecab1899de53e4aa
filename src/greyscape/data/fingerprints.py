"""Recognising rows that were fitted before, though the file around them has been edited since."""

import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt64

from greyscape.data.dataset import Dataset

_BASE = np.uint64(0x9E3779B97F4A7C15)
"""Of a polynomial hash modulo 2^64: an odd number near 2^64 over the golden ratio."""
_ABSENT = np.uint64(0)
"""In the place of a measurement that is missing."""
MOST = 0.5
"""Two data sets are versions of one another if they share this much of the smaller. Rounded values agree
now and then by chance, so one shared value proves nothing."""


class Fingerprints(NamedTuple):
    """Three hashes of each measurement. An edit seldom changes them all."""

    value: UInt64[np.ndarray, "rows measured"]
    """Outlasts a new label, a shift of time, and a study that reads other columns."""
    place: UInt64[np.ndarray, "rows 1"]
    """Of the series, the time and the inputs. Outlasts a correction, rounding and a change of unit."""
    both: UInt64[np.ndarray, "rows measured"]
    """Tells rows apart where values and places both recur, as with replicated counts."""


def _hashed(numbers: Float[np.ndarray, "*items numbers"]) -> UInt64[np.ndarray, " *items"]:
    """In single precision, so that the last digits, which a spreadsheet rewrites, do not count."""
    with np.errstate(over="ignore"):
        bits = (np.nan_to_num(numbers.astype(np.float32)) + np.float32(0)).view(np.uint32)  # -0 becomes 0.
    return (bits + np.uint64(1)) @ np.cumprod(np.full(numbers.shape[-1], _BASE))


def fingerprints(data: Dataset) -> Fingerprints:
    rows, names = data.measured.shape[:2]
    measured = data.measured.reshape(rows, names, -1)
    labels = np.array([zlib.crc32(label.encode(errors="replace")) for label in data.labels], np.uint64)
    where = np.column_stack([data.origin[data.series] + data.time, data.inputs.reshape(rows, -1)])
    value, place = _hashed(measured), (_hashed(where) * _BASE + labels[data.series])[:, None]
    present = np.isfinite(measured).any(axis=2)
    # A place counts once, however many names the study measures there.
    anything = present.any(axis=1, keepdims=True)
    return Fingerprints(
        np.where(present, value, _ABSENT),
        np.where(anything, place, _ABSENT),
        np.where(present, place * _BASE + value, _ABSENT),
    )


def _surplus(hashes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct hash, and how many more times it occurs than among `others`, if any."""
    distinct, counts = np.unique(hashes[hashes != _ABSENT], return_counts=True)
    others = np.sort(others, axis=None)
    matched = np.searchsorted(others, distinct, "right") - np.searchsorted(others, distinct, "left")
    return distinct, np.maximum(counts - matched, 0)


def moved_under_seal(
    earlier: Fingerprints, fitted: Fingerprints, sealed: Fingerprints
) -> Bool[np.ndarray, " sealed"]:
    """The sealed rows that match one which was fitted `earlier` and is not `fitted` now.

    Counting copies keeps a sealed row from being taken for its twin that is still fitted.
    """
    moved = np.zeros(len(sealed.value), bool)
    for before, now, hidden in zip(earlier, fitted, sealed, strict=True):
        distinct, surplus = _surplus(before, now)
        moved |= np.isin(hidden, distinct[surplus > 0]).any(axis=1)
    return moved


def mostly_shared(one: np.ndarray, other: np.ndarray) -> bool:
    """Of one kind of hash, in two data sets."""
    sizes = [np.count_nonzero(hashes != _ABSENT) for hashes in (one, other)]
    return bool(sizes[0] - _surplus(one, other)[1].sum() >= MOST * min(sizes))
