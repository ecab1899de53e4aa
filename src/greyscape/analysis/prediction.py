"""Predictions for any data: their errors, their bands, and where they leave the states seen in the fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from greyscape.analysis import novelty
from greyscape.analysis.bands import Band, by_lead_time
from greyscape.analysis.choosing import chosen, part, reported
from greyscape.analysis.hidden import hidden_values, unmeasured
from greyscape.analysis.refinement import Refined, refined
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit
from greyscape.fitting.forecast import Errors, Forecast, Warmup, rmse
from greyscape.fitting.objective import Fitted
from greyscape.model.caching import once
from greyscape.study.errors import StudyError, counted, quoted

MARGIN = 0.02
"""How far past the fit's range of a state or input a row may lie, as a share of that range."""


@dataclass(frozen=True, eq=False)
class Predicted:
    """Arrays have one entry for each row of `context.data`, and are NaN in a row that no segment covers."""

    fit: Fit
    using: str
    context: Context
    at: Mapping[str, float] = field(default_factory=dict)
    warmup: int | None = None
    draws: int = 0

    @once
    def fitted(self) -> Fitted:
        return chosen(self.fit, self.using, self.at)

    @property
    def windowed(self) -> bool:
        """Whether the table holds windows, since an encoder must see one."""
        return bool(self.context.spec.windows) and self.fitted.objective.model.latent > 0

    @property
    def _warmup(self) -> Any:
        """Later rows would bend a start to make up for a parameter that is set."""
        rule: Warmup = "brief" if self.at or self.context.encodes else "averaged"
        return self.warmup or rule

    @once
    def run(self) -> Refined:
        """Whole series, or windows laid end to end."""
        segments = self.context.kind.to_predict(windows=self.windowed, apart=True)
        run = refined(self.fitted, self.context, segments, self._warmup)
        _check_warmup(run.forecast)
        return run

    @once
    def values(self) -> Float[np.ndarray, "rows measured *grid"]:
        values = _by_row(self.run, self.run.trajectory.predicted)
        return np.where(np.isfinite(values), values, np.nan)

    @once
    def states(self) -> Float[np.ndarray, "rows states *grid"]:
        return _by_row(self.run, self.run.trajectory.points.states)

    @once
    def _shift(self) -> Float[np.ndarray, " parameters"]:
        """From the parameters that are simulated to those that are reported or set."""
        space = self.fit.context.space
        simulated = space.mean @ self.fitted.solution.scaled
        if not unmeasured(self.fitted) or self.using != "hybrid":
            return 0 * simulated
        wanted = np.where(self.fit.adaptation.shifted, reported(self.fit, self._unset), simulated)
        return space.mean @ space.with_values(wanted[space.owner], self.at) - simulated

    @once
    def hidden(self) -> dict[str, Float[np.ndarray, "rows *grid"]]:
        return _finite(hidden_values(self.run.forecast.fitted, self.run.trajectory, self._shift))

    @once
    def warm(self) -> Bool[np.ndarray, " rows"]:
        """The rows that the starts were estimated from."""
        return np.isin(np.arange(len(self.context.series)), self.run.forecast.warm.rows()[0])

    @once
    def outside(self) -> Bool[np.ndarray, " rows"]:
        """Whether a state, an input, or `t` if a net sees it, is outside its range in the fit; or the
        combination is new."""
        low, high = _extent(self._unset)
        variables = np.concatenate([self.states, self.context.data.inputs], axis=1)
        outside = _beyond(np.moveaxis(variables, 1, -1), low, high)
        if any("t" in seen.names() for net in self.context.system.equations.nets for seen in net.sees):
            times, own = (c.data.time + c.data.origin[c.series] for c in (self.context, self.fit.context))
            outside |= _beyond(times, own.min(), own.max())
        return outside | (self._novelty > 0)

    @once
    def _novelty(self) -> Float[np.ndarray, " rows"]:
        """Not for fields, whose cells are too many."""
        if self.context.data.grid:
            return np.zeros(len(self.context.series))
        (objective, solution), inputs = self._unset, self.context.data.inputs
        points = objective.trace(solution).points
        return novelty.distances(np.c_[points.states, points.inputs], np.c_[self.states, inputs])

    @property
    def _unset(self) -> Fitted:
        """The model as it was fitted."""
        return part(self.fit, self.using) if self.at else self.fitted

    def _away(self, run: Refined) -> Float[np.ndarray, "rows measured *grid"]:
        """How far another run's predictions are from these, where the noise is even."""
        own, other = (
            self.fit.context.stabilised(_by_row(r, r.trajectory.predicted)) for r in (self.run, run)
        )
        return np.abs(own - other)

    def _unforeseen(self) -> Any:
        """Outside the data, what is missing is unknown. It is taken to change as the theory and the hybrid
        part there: by that much again for each standard deviation. An error stays in the states."""
        if not (self.fit.adapt and self._novelty.any()):
            return 0.0
        other = chosen(self.fit, "hybrid" if self.using == "theory" else "theory", {})
        apart = self._away(refined(other, self.context, self.context.kind.to_predict(), self._warmup))
        distance = self._novelty
        if self.context.dynamic:
            parts = np.split(distance, self.context.data.offsets[1:-1])
            distance = np.concatenate([np.maximum.accumulate(own) for own in parts])
        return np.nan_to_num(distance[:, None] * apart)

    def _reach(self) -> Float[np.ndarray, "2 rows measured *grid"]:
        """The band's ends, as distances from the prediction on the scale on which the noise is even."""
        fitted, run, context, more = self._unset, self.run, self.context, self._unforeseen()
        if context.data.grid:
            return by_lead_time(fitted, run.forecast)
        if self.using == "hybrid" and self.fit.trained and self.fit.hybrid:
            # Only a second-order fit has a curvature. How far the trained network is from it counts as error.
            fitted = self.fit.hybrid
            run = refined(fitted, context, context.kind.to_predict(), self._warmup)
            more += self._away(run)
        return Band(fitted, run.forecast, self._given).ends() + np.reshape([-1, 1], (2, 1, 1)) * more

    @property
    def _given(self) -> Bool[np.ndarray, " entries"]:
        """The hybrid's nets make up for a parameter that is set, and their errors for that one's."""
        space = self.fit.context.space
        given = np.isfinite(space.with_values(np.full(len(space.owner), np.nan), self.at))
        return given & (self.using != "hybrid")

    @once
    def samples(self) -> list[dict[str, Float[np.ndarray, " rows"]]]:
        """Curves of every name that the fit finds as likely as `values`, without the measurements' noise."""
        if not self.draws:
            return []
        trained = self.using == "hybrid" and self.fit.trained
        if self.context.data.grid or self.using == "network" or trained:
            raise StudyError(
                "draws: there are none for a field, the network alone, or a network that is trained on "
                "minibatches.\nLeave them out, or predict with the theory."
            )
        names, found = self.context.system.equations.measured, []
        for drawn in Band(self._unset, self.run.forecast, self._given, self.draws).samples():
            path = drawn.objective.simulate(drawn.solution)
            measured = dict(zip(names, drawn.objective.layout.by_row(path.predicted).T, strict=True))
            found.append(_finite(measured | hidden_values(drawn, path, self._shift)))
        return found

    @once
    def band(self) -> Float[np.ndarray, "2 rows measured *grid"] | None:
        """Where a new measurement would lie, at the study's level.

        None for encoders and the network alone.
        """
        if self.context.encodes or self.using == "network":
            return None
        ends = self.fit.context.stabilised(_by_row(self.run, self.run.trajectory.predicted)) + self._reach()
        names = zip(self.fit.context.likelihoods, np.moveaxis(ends, 2, 0), strict=True)
        band = np.stack([likelihood.unstabilised(own) for likelihood, own in names], axis=2)
        return np.where(np.isfinite(band) & (band[0] <= band[1]), band, np.nan)

    @once
    def table_errors(self) -> Errors:
        """Of `values`."""
        return _errors(self.run)

    @once
    def errors(self) -> Errors:
        """Over `[windows]`, if the study has them; else those of the table."""
        context = self.context
        if not context.spec.windows:
            return self.table_errors
        return _errors(refined(self.fitted, context, context.kind.to_predict(windows=True), self.warmup))

    @property
    def rmse(self) -> dict[str, float | None]:
        return rmse(self.context, *self.errors)

    @property
    def table_rmse(self) -> dict[str, float | None]:
        return rmse(self.context, *self.table_errors)


