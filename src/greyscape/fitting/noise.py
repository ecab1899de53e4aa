"""What a fit's residuals say of the noise: its size at each measurement, and its AR(1) correlation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special
from scipy.linalg import lapack

from greyscape.fitting import thresholds
from greyscape.fitting.layout import Observations
from greyscape.fitting.objective import Fitted

TRIED = np.array([0, 0.4, 0.7, 0.9, 0.98, 0.998])
"""Correlations at which the bias of the residuals' own is simulated."""
SIMULATED, MOST_DRAWS = 40_000, 200
"""Numbers of noise that are put through the fit for that, which gives the bias to half a percent."""
NEIGHBOURS, LEAST_NEIGHBOURS = 1 / 12, 6
"""The share of the residuals on each side that give one its size."""
MOST_UNEVEN = 0.98
"""No variance is taken as less than a fiftieth of the mean."""


class Noise(NamedTuple):
    sizes: Float[np.ndarray, " residuals"]
    """In units of the level that the fit took."""
    follows: Bool[np.ndarray, " residuals"]
    correlation: float
    freedom: float

    def coloured(self, white: Float[np.ndarray, "residuals k"]) -> Float[np.ndarray, "residuals k"]:
        """L·v, where LLᵀ is the noise's covariance."""
        return self.sizes[:, None] * self._chained(self._innovations * white, "N")

    def coloured_transposed(self, vectors: Float[np.ndarray, "residuals k"]) -> np.ndarray:
        """Lᵀ·v"""
        return self._innovations * self._chained(self.sizes[:, None] * vectors, "T")

    @property
    def _innovations(self) -> np.ndarray:
        return np.where(self.follows, np.sqrt(1 - self.correlation**2), 1.0)[:, None]

    def _chained(self, vectors: np.ndarray, trans: str) -> np.ndarray:
        if self.correlation == 0 or not vectors.size:  # With no column, SciPy's dtbtrs corrupts memory.
            return vectors
        band = np.array([np.ones(len(self.follows)), -self.correlation * np.roll(self.follows, -1)])
        return lapack.dtbtrs(band, vectors, uplo="L", trans=trans)[0]

    def draw(self, count: int, rng: np.random.Generator) -> Float[np.ndarray, "residuals count"]:
        return self.coloured(rng.normal(size=(len(self.sizes), count)))


def estimate_noise(
    fitted: Fitted,
    residual: np.ndarray,
    unexplained: Callable[[np.ndarray], np.ndarray],
    most_inflation: float,
) -> Noise:
    """`unexplained` is what the fit would leave of other noise.

    A declared sd stands, unless it is exceeded.
    """
    observations, sizes = fitted.objective.observations, _sizes(fitted, residual)
    correlation, inflation, freedom = _memory(observations, residual, sizes, unexplained)
    bearable = special.chdtri(np.maximum(observations.counts, 1), thresholds.EXCEEDS)
    declared = ~fitted.objective.context.fits_level & (observations.squares(residual) <= bearable)
    sizes = np.where(declared[observations.name], 1.0, min(inflation, most_inflation) * sizes)
    return Noise(sizes, observations.follows, correlation, np.inf if declared.all() else freedom)


def _smooth(squares: np.ndarray, key: np.ndarray) -> np.ndarray:
    """A running mean along `key`, shrunk toward the overall mean by as much as chance could explain."""
    size, order = len(squares), np.argsort(key, kind="stable")
    half, ranked, local = max(int(size * NEIGHBOURS), LEAST_NEIGHBOURS), key[order], np.empty(size)
    total = np.concatenate([[0], np.cumsum(squares[order] / squares.mean())])
    low = np.maximum(np.searchsorted(ranked, ranked, "left") - half, 0)
    high = np.minimum(np.searchsorted(ranked, ranked, "right") + half, size)
    local[order] = (total[high] - total[low]) / (high - low)
    trust = max(1 - np.mean(2 / (high - low)) / max(local.var(), 1e-12), 0.0)
    return 1 + min(trust, MOST_UNEVEN) * (local - 1)


def _sizes(fitted: Fitted, residual: np.ndarray) -> Float[np.ndarray, " residuals"]:
    """The residuals' local size. It may vary with the signal, the time and the series."""
    objective, solution = fitted
    observations, context = objective.observations, objective.context
    squares, variance = residual**2 + 1e-300, np.ones(len(residual))
    keys = (
        objective.means(solution),
        context.kind.progress(observations.row, objective.segments.first[observations.segment]),
        context.series[observations.row],
    )
    for name in np.unique(observations.name):
        own = np.flatnonzero(observations.name == name)
        variance[own] = squares[own].mean()
        for key in keys:
            variance[own] *= _smooth(squares[own] / variance[own], key[own])
    return np.sqrt(variance)


def _memory(
    observations: Observations,
    residual: np.ndarray,
    sizes: np.ndarray,
    unexplained: Callable[..., np.ndarray],
) -> tuple[float, float, float]:
    """The AR(1) correlation, the noise's size over the residuals', and the residuals' degrees of freedom.

    A fit takes the slow part out of its residuals. So noise of several correlations is put through the
    same fit, and the answer is the posterior mean, with even odds that there is no correlation at all.
    """
    count, pairs = len(residual), int(observations.follows.sum())

    def statistics(values: np.ndarray) -> tuple[float, float]:
        standard = values / sizes[:, None]
        fisher = np.arctanh(np.clip(observations.autocorrelation(standard), -0.9999, 0.9999))
        return fisher, float(np.mean(standard**2))

    white = np.random.default_rng(0).normal(size=(count, int(np.clip(SIMULATED // count, 1, MOST_DRAWS))))
    seen, size = statistics(residual[:, None])
    tried = (Noise(sizes, observations.follows, correlation, np.inf).coloured(white) for correlation in TRIED)
    lags, kept = np.array([statistics(unexplained(noise)) for noise in tried]).T
    kept, nodes = kept / np.mean(white**2), np.arctanh(TRIED)
    grid = np.linspace(0, nodes[-1], 200)
    expected = np.interp(grid, nodes, lags)
    surprise = (seen - expected) ** 2 * (1 - np.tanh(expected) ** 2) * pairs / 2
    prior = np.exp(-grid)
    prior[0] = prior.sum()
    posterior = prior * np.exp(surprise.min() - surprise)
    place = float(posterior @ grid / posterior.sum()) if pairs else 0.0
    correlation, share = float(np.tanh(place)), np.exp(np.interp(place, nodes, np.log(kept + 1e-9)))
    freedom = count * kept[0] * (1 - correlation) / (1 + correlation)
    return correlation, float(np.sqrt(size / share)), max(float(freedom), 2.0)
