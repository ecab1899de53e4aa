"""An objective's random effects, by first-order conditional estimation with interaction (FOCE-I).

The effects are no unknowns of the optimiser. For any values of those, each group's most likely effects are
found here, and integrated out by Laplace's approximation with Fisher's information as the curvature. What the
optimiser and the analysis then see is an ordinary regression, of whitened residuals.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from greyscape.fitting import thresholds
from greyscape.fitting.linear import Columns, Linear, Weighted
from greyscape.fitting.marginal import Marginal, Vectors, products_by, times
from greyscape.fitting.population import Effects
from greyscape.fitting.solution import Compared, Solution
from greyscape.fitting.unknowns import STARTS
from greyscape.model.caching import once
from greyscape.model.runtime import spread_points

if TYPE_CHECKING:
    from greyscape.fitting.objective import Objective

STEPS, ROUGH_STEPS, HALVINGS = 12, 4, 5
"""Towards the most likely effects; the same where the optimiser's next step goes on from there; and of one
such step."""
SETTLED = 1e-4
"""A group's gain in −2 log p: it is then within a hundredth of a standard error of its mode."""
ROUGH = 0.01
"""From this tolerance of the loss on, the effects need only be found to that."""
LONGEST_STEP = 0.2
"""Of an effect, in ranges. No linearisation is trusted further."""
TRIED_PER_EFFECT = 32
"""Values over the ranges, from the best of which a group starts anew."""
NUDGE = 1e-3
"""Of an effect, in ranges, for second derivatives. It is well above an adaptive solver's roughness."""


