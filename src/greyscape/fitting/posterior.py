"""The loss around a fit, and the one rule for the uncertainty of anything computed from it: a sandwich."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from greyscape.fitting import thresholds
from greyscape.fitting.linear import Linear, Solve, responses
from greyscape.fitting.noise import Noise, estimate_noise
from greyscape.fitting.objective import Fitted
from greyscape.fitting.solution import Solution
from greyscape.fitting.unknowns import PARAMETERS, Unknowns
from greyscape.model.caching import once

FLAT = 1e-6
"""A precision, in units of each parameter's range, that only keeps flat directions finite."""
MANY, DRAWS = 600, 400
"""With more unknowns of single series than this, their intervals come from draws, and are good to 4%."""
AT_ONCE = 2_000_000
"""Numbers in one matrix of influences."""
ENOUGH_SERIES, STRETCHES = 5, 12
"""With fewer series, windows and fields are cut into this many stretches to see whether these disagree."""

Gradients = Float[np.ndarray, "unknowns k"]
"""The derivatives of k quantities."""
Constraint = Float[np.ndarray, "constraints entries"]


@dataclass(frozen=True, eq=False)
class Curvature:
    """The loss around a solution, to second order."""

    fitted: Fitted

    @once
    def unknowns(self) -> Unknowns:
        return self.fitted.objective.unknowns(self.fitted.solution)

    @once
    def linear(self) -> Linear:
        return self.fitted.objective.linearise(self.fitted.solution, self.unknowns.free())

    @once
    def ridge(self) -> Float[np.ndarray, " unknowns"]:
        return self.unknowns.precision + self.by_entries(np.full(len(self.fitted.solution.scaled), FLAT))

    def by_entries(self, array: Float[np.ndarray, "entries *k"]) -> Float[np.ndarray, "unknowns *k"]:
        return self.unknowns.whole({PARAMETERS: array})

    def of_entries(self, array: Float[np.ndarray, "unknowns *k"]) -> Float[np.ndarray, "entries *k"]:
        return self.unknowns.part(PARAMETERS, array)

    def responses(self, constraint: Constraint) -> Float[np.ndarray, "unknowns constraints"]:
        """The changes that move each of these combinations by 1 at the least cost in loss."""
        return responses(self.linear.inverse(self.ridge), self.by_entries(constraint.T).T)

    def moved(
        self, change: Float[np.ndarray, " unknowns"], *, bounded: bool = True, with_effects: bool = True
    ) -> Solution:
        (objective, solution), vector = self.fitted, self.unknowns.vector + change
        vector = vector.clip(*self.unknowns.bounds) if bounded else vector
        return (
            objective.moved(solution, vector)
            if with_effects
            else objective.solution(solution, self.unknowns, vector)
        )


