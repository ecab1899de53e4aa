"""Simulating rows that a fit has not seen, and scoring the result."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from greyscape.data.segments import Segments, cut
from greyscape.fitting import accuracy, thresholds
from greyscape.fitting.context import SPREAD_SAMPLE, Context
from greyscape.fitting.kinds import Ode
from greyscape.fitting.newcomers import carried_effects, inferred, with_newcomers
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.solution import Solution
from greyscape.fitting.unknowns import AUXILIARY, HEADS, PARAMETERS, SHAKES
from greyscape.model.caching import once
from greyscape.model.structure import theory_alone
from greyscape.study.errors import StudyError

Errors = tuple[Float[np.ndarray, " scored"], np.ndarray]
"""Prediction less measurement, in the data's units, and which measured name each is of."""
STRETCHES = 10
"""Of the scored rows, over which one model's gain on another must hold."""
USES = 3
"""Of a model that are scored, where the held-out end of a series is long enough."""
ORIGINS, LEAST_FORECAST = 4, 20
"""Within the held-out end of a series, if each then has this many rows to warm up on and to forecast."""
STARTS_ALONE = Marquardt(50, 1e-4, fixed=dict.fromkeys((PARAMETERS, HEADS, SHAKES, AUXILIARY), True))
Warmup = int | Literal["averaged", "brief"]
"""How many measured rows a start is estimated from, or a rule for that.

An error in the start stays in the whole forecast, and grows if the system does. So "averaged" takes several
rows. "brief" takes the first alone if it shows every state, for where the next rows may not move the start.
"""
ROWS_PER_WARM_ROW = 10
"""A tenth of a series goes to its start, which leaves most of it to forecast."""
LEAST_AVERAGED, MOST_WARM = 4, 50
"""Four rows halve the noise in a start. At fifty it is a seventh, and the model's error matters more."""


class Forecast(NamedTuple):
    fitted: Fitted
    warm: Segments
    """The first rows of each segment, from which its start was taken. They are never scored."""

    def errors(self, predicted: Any = None) -> Errors:
        objective, solution = self.fitted
        residuals, context = objective.observations, objective.context
        measured = context.data.measured[objective.layout.rows]
        predicted = objective.simulate(solution).predicted if predicted is None else predicted
        error = (predicted - measured).ravel()[residuals.place]
        error = np.where(residuals.side * error > 0, 0.0, error)
        return error[self.scored], residuals.name[self.scored]

    @property
    def scored(self) -> Bool[np.ndarray, " residuals"]:
        observations = self.fitted.objective.observations
        return observations.row >= self.warm.stop[observations.segment]


def rmse(context: Context, error: np.ndarray, name: np.ndarray) -> dict[str, float | None]:
    """By measured name; None where nothing was scored, or the simulation blew up."""
    values = [
        np.sqrt(np.mean(error[name == k] ** 2)) if (name == k).any() else np.nan
        for k in range(len(context.scale))
    ]
    return {
        key: float(v) if np.isfinite(v) else None
        for key, v in zip(context.system.equations.measured, values, strict=True)
    }


def carried_entries(values: Float[np.ndarray, "entries *k"], source: Context, target: Context) -> np.ndarray:
    """For other data. A group that the fit has not seen takes the common value."""
    common, found = source.space.mean @ values, []
    for index, labels in enumerate(target.space.labels):
        known = dict(zip(source.space.labels[index], values[source.space.owner == index], strict=False))
        found += [known.get(label, common[index]) for label in labels or [""]]
    return np.array(found)


def carried(solution: Solution, source: Context, target: Context) -> Solution:
    scaled = carried_entries(solution.scaled, source, target)
    return replace(solution, scaled=scaled, states=None, effects=carried_effects(solution, source, target))


def _hidden(objective: Objective) -> Int[np.ndarray, " segments"]:
    """How many unknown starts the first row does not measure."""
    context, segments = objective.context, objective.segments
    unknown = objective.layout.estimated
    shown = np.zeros_like(unknown)
    for state, column in context.state_columns.items() if context.start_count else ():
        shown[:, state] = np.isfinite(context.data.measured[segments.first, column])
    return (unknown & ~shown).sum(axis=1)


