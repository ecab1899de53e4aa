"""A study's equations and data, with what every objective on them needs."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from greyscape.data import frames
from greyscape.data import segments as cutting
from greyscape.data.dataset import Dataset
from greyscape.data.segments import Segments
from greyscape.fitting import density, smoothing
from greyscape.fitting.plan import Plan
from greyscape.fitting.space import Space
from greyscape.fitting.unknowns import Block
from greyscape.model.caching import once
from greyscape.model.equations import Setting
from greyscape.model.likelihoods import FAMILIES, Likelihood
from greyscape.study.errors import StudyError
from greyscape.study.expressions import name
from greyscape.study.noise import TRAINABLE
from greyscape.study.schema import Spec, WindowsSpec
from greyscape.study.system import System

SPREAD_SAMPLE, LEAST_SPREAD_ROWS = 1_000_000, 8
"""Numbers from which the data's spread is taken, and the fewest frames of a large field."""
NOISE_SERIES, NOISE_FRAMES = 4, 64
"""From which a field's noise is taken."""
FIRST_NOISE, SHAKE_RANGE = 0.1, 1e5
"""A filter's first noise level, as a share of the data's spread; and the factor by which a size may
change."""


def _spread(values: np.ndarray, tail: float) -> float:
    if not np.isfinite(values).any():
        return 0.0
    return float(np.nanstd(values.clip(*np.nanquantile(values, [tail, 1 - tail])) if tail else values))


