"""How wide the parameters' ranges would be after further experiments: `likely`, or `allowed`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Float

from greyscape.analysis.allowance import allowance_factor
from greyscape.analysis.designing.choices import Choices, Experiments
from greyscape.analysis.designing.learning import Learner, Lesson, Updated
from greyscape.analysis.designing.surprises import Surprise, surprises
from greyscape.analysis.explaining.rivals import MOST_LISTED, Found
from greyscape.analysis.explaining.search import FIT
from greyscape.fitting import thresholds
from greyscape.fitting.fit import Fit
from greyscape.fitting.objective import Fitted
from greyscape.model.caching import once
from greyscape.model.runtime import in_parallel
from greyscape.model.structure import theory_alone
from greyscape.model.terms import Trace, target_slopes

OUTCOMES = 24
"""That are imagined for each experiment, each from a rival and noise of its own."""
DRAWN = 1.0
"""Of each range: the furthest that an imagined truth lies from an estimate, where the data say nothing."""
PARABOLA = 0.3
"""The sd of x² from -1 to 1."""
LEAST_SPAN = 0.1
"""Of its size, that the data speak for on each side of a variable that hardly changed."""

Widths = Float[np.ndarray, "count parameters"]
"""Scaled, and as a geometric mean over the outcomes."""


@dataclass(frozen=True, eq=False)
class Intervals:
    """The range is the span of some rival models' intervals. With one model, it is that model's."""

    choices: Choices
    rivals: list[Learner]
    """Best first."""
    temperature: float = 1.0
    also: Any = None
    """Further names to measure, with their sizes."""

    relative: ClassVar[bool] = True
    """Whether only the ratio of its widths, after and before, is to be believed."""

    def lessons(self, experiments: Experiments, seed: int) -> list[Any]:
        """Each has the experiments on its first axis, and those of several experiments add up."""
        found = in_parallel(
            lambda own: own.seen(self.choices, experiments, self.rivals[0], self.also or {}), self.rivals
        )
        rng, weights = np.random.default_rng(seed), found[0][1] / np.sqrt(self.temperature)
        # Odds are flattened, since an experiment is to test the rivals that are behind too.
        odds = np.cumsum(np.exp(-np.array([own.score for own in self.rivals]) / thresholds.RIVALS * 2))
        outcomes = []
        for k in np.searchsorted(odds, odds[-1] * (np.arange(OUTCOMES) + 0.5) / OUTCOMES):
            variances, axes = np.linalg.eigh(self.rivals[k].covariance)
            change = axes @ (np.sqrt(variances.clip(0)) * rng.normal(size=len(variances)))
            change /= max(np.abs(change[: len(self.rivals[k].typical)]).max(initial=0) / DRAWN, 1)
            outcomes.append(found[k][0].values + found[k][0].by_shared @ change)
        # Series share their noise, so that none wins by luck. Rows are combined, and each has its own.
        noise = rng.normal(size=(*weights.shape[self.choices.context.dynamic :], OUTCOMES))
        measured = np.stack(outcomes, axis=-1) + noise / np.where(weights > 0, weights, np.inf)[..., None]
        return [
            own.lesson(seen, weights, measured) for own, (seen, _) in zip(self.rivals, found, strict=True)
        ]

    def _ends(self, updates: list[Updated]) -> Float[np.ndarray, "2 count parameters outcomes"]:
        quantile, sides = self.rivals[0].posterior.quantile(), np.reshape([-1, 1], (2, 1, 1, 1))
        scores = np.array([own.score + new.misfit for own, new in zip(self.rivals, updates, strict=False)])
        ends = np.array([new.centre + sides * quantile * new.sd for new in updates])
        stays = (scores <= scores.min(axis=0) + thresholds.RIVALS)[:, None, :, None]
        return np.where(
            np.isnan(scores).any(axis=0)[:, None],
            np.nan,
            sides * np.where(stays, sides * ends, -np.inf).max(axis=0),
        )

    def widths(self, lessons: list[Any]) -> Widths:
        updates = [own.updated(Lesson(*lesson)) for own, lesson in zip(self.rivals, lessons, strict=False)]
        low, high = self._ends(updates)
        return np.exp(np.mean(np.log(np.minimum(high - low, 1.0)), axis=-1))


@dataclass(frozen=True, eq=False)
class Likely(Intervals):
    """As `likely` is found: from the rivals, and from further edits. Those depend on what the experiment
    reveals, so the widths are no multiples of the present ones."""

    surprises: Sequence[Surprise] = ()
    relative: ClassVar[bool] = False

    @classmethod
    def of(cls, choices: Choices, found: Found, twins: np.ndarray) -> Likely:
        """`twins` are other optima of the theory."""
        search, best = found.search, found.best
        trial, least = best.trial, search.score(best.trial)
        trials = [own.trial for own in found.rivals[:MOST_LISTED]]
        for twin in twins if twins.shape[1:] == best.scaled.shape else ():
            start = replace(trial.fitted.solution, scaled=twin)
            trials.append(search.fit(trial.edits, start, optimiser=FIT))
        rivals = [
            Learner(own.fitted, search.score(own) - least)
            for own in trials
            if search.score(own) <= least + thresholds.RIVALS
        ]
        return cls(choices, rivals, search.temperature, surprises=surprises(found))

    def lessons(self, experiments: Experiments, seed: int) -> list[Any]:
        shown = in_parallel(
            lambda own: own.information(self.choices, experiments, self.rivals[0], self.also or {}),
            self.surprises,
        )
        return [*super().lessons(experiments, seed), shown]

    def widths(self, lessons: list[Any]) -> Widths:
        """Under the worst surprise. One that blows up in an experiment is left out of it, unless most do."""
        reaches = np.array(
            [own.reach(new, self.temperature) for own, new in zip(self.surprises, lessons[-1], strict=True)]
        )
        widths, sound = (
            np.maximum(np.minimum(2 * reaches, 1.0), super().widths(lessons)),
            np.isfinite(reaches),
        )
        return np.where(2 * sound.sum(axis=0) >= len(sound), np.fmax.reduce(widths), np.nan)


@dataclass(frozen=True, eq=False)
class Allowed(Intervals):
    """The theory's interval, and what the nets could hand to each parameter: m·√(k²−1)·√(G⁻¹).

    The correction m in a new series is the hybrid's. Beyond the data more may be missing: as much as a
    parabola that they only just hide.
    """

    fit: Any = None

    @classmethod
    def of(cls, choices: Choices, fit: Fit, rivals: list[Learner]) -> Allowed:
        return cls(choices, rivals, fit=fit)

    def _products(self, trace: Trace, count: int) -> Float[np.ndarray, "count k k"]:
        """Of f_T's derivatives and f_D, summed over the points of each of `count` equal parts."""
        fit = self.fit
        whole = target_slopes(fit.forecast.objective.model, trace)[2]
        slopes, _, theory = target_slopes(theory_alone(fit.context.system), trace._replace(correction=None))
        columns = (
            np.concatenate([slopes, (whole - theory)[..., None]], axis=-1) * np.sqrt(fit.weights)[:, None]
        )
        columns = columns.reshape(count, -1, columns.shape[-1])
        return columns.mT @ columns

    @once
    def _fitted(self) -> Trace:
        objective, solution = self.fit.forecast
        return objective.trace(solution, self.fit.context.plan.surveyed_points)

    @once
    def _present(self) -> np.ndarray:
        return self._products(self._fitted, 1) * self.fit.context.used.sum() / len(self._fitted.scaled)

    @once
    def _hidden(self) -> float:
        """The mean square of a correction that the data show, or that their noise could hide."""
        gram, mixed, whole = self._present[0, :-1, :-1], self._present[0, :-1, -1], self._present[0, -1, -1]
        shown = whole - mixed @ np.linalg.pinv(gram, hermitian=True) @ mixed
        covariance = self.rivals[0].covariance[: len(gram), : len(gram)]
        return float(max(shown, np.trace(gram @ covariance)) / self.fit.context.used.sum())

    def _beyond(self, trace: Trace) -> Float[np.ndarray, " points"]:
        """The square of what may be missing at each point, besides the hybrid's correction."""
        seen, new = (np.c_[own.points.states, own.points.inputs] for own in (self._fitted, trace))
        low, high = seen.min(axis=0), seen.max(axis=0)
        half = np.maximum((high - low) / 2, LEAST_SPAN * np.maximum(-low, high))
        half = np.where(half > 0, half, np.inf)
        distance = np.max(np.abs(new - (low + high) / 2) / half, axis=1, initial=0)
        return self._hidden * (np.maximum(distance**2 - 1, 0) / PARABOLA) ** 2

    def lessons(self, experiments: Experiments, seed: int) -> list[Any]:
        objective, solution = self.choices.under(self.fit.forecast, experiments)
        rows = objective.layout.rows
        points = jax.tree.map(
            lambda own: own.reshape(rows.size, *own.shape[2:]), objective.simulate(solution).points
        )
        trace = Trace(
            objective.context.setting,
            solution.correction,
            points,
            solution.scaled_in(objective.context, rows.ravel()),
            np.zeros(0),
        )
        products = self._products(trace, count := len(experiments.time))
        products[:, -1, -1] += self._beyond(trace).reshape(count, -1).sum(axis=1)
        return [*super().lessons(experiments, seed), products]

    def widths(self, lessons: list[Any]) -> Widths:
        products = self._present + lessons[-1]
        sound = np.isfinite(products).all(axis=(1, 2))
        products = np.where(sound[:, None, None], products, self._present)
        inverse, mixed = np.linalg.pinv(products[:, :-1, :-1], hermitian=True), products[:, :-1, -1:]
        least = np.maximum(products[:, -1, -1] - (mixed.mT @ inverse @ mixed)[:, 0, 0], 0)
        reach = allowance_factor(self.fit.context) * np.sqrt(least[:, None] * np.einsum("cii->ci", inverse))
        absorbed = np.abs(self.fit.directions).max(axis=1, initial=0) > thresholds.MOVES
        return np.where(sound[:, None], super().widths(lessons) + 2 * reach * absorbed, np.nan)


def of_the_theory(fit: Fit, twins: np.ndarray) -> list[Learner]:
    """With its other optima. Its noise is the hybrid's, which does not hold what is missing."""
    objective, solution = fit.theory
    solution = replace(solution, noise=fit.forecast.solution.noise)
    others = (Fitted(objective, objective.solve(replace(solution, scaled=twin), FIT)) for twin in twins)
    return [Learner(Fitted(objective, solution)), *map(Learner, others)]
