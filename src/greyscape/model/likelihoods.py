"""How a measurement scatters around the model's value. A family is one class, and one key of `FAMILIES`.

With r the family's residual, s the row's own sd (else 1), σ the noise level and z = r/(sσ),

    −2 log p(y) = rho(z) + 2 log(sσ) + constant(y),

and a censored value has −2 log of the probability beyond its limit. Fisher scoring is then Gauss–Newton on
the working residuals, so one optimiser serves every family. `xp` is NumPy or `jax.numpy`.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

FLOOR_SHARE = 1e-3
"""A positive family's floor, as a share of the least positive measurement: far below all that was seen."""
LOG_2PI = math.log(2 * math.pi)
TINY = 1e-300
TAIL = 0.05
"""The share at each end that does not count towards the spread or the error of heavy-tailed data."""
FREEDOM_PER_SHARE = 16
"""Student's least degrees of freedom, over the unknowns for each measurement: 4 if a quarter are unknowns."""
CORNER = 1e-4
"""Of |z|, within which a step takes it for a parabola."""


class Sample(NamedTuple):
    """One name's measurements, beside the model's values."""

    measured: Float[np.ndarray, " n"]
    mean: Float[np.ndarray, " n"]
    weight: Float[np.ndarray, " n"]
    """One over s."""
    residual: Float[np.ndarray, " n"]
    """r/s"""
    side: Float[np.ndarray, " n"] | None
    """As `Dataset.censored`, if any is."""


class Shape(NamedTuple):
    """The range of a family's second unknown, beside its level, and where a fit of it starts."""

    low: float
    high: float
    first: float


class Working(NamedTuple):
    """A row of the linearised problem. `residual * slope` is half the derivative of −2 log p, and
    `slope**2` is the Fisher information."""

    residual: Any
    slope: Any


class _Pull(NamedTuple):
    """Half the derivative of −2 log p, and the information."""

    gradient: Any
    information: Any

    def working(self) -> Working:
        slope = np.sqrt(self.information + TINY)
        return Working(self.gradient / slope, slope)