def _finite(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {key: np.where(np.isfinite(own), own, np.nan) for key, own in columns.items()}


def _errors(run: Refined) -> Errors:
    return run.forecast.errors(np.asarray(run.trajectory.predicted))


def _by_row(run: Refined, array: ArrayLike) -> np.ndarray:
    return run.forecast.fitted.objective.layout.by_row(np.asarray(array))


def _check_warmup(ahead: Forecast) -> None:
    """With fewer measurements than unknown starts, some start would be a guess."""
    objective, warm = ahead.fitted.objective, ahead.warm
    context, unknown = objective.context, objective.layout.estimated.sum(axis=1)
    if not unknown.any():
        return
    total = np.r_[0, np.cumsum(np.isfinite(context.data.measured).sum(axis=1))]
    for segment in np.flatnonzero((have := total[warm.stop] - total[warm.first]) < unknown)[:1]:
        raise StudyError(
            f"Series {quoted(context.data.labels[context.series[warm.first[segment]]])} has "
            f"{counted(unknown[segment], 'unknown start')}, and its warm-up has only "
            f"{counted(have[segment], 'measurement')} to estimate them from.\n"
            "Give more of its first measurements, and set the warm-up to their number of rows."
        )


def _beyond(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> Bool[np.ndarray, " rows"]:
    margin = MARGIN * (high - low) + 1e-9 * np.maximum(-low, high)
    inside = (values >= low - margin) & (values <= high + margin)
    return ~inside.all(axis=tuple(range(1, inside.ndim)))


def _extent(fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """The range of each state and input: as simulated, and as measured in rows that a sample left out."""
    objective, solution = fitted
    context = objective.context
    low, high, _ = np.array(objective.trace(solution).extent)
    columns = {state: context.data.measured[:, column] for state, column in context.state_columns.items()}
    first = len(context.system.initial)
    columns |= {first + k: context.data.inputs[:, k] for k in range(context.data.inputs.shape[1])}
    for index, column in columns.items():
        low[index] = np.fmin(low[index], np.nanmin(column))
        high[index] = np.fmax(high[index], np.nanmax(column))
    return low, high
