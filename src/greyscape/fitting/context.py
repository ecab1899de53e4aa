"""A study's equations and data, with what every objective on them needs."""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from greyscape.data import segments as cutting
from greyscape.data import steady
from greyscape.data.dataset import Dataset
from greyscape.data.segments import Segments
from greyscape.fitting import density, smoothing
from greyscape.fitting.kinds import Regression, kind_of
from greyscape.fitting.plan import Plan
from greyscape.fitting.population import Population
from greyscape.fitting.shakes import first_shakes
from greyscape.fitting.space import Space
from greyscape.fitting.totals import Periods, periods
from greyscape.fitting.unknowns import Block
from greyscape.model.caching import once
from greyscape.model.doses import Schedule
from greyscape.model.equations import Setting
from greyscape.model.likelihoods import FAMILIES, Likelihood
from greyscape.study.noise import TRAINABLE
from greyscape.study.schema import Spec, WindowsSpec
from greyscape.study.system import System

SPREAD_SAMPLE, LEAST_SPREAD_ROWS = 1_000_000, 8
"""Numbers from which the data's spread is taken, and the fewest frames of a large field."""


def _spread(values: np.ndarray, tail: float) -> float:
    if not np.isfinite(values).any():
        return 0.0
    if tail:
        values = np.clip(values, np.nanquantile(values, tail), np.nanquantile(values, 1 - tail))
    return float(np.nanstd(values))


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
    known_periods: Periods | None = None
    known_likelihoods: tuple[Likelihood, ...] | None = None
    """If given, these two stand for what the measurements would give."""

    def __post_init__(self) -> None:
        if rows := self.plan.chaotic_window:
            windows = WindowsSpec(length=rows - 1, stride=rows)
            object.__setattr__(self, "spec", self.spec.model_copy(update={"windows": windows}))

    @classmethod
    def of(cls, spec: Spec, system: System, data: Dataset, only: np.ndarray | None = None) -> Context:
        """With the plan that suits these data."""
        draft = cls(spec, system, data, Plan.of(spec, 0, encodes=False), only)
        numbers = int(draft.segments(draft.used).lengths.sum()) * draft.width
        plan = Plan.of(spec, numbers, encodes=draft.encodes, owns_states=bool(system.equations.owned))
        return replace(draft, plan=replace(plan, may_train=plan.may_train and draft.least_squares))

    @property
    def least_squares(self) -> bool:
        """Whether the loss is a sum of squares that needs no fitted noise, as training on minibatches
        does."""
        plain = all(noise.family in TRAINABLE for noise in self.system.noise) and not self.data.censored.size
        beliefs = any(own.prior or own.varies for own in self.system.drawn)
        eq = self.system.equations
        abrupt = any(own.lag for own in eq.doses) or eq.events or self.settles is not None
        return plain and not (self.models_sd.any() or beliefs or abrupt or eq.weights)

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
    def population(self) -> Population:
        return Population(self.system.drawn, self.data.groups, len(self.system.equations.codes))

    @once
    def likelihoods(self) -> tuple[Likelihood, ...]:
        """One for each measured name."""
        columns = np.moveaxis(self.data.measured, 1, 0)
        return self.known_likelihoods or tuple(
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
        return first_shakes(self)

    @once
    def auxiliary(self) -> Block:
        eq = self.system.equations
        return Block(np.zeros(count := eq.weights + len(eq.codes)), fitted=np.arange(count) < eq.weights)

    @once
    def settles(self) -> Bool[np.ndarray, " rows"] | None:
        """Whether the gap before each row lasts until the states have settled; None if none does."""
        return (
            steady.endless(self.data.extras[steady.STEADY], self.series)
            if steady.STEADY in self.data.extras
            else None
        )

    @property
    def times(self) -> Float[np.ndarray, " rows"]:
        """As the data give them."""
        sides = self.data.extras.get(steady.STEADY, 0.0)
        return np.where(sides, np.copysign(np.inf, sides), self.data.time + self.data.origin[self.series])

    @property
    def solver(self) -> str:
        """Only the stiff one can take ever longer steps towards a steady state."""
        return self.spec.fit.solver if self.settles is None else "stiff"

    @once
    def bends(self) -> Float[np.ndarray, "rows 4 inputs *grid"] | None:
        smooth = np.isin(self.system.equations.inputs, self.spec.data.smooth)
        return smoothing.bends(self.data, smooth) if smooth.any() and self.dynamic else None

    @once
    def periods(self) -> Periods:
        return self.known_periods or periods(self.data, self.system.equations.totals)

    @once
    def kind(self) -> Regression:
        return kind_of(self)

    @property
    def cells(self) -> int:
        """Of a field's frame; 1 off a grid."""
        return math.prod(self.data.grid)

    @property
    def start_count(self) -> int:
        return self.kind.start_count

    @property
    def all_fixed(self) -> bool:
        """Whether the measurements pin down every state."""
        return set(self.system.equations.fixed) == set(self.system.equations.states)

    @property
    def packs(self) -> bool:
        """Whether segments may share a lane."""
        return self.kind.shares_lanes and not self.encodes

    @property
    def cuttable(self) -> bool:
        """Whether a series may be cut anywhere into segments with starts of their own."""
        return bool(self.start_count) and not (self.spec.windows or self.encodes)

    @property
    def dynamic(self) -> bool:
        return self.kind.dynamic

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
        same = (np.diff(self.series) == 0) & (np.diff(data.time) == 0) & self.kind.same_setting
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
        data, setting = self.data, self.space.setting
        if any(own.lag for own in self.system.equations.doses):
            given = np.cumsum(data.jumps, axis=0)
            given -= (given - data.jumps)[data.offsets[self.series]]
            rates = data.infusions if data.infusions.size else np.zeros_like(given)
            setting = setting._replace(schedule=Schedule(self.clock[:, 0], given, rates))
        if not self.system.equations.delays:
            return setting
        areas = data.inputs * np.diff(self.clock[:, 0], append=self.clock[-1, 0])[:, None]
        return setting._replace(record=(self.clock[:, 0], data.inputs, np.cumsum(areas, axis=0) - areas))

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
        undriven = np.array_equal(data.inputs, data.inputs[data.offsets[self.series]]) and not (
            data.jumps.any() or data.infusions.any()
        )
        may = self.cuttable and undriven and self.settles is None and not self.system.equations.totals
        return self.telling // density.LEAST_TELLING if may else 1

    @once
    def state_columns(self) -> dict[int, int]:
        """Each measured state's place among the measured names."""
        eq = self.system.equations
        return {k: eq.measured.index(state) for k, state in enumerate(eq.states) if state in eq.measured}

    @once
    def read_off(self) -> list[set[int]]:
        """For each state, the measured names that its start is read from, if it is."""
        eq = self.system.equations
        return [
            {self.state_columns[k]}
            if k in self.state_columns and self.kind.reads_start(k)
            else {eq.measured.index(key) for key in start.formula.names() & set(eq.measured)}
            if start.formula
            else set()
            for k, start in enumerate(self.system.initial)
        ]

    def segments(self, used: np.ndarray) -> Segments:
        return self.kind.segments(used)
