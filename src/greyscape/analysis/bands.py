"""Prediction bands, to first order.

A new measurement differs from the prediction by its own noise, by what noise did to the fit, and by what
noise did to the start of its series. The last two are drawn at random, as changes of the unknowns, and
carried to each row by the model's derivatives. Every array of changes has a column for each draw.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from greyscape.fitting.effects import Conditional
from greyscape.fitting.forecast import Forecast, carried_entries
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.posterior import Curvature, Posterior
from greyscape.fitting.unknowns import AUXILIARY, HEADS, PARAMETERS, STARTS
from greyscape.model.caching import once

_ROWS = 50_000
"""About how many rows are linearised at a time."""


def by_lead_time(fitted: Fitted, ahead: Forecast) -> Float[np.ndarray, "2 rows measured *grid"]:
    """For a field, whose cells are too many for derivatives: the fit's errors that long after a start.

    Past its longest run, what they have gained on the noise grows in step with the time.
    """

    def leads(objective: Objective) -> np.ndarray:
        rows, segment = objective.segments.rows()
        found, time = np.zeros(len(objective.context.series)), objective.context.data.time
        found[rows] = time[rows] - time[objective.segments.first[segment]]
        return found

    (objective, solution), context, lead = (
        fitted,
        ahead.fitted.objective.context,
        leads(ahead.fitted.objective),
    )
    observations, squares, sizes = objective.observations, objective.residuals(solution) ** 2, []
    for own in observations.names:
        times, group = np.unique(leads(objective)[observations.row[own.index]], return_inverse=True)
        variance = np.maximum.accumulate(np.bincount(group, squares[own.index]) / np.bincount(group))
        beyond = (variance[-1] - variance[0]) * np.maximum((lead / times[-1]) ** 2 - 1, 0) if times[-1] else 0
        sizes.append(np.sqrt(np.interp(lead, times, variance) + beyond))
    half = special.ndtri((1 + context.spec.analysis.level) / 2) * np.transpose(sizes) * context.data.sd
    return np.array([-half, half]).reshape(2, *half.shape, *[1] * len(context.data.grid))


class _Own(NamedTuple):
    """Changes of what each series has for itself."""

    starts: Float[np.ndarray, "segments states draws"]
    effects: Any


@dataclass(frozen=True, eq=False)
class Band:
    fitted: Fitted
    """On the data of the fit."""
    ahead: Forecast
    """The same model on the data to predict."""
    given: Bool[np.ndarray, " entries"]
    """Those that the user has set, and so are certain."""
    count: int = 0
    """Of draws, if not as many as can be afforded."""

    def ends(self) -> Float[np.ndarray, "2 rows measured"]:
        """At the study's level, as distances from the prediction on the scale on which the noise is even."""
        objective, solution = self._everywhere, self.ahead.fitted.solution
        ends = np.full((2, len(objective.segments.used), len(solution.noise)), np.nan)
        chunk, level = np.cumsum(objective.segments.lengths) // _ROWS, objective.context.spec.analysis.level
        # The noise's size is itself estimated, which widens the band as Student's t does.
        quantile = self._posterior.quantile()
        sizes = self._posterior.noise_levels() * quantile / self._posterior.quantile(np.inf)
        for index in np.split(np.arange(len(chunk)), np.flatnonzero(np.diff(chunk)) + 1):
            part = objective.on(objective.segments.select(index))
            observations, names = part.observations, part.compared(solution)
            moved = (
                np.sqrt(
                    np.mean(
                        self._effects(part, self._warmed._replace(starts=self._warmed.starts[index])) ** 2,
                        axis=1,
                    )
                )
                / part.working(names).slope
            )
            for k, (own, (likelihood, sample, sd, shape)) in enumerate(
                zip(observations.names, names, strict=True)
            ):
                noise = likelihood.interval(sample.mean, sizes[k] * sd / sample.weight, shape, level)
                noise -= likelihood.stabilised(sample.mean)
                fit = quantile * moved[own.index] * likelihood.slope(sample.mean)
                ends[:, observations.row[own.index], k] = np.hypot(noise, fit) * [[-1], [1]]
        return ends

    def samples(self) -> list[Fitted]:
        """The model under each draw."""
        (objective, solution), own = self.ahead.fitted, self._warmed
        unknowns, changes, found = objective.unknowns(solution), self._changes(objective, own), []
        for k, change in enumerate(changes.T):
            drawn = objective.solution(solution, unknowns, (unknowns.vector + change).clip(*unknowns.bounds))
            if effects := solution.effects:
                drawn = replace(drawn, effects=effects._replace(values=effects.values + own.effects[:, k]))
            found.append(Fitted(objective, drawn))
        return found

    @once
    def _posterior(self) -> Posterior:
        """A misfit looks like slow noise, most of which the fit took out. New data will misfit no more."""
        return Posterior(Curvature(self.fitted), most_inflation=1.5)

    @once
    def _everywhere(self) -> Objective:
        """The forecast's problem as if all were measured in every row, so that each has its derivatives."""
        objective, usual = self.ahead.fitted.objective, self.fitted.objective.context
        data = objective.context.data
        sd = np.where(np.isnan(data.measured), np.median(usual.data.sd[usual.used], axis=0), data.sd)
        predicted = objective.layout.by_row(objective.simulate(self.ahead.fitted.solution).predicted)
        # A start may be read off a measurement, so those stay.
        measured = np.where(
            np.isnan(data.measured), np.nan_to_num(predicted, nan=1.0, posinf=1.0, neginf=1.0), data.measured
        )
        context = replace(
            objective.context,
            known_periods=objective.context.periods,
            data=replace(data, measured=measured, sd=sd, censored=np.zeros(0, np.int8)),
        )
        return objective.on(replace(objective.segments, used=context.used), context)

    @once
    def _draws(self) -> Float[np.ndarray, "unknowns draws"]:
        rows = max(len(self.ahead.warm.used), len(self.fitted.objective.observations.place))
        return self._posterior.draws(
            self.count or int(np.clip(4e6 // rows, 32, 400)), np.random.default_rng(0)
        )

    @once
    def _entries(self) -> Float[np.ndarray, "entries draws"]:
        draws = self._posterior.curvature.of_entries(self._draws) * ~self.given[:, None]
        return carried_entries(draws, self.fitted.objective.context, self.ahead.fitted.objective.context)

    @once
    def _unwarmed(self) -> Float[np.ndarray, "effects draws"] | None:
        """The errors of the random effects: a new group's is all of it, and a known one's is the fit's."""
        (objective, solution), rng = self.ahead.fitted, np.random.default_rng(1)
        if not solution.effects:
            return None
        population, widths = objective.context.population, Conditional(objective, solution).widths
        errors = widths[:, None] * population.drawn(solution.effects.covariance, self._draws.shape[1], rng)
        if not (source := self.fitted.objective.context.population):
            return errors
        marginal, unknowns = Conditional(*self.fitted).marginal, self._posterior.curvature.unknowns
        linear = self.fitted.objective.conditional(self.fitted.solution, unknowns.free())
        own = marginal.responses(linear.effects(self._draws))
        variances, axes = np.linalg.eigh(marginal.posterior)
        own += axes * np.sqrt(variances.clip(0))[:, None] @ rng.normal(size=own.shape)
        places = population.places_in(source)
        known = (widths == 0) & (places >= 0)
        errors[known] = marginal.clusters.scattered(own)[places[known]]
        return errors

    @once
    def _warmed(self) -> _Own:
        """Fitted to the warm-up rows, the starts and the effects follow those rows' noise and the other
        changes."""
        (objective, solution), warm = self.ahead.fitted, self.ahead.warm
        starts = np.zeros((len(objective.segments), objective.context.start_count, self._draws.shape[1]))
        effects = self._unwarmed
        if (warmed := warm.lengths > 0).any():
            warming = objective.on(warm.select(warmed))
            errors = self._effects(warming, _Own(starts[warmed], effects))
            levels = self._posterior.noise_levels()[warming.observations.name, None]
            errors += levels * np.random.default_rng(2).normal(size=errors.shape)
            unknowns = warming.unknowns(solution)
            linear = warming.linearise(solution, unknowns.only(STARTS))
            change = -linear.inverse(0.0)(linear.transposed(linear.whitened(errors)))
            starts[warmed] = unknowns.part(STARTS, change)
            if marginal := linear.marginal:
                errors += warming.conditional(solution, unknowns.only(STARTS)).apply(change)
                follow = marginal.clusters.scattered(marginal.responses(marginal.padded(errors)))
                effects = effects + Conditional(warming, solution).widths[:, None] * follow
        return _Own(starts, effects)

    def _changes(self, objective: Objective, own: _Own) -> Float[np.ndarray, "unknowns draws"]:
        shared = {
            key: self._posterior.curvature.unknowns.part(key, self._draws) for key in (HEADS, AUXILIARY)
        }
        unknowns = objective.unknowns(self.ahead.fitted.solution)
        return unknowns.whole({PARAMETERS: self._entries, STARTS: own.starts} | shared)

    def _effects(self, objective: Objective, own: _Own) -> np.ndarray:
        """What the changes do to the residuals of `objective`, which holds some of the forecast's
        segments."""
        solution, population = self.ahead.fitted.solution, objective.context.population
        changes = self._changes(objective, own)
        found = objective.conditional(solution, np.ones(len(changes), bool)).apply(changes)
        if own.effects is not None:
            rows, index = objective.weighted(solution)[0], population.index(objective.observations.row)
            for column, places in zip(population.columns, index.T, strict=True):
                found += rows.columns([column]) * own.effects[places]
        return found