def _several(counts: np.ndarray, unknowns: np.ndarray) -> np.ndarray:
    """Two rows for each unknown and two more, but half of the rows are left to forecast."""
    several = np.clip(counts // ROWS_PER_WARM_ROW, np.maximum(2 * unknowns + 2, LEAST_AVERAGED), MOST_WARM)
    return np.minimum(several, (counts + 1) // 2)


def _new_values(objective: Objective, solution: Solution) -> Int[np.ndarray, " segments"]:
    """How many of its own parameters are yet to be inferred."""
    if solution.effects is None or solution.effects.widths is None:
        return np.zeros(len(objective.segments), int)
    index = objective.context.population.index(objective.segments.first)
    return np.sum(solution.effects.widths[index] > 0, axis=1)


def _first_of_each_group(objective: Objective, warmup: Warmup, new: np.ndarray) -> np.ndarray:
    """In a regression each row is a segment: whether it is among the first of its groups."""
    segments = objective.segments
    groups = np.unique(objective.context.population.index(segments.first), axis=0, return_inverse=True)[
        1
    ].ravel()
    measured = pd.Series(segments.counts()).groupby(groups)
    wanted = (
        warmup
        if isinstance(warmup, int | np.integer)
        else _several(measured.transform("sum").to_numpy(), new)
    )
    return (measured.cumsum().to_numpy() <= wanted) * segments.counts()


def _warm_rows(objective: Objective, solution: Solution, warmup: Warmup) -> Segments:
    context, segments = objective.context, objective.segments
    unknown, hidden, counts = objective.layout.estimated, _hidden(objective), segments.counts()
    new = _new_values(objective, solution) * (warmup != "brief")
    several = _several(counts, hidden + new)
    rules: dict[Warmup, Any] = {"averaged": several, "brief": np.where(hidden > 0, several, 1)}
    wanted = np.minimum(rules.get(warmup, warmup), counts)
    if new.any() and not context.dynamic:
        wanted = _first_of_each_group(objective, warmup, new)
    wanted = wanted * (unknown.any(axis=1) | (new > 0))
    if (blind := np.flatnonzero(unknown.any(axis=1) & (wanted == 0))).size:
        row = segments.first[blind[0]]
        label = context.data.labels[context.series[row]]
        state = objective.model.equations.states[unknown[blind[0]].argmax()]
        raise StudyError(
            f"Series `{label}` has no measurement to start "
            f"`{state}` from.\nGive its first rows' measurements, with a warm-up of at least one row."
        )
    used = np.flatnonzero(segments.used)
    last = (
        used[np.clip(np.searchsorted(used, segments.first) + wanted - 1, 0, len(used) - 1)]
        if len(used)
        else 0
    )
    return replace(segments, stop=np.where(wanted > 0, last + 1, segments.first))


def usual_warmup(context: Context) -> Warmup:
    """For the segments that the study fits: a window forecasts all its steps, and an encoder reads them."""
    return "brief" if context.spec.windows or context.encodes else "averaged"


def _hearing(objective: Objective, rows: Bool[np.ndarray, " rows"]) -> Objective:
    """With a filter that follows the measurements of these rows alone."""
    if not objective.model.equations.process:
        return objective
    return objective.on(objective.segments, replace(objective.context, heard=rows))


def _starts_alone(objective: Objective, solution: Solution) -> Solution:
    known = solution.effects and solution.effects._replace(widths=0 * solution.effects.values)
    return replace(STARTS_ALONE(objective, replace(solution, effects=known)), effects=solution.effects)


def _with_own_values(fitted: Fitted, warming: Objective, solution: Solution) -> Solution:
    """Values that were fitted for each group have made the noise seem smaller, which is undone meanwhile."""
    freedom = max(1 - fitted.objective.fitted_share, thresholds.LEAST_FREEDOM)
    noise = solution.noise / np.sqrt(freedom) ** fitted.objective.context.free_level
    return replace(inferred(warming, replace(solution, noise=noise), STARTS_ALONE), noise=solution.noise)


def forecast(fitted: Fitted, context: Context, segments: Segments, warmup: Warmup | None = None) -> Forecast:
    """Simulate these segments, each from `[initial]` and its first rows."""
    fits = fitted.objective.context.likelihoods
    if any(own.shape for own in fits):
        context = replace(context, known_likelihoods=fits)  # A shape has its meaning on the fit's own scale.
    context = with_newcomers(fitted.objective.context, context)
    objective = fitted.objective.on(segments, context)
    objective = replace(objective, model=objective.model.but(initial=theory_alone(context.system).initial))
    if context.settles is not None and objective.predictor.method != "stiff":
        objective = replace(objective, predictor=accuracy.first_solver(context))
    solution, warmup = (
        carried(fitted.solution, fitted.objective.context, context),
        warmup or usual_warmup(context),
    )
    warm = _warm_rows(objective, solution, warmup)
    objective = _hearing(objective, np.isin(np.arange(len(context.series)), warm.rows()[0]))
    infers = (_new_values(objective, solution) * warm.lengths).any() and warmup != "brief"
    if warm.lengths.max() > 1 or _hidden(objective).any() or infers:
        # The first guess of a start is read off the nearest measurements, which must be of the warm-up too.
        later = ~np.isin(np.arange(len(context.series)), warm.rows()[0])
        typical = fitted.objective.starts(fitted.solution)
        states = context.without(later).kind.shown_states(np.median(typical, axis=0))
        warming = objective.on(warm.select(warm.lengths > 0))
        solution = replace(solution, states=states)
        solution = _with_own_values(fitted, warming, solution) if infers else _starts_alone(warming, solution)
    return Forecast(Fitted(objective, solution), warm)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Rows that some fits have not seen, and those fits' forecasts of them."""

    context: Context
    rows: Bool[np.ndarray, " rows"]

    @once
    def blind(self) -> Context:
        return self.context.without(self.rows) if self.rows.any() else self.context

    @once
    def scored(self) -> Bool[np.ndarray, " rows"]:
        """All, or as many whole series as the plan affords."""
        context, series = self.context, self.context.series
        chosen = np.unique(series[self.rows])
        numbers = np.cumsum(np.bincount(series[self.rows])[chosen] * context.width)
        return self.rows & np.isin(
            series, chosen[: max(np.searchsorted(numbers, context.plan.scored_sample), 1)]
        )

    def forecast(self, fitted: Fitted) -> Forecast | None:
        """Whole series from their starts, and a series' end from where the fit is."""
        context, solution, window = self.context, fitted.solution, self.context.spec.windows
        if not self.rows.any():
            return None
        if window and isinstance(context.kind, Ode):
            segments = context.kind.windows(self.scored, window.length, window.stride or window.length)
            return forecast(fitted, context, segments) if len(segments) else None
        if (segments := context.segments(self.scored)).opens.any():
            return forecast(fitted, context, segments)
        trained = np.flatnonzero(context.used & ~self.rows)
        first = context.kind.resumed(trained[np.searchsorted(trained, segments.first) - 1], solution.states)
        if first is None:
            return forecast(fitted, context, segments)
        segments = replace(segments, first=first, opens=first == context.data.offsets[context.series[first]])
        objective = _hearing(fitted.objective.on(segments, context), ~self.rows)
        return Forecast(Fitted(objective, solution), replace(segments, stop=first))

    def errors(self, fitted: Fitted) -> Errors:
        ahead = self.forecast(fitted)
        return ahead.errors() if ahead else (np.zeros(0), np.zeros(0, int))

    def _other_uses(self, fitted: Fitted) -> list[Errors]:
        """Where the ends of series are held out: forecasts from several origins within them, each from its
        own first rows, and one free run from the series' start."""
        context, segments = self.context, self.context.segments(self.scored)
        if not context.cuttable or segments.opens.any() or fitted.solution.states is None:
            return []
        starts = context.data.offsets[context.series[segments.first]]
        whole = replace(segments, first=starts, opens=np.ones(len(starts), bool))
        objective = _hearing(fitted.objective.on(whole, context), np.zeros_like(self.rows))
        found = [Forecast(Fitted(objective, fitted.solution), replace(whole, stop=starts)).errors()]
        found *= bool(np.isfinite(fitted.solution.states[starts]).all())
        if (length := int(segments.counts().max()) // ORIGINS) >= LEAST_FORECAST:
            found.append(forecast(fitted, context, cut(segments, length)).errors())
        return found

    def prefers(self, one: Fitted, other: Fitted, errors: tuple[Errors, Errors]) -> bool:
        """Whether `one` is a fifth better in every use; or over all, and clearly so in one.

        `errors` are theirs so far.
        """
        uses = [
            errors,
            *(
                own
                for own in zip(self._other_uses(one), self._other_uses(other), strict=False)
                if len(own[0][0]) == len(own[1][0])
            ),
        ]
        pairs = [[self.relative(own) for own in use] for use in uses if len(use[0][0])]
        ratios = [_squares(a).mean() / (_squares(b).mean() + 1e-300) for a, b in pairs]
        always = len(ratios) == USES and max(ratios) < thresholds.CLEARLY_BETTER
        clearly = any(clearly_better(*pair) for pair in pairs)
        return bool(always or (clearly and np.mean(np.log(ratios)) < np.log(thresholds.CLEARLY_BETTER)))

    def rmse(self, errors: Errors) -> dict[str, float | None]:
        return rmse(self.context, *errors)

    def relative(self, errors: Errors) -> np.ndarray:
        """In units of each measured name's spread."""
        measured = self.context.data.measured
        rows = measured[:: max(measured.size // SPREAD_SAMPLE, 1)]
        return errors[0] / np.nanstd(rows, axis=(0, *range(2, rows.ndim)))[errors[1]]


def _squares(errors: np.ndarray) -> np.ndarray:
    """A forecast that blew up is as bad as can be."""
    return np.nan_to_num(errors**2, nan=1e100, posinf=1e100)


def clearly_better(errors: np.ndarray, others: np.ndarray) -> bool:
    """Whether the first squared errors are a fifth lower, and lower across stretches of the data too."""
    errors, others = _squares(errors), _squares(others)
    if len(errors) < 4 or errors.mean() > thresholds.CLEARLY_BETTER * others.mean():
        return False
    gains = np.array(
        [
            np.log((b.sum() + 1e-300) / (a.sum() + 1e-300))
            for a, b in zip(
                *(np.array_split(e, min(len(e), STRETCHES)) for e in (errors, others)), strict=True
            )
        ]
    )
    return bool(gains.mean() > thresholds.CLEARLY_Z * gains.std(ddof=1) / np.sqrt(len(gains)))
