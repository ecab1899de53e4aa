"""Runs of rows that are each simulated from one start: whole series, windows, or shooting intervals."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Int

from greyscape.data.dataset import Dataset


@dataclass(frozen=True, eq=False)
class Segments:
    """Segment `k` is the rows `first[k]:stop[k]`. In a regression, each row is a segment."""

    first: Int[np.ndarray, " segments"]
    stop: Int[np.ndarray, " segments"]
    opens: Bool[np.ndarray, " segments"]
    """Whether it begins a series or one of the study's windows, rather than continuing one."""
    used: Bool[np.ndarray, " rows"]
    """The rows whose measurements count."""
    stride: int = 1
    """Of its rows, a segment has only the first of every so many."""

    def __len__(self) -> int:
        return len(self.first)

    @property
    def lengths(self) -> Int[np.ndarray, " segments"]:
        return -((self.first - self.stop) // self.stride)

    def select(self, index: np.ndarray) -> Segments:
        return replace(self, first=self.first[index], stop=self.stop[index], opens=self.opens[index])

    def rows(self) -> tuple[Int[np.ndarray, " slots"], Int[np.ndarray, " slots"]]:
        """The rows of all segments in turn, and the segment of each."""
        segment = np.repeat(np.arange(len(self)), self.lengths)
        return self.first[segment] + self.stride * self.ranks(segment), segment

    def ranks(self, segment: Int[np.ndarray, " slots"]) -> Int[np.ndarray, " slots"]:
        """The place of each of `rows()` in its segment."""
        return np.arange(len(segment)) - (np.cumsum(self.lengths) - self.lengths)[segment]

    def counts(self) -> Int[np.ndarray, " segments"]:
        """How many used rows each segment has."""
        rows, segment = self.rows()
        return np.bincount(segment[self.used[rows]], minlength=len(self))


def measured_rows(data: Dataset) -> Bool[np.ndarray, " rows"]:
    return np.isfinite(data.measured).reshape(len(data.time), -1).any(axis=1)


def single_rows(used: np.ndarray) -> Segments:
    first = np.flatnonzero(used)
    return Segments(first, first + 1, np.ones(len(first), bool), used)


def whole_series(data: Dataset, used: np.ndarray) -> Segments:
    """Each series that has a used row. One whose first measurements are withheld starts after them."""
    rows = np.flatnonzero(used)
    series, index = np.unique(data.series[rows], return_index=True)
    withheld = np.concatenate([[0], np.cumsum(measured_rows(data) & ~used)])
    opens = withheld[rows[index]] == withheld[data.offsets[series]]
    return Segments(np.where(opens, data.offsets[series], rows[index]), data.offsets[series + 1], opens, used)


def windows(data: Dataset, used: np.ndarray, can_start: np.ndarray, length: int, stride: int) -> Segments:
    """Windows of `length` steps between used times. A series with fewer steps is one window."""
    rows = np.flatnonzero(used)
    series = data.series[rows]
    new = np.concatenate([[True], (np.diff(data.time[rows]) > 0) | (np.diff(series) > 0)])
    firsts, lasts, series = rows[new], rows[np.roll(new, -1)], series[new]
    place = np.arange(len(firsts))
    begin, end = np.searchsorted(series, series), np.searchsorted(series, series, side="right") - 1
    fits = (place + length <= end) | ((place == begin) & (end > begin))
    keep = fits & ((place - begin) % stride == 0) & can_start[firsts]
    stop = lasts[np.minimum(place + length, end)[keep]] + 1
    return Segments(firsts[keep], stop, np.ones(len(stop), bool), used)


def cut(segments: Segments, length: int) -> Segments:
    """Cut each segment into nearly equal ones of at least `length` used rows, for multiple shooting."""
    rows, segment = segments.rows()
    counts = segments.counts()
    rank = np.cumsum(segments.used[rows]) - 1 - (np.cumsum(counts) - counts)[segment]
    part = np.maximum(rank, 0) * np.maximum(counts // length, 1)[segment] // np.maximum(counts, 1)[segment]
    leads = rows == segments.first[segment]
    begins = np.flatnonzero(leads | (np.diff(part, prepend=0) > 0))
    # Rows after the last used one, such as those held out, would only make one segment longer than the rest.
    last_used = np.maximum.accumulate(np.where(segments.used[rows], np.arange(len(rows)), 0))
    ends = np.maximum(last_used[np.append(begins[1:], len(rows)) - 1], begins)
    opens = leads[begins] & segments.opens[segment[begins]]
    return replace(segments, first=rows[begins], stop=rows[ends] + 1, opens=opens)


def sample(segments: Segments, rows: int, rng: np.random.Generator, least: int = 1) -> Segments:
    """As many segments, drawn at random, as hold about `rows` rows."""
    order = rng.permutation(len(segments))
    count = np.searchsorted(np.cumsum(segments.lengths[order]), rows, side="right")
    return segments if count >= len(segments) else segments.select(np.sort(order[: max(count, least)]))


def evenly(items: np.ndarray, most: int) -> np.ndarray:
    """At most this many, with the first and the last."""
    return items[np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int)]