@dataclass(frozen=True)
class Likelihood:
    """Normal noise. The other families change what they must."""

    floor: Any = 0.0
    """Below this mean a positive family continues as a line, so a trial that dips under 0 is led back."""
    typical: float = 1.0
    """The size of a typical measurement."""
    has_level: ClassVar[bool] = True
    shape: ClassVar[Shape | None] = None
    normal: ClassVar[bool] = True
    """Whether rho(z) is z², and the size of the noise does not depend on the mean."""
    tail: ClassVar[float] = 0.0

    @classmethod
    def of(cls, measured: np.ndarray) -> Likelihood:
        positive = measured[measured > 0]
        floor = FLOOR_SHARE * float(positive.min()) if positive.size else np.finfo(float).tiny
        return cls(floor)

    def shapes(self, fitted_share: float) -> Shape | None:
        """For a model with this many unknowns for each measurement."""
        return self.shape

    def described(self, level: float, shape: float) -> dict[str, float]:
        """The level and the shape, by the names that users know."""
        return {"sd": level}

    # The scale on which the noise is even

    def stabilised(self, value: Any, xp: Any = np) -> Any:
        return value

    def unstabilised(self, value: np.ndarray) -> np.ndarray:
        return value

    def slope(self, mean: np.ndarray) -> np.ndarray:
        """Of `stabilised`."""
        return np.ones_like(mean)

    def residual(self, measured: Any, mean: Any, xp: Any = np) -> Any:
        return self.stabilised(mean, xp) - self.stabilised(measured, xp)

    def constant(self, measured: np.ndarray) -> np.ndarray:
        return LOG_2PI - 2 * np.log(self.slope(measured))

    # The distribution of z

    def rho(self, z: np.ndarray, shape: float) -> np.ndarray:
        return z**2

    def psi(self, z: np.ndarray, shape: float) -> np.ndarray:
        """Half the derivative of `rho`."""
        return z

    def information(self, shape: float) -> tuple[float, float]:
        """On a shift of z, and on the logarithm of the level."""
        return 1.0, 2.0

    def stiffness(self, z: np.ndarray, shape: float) -> Any:
        """The information that an optimiser's step takes z to have."""
        return self.information(shape)[0]

    def log_cdf(self, z: np.ndarray, shape: float) -> np.ndarray:
        return special.log_ndtr(z)

    def quantile(self, share: float, shape: float) -> float:
        return float(special.ndtri(share))

    def growth(self, mean: np.ndarray, shape: float) -> tuple[Any, Any]:
        """A factor on the level, and the derivative of its logarithm by the mean."""
        return 1.0, 0.0

    # What a fit needs

    def deviance(self, sample: Sample, level: float, shape: float) -> float:
        """−2 log likelihood, without 2 log s and the constant."""
        if self.normal and sample.side is None:
            return float(sample.residual @ sample.residual / level**2 + 2 * len(sample.mean) * np.log(level))
        return float(self.deviances(sample, level, shape).sum())

    def deviances(self, sample: Sample, level: float, shape: float) -> np.ndarray:
        """Of each measurement."""
        size = level * self.growth(sample.mean, shape)[0]
        z = sample.residual / size
        each = self.rho(z, shape) + 2 * np.log(size)
        if sample.side is not None:
            each = np.where(sample.side, -2 * self.log_cdf(sample.side * z, shape), each)
        return each

    def _pulls(self, sample: Sample, z: np.ndarray, shape: float, stiffness: Any) -> tuple[_Pull, _Pull]:
        """On z, and on the logarithm of the level. A censored value has its observed curvature."""
        shift = _Pull(self.psi(z, shape), stiffness)
        level = _Pull(1 - z * shift.gradient, self.information(shape)[1])
        if (side := sample.side) is None:
            return shift, level
        hazard = np.exp(-(self.rho(z, shape) + LOG_2PI) / 2 - self.log_cdf(side * z, shape))
        # A heavy tail curves the wrong way, which no step can use.
        curvature = np.maximum(
            hazard * (hazard + side * shift.gradient), np.minimum(hazard**2, stiffness) / 4
        )
        return (
            _Pull(np.where(side, -side * hazard, shift.gradient), np.where(side, curvature, stiffness)),
            _Pull(
                np.where(side, side * hazard * z, level.gradient),
                np.where(side, curvature * (1 + z**2), level.information),
            ),
        )

    def working(self, sample: Sample, level: float, shape: float, *, stepping: bool = False) -> Working:
        """By the mean."""
        factor, growth = self.growth(sample.mean, shape)
        z, slope = (
            sample.residual / (level * factor),
            sample.weight * self.slope(sample.mean) / (level * factor),
        )
        if self.normal and sample.side is None:
            return Working(z, slope)
        stiffness = self.stiffness(z, shape) if stepping else self.information(shape)[0]
        shift, size = self._pulls(sample, z, shape, stiffness)
        return _Pull(
            shift.gradient * slope + size.gradient * growth,
            shift.information * slope**2 + size.information * growth**2,
        ).working()

    def working_spread(self, sample: Sample, level: float, shape: float) -> Working:
        """By log s."""
        return self._pulls(sample, sample.residual / level, shape, self.information(shape)[0])[1].working()

    def standardised(self, sample: Sample, level: float, shape: float) -> np.ndarray:
        """Residuals that are normal with the sd `level` if the model is right: Dunn and Smyth's quantile
        residuals. A censored value is drawn from beyond its limit."""
        if self.normal and sample.side is None:
            return sample.residual
        z = sample.residual / (level * self.growth(sample.mean, shape)[0])
        found = -np.sign(z) * special.ndtri_exp(self.log_cdf(-np.abs(z), shape))
        if (side := sample.side) is not None:
            beyond = self.log_cdf(side * z, shape) + np.log(np.random.default_rng(0).random(len(z)))
            found = np.where(side, side * special.ndtri_exp(beyond), found)
        return level * found

    def interval(self, mean: np.ndarray, sd: np.ndarray, shape: float, share: float) -> np.ndarray:
        """The ends, stabilised, that hold this share of new measurements."""
        half = self.quantile((1 + share) / 2, shape) * sd * self.growth(mean, shape)[0]
        return np.array([self.stabilised(mean) - half, self.stabilised(mean) + half])


