"""Predictions for any data: their errors, their bands, and where they leave the states seen in the fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis import bands
from greyscape.analysis.quantities import entry_names
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit, second_order
from greyscape.fitting.forecast import Forecast, forecast, rmse, to_predict
from greyscape.fitting.marquardt import Marquardt
from greyscape.fitting.problem import Fitted
from greyscape.model.simulation import Trajectory
from greyscape.study.errors import StudyError, guess, listed, quoted

MARGIN = 0.02
"""How far past the fit's range of a state or input a row may lie, as a share of that range."""


def chosen(fit: Fit, using: str, at: Mapping[str, float]) -> Fitted:
    """The theory, the hybrid or the network alone, with the parameters of `at` set."""
    parts = {"hybrid": "forecast", "theory": "theory", "network": "network"}
    if parts.get(using) not in fit.parts:
        options = [key for key, part in parts.items() if part in fit.parts]
        raise StudyError(f"There is no {quoted(using)} model to predict with. Choose from {listed(options)}.")
    problem, solution = fitted = fit.parts[parts[using]]
    if not at:
        return fitted
    unit = _entries_at(fit.context, solution.unit, at)
    if using != "hybrid" or "trained" in fit.parts:
        return Fitted(problem, replace(solution, unit=unit))
    # Along an exact parameter the correction makes up for any change. Along the others it is refitted.
    adaptation = second_order(fitted)
    unit = np.where(adaptation.shifted[fit.context.owner], solution.unit, unit)
    if np.array_equal(unit, solution.unit):
        return fitted
    start = replace(adaptation.solution(fit.context.mean @ unit), unit=unit)
    return Fitted(problem, problem.solve(start, Marquardt(5 * adaptation.steps + 2, 0.05, parameters=False)))


def _entries_at(context: Context, unit: np.ndarray, at: Mapping[str, float]) -> np.ndarray:
    unit, names = unit.copy(), entry_names(context)
    parameters = np.array(context.system.equations.parameters)[context.owner]
    for key, value in at.items():
        entries = np.flatnonzero((np.array(names) == key) | (parameters == key))
        if not len(entries):
            raise StudyError(
                f"at: {quoted(key)} is not a fitted parameter.{guess(key, names)} Those are {listed(names)}."
            )
        which = context.owner[entries[0]]
        parameter = context.system.parameters[which]
        if not (parameter.low <= value <= parameter.high or (parameter.periodic and np.isfinite(value))):
            raise StudyError(
                f"at: {key} = {value:g} is outside its range, {parameter.low:g} to {parameter.high:g}, "
                "and the fit knows nothing there. Widen the range, and fit again."
            )
        unit[entries] = context.units(np.array(float(value)), which)
    return np.where(context.periodic[context.owner], unit % 1, unit)


@dataclass(frozen=True, eq=False)
class Predicted:
    """Arrays have one entry for each row of `context.data`, and are NaN in a row that no piece covers."""

    fit: Fit
    fitted: Fitted
    context: Context
    warmup: int | None = None

    @cached_property
    def forecast(self) -> Forecast:
        """Whole series; or, as an encoder must see a window, windows laid end to end."""
        windows = bool(self.context.spec.windows) and self.fitted.problem.model.latent > 0
        return forecast(
            self.fitted, self.context, to_predict(self.context, windows=windows, apart=True), self.warmup
        )

    @cached_property
    def _trajectory(self) -> Trajectory:
        problem, solution = self.forecast.fitted
        return problem.simulate(solution)

    def _by_row(self, array: np.ndarray) -> np.ndarray:
        return self.forecast.fitted.problem.layout.by_row(array)

    @cached_property
    def values(self) -> Float[np.ndarray, "rows measured *grid"]:
        return self._by_row(self._trajectory.predicted)

    @cached_property
    def states(self) -> Float[np.ndarray, "rows states *grid"]:
        return self._by_row(self._trajectory.points.states)

    @cached_property
    def warm(self) -> Bool[np.ndarray, " rows"]:
        """The rows that the starts were estimated from."""
        return np.isin(np.arange(len(self.context.series)), self.forecast.warm.rows()[0])

    @cached_property
    def outside(self) -> Bool[np.ndarray, " rows"]:
        """Whether a state or an input lies outside the range that it had in the fit."""
        low, high = _extent(self.fitted)
        variables = np.concatenate([self.states, self.context.data.inputs], axis=1)
        variables = variables.reshape(*variables.shape[:2], -1 if variables.size else 1)
        margin = MARGIN * (high - low) + 1e-9 * np.maximum(-low, high)
        inside = (variables.min(axis=2) >= low - margin) & (variables.max(axis=2) <= high + margin)
        if not self.context.dynamic and self.fit.context.data.time.any():
            times = [c.data.time + c.data.origin[c.series] for c in (self.fit.context, self.context)]
            inside = np.c_[
                inside,
                np.abs(times[1] - (times[0].min() + times[0].max()) / 2) <= (0.5 + MARGIN) * np.ptp(times[0]),
            ]
        return ~inside.all(axis=1)

    @cached_property
    def band(self) -> Float[np.ndarray, "2 rows measured"] | None:
        """Where a new measurement would lie, at the study's level. None for fields and encoders."""
        if self.context.data.grid or self.context.encodes:
            return None
        source = self.fit.parts["hybrid"] if self.fitted.problem.model is self._trained_model else self.fitted
        return bands.around(self.values, source, self.context, self.warmup)

    @property
    def _trained_model(self) -> object:
        return self.fit.parts["trained"].problem.model if "trained" in self.fit.parts else None

    @cached_property
    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Prediction less measurement, and which name each is of; by `[windows]`, if the study has them."""
        context = self.context
        if not context.spec.windows:
            return self.forecast.errors(self._trajectory.predicted)
        pieces = to_predict(context, windows=True)
        return forecast(self.fitted, context, pieces, self.warmup).errors()

    @property
    def rmse(self) -> dict[str, float | None]:
        return rmse(self.context, *self.errors)


def _extent(fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """The range of each state and input: as simulated, and as measured in rows that a sample left out."""
    problem, solution = fitted
    context = problem.context
    low, high, _ = np.array(problem.trace(solution).extent)
    columns = {state: context.data.measured[:, column] for state, column in context.state_columns.items()}
    first = len(context.system.initial)
    columns |= {first + k: context.data.inputs[:, k] for k in range(context.data.inputs.shape[1])}
    for index, column in columns.items():
        low[index], high[index] = (
            np.fmin(low[index], np.nanmin(column)),
            np.fmax(high[index], np.nanmax(column)),
        )
    return low, high
