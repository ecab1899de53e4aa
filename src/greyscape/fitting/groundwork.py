"""What all the fits of one study share: its splits, the theory's own fit, and the equations' scales."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from greyscape.data.pieces import Pieces, cut
from greyscape.data.splits import hold_out
from greyscape.fitting import accuracy, building, hybrid, shooting, theory
from greyscape.fitting.context import Context
from greyscape.fitting.forecast import Forecast, held_out
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.problem import Fitted, Problem, Solution, Solver
from greyscape.fitting.theory import Theory
from greyscape.fitting.training import HORIZON, Trainer
from greyscape.model import parts
from greyscape.model.parts import Model
from greyscape.model.terms import Trace

PILOT = 12_000
"""Residuals in a fit to a sample of large data, which shows whether more of them are needed."""
SCORED = 300_000


@dataclass(frozen=True)
class Groundwork:
    context: Context
    seed: int
    monitor: Monitor
    module: Any = None
    """The user's own network."""
    found: Theory | None = None
    """The theory's fit, if it is known already."""

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose])

    @cached_property
    def pieces(self) -> Pieces:
        return self.context.pieces(self.context.used)

    @cached_property
    def held(self) -> Bool[np.ndarray, " rows"]:
        context, share = self.context, self.context.spec.split.validation
        return hold_out(context.data, context.used, share, dynamic=context.dynamic, rng=self.rng(1))

    @cached_property
    def training(self) -> Pieces:
        return self.context.pieces(self.context.used & ~self.held)

    @cached_property
    def large(self) -> bool:
        return bool(self.pieces.lengths.sum() * self.context.width > hybrid.LARGE)

    @cached_property
    def theory(self) -> Theory:
        def search() -> Theory:
            return theory.fit_theory(self.context, self.pieces, self.rng(0))

        return self.found or Theory(*self.monitor.stage("theory", search))

    @cached_property
    def tested_theory(self) -> Fitted:
        """The theory fitted without the held-out rows."""
        (problem, solution), pieces = self.theory.fitted, self.training
        if not self.held.any():
            return self.theory.fitted
        if self.context.data.grid:
            pieces = shooting.within(self.context, pieces, theory.MOST_RESIDUALS // 4, self.rng(3))
        problem = problem.on(pieces, self.context)
        return Fitted(problem, problem.solve(solution, theory.POLISH))

    @cached_property
    def trace(self) -> Trace:
        return building.observed_trace(self.theory.fitted)

    @cached_property
    def scales(self) -> Float[np.ndarray, " targets"]:
        return building.target_scales(self.context, parts.hybrid(self.context.system), self.trace)

    @cached_property
    def solver(self) -> Solver:
        """One that suits a hybrid."""
        return accuracy.cheapest(*self.theory.fitted, 0.01).solver

    def problem(self, model: Model, pieces: Pieces, residuals: int) -> Problem:
        """The model on these pieces; on large data, on a sample of them."""
        context = self.context
        if self.large:
            # The cells of one frame are much alike, so a field needs more of them.
            sample = shooting.within(context, pieces, residuals * (1 + bool(context.data.grid)), self.rng(2))
            # A group that a sample leaves out would keep the theory's value, while the others move.
            pieces = sample if len(np.unique(context.entries(sample.first))) == len(context.owner) else pieces
        problem = replace(
            self.theory.fitted.problem.on(pieces, self.context), model=model, solver=self.solver
        )
        return replace(problem, lanes=0) if self.large else problem

    @cached_property
    def trainer(self) -> Trainer:
        module = None if self.module is None else building.split_module(self.module)[0]
        return Trainer(self.context, self.trace, self.scales, self.seed, self.monitor, module, self.large)

    def deep(self, **options: Any) -> Model:
        """The hybrid with a network that trains on minibatches: the user's own, or a perceptron."""
        system, activation = self.context.system, self.context.spec.fit.activation or "tanh"
        if self.module is None:
            return parts.hybrid(system, "deep", activation=activation, **options)
        module = building.split_module(self.module)[1]
        return parts.hybrid(system, "module", activation=activation, module=module, **options)

    @cached_property
    def piecewise(self) -> Solution:
        """The theory's solution with states for minibatches to start from: near the data at every row."""
        context, (problem, solution) = self.context, self.theory.fitted
        if not problem.count or not shooting.all_fixed(context) or all(context.read_off):
            return solution
        if len(context.state_columns) < problem.count:
            short = problem.on(cut(self.pieces, context.data, HORIZON // 2))
            starts_alone = replace(theory.ROUGH, iterations=5, parameters=False)
            solution = short.solve(replace(solution, states=context.guess), starts_alone)
        assert solution.states is not None
        measured = np.isin(np.arange(problem.count), list(context.state_columns))
        return replace(solution, states=np.where(measured, context.guess, solution.states))

    @cached_property
    def scored(self) -> Bool[np.ndarray, " rows"]:
        """The held-out rows that are scored: all, or as many whole series as hold `SCORED` numbers."""
        series = self.context.series
        chosen = np.unique(series[self.held])
        sizes = np.bincount(series[self.held])[chosen] * self.context.width
        return self.held & np.isin(series, chosen[: max(np.searchsorted(np.cumsum(sizes), SCORED), 1)])

    def forecast(self, fitted: Fitted) -> Forecast | None:
        return held_out(fitted, self.scored) if self.held.any() else None

    def errors(self, fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
        """Of the held-out rows, and which measured name each is of."""
        forecast = self.forecast(fitted)
        return forecast.errors() if forecast else (np.zeros(0), np.zeros(0, int))

    def relative(self, errors: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Errors in units of each measured name's spread."""
        measured = self.context.data.measured
        rows = measured[:: max(measured.size // 1_000_000, 1)]
        return errors[0] / np.nanstd(rows, axis=(0, *range(2, rows.ndim)))[errors[1]]
