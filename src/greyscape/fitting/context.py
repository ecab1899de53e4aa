"""A study's equations and data, with what every problem on them needs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from greyscape.data import frames
from greyscape.data import pieces as cutting
from greyscape.data.dataset import Dataset
from greyscape.data.pieces import Pieces
from greyscape.model.equations import Setting, natural
from greyscape.model.parts import theory_alone
from greyscape.model.simulation import comparable
from greyscape.study.errors import StudyError
from greyscape.study.expressions import name
from greyscape.study.schema import Spec
from greyscape.study.system import System


@dataclass(frozen=True, eq=False)
class Context:
    """Parameters are handled in *units* of their range, 0 to 1. One with `per` has an *entry* a group."""

    spec: Spec
    system: System
    data: Dataset
    only: Bool[np.ndarray, " rows"] | None = None
    """If given, the measurements of other rows do not count."""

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

    @cached_property
    def series(self) -> Int[np.ndarray, " rows"]:
        return self.data.series

    @cached_property
    def used(self) -> Bool[np.ndarray, " rows"]:
        return cutting.measured_rows(self.data) & (True if self.only is None else self.only)

    @cached_property
    def labels(self) -> list[tuple[str, ...]]:
        """For each parameter, the labels of its groups; none if it has one value."""
        return [self.data.groups.get(p.per or "", ((),))[0] for p in self.system.parameters]

    @cached_property
    def owner(self) -> Int[np.ndarray, " entries"]:
        return np.repeat(np.arange(len(self.labels)), [max(len(labels), 1) for labels in self.labels])

    @cached_property
    def mean(self) -> Float[np.ndarray, "parameters entries"]:
        """Takes entries to each parameter's common value."""
        member = self.owner == np.arange(len(self.labels))[:, None]
        return member / member.sum(axis=1, keepdims=True)

    @cached_property
    def periodic(self) -> Bool[np.ndarray, " parameters"]:
        return np.array([p.periodic for p in self.system.parameters], bool)

    def inside(self, unit: np.ndarray) -> np.ndarray:
        return np.where(self.periodic, unit % 1, np.clip(unit, 0, 1))

    def entries(self, rows: np.ndarray) -> Int[np.ndarray, "*rows parameters"]:
        first = np.searchsorted(self.owner, np.arange(len(self.labels)))
        groups = [self.data.groups.get(p.per or "") for p in self.system.parameters]
        return first + np.stack([group[1][rows] if group else 0 * rows for group in groups], axis=-1)

    @cached_property
    def clock(self) -> Float[np.ndarray, "rows 2"]:
        """A time that runs on through all series, and its value where the row's series began."""
        durations = self.data.time[self.data.offsets[1:] - 1]
        begins = (np.cumsum(2 * durations + self.step) - 2 * durations)[self.series]
        return np.stack([begins + self.data.time, begins], axis=1)

    @cached_property
    def step(self) -> float:
        """The mean time between rows."""
        gaps = np.diff(self.data.time)[np.diff(self.series) == 0]
        return float(gaps[gaps > 0].mean()) if (gaps > 0).any() else 1.0

    @cached_property
    def setting(self) -> Setting:
        eq, data = self.system.equations, self.data
        log = np.array([p.log for p in self.system.parameters], bool)
        ends = np.array(
            [np.log([p.low, p.high]) if p.log else [p.low, p.high] for p in self.system.parameters], float
        )
        floor = [
            1e-3 * np.min(column, initial=1e300, where=column > 0)
            if kind == "log" and (column > 0).any()
            else 1e-300
            for column, kind in zip(np.moveaxis(data.measured, 1, 0), self.system.noise, strict=True)
        ]
        record = None
        if any(node.op == "delay" for f in (*eq.rates, *dict(eq.definitions).values()) for node in f.walk()):
            areas = data.inputs * np.diff(self.clock[:, 0], append=self.clock[-1, 0])[:, None]
            record = (self.clock[:, 0], data.inputs, np.cumsum(areas, axis=0) - areas)
        constants = np.array(self.system.constants, float)
        return Setting(ends[:, 0], ends[:, 1] - ends[:, 0], log, constants, np.array(floor, float), record)

    def values(self, unit: np.ndarray, which: np.ndarray | int | slice = slice(None)) -> np.ndarray:
        """Parameters in their own units; `which` names the parameter of each place on the last axis."""
        s = self.setting
        return natural(s._replace(offset=s.offset[which], span=s.span[which], log=s.log[which]), unit, np)

    def slopes(self, unit: Float[np.ndarray, " entries"]) -> Float[np.ndarray, " entries"]:
        """The derivative of each entry's value by its place in its range."""
        log, span = self.setting.log[self.owner], self.setting.span[self.owner]
        return span * np.where(log, self.values(unit, self.owner), 1)

    def units(self, values: np.ndarray, which: np.ndarray | int | slice = slice(None)) -> np.ndarray:
        s = self.setting
        return (
            np.where(s.log[which], np.log(np.maximum(values, 1e-300)), values) - s.offset[which]
        ) / s.span[which]

    def known(self, unit: np.ndarray) -> dict[str, np.ndarray]:
        """Parameters and constants by name, for `unit` of shape (..., parameters)."""
        eq = self.system.equations
        values = [*np.moveaxis(self.values(unit), -1, 0), *self.setting.constants]
        return dict(zip(eq.parameters + eq.constants, values, strict=True))

    def comparable(self, rows: np.ndarray) -> np.ndarray:
        measured = self.data.measured[rows].astype(float)
        return comparable(theory_alone(self.system), self.setting, measured, rows.ndim, np)

    @cached_property
    def scale(self) -> Float[np.ndarray, " measured"]:
        """How much each measured name varies, in the units of its residuals."""
        rows = np.flatnonzero(self.used)
        rows = rows[
            np.linspace(0, len(rows) - 1, min(len(rows), max(1_000_000 // self.width, 8))).astype(int)
        ]
        columns = np.moveaxis(self.comparable(rows), 1, 0)
        spreads = np.array([np.nanstd(c) if np.isfinite(c).any() else 0.0 for c in columns])
        return np.where(spreads > 0, spreads, 1.0) / (
            np.nanmedian(self.data.sd[rows], axis=0) if len(rows) else 1
        )

    @cached_property
    def state_columns(self) -> dict[int, int]:
        """Each measured state's place among the measured names."""
        eq = self.system.equations
        return {k: eq.measured.index(state) for k, state in enumerate(eq.states) if state in eq.measured}

    @cached_property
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

    @cached_property
    def _frame_noise(self) -> dict[int, float]:
        grid, data = self.system.equations.grid, self.data
        assert grid
        first = [
            data.measured[a : min(b, a + 64)]
            for a, b in zip(data.offsets[:4], data.offsets[1:5], strict=False)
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
                starts[:, state] = frames.denoised(starts[:, state], self._frame_noise[state], grid.periodic)
        return starts

    @cached_property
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

    def windows(self, used: np.ndarray, length: int, stride: int) -> Pieces:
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

    def pieces(self, used: np.ndarray) -> Pieces:
        """What the study asks to be simulated in one go, given which rows count."""
        if not self.dynamic:
            return cutting.single_rows(used)
        if window := self.spec.windows:
            pieces = self.windows(used, window.length, window.stride or window.length)
            if used.any() and not len(pieces):
                raise StudyError(
                    "[windows]: no series has two measurements to make a window of. Remove [windows]."
                )
            return pieces
        return cutting.whole_series(self.data, used)