@dataclass(frozen=True, eq=False)
class Context:
    spec: Spec
    system: System
    data: Dataset
    plan: Plan
    only: Bool[np.ndarray, " rows"] | None = None
    """If given, the measurements of other rows do not count."""
    heard: Bool[np.ndarray, " rows"] | None = None
    """If given, a filter follows only the measurements of these rows, and forecasts the others."""

    closed: Bool[np.ndarray, "rows totals"] | None = None
    """If given, it stands for `closes`."""

    def __post_init__(self) -> None:
        if rows := self.plan.chaotic_window:
            windows = WindowsSpec(length=rows - 1, stride=rows)
            object.__setattr__(self, "spec", self.spec.model_copy(update={"windows": windows}))

    @classmethod
    def of(cls, spec: Spec, system: System, data: Dataset, only: np.ndarray | None = None) -> Context:
        """With the plan that suits these data."""
        draft = cls(spec, system, data, Plan.of(spec, 0, encodes=False), only)
        numbers = int(draft.segments(draft.used).lengths.sum()) * draft.width
        plan = Plan.of(spec, numbers, encodes=draft.encodes)
        return replace(draft, plan=replace(plan, may_train=plan.may_train and draft.least_squares))

    @property
    def least_squares(self) -> bool:
        """Whether the loss is a sum of squares that needs no fitted noise, as training on minibatches
        does."""
        plain = all(noise.family in TRAINABLE for noise in self.system.noise) and not self.data.censored.size
        return plain and not self.models_sd.any() and not any(own.prior for own in self.system.parameters)

    def in_windows(self, rows: int) -> Context:
        """As if the study asked for windows of this many rows, side by side. 0 changes nothing."""
        same = rows in (0, self.plan.chaotic_window)
        return self if same else replace(self, plan=replace(self.plan, chaotic_window=rows))

    def without(self, rows: Bool[np.ndarray, " rows"]) -> Context:
        """With no trace of what these rows measured."""
        measured = self.data.measured.copy()
        measured[rows] = np.nan
        return replace(self, data=replace(self.data, measured=measured))

    @once
    def space(self) -> Space:
        return Space(self.system, self.data.groups)

    @once
    def likelihoods(self) -> tuple[Likelihood, ...]:
        """One for each measured name."""
        columns = np.moveaxis(self.data.measured, 1, 0)
        return tuple(
            FAMILIES[own.family].of(column) for own, column in zip(self.system.noise, columns, strict=True)
        )

    @once
    def fits_level(self) -> Bool[np.ndarray, " measured"]:
        """Whether the noise's level is found by the fit. Else it is 1, in units of a known sd."""
        return self.models_sd | self.free_level

    @once
    def free_level(self) -> Bool[np.ndarray, " measured"]:
        """Whether the study leaves the size of the measurements' noise wholly open."""
        given = dict(self.system.equations.spreads)
        return np.array(
            [
                FAMILIES[own.family].has_level and not (own.declared or k in given)
                for k, own in enumerate(self.system.noise)
            ]
        )

    @once
    def models_sd(self) -> Bool[np.ndarray, " measured"]:
        """Whether a formula or a filter gives each prediction's sd."""
        eq = self.system.equations
        return np.isin(np.arange(len(eq.measured)), list(dict(eq.spreads))) | bool(eq.process)

    @once
    def first_shapes(self) -> Float[np.ndarray, " measured"]:
        return np.array([own.shape.first if own.shape else 1.0 for own in self.likelihoods])

    @once
    def shakes(self) -> Block:
        """A filter's unknowns: the logarithm of each process noise, and of each measured name's level.

        They start large, since nothing pulls on a noise that is far too small.
        """
        eq, given = self.system.equations, self.spec.process
        if not eq.process:
            return Block(np.zeros(0))
        within = np.diff(self.series) == 0
        changes = np.nan_to_num(np.diff(self.guess, axis=0)[within])
        steps = np.sqrt(np.mean(changes**2, axis=0) / self.step)
        steps = np.where(steps > 0, steps, self.scale.mean() / np.sqrt(self.data.time.max()))
        sizes = [given[eq.states[k]] for k in eq.process.states]
        fitted = np.r_[[size == "estimate" for size in sizes], self.free_level]
        sizes = [
            steps[k] if size == "estimate" else size for k, size in zip(eq.process.states, sizes, strict=True)
        ]
        first = np.log(np.r_[sizes, np.where(self.free_level, FIRST_NOISE * self.scale, 1.0)])
        return Block(
            first,
            (first - np.log(SHAKE_RANGE), first + np.log(SHAKE_RANGE)),
            fitted=fitted,
            damping=(0.01, np.inf),
        )

    @once
    def bends(self) -> Float[np.ndarray, "rows 4 inputs *grid"] | None:
        smooth = np.isin(self.system.equations.inputs, self.spec.data.smooth)
        return smoothing.bends(self.data, smooth) if smooth.any() and self.dynamic else None

    @once
    def closes(self) -> Bool[np.ndarray, "rows totals"]:
        """Whether each total starts again after a row: where it is measured, and past its last
        measurement."""
        if self.closed is not None:
            return self.closed
        measured = self.data.measured[:, list(self.system.equations.totals)]
        present = np.isfinite(measured).any(axis=tuple(range(2, measured.ndim)))
        count = np.cumsum(present, axis=0)
        closes = present | (count == count[self.data.offsets[1:] - 1][self.series])
        # Replicates share a total, which goes on to the last of them.
        last = np.r_[(np.diff(self.data.time) != 0) | (np.diff(self.series) != 0), True]
        closes[last] = np.logical_or.reduceat(closes, np.flatnonzero(np.roll(last, 1)))
        return closes & last[:, None]

    @once
    def opened(self) -> Int[np.ndarray, "rows totals"]:
        """The row since which each total runs; -1 at the time of a series' first row, which has none."""
        rows = np.arange(len(self.series))[:, None]
        since = np.roll(np.maximum.accumulate(np.where(self.closes, rows, 0)), 1, axis=0)
        since = np.maximum(since, self.data.offsets[self.series, None])
        return np.where(self.data.time[:, None] > 0, since, -1)

    @property
    def cells(self) -> int:
        """Of a field's frame; 1 off a grid."""
        return math.prod(self.data.grid)

    @property
    def start_count(self) -> int:
        """How many starts a segment has among the unknowns. A field's are read off its first frame."""
        return 0 if self.data.grid else len(self.system.initial)

    @property
    def all_fixed(self) -> bool:
        """Whether the measurements pin down every state."""
        return set(self.system.equations.fixed) == set(self.system.equations.states)

    @property
    def packs(self) -> bool:
        """Whether segments may share a lane."""
        return not (self.data.grid or self.encodes)

    @property
    def cuttable(self) -> bool:
        """Whether a series may be cut anywhere into segments with starts of their own."""
        return bool(self.start_count) and not (self.spec.windows or self.encodes)

    @property
    def dynamic(self) -> bool:
        return bool(self.system.equations.states)

    @property
    def width(self) -> int:
        """How many numbers a row can measure."""
        return math.prod(self.data.measured.shape[1:])

    @property
    def encodes(self) -> bool:
        return bool(self.spec.fit.latent) or any(p.per == "window" for p in self.system.parameters)

    @once
    def series(self) -> Int[np.ndarray, " rows"]:
        return self.data.series

    @once
    def used(self) -> Bool[np.ndarray, " rows"]:
        return cutting.measured_rows(self.data) & (True if self.only is None else self.only)

    @once
    def replicates(self) -> Int[np.ndarray, " rows"] | None:
        """A label that rows share if they measure the same thing; None if no two do."""
        data = self.data
        same = (np.diff(self.series) == 0) & (np.diff(data.time) == 0)
        if not self.dynamic:
            same &= (np.diff(data.inputs, axis=0) == 0).all(axis=1)
        return np.cumsum(np.r_[True, ~same]) if same.any() else None

    @once
    def clock(self) -> Float[np.ndarray, "rows 2"]:
        """A time that runs on through all series, and its value where the row's series began."""
        durations = self.data.time[self.data.offsets[1:] - 1]
        begins = (np.cumsum(2 * durations + self.step) - 2 * durations)[self.series]
        return np.stack([begins + self.data.time, begins], axis=1)

    @once
    def step(self) -> float:
        """The mean time between rows."""
        gaps = np.diff(self.data.time)[np.diff(self.series) == 0]
        return float(gaps[gaps > 0].mean()) if (gaps > 0).any() else 1.0

    @once
    def setting(self) -> Setting:
        data = self.data
        if not self.system.equations.delays:
            return self.space.setting
        areas = data.inputs * np.diff(self.clock[:, 0], append=self.clock[-1, 0])[:, None]
        return self.space.setting._replace(
            record=(self.clock[:, 0], data.inputs, np.cumsum(areas, axis=0) - areas)
        )

    def stabilised(self, values: ArrayLike, axis: int = 1) -> np.ndarray:
        """Values of the measured names, which lie along `axis`, on the scale on which their noise is even."""
        columns = zip(self.likelihoods, np.moveaxis(np.asarray(values, float), axis, 0), strict=True)
        return np.stack([likelihood.stabilised(column) for likelihood, column in columns], axis)

    @once
    def scale(self) -> Float[np.ndarray, " measured"]:
        """How much each measured name varies, in the units of its residuals."""
        rows = cutting.evenly(np.flatnonzero(self.used), max(SPREAD_SAMPLE // self.width, LEAST_SPREAD_ROWS))
        columns = np.moveaxis(self.stabilised(self.data.measured[rows]), 1, 0)
        spreads = np.array([_spread(c, own.tail) for c, own in zip(columns, self.likelihoods, strict=True)])
        return np.where(spreads > 0, spreads, 1.0) / (
            np.nanmedian(self.data.sd[rows], axis=0) if len(rows) else 1
        )

    @once
    def telling(self) -> int:
        """Rows in which something happens."""
        return density.telling_length(self.data, self.scale, self.stabilised)

    @once
    def longest_stride(self) -> int:
        """By which dense rows may be thinned.

        None may be skipped if it could hold a dose or a change of input.
        """
        data = self.data
        steady = np.array_equal(data.inputs, data.inputs[data.offsets[self.series]]) and not data.jumps.any()
        may = self.cuttable and steady and not self.system.equations.totals
        return self.telling // density.LEAST_TELLING if may else 1

    @once
    def state_columns(self) -> dict[int, int]:
        """Each measured state's place among the measured names."""
        eq = self.system.equations
        return {k: eq.measured.index(state) for k, state in enumerate(eq.states) if state in eq.measured}

    @once
    def guess(self) -> Float[np.ndarray, "rows states"]:
        """The states as the nearest measurements show them, velocities included; else NaN. Not for fields."""
        eq, data, series = self.system.equations, self.data, self.series
        guess = np.full((len(series), len(eq.states)), np.nan)
        for state, column in self.state_columns.items():
            if len(rows := np.flatnonzero(np.isfinite(data.measured[:, column]))):
                after = np.minimum(np.searchsorted(rows, np.arange(len(series))), len(rows) - 1)
                nearest = np.where(series[rows[after]] == series, rows[after], rows[np.maximum(after - 1, 0)])
                guess[:, state] = np.where(series[nearest] == series, data.measured[nearest, column], np.nan)
        rows, lag = np.arange(len(series)), self.telling // density.LEAST_TELLING
        before, after = (
            np.maximum(rows - lag, data.offsets[series]),
            np.minimum(rows + lag, data.offsets[series + 1] - 1),
        )
        gap = data.time[after] - data.time[before]
        for velocity, key in enumerate(eq.states):
            if velocity not in self.state_columns and name(key) in eq.rates:
                position = guess[:, eq.rates.index(name(key))]
                guess[:, velocity] = (position[after] - position[before]) / np.where(gap > 0, gap, np.inf)
        return guess

    def shown_states(self, otherwise: Float[np.ndarray, "rows states"] | None) -> np.ndarray | None:
        """`guess`, and these states where it has none."""
        return None if otherwise is None else np.where(np.isfinite(self.guess), self.guess, otherwise)

    @once
    def frame_noise(self) -> dict[int, float]:
        grid, data = self.system.equations.grid, self.data
        assert grid
        first = [
            data.measured[data.offsets[series] : data.offsets[series + 1]][:NOISE_FRAMES]
            for series in np.unique(self.series[self.used])[:NOISE_SERIES]
        ]
        return {
            state: float(
                np.median([frames.noise_level(series[:, column], grid.periodic) for series in first])
            )
            for state, column in self.state_columns.items()
        }

    def start_frames(self, rows: Int[np.ndarray, " frames"]) -> Float[np.ndarray, "frames states *grid"]:
        grid = self.system.equations.grid
        assert grid
        starts = np.zeros((len(rows), len(self.system.initial), *self.data.grid))
        for state, column in self.state_columns.items():
            starts[:, state] = frames.filled(self.data.measured[rows, column])
            if self.system.initial[state].kind == "estimated":
                starts[:, state] = frames.denoised(starts[:, state], self.frame_noise[state], grid.periodic)
        return starts

    @once
    def read_off(self) -> list[set[int]]:
        """For each state, the measured names that its start is read from, if it is."""
        eq = self.system.equations
        return [
            {self.state_columns[k]}
            if k in self.state_columns and (start.kind == "measured" or (eq.grid and not start.formula))
            else {eq.measured.index(key) for key in start.formula.names() & set(eq.measured)}
            if start.formula
            else set()
            for k, start in enumerate(self.system.initial)
        ]

    def windows(self, used: np.ndarray, length: int, stride: int) -> Segments:
        needed = sorted(set().union(*self.read_off))
        can_start = (
            np.isfinite(self.data.measured)
            .reshape(*self.data.measured.shape[:2], -1)
            .all(2)[:, needed]
            .all(1)
        )
        if self.data.grid and not all(self.read_off):
            can_start &= self.data.time == 0  # A hidden field is known at the start alone.
        return cutting.windows(self.data, used, can_start, length, stride)

    def segments(self, used: np.ndarray) -> Segments:
        """What the study asks to be simulated in one go, given which rows count."""
        if not self.dynamic:
            return cutting.single_rows(used)
        if window := self.spec.windows:
            segments = self.windows(used, window.length, window.stride or window.length)
            if used.any() and not len(segments):
                raise StudyError(
                    "[windows]: no series has two measurements to make a window of. Remove [windows]."
                )
            return segments
        segments = cutting.whole_series(self.data, used)
        if self.spec.initial or self.spec.data.start is not None:
            return segments
        # Rows before the first measurement are only the history of a delayed input.
        rows = np.flatnonzero(used)
        return replace(segments, first=rows[np.searchsorted(rows, segments.first)])
