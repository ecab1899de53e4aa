"""The three kinds of study, and all that a fit does differently for each: how rows become segments, and where
a segment starts."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from jaxtyping import Bool, Float, Int

from greyscape.data import frames
from greyscape.data import segments as cutting
from greyscape.data.segments import Segments
from greyscape.fitting import density
from greyscape.model.caching import once
from greyscape.study.errors import StudyError
from greyscape.study.expressions import name

if TYPE_CHECKING:
    from greyscape.fitting.context import Context

NOISE_SERIES, NOISE_FRAMES = 4, 64
"""From which a field's noise is taken."""
LEAST_SAMPLED, LEAST_FRAMES = 4, 4
"""Segments in a sample, so that no one stretch stands for all; and frames of a field, so that it moves."""
HORIZON = 8
"""The least number of rows in a training segment, where series are long enough to be cut."""
HIDDEN_FIELD_SEGMENTS = 4
"""Lengths of a training segment for which a field is followed from its start, if it can start nowhere
else."""

Rows = Int[np.ndarray, " rows"]


@dataclass(frozen=True, eq=False)
class Regression:
    """Each row stands alone. The other kinds change what they must."""

    context: Context
    dynamic: ClassVar[bool] = False
    shares_lanes: ClassVar[bool] = True

    @property
    def start_count(self) -> int:
        """How many starts a segment has among the unknowns."""
        return 0

    def segments(self, used: np.ndarray) -> Segments:
        """What the study asks to be simulated in one go, given which rows count."""
        return cutting.single_rows(used)

    def to_predict(self, *, windows: bool = False, apart: bool = False) -> Segments:
        """Segments that cover new data, measured or not: whole series, or the study's windows if any fit."""
        return replace(cutting.single_rows(np.ones(len(self.context.series), bool)), used=self.context.used)

    def to_sample(self, segments: Segments, rows: int) -> Segments:
        """Those from which a sample of this many rows is drawn."""
        return segments

    def to_train(self, segments: Segments) -> Segments:
        """Those from which minibatches are drawn."""
        return segments

    @property
    def restartable(self) -> bool:
        """Whether the measurements give a start in any row."""
        return False

    @property
    def same_setting(self) -> Bool[np.ndarray, " gaps"]:
        """Whether two successive rows of one series and time are replicates."""
        return np.asarray((np.diff(self.context.data.inputs, axis=0) == 0).all(axis=1))

    def chains(self, rows: Rows, segments: Rows) -> Rows:
        """A label that rows share if their noise may be correlated."""
        return self.context.series[rows]

    def progress(self, rows: Rows, first: Rows) -> np.ndarray:
        """How far rows are along their chains, whose segments begin at `first`."""
        return rows

    @once
    def guess(self) -> Float[np.ndarray, "rows starts"]:
        """The unknown starts as the measurements show them, or else NaN."""
        return np.zeros((len(self.context.series), 0))

    def shown_states(self, otherwise: Float[np.ndarray, "rows states"] | None) -> np.ndarray | None:
        """`guess`, and these states where it has none."""
        return None if otherwise is None else np.where(np.isfinite(self.guess), self.guess, otherwise)

    def given_starts(self, rows: np.ndarray, own: Float[np.ndarray, "*lanes slots starts"]) -> np.ndarray:
        """For the slots that have these rows, and whose segments have these unknown starts."""
        return own

    def reads_start(self, state: int) -> bool:
        """Whether a measured state starts at its measurement."""
        return self.context.system.initial[state].kind == "measured"

    def reading(self, segments: Segments) -> Bool[np.ndarray, " segments"]:
        """Those whose starts are read in that way."""
        return segments.opens

    def resumed(self, rows: Rows, states: np.ndarray | None) -> Rows | None:
        """The rows from which to go on after these, with a fit's `states`; None if it has none there."""
        return rows