@dataclass(frozen=True, eq=False)
class Posterior:
    curvature: Curvature
    constraint: Constraint | None = None
    """Combinations of the entries that are not fitted."""
    most_inflation: float = np.inf
    """How many times larger than the residuals the noise may be taken to be."""

    @once
    def solve(self) -> Solve:
        curvature = self.curvature
        constraint = None if self.constraint is None else curvature.by_entries(self.constraint.T).T
        return curvature.linear.inverse(curvature.ridge, constraint)

    @once
    def _scoring(self) -> Linear:
        objective, solution = self.curvature.fitted
        return objective.linearise(solution, self.curvature.unknowns.free(), scoring=True)

    def unseen_by(self, more: Linear) -> Float[np.ndarray, " columns"]:
        """See `Linear.unseen`."""
        return self._scoring.unseen_by(more, self.solve) if more.marginal else np.zeros(more.dense.shape[1])

    def unexplained(self, vectors: np.ndarray) -> np.ndarray:
        linear = self.curvature.linear
        return vectors - linear.apply(self.solve(linear.transposed(vectors)))

    @once
    def noise(self) -> Noise:
        (objective, solution), residual = self.curvature.fitted, self.curvature.linear.residual
        # A censored value's working residual is near 0, and says nothing of the noise.
        if (censored := objective.observations.side != 0).any():
            drawn = objective.residuals(solution) / solution.noise[objective.observations.name]
            residual = np.where(censored, drawn, residual)
        return estimate_noise(self.curvature.fitted, residual, self.unexplained, self.most_inflation)

    def noise_levels(self) -> Float[np.ndarray, " measured"]:
        """The size of each measured name's noise, over the level that the fit took."""
        observations = self.curvature.fitted.objective.observations
        squares, counts = observations.squares(self.noise.sizes), observations.counts
        return np.sqrt(np.where(counts > 0, squares, 1) / np.maximum(counts, 1))

    @once
    def _overlap(self) -> float:
        """How many windows each measurement is in, on average. Neighbours that share an end do not count."""
        rows = self.curvature.fitted.objective.segments.rows()[0]
        return max(len(rows) / len(np.unique(rows)) - 0.5, 1.0)

    @once
    def _clusters(self) -> np.ndarray:
        """Each residual's series; or, where few series have windows or fields, its stretch of time."""
        objective = self.curvature.fitted.objective
        context, rows = objective.context, objective.observations.row
        key = context.series[rows]
        if len(np.unique(key)) < ENOUGH_SERIES and (self._overlap > 1 or context.cells > 1):
            rank = np.unique(rows, return_inverse=True)[1]
            key = rank * STRETCHES // (rank.max() + 1)
        return np.unique(key, return_inverse=True)[1]

    def draws(self, count: int, rng: np.random.Generator) -> Float[np.ndarray, "unknowns count"]:
        """Changes of the unknowns, as other noise and other draws from the priors would make them."""
        curvature = self.curvature
        scores = curvature.linear.transposed(np.sqrt(self._overlap) * self.noise.draw(count, rng))
        if spreads := curvature.linear.spreads:
            scores += spreads.transposed(self._kurtosis * rng.normal(size=(len(spreads.residual), count)))
        return self.solve(
            scores + np.sqrt(curvature.unknowns.precision)[:, None] * rng.normal(size=scores.shape)
        )

    @once
    def _kurtosis(self) -> float:
        """How much more than the likelihood says the residuals' squares scatter, and so tell of an sd."""
        spreads = self.curvature.linear.spreads
        return float(np.sqrt(self._overlap * max(np.mean(spreads.residual**2), 1))) if spreads else 0.0

    @once
    def _many_draws(self) -> Float[np.ndarray, "unknowns draws"]:
        rng = np.random.default_rng(0)
        return np.concatenate([self.draws(20, rng) for _ in range(DRAWS // 20)], axis=1)

    def deviations(self, gradients: Gradients) -> Float[np.ndarray, " k"]:
        """The textbook ones, which take the noise to be as the likelihood says."""
        return np.sqrt(np.maximum(np.sum(gradients * self.solve(gradients), axis=0), 0))

    def factor(self, gradients: Gradients) -> tuple[np.ndarray, np.ndarray]:
        """F with FᵀF the covariance of k quantities, and each residual's influence on them."""
        curvature, moves = self.curvature, self.solve(gradients)
        influence = curvature.linear.apply(moves)
        by_noise = self.noise.coloured_transposed(np.sqrt(self._overlap) * influence)
        if spreads := curvature.linear.spreads:
            by_noise = np.r_[by_noise, self._kurtosis * spreads.apply(moves)]
        return np.r_[by_noise, np.sqrt(curvature.ridge)[:, None] * moves], influence

    def quantile(self, freedom: float | None = None) -> float:
        """Standard errors in half an interval, at the study's level."""
        level = self.curvature.fitted.objective.context.spec.analysis.level
        return float(special.stdtrit(min(freedom or self.noise.freedom, 1e9), (1 + level) / 2))

    def _quantiles(self, gradients: Gradients, variance: np.ndarray) -> Any:
        """What few groups of a population cause is itself little known: Satterthwaite's degrees of freedom.

        Maximum likelihood also finds their spread too small, by one group in so many.
        """
        linear, context = self.curvature.linear, self.curvature.fitted.objective.context
        if not linear.marginal:
            return self.quantile()
        population, members = context.population, linear.marginal.clusters.members
        between = linear.marginal.between(linear.effects(self.solve(gradients))) / (variance + 1e-300)
        counts, firsts = (
            np.bincount(population.owner[members[members >= 0]]),
            np.unique(population.grouping, return_index=True)[1],
        )
        shares = np.minimum((population.grouping == population.grouping[firsts, None]) @ between, 1)
        each = 1 / np.maximum(counts[firsts] - 1, 1)
        freedom = 1 / (
            each @ shares**2 + np.maximum(1 - shares.sum(axis=0), 0) ** 2 / self.noise.freedom + 1e-9
        )
        return special.stdtrit(freedom, (1 + context.spec.analysis.level) / 2) * np.sqrt(1 + each @ shares)

    def half_widths(self, gradients: Gradients) -> Float[np.ndarray, " k"]:
        """Of intervals. Where whole series disagree by more than the noise explains, their scatter counts."""
        from scipy import sparse

        curvature = self.curvature
        if gradients.shape[1] > DRAWS / 10 and len(curvature.linear.columns.sparse) > MANY:
            spread = np.sqrt(np.mean((gradients.T @ self._many_draws) ** 2, axis=1))
            flat = np.linalg.norm(curvature.of_entries(self.solve(gradients)), axis=0)
            return self.quantile() * np.hypot(spread, np.sqrt(FLAT) * flat)
        residual, clusters = curvature.linear.residual, self._clusters
        count, halves = clusters.max() + 1, []
        scores = sparse.csr_array((residual, (clusters, np.arange(len(clusters)))))
        for begin in range(0, gradients.shape[1], step := max(AT_ONCE // len(residual), 1)):
            factor, influence = self.factor(gradients[:, begin : begin + step])
            variance = np.sum(factor**2, axis=0)
            half = self._quantiles(gradients[:, begin : begin + step], variance) * np.sqrt(variance)
            if count > 2:
                scatter = np.sum((scores @ influence) ** 2, axis=0) * count / (count - 1)
                differs = scatter * (count - 1) > variance * special.chdtri(count - 1, thresholds.EXCEEDS)
                half = np.where(differs, self.quantile(count - 1) * np.sqrt(scatter), half)
            halves.append(half)
        return np.concatenate([[], *halves])
