"""Prediction bands, to first order.

A new measurement differs from the prediction by its own noise, by what noise did to the fit, and by what
noise did to the start of its series. The last two are drawn at random, as changes of the unknowns, and
carried to each row by the model's derivatives. Every array of changes has a column for each draw.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy import special

from greyscape.analysis.noise import Noise
from greyscape.fitting.adaptation import Curvature
from greyscape.fitting.context import Context
from greyscape.fitting.forecast import Forecast, carried
from greyscape.fitting.problem import Fitted, Problem

_ROWS = 50_000
"""About how many rows are linearised at a time."""


def unseen_groups(source: Context, target: Context) -> np.ndarray:
    """For each entry of `target`, whether it is of a group that `source` does not have."""
    return np.array(
        [
            bool(seen) and label not in seen
            for seen, labels in zip(map(set, source.labels), target.labels, strict=True)
            for label in labels or [None]
        ]
    )


@dataclass(frozen=True, eq=False)
class Band:
    fitted: Fitted
    """On the data of the fit."""
    ahead: Forecast
    """The same model on the data to predict."""

    def half_widths(self) -> Float[np.ndarray, "rows measured"]:
        """At the study's level; of the logarithm where the noise is proportional."""
        problem, solution = self._everywhere, self.ahead.fitted.solution
        variance = np.zeros((len(problem.pieces.used), len(solution.noise)))
        chunk = np.cumsum(problem.pieces.lengths) // _ROWS
        for index in np.split(np.arange(len(chunk)), np.flatnonzero(np.diff(chunk)) + 1):
            part = problem.on(problem.pieces.select(index))
            effects = self._effects(part, index, self._starts[index])
            variance[part.residuals.row, part.residuals.name] = np.mean(effects**2, axis=1)
        sd = np.sqrt(variance + self._noise.levels**2) * solution.noise * problem.context.data.sd
        return sd * self._quantile(self._noise.freedom)

    def _quantile(self, freedom: float) -> float:
        return special.stdtrit(freedom, (1 + self.fitted.problem.context.spec.analysis.level) / 2)

    @cached_property
    def _noise(self) -> Noise:
        """A misfit looks like slow noise, most of which the fit took out. New data will misfit no more."""
        return Noise(Curvature(self.fitted), most=1.5)

    @cached_property
    def _everywhere(self) -> Problem:
        """The forecast's problem as if all were measured in every row, so that each has its derivatives."""
        problem, usual = self.ahead.fitted.problem, self.fitted.problem.context
        data = problem.context.data
        sd = np.where(np.isnan(data.measured), np.median(usual.data.sd[usual.used], axis=0), data.sd)
        context = replace(problem.context, data=replace(data, measured=np.ones_like(data.measured), sd=sd))
        return problem.on(replace(problem.pieces, used=context.used), context)

    @cached_property
    def _draws(self) -> Float[np.ndarray, "unknowns draws"]:
        rows = max(len(self.ahead.warm.used), len(self._noise.sizes))
        return self._noise.posterior_draws(int(np.clip(4e6 // rows, 32, 400)), np.random.default_rng(0))

    @cached_property
    def _entries(self) -> Float[np.ndarray, "entries draws"]:
        """A group that the fit has not seen may differ from the common value as much as those that it has."""
        (problem, solution), target = self.fitted, self.ahead.fitted.problem.context
        source, rng = problem.context, np.random.default_rng(1)
        draws = self._draws[: len(solution.unit)].T
        changes = np.array([carried(replace(solution, unit=draw), source, target).unit for draw in draws]).T
        for entry in np.flatnonzero(unseen_groups(source, target)):
            seen = solution.unit[source.owner == target.owner[entry]]
            spread = 12**-0.5  # One group says nothing of the next, which may lie anywhere in the range.
            if (count := len(seen)) > 1:
                spread = seen.std(ddof=1) * np.sqrt(1 + 1 / count)
                spread *= self._quantile(count - 1) / self._quantile(self._noise.freedom)
            changes[entry] += spread * rng.normal(size=len(draws))
        return changes

    @cached_property
    def _starts(self) -> Float[np.ndarray, "pieces states draws"]:
        """Fitted to the warm-up rows, the starts follow those rows' noise and the other changes."""
        (problem, solution), warm = self.ahead.fitted, self.ahead.warm
        starts = np.zeros((len(problem.pieces), problem.count, self._draws.shape[1]))
        if (warmed := warm.lengths > 0).any():
            warming = problem.on(warm.select(warmed))
            errors = self._effects(warming, warmed, starts[warmed])
            errors += self._noise.levels[warming.residuals.name, None] * np.random.default_rng(2).normal(
                size=errors.shape
            )
            unknowns = warming.pack(solution)
            linear = warming.linearise(unknowns, solution, warming.free(len(unknowns), False, False))
            changes = -linear.inverse(0.0)(linear.pull(errors))[len(solution.unit) : warming.first_head]
            starts[warmed] = changes.reshape(starts[warmed].shape)
        return starts

    def _effects(self, problem: Problem, pieces: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """What the changes do to the residuals of `problem`, which holds these of the forecast's pieces."""
        (whole, solution), heads = self.ahead.fitted, self._draws[self.fitted.problem.first_head :]
        unknowns = whole.pack(solution)
        unknowns = np.r_[solution.unit, whole.starts(solution)[pieces].ravel(), unknowns[whole.first_head :]]
        changes = np.r_[self._entries, starts.reshape(-1, heads.shape[1]), heads]
        return problem.linearise(unknowns, solution, np.ones(len(unknowns), bool)).apply(changes)