class Ode(Regression):
    dynamic = True

    @property
    def start_count(self) -> int:
        return len(self.context.system.initial)

    @property
    def restartable(self) -> bool:
        return self.context.all_fixed

    @property
    def _can_start(self) -> Bool[np.ndarray, " rows"]:
        measured, needed = self.context.data.measured, sorted(set().union(*self.context.read_off))
        return np.asarray(np.isfinite(measured).reshape(*measured.shape[:2], -1).all(2)[:, needed].all(1))

    def windows(self, used: np.ndarray, length: int, stride: int) -> Segments:
        return cutting.windows(self.context.data, used, self._can_start, length, stride)

    def segments(self, used: np.ndarray) -> Segments:
        spec = self.context.spec
        if window := spec.windows:
            segments = self.windows(used, window.length, window.stride or window.length)
            if used.any() and not len(segments):
                raise StudyError(
                    "[windows]: no series has two measurements to make a window of. Remove [windows]."
                )
            return segments
        segments = cutting.whole_series(self.context.data, used)
        if spec.initial or spec.data.start is not None:
            return segments
        # Rows before the first measurement are only the history of a delayed input.
        rows = np.flatnonzero(used)
        return replace(segments, first=rows[np.searchsorted(rows, segments.first)])

    def to_predict(self, *, windows: bool = False, apart: bool = False) -> Segments:
        data, window, used = self.context.data, self.context.spec.windows, self.context.used
        if windows and window and used.any():
            stride = window.length if apart else window.stride or window.length
            if len(segments := self.windows(used, window.length, stride)):
                return segments
        return Segments(data.offsets[:-1], data.offsets[1:], np.ones(len(data.labels), bool), used)

    def to_sample(self, segments: Segments, rows: int) -> Segments:
        if segments.lengths.max() <= rows // LEAST_SAMPLED:
            return segments
        length = min(self.context.telling // segments.stride, rows // 2)
        return cutting.cut(segments, max(length, density.LEAST_TELLING))

    def to_train(self, segments: Segments) -> Segments:
        return cutting.cut(segments, HORIZON) if self.context.cuttable else segments

    @property
    def same_setting(self) -> Bool[np.ndarray, " gaps"]:
        return np.ones(len(self.context.series) - 1, bool)

    def chains(self, rows: Rows, segments: Rows) -> Rows:
        return segments

    def progress(self, rows: Rows, first: Rows) -> np.ndarray:
        return self.context.data.time[rows] - self.context.data.time[first]

    @once
    def guess(self) -> Float[np.ndarray, "rows starts"]:  # type: ignore[override]
        """From the nearest measurements, velocities included."""
        context = self.context
        eq, data, series = context.system.equations, context.data, context.series
        guess = np.full((len(series), len(eq.states)), np.nan)
        for state, column in context.state_columns.items():
            if len(rows := np.flatnonzero(np.isfinite(data.measured[:, column]))):
                after = np.minimum(np.searchsorted(rows, np.arange(len(series))), len(rows) - 1)
                nearest = np.where(series[rows[after]] == series, rows[after], rows[np.maximum(after - 1, 0)])
                guess[:, state] = np.where(series[nearest] == series, data.measured[nearest, column], np.nan)
        rows, lag = np.arange(len(series)), context.telling // density.LEAST_TELLING
        before = np.maximum(rows - lag, data.offsets[series])
        after = np.minimum(rows + lag, data.offsets[series + 1] - 1)
        gap = data.time[after] - data.time[before]
        for velocity, key in enumerate(eq.states):
            if velocity not in context.state_columns and name(key) in eq.rates:
                position = guess[:, eq.rates.index(name(key))]
                guess[:, velocity] = (position[after] - position[before]) / np.where(gap > 0, gap, np.inf)
        return guess

    def resumed(self, rows: Rows, states: np.ndarray | None) -> Rows | None:
        return rows if states is not None and np.isfinite(states[rows]).all() else None


class Field(Ode):
    """A segment has a lane to itself, and its start is read off its first frame."""

    shares_lanes = False

    @property
    def start_count(self) -> int:
        return 0

    @property
    def restartable(self) -> bool:
        """A hidden field is known at the start alone."""
        return all(self.context.read_off)

    @property
    def _can_start(self) -> Bool[np.ndarray, " rows"]:
        return super()._can_start & (self.restartable | (self.context.data.time == 0))

    def to_sample(self, segments: Segments, rows: int) -> Segments:
        return _first_rows(segments, max(rows, LEAST_FRAMES))

    def to_train(self, segments: Segments) -> Segments:
        length = self.context.plan.field_segment(self.context.cells)
        if self.restartable:
            return self.windows(segments.used, length, length)
        return _first_rows(segments, HIDDEN_FIELD_SEGMENTS * length)

    @once
    def guess(self) -> Float[np.ndarray, "rows starts"]:  # type: ignore[override]
        return np.zeros((len(self.context.series), 0))

    @property
    def _periodic(self) -> bool:
        grid = self.context.system.equations.grid
        return bool(grid and grid.boundary == "periodic")

    @once
    def _frame_noise(self) -> dict[int, float]:
        """Of each measured state."""
        context, data = self.context, self.context.data
        first = [
            data.measured[data.offsets[series] : data.offsets[series + 1]][:NOISE_FRAMES]
            for series in np.unique(context.series[context.used])[:NOISE_SERIES]
        ]
        return {
            state: float(
                np.median([frames.noise_level(series[:, column], self._periodic) for series in first])
            )
            for state, column in context.state_columns.items()
        }

    def given_starts(self, rows: np.ndarray, own: np.ndarray) -> Float[np.ndarray, "*lanes 1 states *grid"]:
        context, first = self.context, rows[..., 0].ravel()
        starts = np.zeros((len(first), len(context.system.initial), *context.data.grid))
        for state, column in context.state_columns.items():
            starts[:, state] = frames.filled(context.data.measured[first, column])
            if context.system.initial[state].kind == "estimated":
                starts[:, state] = frames.denoised(starts[:, state], self._frame_noise[state], self._periodic)
        return starts.reshape(*rows.shape[:-1], 1, *starts.shape[1:])

    def reads_start(self, state: int) -> bool:
        return not self.context.system.initial[state].formula

    def reading(self, segments: Segments) -> Bool[np.ndarray, " segments"]:
        return np.ones(len(segments), bool)

    def resumed(self, rows: Rows, states: np.ndarray | None) -> Rows | None:
        return rows if self.restartable else self.context.data.offsets[self.context.series[rows]]


def _first_rows(segments: Segments, count: int) -> Segments:
    """They need no start but the segment's own."""
    return replace(segments, stop=np.minimum(segments.stop, segments.first + count))


def kind_of(context: Context) -> Regression:
    equations = context.system.equations
    return (Field if equations.grid else Ode if equations.states else Regression)(context)
