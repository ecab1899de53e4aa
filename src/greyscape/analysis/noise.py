"""What the residuals say of the noise, and the variances that follow: a sandwich for uneven AR(1) noise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy import special
from scipy.linalg import lapack

from greyscape.fitting.adaptation import FLAT, Curvature
from greyscape.fitting.linear import Solve

_TRIED = np.array([0, 0.4, 0.7, 0.9, 0.98, 0.998])
"""Correlations at which the bias of the residuals' own is simulated."""
MANY = 600
"""With more unknowns of single series than this, their intervals come from 400 draws, good to 4%."""


def autoregress(
    values: np.ndarray, follows: np.ndarray, rho: float, *, transpose: bool = False
) -> np.ndarray:
    """Colour white columns into AR(1) chains of unit variance, or apply the transpose of that map."""
    if rho == 0:
        return values
    band = np.array([np.ones(len(follows)), -rho * np.roll(follows, -1)])
    size = np.where(follows, np.sqrt(1 - rho**2), 1.0)[:, None]
    if transpose:
        return size * lapack.dtbtrs(band, values, uplo="L", trans="T")[0]
    return lapack.dtbtrs(band, size * values, uplo="L")[0]


def _smooth(squares: np.ndarray, key: np.ndarray) -> np.ndarray:
    """A running mean along `key`, shrunk toward the overall mean by as much as chance could explain."""
    size, order = len(squares), np.argsort(key, kind="stable")
    half, ranked, local = max(size // 12, 6), key[order], np.empty(size)
    total = np.concatenate([[0], np.cumsum(squares[order] / squares.mean())])
    low = np.maximum(np.searchsorted(ranked, ranked, "left") - half, 0)
    high = np.minimum(np.searchsorted(ranked, ranked, "right") + half, size)
    local[order] = (total[high] - total[low]) / (high - low)
    trust = max(1 - np.mean(2 / (high - low)) / max(local.var(), 1e-12), 0.0)
    return 1 + min(trust, 0.98) * (local - 1)


@dataclass(frozen=True, eq=False)
class Noise:
    """The uncertainty of anything computed from a fit. `hold` are combinations of θ that are not fitted."""

    curvature: Curvature
    hold: np.ndarray | None = None
    most: float = np.inf
    """How many times larger than the residuals the noise may be taken to be."""

    @cached_property
    def solve(self) -> Solve:
        curvature = self.curvature
        return curvature.linear.inverse(
            curvature.ridge, None if self.hold is None else self.hold @ curvature.common
        )

    def unexplained(self, vectors: np.ndarray) -> np.ndarray:
        linear = self.curvature.linear
        return vectors - linear.apply(self.solve(linear.pull(vectors)))

    @cached_property
    def sizes(self) -> Float[np.ndarray, " residuals"]:
        """The noise's relative size at each residual: it may vary with signal, time and series."""
        problem, solution = self.curvature.fitted
        residuals, context = problem.residuals, problem.context
        squares, variance = self.curvature.linear.residual**2 + 1e-300, np.ones(len(residuals.row))
        predicted = (
            residuals.target
            + self.curvature.linear.residual * solution.noise[residuals.name] / residuals.weight
        )
        time = context.data.time[residuals.row] - context.data.time[problem.pieces.first[residuals.piece]]
        for name in np.unique(residuals.name):
            own = np.flatnonzero(residuals.name == name)
            variance[own] = squares[own].mean()
            for key in (predicted, time if context.dynamic else residuals.row, context.series[residuals.row]):
                variance[own] *= _smooth(squares[own] / variance[own], key[own])
        return np.sqrt(variance)

    @cached_property
    def _memory(self) -> tuple[float, float, float]:
        """The AR(1) correlation, the noise's size over the residuals', and the residuals' freedom.

        A fit takes the slow part out of its residuals. So noise of several correlations is put through the
        same fit, and the answer is the posterior mean, with even odds that there is no correlation at all.
        """
        residuals, sizes = self.curvature.fitted.problem.residuals, self.sizes[:, None]
        follows = residuals.follows
        later, count = np.flatnonzero(follows), len(follows)

        def statistics(values: np.ndarray) -> tuple[float, float]:
            return residuals.persistence(values / sizes), float(np.mean((values / sizes) ** 2))

        white = np.random.default_rng(0).normal(size=(count, int(np.clip(40_000 // count, 1, 200))))
        seen, size = statistics(self.curvature.linear.residual[:, None])
        lags, kept = np.array(
            [statistics(self.unexplained(sizes * autoregress(white, follows, rho))) for rho in _TRIED]
        ).T
        grid = np.linspace(0, np.arctanh(_TRIED[-1]), 200)
        expected = np.interp(grid, np.arctanh(_TRIED), np.arctanh(np.clip(lags, -0.9999, 0.9999)))
        surprise = (
            (np.arctanh(np.clip(seen, -0.9999, 0.9999)) - expected) ** 2
            * (1 - np.tanh(expected) ** 2)
            * len(later)
            / 2
        )
        prior = np.exp(-grid)
        prior[0] = prior.sum()
        posterior = prior * np.exp(surprise.min() - surprise)
        place = float(posterior @ grid / posterior.sum()) if len(later) else 0.0
        rho, share = np.tanh(place), np.exp(np.interp(place, np.arctanh(_TRIED), np.log(kept + 1e-9)))
        freedom = count * kept[0] / np.mean(white**2) * (1 - rho) / (1 + rho)
        return (
            float(rho),
            min(float(np.sqrt(size / share * np.mean(white**2))), self.most),
            max(float(freedom), 2.0),
        )

    @property
    def rho(self) -> float:
        return self._memory[0]

    @property
    def freedom(self) -> float:
        return self._memory[2]

    @property
    def levels(self) -> Float[np.ndarray, " measured"]:
        """The size of each measured name's noise, over the level that the fit took."""
        problem = self.curvature.fitted.problem
        squares, counts = problem.squares(self.sizes)
        return self._memory[1] * np.sqrt(np.where(counts > 0, squares, 1) / np.maximum(counts, 1))

    @cached_property
    def overlap(self) -> float:
        """How many windows each measurement is in, on average."""
        problem = self.curvature.fitted.problem
        rows = problem.pieces.rows()[0]
        return max(len(rows) / len(np.unique(rows)) - 0.5, 1.0)

    @cached_property
    def _clusters(self) -> np.ndarray:
        """Each residual's series; or, where few series have windows or fields, its stretch of time."""
        problem = self.curvature.fitted.problem
        context, residuals = problem.context, problem.residuals
        key = context.series[residuals.row]
        if len(np.unique(key)) < 5 and (self.overlap > 1 or context.data.grid):
            rank = np.unique(residuals.row, return_inverse=True)[1]
            key = rank * 12 // (rank.max() + 1)
        return np.unique(key, return_inverse=True)[1]

    def draw(self, count: int, rng: np.random.Generator) -> Float[np.ndarray, "residuals count"]:
        follows = self.curvature.fitted.problem.residuals.follows
        return (
            self._memory[1]
            * self.sizes[:, None]
            * autoregress(rng.normal(size=(len(follows), count)), follows, self.rho)
        )

    def posterior_draws(self, count: int, rng: np.random.Generator) -> Float[np.ndarray, "unknowns count"]:
        """Changes of the unknowns, as other noise and other draws from the heads' prior would make them."""
        curvature = self.curvature
        pulls = curvature.linear.pull(np.sqrt(self.overlap) * self.draw(count, rng))
        return self.solve(pulls + np.sqrt(curvature.prior)[:, None] * rng.normal(size=pulls.shape))

    @cached_property
    def _many_draws(self) -> Float[np.ndarray, "unknowns draws"]:
        rng = np.random.default_rng(0)
        return np.concatenate([self.posterior_draws(20, rng) for _ in range(20)], axis=1)

    def factor(self, gradients: Float[np.ndarray, "unknowns k"]) -> tuple[np.ndarray, np.ndarray]:
        """F with FᵀF the covariance of k quantities, and each residual's influence on them."""
        curvature = self.curvature
        moves = self.solve(gradients)
        influence = curvature.linear.apply(moves)
        scaled = self._memory[1] * np.sqrt(self.overlap) * self.sizes[:, None] * influence
        noise = autoregress(scaled, curvature.fitted.problem.residuals.follows, self.rho, transpose=True)
        return np.r_[noise, np.sqrt(curvature.ridge)[:, None] * moves], influence

    def half_widths(
        self, gradients: Float[np.ndarray, "unknowns k"], level: float
    ) -> Float[np.ndarray, " k"]:
        """Of intervals. Where whole series disagree by more than the noise explains, their scatter counts."""
        from scipy import sparse

        if gradients.shape[1] > 32 and len(self.curvature.linear.columns.sparse) > MANY:
            spread = np.sqrt(np.mean((gradients.T @ self._many_draws) ** 2, axis=1))
            flat = np.sqrt(FLAT) * np.linalg.norm(
                self.solve(gradients)[: len(self.curvature.fitted.solution.unit)], axis=0
            )
            return special.stdtrit(self.freedom, (1 + level) / 2) * np.hypot(spread, flat)
        residual, clusters = self.curvature.linear.residual, self._clusters
        count, halves = clusters.max() + 1, []
        scores = sparse.csr_array((residual, (clusters, np.arange(len(clusters)))))
        for begin in range(0, gradients.shape[1], step := max(2_000_000 // len(residual), 1)):
            factor, influence = self.factor(gradients[:, begin : begin + step])
            variance = np.sum(factor**2, axis=0)
            half = special.stdtrit(self.freedom, (1 + level) / 2) * np.sqrt(variance)
            if count >= 3:
                scatter = np.sum((scores @ influence) ** 2, axis=0) * count / (count - 1)
                differs = scatter * (count - 1) > variance * special.chdtri(count - 1, 0.05)
                half = np.where(differs, special.stdtrit(count - 1, (1 + level) / 2) * np.sqrt(scatter), half)
            halves.append(half)
        return np.concatenate([[], *halves])
