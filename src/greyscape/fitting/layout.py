"""Pieces folded into the lanes of a tape, and the place of each residual in it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from greyscape.data.pieces import Pieces
from greyscape.fitting.context import Context
from greyscape.model.simulation import Tape


class Residuals(NamedTuple):
    """One entry for each measurement, with successive measurements of the same thing side by side."""

    place: Int[np.ndarray, " residuals"]
    """In the flattened predictions."""
    row: Int[np.ndarray, " residuals"]
    piece: Int[np.ndarray, " residuals"]
    name: Int[np.ndarray, " residuals"]
    follows: Bool[np.ndarray, " residuals"]
    """Whether the entry before is the same thing's previous measurement."""
    target: Float[np.ndarray, " residuals"]
    weight: Float[np.ndarray, " residuals"]

    def persistence(self, values: np.ndarray) -> float:
        """The correlation of successive values, of shape (residuals, ...), as a mean over any columns."""
        later = np.flatnonzero(self.follows)
        lagged = np.sum(values[later] * values[later - 1], axis=0)
        paired = np.sum(values[later] ** 2 + values[later - 1] ** 2, axis=0) / 2
        return float(np.mean(lagged / (paired + 1e-300)))


@dataclass(frozen=True, eq=False)
class Layout:
    context: Context
    pieces: Pieces
    slots: int
    """The length of a lane."""

    @cached_property
    def _folded(self) -> tuple[np.ndarray, np.ndarray]:
        lengths = self.pieces.lengths
        begins = np.arange(len(lengths)) * self.slots
        if 2 * lengths.min() <= self.slots and not (self.context.data.grid or self.context.encodes):
            at = 0
            for index, length in enumerate(lengths.tolist()):
                at += -at % self.slots if at % self.slots + length > self.slots else 0
                begins[index] = at
                at += length
        rows, piece = self.pieces.rows()
        places = begins[piece] + rows - self.pieces.first[piece]
        owner = np.full((places[-1] // self.slots + 1) * self.slots, -1)
        owner[places] = piece
        # A slot with no piece repeats the row before it, so it costs no steps and computes nothing absurd.
        source = np.searchsorted(places, np.arange(len(owner)), side="right") - 1
        return rows[source].reshape(-1, self.slots), owner.reshape(-1, self.slots)

    @property
    def rows(self) -> Int[np.ndarray, "lanes slots"]:
        return self._folded[0]

    @property
    def piece(self) -> Int[np.ndarray, "lanes slots"]:
        """-1 in a slot that is only padding."""
        return self._folded[1]

    @cached_property
    def begins(self) -> Bool[np.ndarray, "lanes slots"]:
        return (self.piece >= 0) & (self.rows == self.pieces.first[self.piece])

    @cached_property
    def given(self) -> Bool[np.ndarray, "pieces states"]:
        """Which starts `[initial]` gives. The others are unknowns."""
        context, pieces = self.context, self.pieces
        at_start = pieces.opens & (pieces.first == context.data.offsets[context.series[pieces.first]])
        given = [
            pieces.opens if read else at_start & (start.kind != "estimated")
            for start, read in zip(context.system.initial, context.read_off, strict=True)
        ]
        return np.array(given, bool).reshape(len(given), len(pieces)).T

    @cached_property
    def slot_of_each_row(self) -> Int[np.ndarray, " used"]:
        """In the flattened tape. A row in several windows counts once, where it is nearest to a start."""
        slots = np.flatnonzero((self.piece >= 0) & self.pieces.used[self.rows])
        rows = self.rows.ravel()[slots]
        if not self.context.spec.windows:
            return slots
        order = np.argsort(rows - self.pieces.first[self.piece.ravel()[slots]], kind="stable")
        return np.sort(slots[order][np.unique(rows[order], return_index=True)[1]])

    def by_row(self, array: Float[np.ndarray, "lanes slots *rest"]) -> Float[np.ndarray, "rows *rest"]:
        """NaN in the rows that no piece has. Where windows overlap, a row keeps the start of its own."""
        result = np.full((len(self.pieces.used), *array.shape[2:]), np.nan)
        for slots in (self.piece >= 0, self.begins):
            result[self.rows[slots]] = array[slots]
        return result

    def tape(self, lanes: np.ndarray) -> Tape:
        """The tape of these lanes, whose index may have any shape."""
        context, data = self.context, self.context.data
        rows, piece, begins = self.rows[lanes], self.piece[lanes], self.begins[lanes]
        time = data.time[rows]
        return Tape(
            t=time + data.origin[context.series[rows]],
            span=np.where(begins, 0.0, np.diff(time, prepend=time[..., :1])),
            clock=context.clock[rows],
            inputs=data.inputs[rows].astype(float),
            jumps=data.jumps[rows] * (piece >= 0)[..., None],
            begins=begins,
            by_formula=self.given[piece] & begins[..., None],
            extras={key: np.nan_to_num(column[rows].astype(float)) for key, column in data.extras.items()},
            window=np.nan_to_num(data.measured[rows].astype(float)) if context.encodes else None,
        )

    def counted(self, lanes: np.ndarray) -> Bool[np.ndarray, "*lanes slots measured *grid"]:
        """Which predictions have a residual. A measurement that a start is read from has none."""
        context, data = self.context, self.context.data
        rows, piece = self.rows[lanes], self.piece[lanes]
        counted = np.repeat(
            ((piece >= 0) & self.pieces.used[rows])[..., None], data.measured.shape[1], axis=-1
        )
        opening = self.begins[lanes] & (self.pieces.opens[piece] | bool(data.grid))
        counted[..., sorted(set().union(*context.read_off))] &= ~opening[..., None]
        return counted.reshape(counted.shape + (1,) * len(data.grid)) & np.isfinite(data.measured[rows])

    @cached_property
    def residuals(self) -> Residuals:
        context = self.context
        counted = self.counted(np.arange(len(self.rows)))
        place = np.flatnonzero(counted)
        slot, what = np.divmod(place, context.width)
        rows, pieces = self.rows.ravel(), self.piece.ravel()
        chain = (pieces if context.dynamic else context.series[rows])[slot] * context.width + what
        order = np.argsort(chain, kind="stable")
        place, slot = place[order], slot[order]
        name = what[order] // (context.width // counted.shape[2])
        follows = np.diff(chain[order], prepend=-1) == 0
        target = context.comparable(self.rows).ravel()[place]
        return Residuals(
            place, rows[slot], pieces[slot], name, follows, target, 1 / context.data.sd[rows[slot], name]
        )
