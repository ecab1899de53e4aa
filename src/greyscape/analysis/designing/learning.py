"""What one fitted model would learn from each experiment, to first order.

Its *shared* unknowns are the parameters, and an explanation's numbers. A new series also has unknowns of its
own, such as its start, and whatever those can mimic teaches nothing.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from greyscape.analysis.designing.choices import Choices, Experiments
from greyscape.fitting.objective import Fitted
from greyscape.fitting.posterior import Curvature, Posterior
from greyscape.fitting.unknowns import HEADS, PARAMETERS
from greyscape.model.caching import once
from greyscape.model.likelihoods import Sample

NEW_NOISE = 0.02
"""Of a name that has not been measured yet, as a share of its size."""
RUNAWAY = 1e6
"""A prediction this many noise levels from 0 has blown up."""


class Seen(NamedTuple):
    """For each experiment, row and name."""

    values: Float[np.ndarray, "count rows names"]
    by_shared: Float[np.ndarray, "count rows names shared"]
    by_own: Float[np.ndarray, "count rows names own"]


class Lesson(NamedTuple):
    """Of each experiment, under each outcome. Those of several experiments add up."""

    information: Float[np.ndarray, "count shared shared"]
    pull: Float[np.ndarray, "count shared outcomes"]
    squares: Float[np.ndarray, "count outcomes"]


class Updated(NamedTuple):
    centre: Float[np.ndarray, "count parameters outcomes"]
    sd: Float[np.ndarray, "count parameters 1"]
    misfit: Float[np.ndarray, "count outcomes"]
    """What the new data add to −2 log likelihood."""


@dataclass(frozen=True, eq=False)
class Learner:
    fitted: Fitted
    """A theory, or one with edits."""
    score: float = 0.0

    @once
    def posterior(self) -> Posterior:
        return Posterior(Curvature(self.fitted))

    @once
    def _heads(self) -> np.ndarray:
        correction = self.fitted.solution.correction
        return np.flatnonzero(correction.fitted) if correction else np.zeros(0, int)

    @once
    def _axes(self) -> Float[np.ndarray, "unknowns shared"]:
        space, unknowns = self.fitted.objective.context.space, self.posterior.curvature.unknowns
        heads = np.eye(unknowns.index(HEADS).size)[:, self._heads]
        return np.c_[unknowns.whole({PARAMETERS: space.mean.T}), unknowns.whole({HEADS: heads})]

    @once
    def directions(self) -> Float[np.ndarray, "unknowns shared"]:
        """The change of the unknowns that moves each by 1. All of a parameter's groups move together."""
        return np.sign(self._axes)

    @once
    def covariance(self) -> Float[np.ndarray, "shared shared"]:
        factor = self.posterior.factor(self._axes)[0]
        return factor.T @ factor

    @once
    def typical(self) -> Float[np.ndarray, " parameters"]:
        return self.fitted.objective.context.space.mean @ self.fitted.solution.scaled

    @once
    def _own(self) -> tuple[list[int], np.ndarray]:
        """The columns of a new series' own unknowns in a Jacobian, and their precisions."""
        solution, context = self.fitted.solution, self.fitted.objective.context
        own = {k: 0.0 for k, parameter in enumerate(context.system.parameters) if parameter.per}
        if solution.effects:
            own |= dict(
                zip(context.population.columns, 1 / np.diag(solution.effects.covariance), strict=True)
            )
        own |= {
            context.space.count + k: 0.0
            for k, start in enumerate(context.system.initial)
            if not start.formula
        }
        return list(own), np.array(list(own.values()))

    def seen(
        self, choices: Choices, experiments: Experiments, judge: Learner, also: dict[str, float]
    ) -> tuple[Seen, np.ndarray]:
        """And one over the noise that `judge` has found. `also` has further names to measure, with their
        sizes."""
        objective, solution = choices.under(self.fitted, experiments, tuple(also))
        (means, spreads), (slopes, _) = objective.slopes(solution)
        shape, context = (*experiments.time.shape, -1), judge.fitted.objective.context
        means, slopes = means.reshape(shape), slopes.reshape(*shape, slopes.shape[-1])
        sd = objective.context.data.sd[0] * np.ones(means.shape)[..., : len(context.scale)]
        levels, found = judge.fitted.solution.noise, []
        for k, (likelihood, own) in enumerate(
            zip(context.likelihoods, judge.fitted.objective.shapes(judge.fitted.solution), strict=True)
        ):
            mean, formula = means[..., k].ravel(), k in dict(context.system.equations.spreads)
            weight = 1 / (sd[..., k].ravel() * (spreads.reshape(shape)[..., k].ravel() if formula else 1.0))
            slope = likelihood.working(
                Sample(mean, mean, weight, 0 * mean, None), 1.0 if formula else levels[k], own
            ).slope
            found.append(np.broadcast_to(slope, mean.shape))
        found += [np.full(means[..., 0].size, 1 / (NEW_NOISE * size)) for size in also.values()]
        weights = np.transpose(found).reshape(means.shape)
        for k in context.system.equations.totals:  # A first row closes no period.
            weights[:, 0, k] = 0
        first_head = context.space.count + objective.context.start_count
        shared = np.r_[np.arange(context.space.count), first_head + self._heads]
        return Seen(means, slopes[..., shared], slopes[..., self._own[0]]), weights

    def lesson(
        self, seen: Seen, weights: np.ndarray, outcomes: Float[np.ndarray, "count rows names outcomes"]
    ) -> Lesson:
        """NaN for an experiment in which the model blows up."""
        count, size = len(weights), seen.by_shared.shape[-1]
        columns = np.concatenate([seen.by_own, seen.by_shared, outcomes - seen.values[..., None]], axis=-1)
        columns = (columns * weights[..., None]).reshape(count, weights[0].size, -1)
        sound = (np.abs(columns) < RUNAWAY**2).all(axis=(1, 2))
        own, rest = np.split(np.where(sound[:, None, None], columns, 0.0), [seen.by_own.shape[-1]], axis=-1)
        gram = own.mT @ own + np.diag(self._own[1])
        scale = np.sqrt(np.einsum("cii->ci", gram))[..., None] + 1e-150
        mimicked = np.linalg.pinv(gram / scale / scale.mT, hermitian=True) @ (own.mT @ rest / scale) / scale
        left = rest - own @ mimicked
        products = rest[..., :size].mT @ left
        squares = np.where(sound[:, None], np.sum(rest[..., size:] * left[..., size:], axis=1), np.nan)
        return Lesson(products[..., :size], products[..., size:], squares)

    def updated(self, lesson: Lesson) -> Updated:
        count, covariance = len(self.typical), self.covariance
        sizes = np.sqrt(np.diag(covariance))[:, None] + 1e-150  # In which the matrices are well scaled.
        before = covariance / sizes / sizes.T
        after = (
            np.linalg.solve(np.eye(len(sizes)) + before @ (lesson.information * sizes * sizes.T), before)
            * sizes
            * sizes.T
        )
        change = after @ lesson.pull
        return Updated(
            self.typical[:, None] + change[:, :count],
            np.sqrt(np.maximum(np.einsum("cii->ci", after)[:, :count, None], 0)),
            lesson.squares - np.sum(lesson.pull * change, axis=1),
        )
