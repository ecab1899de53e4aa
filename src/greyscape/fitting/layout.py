"""Segments folded into the lanes of a tape, and the place of each residual in it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from greyscape.data.segments import Segments
from greyscape.fitting.context import Context
from greyscape.fitting.observations import Observations
from greyscape.model.caching import once
from greyscape.model.riders import Row
from greyscape.model.simulation import Tape


@dataclass(frozen=True, eq=False)
class Layout:
    context: Context
    segments: Segments
    slots: int
    """The length of a lane."""

    @once
    def _folded(self) -> tuple[np.ndarray, np.ndarray]:
        lengths = self.segments.lengths
        begins = np.arange(len(lengths)) * self.slots
        if 2 * lengths.min() <= self.slots and self.context.packs:
            at = 0
            for index, length in enumerate(lengths.tolist()):
                at += -at % self.slots if at % self.slots + length > self.slots else 0
                begins[index] = at
                at += length
        rows, segment = self.segments.rows()
        places = begins[segment] + self.segments.ranks(segment)
        owner = np.full((places[-1] // self.slots + 1) * self.slots, -1)
        owner[places] = segment
        # A slot with no segment repeats the row before it, so it costs no steps and computes nothing absurd.
        source = np.searchsorted(places, np.arange(len(owner)), side="right") - 1
        return rows[source].reshape(-1, self.slots), owner.reshape(-1, self.slots)

    @property
    def rows(self) -> Int[np.ndarray, "lanes slots"]:
        return self._folded[0]

    @property
    def segment(self) -> Int[np.ndarray, "lanes slots"]:
        """-1 in a slot that is only padding."""
        return self._folded[1]

    @once
    def begins(self) -> Bool[np.ndarray, "lanes slots"]:
        return (self.segment >= 0) & (self.rows == self.segments.first[self.segment])

    @once
    def given(self) -> Bool[np.ndarray, "segments states"]:
        """Which starts `[initial]` gives. The others are unknowns."""
        context, segments = self.context, self.segments
        at_start = segments.opens & (segments.first == context.data.offsets[context.series[segments.first]])
        given = [
            segments.opens if read else at_start & (start.kind != "estimated")
            for start, read in zip(context.system.initial, context.read_off, strict=True)
        ]
        return np.array(given, bool).reshape(len(given), len(segments)).T

    @once
    def estimated(self) -> Bool[np.ndarray, "segments starts"]:
        return ~self.given[:, : self.context.start_count]

    @once
    def start_bounds(self) -> Float[np.ndarray, "2 segments starts"]:
        """A range in `[initial]` bounds the start of a series, but not of a later segment."""
        context, first = self.context, self.segments.first
        ends = np.array([[start.low, start.high] for start in context.system.initial[: context.start_count]])
        at_start = first == context.data.offsets[context.series[first]]
        return np.where(at_start[:, None], ends.reshape(-1, 2).T[:, None], [[[-np.inf]], [[np.inf]]])

    @once
    def first_starts(self) -> Float[np.ndarray, "segments starts"]:
        """Before any fit: as the measurements show them, or else the middle of their range, or 0."""
        low, high = self.start_bounds
        middle = np.where(np.isfinite(high - low), np.nan_to_num(low) / 2 + np.nan_to_num(high) / 2, 0.0)
        shown = self.context.kind.guess[self.segments.first]
        return np.where(np.isfinite(shown), shown, middle).clip(low, high)

    @once
    def _read_starts(self) -> np.ndarray:
        return self.context.kind.given_starts(self.rows, np.zeros((*self.rows.shape, 0)))

    def given_starts(self, lanes: np.ndarray, starts: Float[np.ndarray, "segments starts"]) -> np.ndarray:
        """For each slot of these lanes, the start of its segment; on a grid, the lane's first frame."""
        return starts[self.segment[lanes]] if starts.size else self._read_starts[lanes]

    @once
    def slot_of_each_row(self) -> Int[np.ndarray, " used"]:
        """In the flattened tape. A row in several windows counts once, where it is nearest to a start."""
        slots = np.flatnonzero((self.segment >= 0) & self.segments.used[self.rows])
        rows = self.rows.ravel()[slots]
        if not self.context.spec.windows:
            return slots
        order = np.argsort(rows - self.segments.first[self.segment.ravel()[slots]], kind="stable")
        return np.sort(slots[order][np.unique(rows[order], return_index=True)[1]])

    def by_row(
        self, array: Float[Array | np.ndarray, "lanes slots *rest"]
    ) -> Float[np.ndarray, "rows *rest"]:
        """NaN in the rows that no segment has. Where windows overlap, a row keeps the start of its own."""
        result = np.full((len(self.segments.used), *array.shape[2:]), np.nan)
        for later in range(1, self.segments.stride):  # A row that was skipped takes the one before it.
            slots = (self.segment >= 0) & (self.rows + later < self.segments.stop[self.segment])
            result[self.rows[slots] + later] = array[slots]
        for slots in (self.segment >= 0, self.begins):
            result[self.rows[slots]] = array[slots]
        return result

    def tape(self, lanes: np.ndarray) -> Tape:
        """The tape of these lanes, whose index may have any shape."""
        context, data = self.context, self.context.data
        rows, segment, begins = self.rows[lanes], self.segment[lanes], self.begins[lanes]
        time = data.time[rows]
        return Tape(
            t=time + data.origin[context.series[rows]],
            span=np.where(begins, 0.0, np.diff(time, prepend=time[..., :1])),
            clock=context.clock[rows],
            inputs=data.inputs[rows].astype(float),
            jumps=data.jumps[rows] * (segment >= 0)[..., None],
            infusions=data.infusions[rows] if data.infusions.size else None,
            begins=begins,
            by_formula=self.given[segment] & begins[..., None],
            extras={key: np.nan_to_num(column[rows].astype(float)) for key, column in data.extras.items()},
            window=np.nan_to_num(data.measured[rows].astype(float)) if context.encodes else None,
            bends=None if context.bends is None else context.bends[rows],
            row=self._row(lanes),
            settles=None if context.settles is None else context.settles[rows] & ~begins & (segment >= 0),
        )

    def _row(self, lanes: np.ndarray) -> Row:
        context, rows, segment = self.context, self.rows[lanes], self.segment[lanes]
        if not context.system.equations.process:
            return Row(context.periods.closes[rows], None, None, None)
        heard = (segment >= 0) & (self.segments.used & (True if context.heard is None else context.heard))[
            rows
        ]
        measured = np.where(heard[..., None], context.data.measured[rows], np.nan)
        return Row(
            None, measured, context.data.sd[rows], self.begins[lanes] & self.estimated[segment].any(axis=-1)
        )

    def counted(self, lanes: np.ndarray) -> Bool[np.ndarray, "*lanes slots measured *grid"]:
        """Which predictions have a residual. A measurement that a start is read from has none."""
        context, data = self.context, self.context.data
        rows, segment = self.rows[lanes], self.segment[lanes]
        counted = np.repeat(
            ((segment >= 0) & self.segments.used[rows])[..., None], data.measured.shape[1], axis=-1
        )
        opening = self.begins[lanes] & context.kind.reading(self.segments)[segment]
        counted[..., sorted(set().union(*context.read_off))] &= ~opening[..., None]
        # A total needs the row at which it began, so a segment that opens later cannot give it.
        whole = context.periods.opened[rows] >= self.segments.first[segment][..., None]
        counted[..., list(context.system.equations.totals)] &= whole
        return counted.reshape(counted.shape + (1,) * len(data.grid)) & np.isfinite(data.measured[rows])

    @once
    def observations(self) -> Observations:
        context = self.context
        counted = self.counted(np.arange(len(self.rows)))
        place = np.flatnonzero(counted)
        slot, what = np.divmod(place, context.width)
        rows, segments = self.rows.ravel(), self.segment.ravel()
        chain = context.kind.chains(rows, segments)[slot] * context.width + what
        if context.replicates is None:
            order = np.argsort(chain, kind="stable")
        else:  # Replicates are shuffled. Sorted by their values, they would look like correlated noise.
            shuffle = np.random.default_rng(0).random(len(context.series))[rows[slot]]
            order = np.lexsort([shuffle, context.replicates[rows[slot]], chain])
        place, slot = place[order], slot[order]
        name, follows = what[order] // context.cells, np.diff(chain[order], prepend=-1) == 0
        measured = context.data.measured[self.rows].ravel()[place].astype(float)
        weight = 1 / context.data.sd[rows[slot], name]
        censored = context.data.censored
        side = censored[self.rows].ravel()[place] if censored.size else np.zeros(len(place), np.int8)
        return Observations(
            place,
            rows[slot],
            segments[slot],
            name,
            follows,
            measured,
            weight,
            side,
            context.likelihoods,
            context.models_sd,
        )