class LogNormal(Likelihood):
    """Noise in proportion to the signal."""

    def stabilised(self, value: Any, xp: Any = np) -> Any:
        return xp.log(xp.maximum(value, self.floor)) + xp.minimum(value / self.floor - 1, 0)

    def unstabilised(self, value: np.ndarray) -> np.ndarray:
        return np.exp(value)

    def slope(self, mean: np.ndarray) -> np.ndarray:
        return 1 / np.maximum(mean, self.floor)


class Combined(Likelihood):
    """Normal noise whose sd is √(a² + (b·mean)²). The level is that at a typical mean, and the shape is the
    mean, in typical ones, at which the two parts are equal."""

    normal = False
    shape = Shape(1e-4, 1e3, 1.0)

    @classmethod
    def of(cls, measured: np.ndarray) -> Likelihood:
        sizes = np.abs(measured[np.abs(measured) > 0])
        return cls(typical=float(np.median(sizes)) if sizes.size else 1.0)

    def described(self, level: float, shape: float) -> dict[str, float]:
        return {
            "sd": level * shape / math.hypot(shape, 1),
            "relative_sd": level / self.typical / math.hypot(shape, 1),
        }

    def growth(self, mean: np.ndarray, shape: float) -> tuple[Any, Any]:
        squares = shape**2 + (mean / self.typical) ** 2
        return np.sqrt(squares / (shape**2 + 1)), mean / self.typical**2 / squares


class Student(Likelihood):
    """Heavy tails, so that outliers weigh little. The shape is the degrees of freedom."""

    normal, tail = False, TAIL
    shape: ClassVar[Shape] = Shape(1.0, 1000.0, 4.0)

    def shapes(self, fitted_share: float) -> Shape | None:
        """With tails too heavy, a fit passes through as many rows as it can, and takes the rest for
        outliers."""
        low = max(self.shape.low, FREEDOM_PER_SHARE * fitted_share)
        return Shape(low, self.shape.high, max(low, self.shape.first))

    def described(self, level: float, shape: float) -> dict[str, float]:
        return {"scale": level, "df": shape}

    def rho(self, z: np.ndarray, shape: float) -> np.ndarray:
        norm = 2 * (math.lgamma(shape / 2) - math.lgamma((shape + 1) / 2)) + math.log(shape / 2)
        return (shape + 1) * np.log1p(z**2 / shape) + norm

    def psi(self, z: np.ndarray, shape: float) -> np.ndarray:
        return (shape + 1) * z / (shape + z**2)

    def information(self, shape: float) -> tuple[float, float]:
        return (shape + 1) / (shape + 3), 2 * shape / (shape + 3)

    def stiffness(self, z: np.ndarray, shape: float) -> Any:
        """Iterative reweighting: rows that are far off must not hold the fit where it is."""
        return (shape + 1) / (shape + z**2)

    def log_cdf(self, z: np.ndarray, shape: float) -> np.ndarray:
        return np.log(special.stdtr(shape, z) + TINY)

    def quantile(self, share: float, shape: float) -> float:
        return float(special.stdtrit(shape, share))


class Laplace(Likelihood):
    """Least absolute deviations."""

    normal, tail = False, TAIL

    def described(self, level: float, shape: float) -> dict[str, float]:
        return {"scale": level}

    def rho(self, z: np.ndarray, shape: float) -> np.ndarray:
        return 2 * np.abs(z) + 2 * math.log(2) - LOG_2PI

    def psi(self, z: np.ndarray, shape: float) -> np.ndarray:
        return z / np.maximum(np.abs(z), CORNER)

    def information(self, shape: float) -> tuple[float, float]:
        return 1.0, 1.0

    def stiffness(self, z: np.ndarray, shape: float) -> Any:
        """Iterative reweighting: the optimum is at a corner, which Fisher's steps would circle."""
        return 1 / np.maximum(np.abs(z), CORNER)

    def log_cdf(self, z: np.ndarray, shape: float) -> np.ndarray:
        return np.where(z < 0, z - math.log(2), np.log1p(-np.exp(-np.abs(z)) / 2))

    def quantile(self, share: float, shape: float) -> float:
        return -math.log(2 * (1 - share))