@dataclass(frozen=True, eq=False)
class Conditional:
    """An objective, linearised at a solution's own effects."""

    objective: Objective
    solution: Solution

    @once
    def names(self) -> list[Compared]:
        return self.objective.compared(
            self.solution, self.objective.derivatives(self.solution, heads=False).expected
        )

    @once
    def rows(self) -> Weighted:
        """Those of the means, and then any of the spreads. They lack the columns of the heads."""
        return Weighted.stacked(self.objective.weighted(self.solution, heads=False))

    def _tiled(self, by_residual: np.ndarray) -> np.ndarray:
        return np.tile(by_residual, len(self.rows.residual) // len(by_residual))

    @property
    def name(self) -> np.ndarray:
        """Each row's measured name. Those of the spreads have one more."""
        names, count = self.objective.observations.name, len(self.solution.noise)
        return np.pad(names, (0, len(self.rows.residual) - len(names)), constant_values=count)

    def by_name(self, flags: np.ndarray) -> np.ndarray:
        """Flags of the measured names, and False for the one more of the spreads."""
        return np.pad(flags, (0, int(self.objective.context.models_sd.any())))

    @once
    def _slopes(self) -> Float[np.ndarray, "rows varying"]:
        """By the effects in units of their widths, as `marginal` has them."""
        clusters = self.objective.clusters
        widths = clusters.gathered(self.widths).ravel()[clusters.place]
        return self.rows.columns(self.objective.context.population.columns) * widths

    @once
    def widths(self) -> Float[np.ndarray, " effects"]:
        effects = self.effects
        return np.ones(len(effects.values)) if effects.widths is None else effects.widths

    def standard(self, effects: Effects | None) -> Vectors:
        values = (effects or self.effects).values
        return self.objective.clusters.gathered(values / np.where(self.widths > 0, self.widths, np.inf))

    @once
    def _mimicry(self) -> tuple[Float[np.ndarray, "segments starts varying"], np.ndarray] | None:
        """The changes of the unknown starts that act most like each effect, and what they leave of it."""
        objective, first = self.objective, self.objective.context.space.count
        if not (estimated := objective.layout.estimated).any():
            return None
        segment, count = self._tiled(objective.observations.segment), estimated.shape[1]
        starts = self.rows.columns(slice(first, first + count)) * estimated[segment]
        sizes = np.linalg.norm(starts, axis=0) + 1e-300
        own = (starts / sizes).T
        sums = products_by(segment, len(estimated), own, np.r_[own, self._slopes.T])
        changes = np.linalg.pinv(sums[..., :count], hermitian=True) @ sums[..., count:] / sizes[:, None]
        return changes, self._slopes - np.einsum("rs,rsv->rv", starts, changes[segment])

    @once
    def marginal(self) -> Marginal:
        clusters, effects = self.objective.clusters, self.effects
        own = self._mimicry[1] if self._mimicry else self._slopes
        return Marginal(
            clusters, effects.covariance, self.standard(effects), self.rows.residual, self._slopes, own
        )

    @property
    def effects(self) -> Effects:
        return self.solution.effects or self.objective.context.population.first_effects

    def moved(self, change: Vectors) -> Solution:
        values = self.effects.values + self.widths * self.objective.clusters.scattered(change)
        return replace(self.solution, effects=self.effects._replace(values=values))

    def _shortened(self, step: Vectors) -> Vectors:
        lengths = np.abs(step * self.objective.clusters.gathered(self.widths)).max(axis=1, keepdims=True)
        return step / np.maximum(lengths / LONGEST_STEP, 1)

    def following(self, change: Float[np.ndarray, " rows"]) -> Effects | None:
        """The effects, to first order, once other unknowns have changed the residuals by this much."""
        return self.moved(self._shortened(self.marginal.step + self.marginal.response(change))).effects

    def _deviances(self, names: list[Compared]) -> Float[np.ndarray, " clusters"]:
        observations, clusters = self.objective.observations, self.objective.clusters
        each = observations.joined(
            own.deviances(y, level, shape) - 2 * np.log(y.weight) * (y.side is None or y.side == 0)
            for own, y, level, shape in names
        )
        return np.bincount(clusters.cluster[: len(each)], each, len(clusters.members))

    @once
    def deviances(self) -> Float[np.ndarray, " clusters"]:
        return self._deviances(self.names)

    def costs(self, solution: Solution) -> Float[np.ndarray, " clusters"]:
        """−2 log p of each cluster's measurements and effects, under a solution that has other effects."""
        penalties = self.marginal.penalties(self.standard(solution.effects))
        return self._deviances(self.objective.compared(solution)) + penalties

    def with_variances(self) -> Conditional:
        """With the most likely noise, and covariance of the effects."""
        context, names = self.objective.context, self.objective.most_likely(self.names)
        noise, shapes = np.array([[own.level, own.shape] for own in names]).T
        here = Conditional(self.objective, replace(self.solution, noise=noise, shapes=shapes))
        free = context.free_level & ~context.models_sd
        covariance, factors = here.marginal.likeliest(here.name, self.by_name(free))
        factors = factors[: len(free)]
        noise = np.where(free, np.maximum(noise * factors, thresholds.NOISE_FLOOR * context.scale), noise)
        effects = self.effects._replace(covariance=covariance)
        return Conditional(self.objective, replace(here.solution, noise=noise, effects=effects))

    def stepped(self) -> Solution | None:
        """Each cluster takes Gauss and Newton's step, or as much of it as helps. None if none gains."""
        marginal = self.marginal
        before = self.deviances + marginal.penalties(marginal.effects)
        step, unsettled = self._shortened(marginal.step), marginal.gains > SETTLED
        for _ in range(HALVINGS):
            after = self.costs(self.moved(step))
            if not ((worse := ~(after <= before)) & unsettled).any():
                break
            step = step * np.where(worse, 0.25, 1.0)[:, None]
        gained = np.max(np.where(worse, 0.0, before - after))
        return self.moved(step * ~worse[:, None]) if gained > SETTLED / 2 else None

    def _tilt(self, columns: Columns) -> Float[np.ndarray, " unknowns"]:
        """Half the gradient of the log determinant in Laplace's approximation, as the effects follow.

        It needs the derivatives of Z by every unknown. Those are the derivatives of the whole Jacobian by
        each effect, so one more Jacobian for each varying parameter gives them all.
        """
        objective, marginal = self.objective, self.marginal
        rows = Weighted.stacked(objective.weighted(self.solution))
        population, clusters, unknowns = (
            objective.context.population,
            objective.clusters,
            objective.unknowns(self.solution),
        )
        weights = times(clusters.by_row(marginal.own_posterior), marginal.own_slopes)
        here, total = rows.columns(), np.zeros_like(rows.jacobian)
        count, spreads = len(objective.observations.place), objective.derivatives(self.solution).by_log_spread
        for k, weight in enumerate(weights.T):
            nudged = self.moved(NUDGE * (population.owner[clusters.members] == k))
            if self._mimicry:
                starts = unknowns.whole({STARTS: -NUDGE * self._mimicry[0][..., k]})
                nudged = objective.solution(nudged, unknowns, unknowns.vector + starts)
            there = Weighted.stacked(objective.weighted(nudged))
            second = (there.columns() - here) / NUDGE
            if spreads is not None:  # Where an sd has parameters of its own, the two orders differ.
                own = population.columns[k]
                second[:count] += spreads[:, [own]] * here[:count] - spreads * here[:count, [own]]
            total += weight[:, None] * np.nan_to_num(second)
        follow = times(marginal.posterior, clusters.sums(total[:, population.columns]))
        total -= marginal.apply(follow)[:, None] * here
        ones, total = np.ones(count), total.reshape(-1, count, total.shape[1]).sum(axis=0)
        return Linear(columns, Weighted(ones, total, ones)).gradient

    def whiten(self, linear: Linear, *, stepping: bool) -> Linear:
        """A prediction's starts need no exact gradient."""
        linear.whiten(
            self.marginal, self._tilt(linear.columns) if stepping and self.effects.widths is None else 0.0
        )
        return linear


def at_modes(
    objective: Objective, solution: Solution, *, fit_variances: bool, tolerance: float
) -> tuple[Solution, float]:
    """The solution with its most likely effects, and its deviance with the effects integrated out."""
    effects = solution.effects or objective.context.population.first_effects
    here = Conditional(objective, replace(solution, effects=effects))
    if (lost := ~np.isfinite(here.deviances)).any():
        here = Conditional(objective, here.moved(-here.standard(here.effects) * lost[:, None]))
    try:
        for left in reversed(range(ROUGH_STEPS if tolerance >= ROUGH else STEPS)):
            if not np.isfinite(here.deviances).all():
                return solution, math.inf
            here = here.with_variances() if fit_variances else here
            gains = here.marginal.gains
            settled = gains.max() <= SETTLED or (tolerance >= ROUGH and gains.sum() < tolerance)
            if settled or not (left and (moved := here.stepped())):
                break
            here = Conditional(objective, moved)
        rest = np.minimum(here.marginal.gains, max(SETTLED, tolerance)).sum()
        return here.solution, objective.deviance(here.names) + float(here.marginal.costs.sum() - rest)
    except np.linalg.LinAlgError:  # Of a trial that all but blows up.
        return solution, math.inf


def from_best_starts(objective: Objective, solution: Solution) -> Solution:
    """Each cluster goes on from its effects, or from the best of many over the ranges, whichever ends better.

    A frequency has many optima, and no one start finds the best for every series.
    """
    here, population = Conditional(objective, solution), objective.context.population
    typical = np.r_[objective.context.space.mean @ solution.scaled, [0.5] * population.codes][
        population.varying
    ]
    best, least, count = here.marginal.effects, np.full(len(here.deviances), np.inf), len(typical)
    points, rng = spread_points(TRIED_PER_EFFECT * count, count), np.random.default_rng(0)
    # A weak wave shows only once the rest fits. So each point is also tried with some effects as they are.
    kept = [np.zeros(points.shape, bool), *[rng.random(points.shape) < 0.5] * (count > 1)]
    for point, keeps in zip(np.tile(points, (len(kept), 1)), np.concatenate(kept), strict=True):
        values = np.where(keeps[population.owner], here.effects.values, (point - typical)[population.owner])
        tried = here.standard(here.effects._replace(values=values))
        costs = here.costs(here.moved(tried - here.marginal.effects))
        best, least = np.where((costs < least)[:, None], tried, best), np.fmin(costs, least)
    near, far = (
        Conditional(objective, objective.scored(own))
        for own in (solution, here.moved(best - here.marginal.effects))
    )
    better = far.costs(far.solution) < np.nan_to_num(near.costs(near.solution), nan=np.inf) - ROUGH
    if not better.any():
        return near.solution
    return objective.scored(near.moved((far.marginal.effects - near.marginal.effects) * better[:, None]))
