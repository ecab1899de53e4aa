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
from greyscape.fitting.plan import Plan
from greyscape.fitting.space import Space
from greyscape.model.caching import once
from greyscape.model.equations import Setting
from greyscape.model.likelihoods import FAMILIES, Likelihood
from greyscape.study.errors import StudyError
from greyscape.study.expressions import name
from greyscape.study.schema import Spec, WindowsSpec
from greyscape.study.system import System

SPREAD_SAMPLE, LEAST_SPREAD_ROWS = 1_000_000, 8
"""Numbers from which the data's spread is taken, and the fewest frames of a large field."""
NOISE_SERIES, NOISE_FRAMES = 4, 64
"""From which a field's noise is taken."""


@dataclass(frozen=True, eq=False)
class Context:
    spec: Spec
    system: System
    data: Dataset
    plan: Plan
    only: Bool[np.ndarray, " rows"] | None = None
    """If given, the measurements of other rows do not count."""

    def __post_init__(self) -> None:
        if rows := self.plan.chaotic_window:
            windows = WindowsSpec(length=rows - 1, stride=rows)
            object.__setattr__(self, "spec", self.spec.model_copy(update={"windows": windows}))

    @classmethod
    def of(cls, spec: Spec, system: System, data: Dataset, only: np.ndarray | None = None) -> Context:
        """With the plan that suits these data."""
        draft = cls(spec, system, data, Plan.of(spec, 0, encodes=False), only)
        numbers = int(draft.segments(draft.used).lengths.sum()) * draft.width
        return replace(draft, plan=Plan.of(spec, numbers, encodes=draft.encodes))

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
        return tuple(FAMILIES[key].of(column) for key, column in zip(self.system.noise, columns, strict=True))

    @once
    def fits_level(self) -> Bool[np.ndarray, " measured"]:
        return np.array([FAMILIES[key].fits_level for key in self.system.noise])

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
        spreads = np.array([np.nanstd(c) if np.isfinite(c).any() else 0.0 for c in columns])
        return np.where(spreads > 0, spreads, 1.0) / (
            np.nanmedian(self.data.sd[rows], axis=0) if len(rows) else 1
        )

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
        rows = np.arange(len(series))
        before, after = (
            np.maximum(rows - 1, data.offsets[series]),
            np.minimum(rows + 1, data.offsets[series + 1] - 1),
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