class Poisson(Likelihood):
    """Counts, whose variance is their mean."""

    has_level = False

    def described(self, level: float, shape: float) -> dict[str, float]:
        return {}

    def stabilised(self, value: Any, xp: Any = np) -> Any:
        return 2 * xp.sqrt(xp.maximum(value, 0))

    def unstabilised(self, value: np.ndarray) -> np.ndarray:
        """Whole: a band from 0.03 up would miss every 0."""
        return np.round(np.maximum(value, 0) ** 2 / 4)

    def slope(self, mean: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(mean), self.floor) ** -0.5

    def _log_ratio(self, measured: Any, mean: Any, xp: Any = np) -> Any:
        return xp.log(xp.maximum(measured, 1)) - LogNormal(self.floor).stabilised(mean, xp)

    def residual(self, measured: Any, mean: Any, xp: Any = np) -> Any:
        """The signed root of the deviance."""
        # A mean below 0 is no fit even to a count of 0, so it costs as much as one as far above.
        deviance = 2 * (xp.abs(mean) - measured + measured * self._log_ratio(measured, mean, xp))
        return xp.sign(mean - measured) * xp.sqrt(xp.maximum(deviance, xp.finfo(deviance.dtype).tiny))

    def constant(self, measured: np.ndarray) -> np.ndarray:
        return 2 * (measured - special.xlogy(measured, measured) + special.gammaln(measured + 1))

    def _dispersion(self, mean: np.ndarray, shape: float) -> Any:
        """The variance over the mean."""
        return 1.0

    def working(self, sample: Sample, level: float, shape: float, *, stepping: bool = False) -> Working:
        slope = self.slope(sample.mean) / np.sqrt(self._dispersion(sample.mean, shape))
        return Working((sample.mean - sample.measured) * slope, slope)

    def interval(self, mean: np.ndarray, sd: np.ndarray, shape: float, share: float) -> np.ndarray:
        """From the gamma distribution of the same mean and variance, which whole counts round."""
        mean = np.maximum(mean, self.floor)
        scale = self._dispersion(mean, shape) * sd**2
        ends = np.array([[1 - share], [1 + share]]) / 2
        return self.stabilised(scale * special.gammaincinv(mean / scale, ends))


class NegativeBinomial(Poisson):
    """Counts whose variance is mean + mean²/k. The shape is k."""

    normal = False
    shape = Shape(0.01, 1e6, 10.0)

    def described(self, level: float, shape: float) -> dict[str, float]:
        return {"dispersion": shape}

    def _dispersion(self, mean: np.ndarray, shape: float) -> Any:
        return 1 + np.abs(mean) / shape

    def _squares(self, sample: Sample, shape: float) -> np.ndarray:
        """The deviance of each count, against a mean that equals it."""
        y, mean = sample.measured, np.abs(sample.mean)
        return 2 * (y * self._log_ratio(y, sample.mean) + (y + shape) * np.log1p((mean - y) / (y + shape)))

    def deviances(self, sample: Sample, level: float, shape: float) -> np.ndarray:
        y = sample.measured
        best = (
            special.gammaln(y + shape)
            - math.lgamma(shape)
            - y * np.log(y + shape)
            - shape * np.log1p(y / shape)
        )
        return self._squares(sample, shape) - 2 * (best + y)

    def standardised(self, sample: Sample, level: float, shape: float) -> np.ndarray:
        return np.sign(sample.residual) * np.sqrt(np.maximum(self._squares(sample, shape), 0))


FAMILIES: dict[str, type[Likelihood]] = {
    "normal": Likelihood,
    "log": LogNormal,
    "combined": Combined,
    "student": Student,
    "laplace": Laplace,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
}
"""By the name that a study gives."""
