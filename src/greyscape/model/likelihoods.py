"""How a measurement scatters around the model's value. A family is one class, and one key of `FAMILIES`.

With r the family's residual, s the row's known sd (else 1) and σ the noise level (1 unless it is fitted),

    −2 log p(y) = (r/(sσ))² + 2 log(sσ) + constant(y).

Fisher scoring is then Gauss–Newton on the working residuals, so one optimiser serves every family.
`xp` is NumPy or `jax.numpy`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

FLOOR_SHARE = 1e-3
"""A positive family's floor, as a share of the least positive measurement: far below all that was seen."""


@dataclass(frozen=True)
class Likelihood:
    """Normal noise of one unknown level. The other families change what they must."""

    floor: Any = 0.0
    """Below this mean a positive family continues as a line, so a trial that dips under 0 is led back."""
    fits_level: ClassVar[bool] = True

    @classmethod
    def of(cls, measured: np.ndarray) -> Likelihood:
        positive = measured[measured > 0]
        return cls(FLOOR_SHARE * float(positive.min()) if positive.size else np.finfo(float).tiny)

    def stabilised(self, value: Any, xp: Any = np) -> Any:
        """The value on the scale on which the noise is equally large everywhere."""
        return value

    def unstabilised(self, value: np.ndarray) -> np.ndarray:
        return value

    def slope(self, mean: np.ndarray) -> np.ndarray:
        """Of `stabilised`. Its square is the Fisher information on the mean."""
        return np.ones_like(mean)

    def residual(self, measured: Any, mean: Any, xp: Any = np) -> Any:
        """The signed root of the deviance."""
        return self.stabilised(mean, xp) - self.stabilised(measured, xp)

    def working_residual(self, measured: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Times `slope`, this is half the deviance's derivative by the mean."""
        return self.residual(measured, mean)

    def constant(self, measured: np.ndarray) -> np.ndarray:
        return np.log(2 * np.pi / self.slope(measured) ** 2)


class KnownNormal(Likelihood):
    """Normal noise whose sd the study declares."""

    fits_level = False


class LogNormal(Likelihood):
    """Noise in proportion to the signal."""

    def stabilised(self, value: Any, xp: Any = np) -> Any:
        return xp.log(xp.maximum(value, self.floor)) + xp.minimum(value / self.floor - 1, 0)

    def unstabilised(self, value: np.ndarray) -> np.ndarray:
        return np.exp(value)

    def slope(self, mean: np.ndarray) -> np.ndarray:
        return 1 / np.maximum(mean, self.floor)


class Poisson(Likelihood):
    """Counts, whose variance is their mean."""

    fits_level = False

    def stabilised(self, value: Any, xp: Any = np) -> Any:
        return 2 * xp.sqrt(xp.maximum(value, 0))

    def unstabilised(self, value: np.ndarray) -> np.ndarray:
        return np.maximum(value, 0) ** 2 / 4

    def slope(self, mean: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(mean), self.floor) ** -0.5

    def residual(self, measured: Any, mean: Any, xp: Any = np) -> Any:
        # A mean below 0 is no fit even to a count of 0, so it costs as much as one as far above.
        log_ratio = xp.log(xp.maximum(measured, 1)) - LogNormal(self.floor).stabilised(mean, xp)
        deviance = 2 * (xp.abs(mean) - measured + measured * log_ratio)
        return xp.sign(mean - measured) * xp.sqrt(xp.maximum(deviance, xp.finfo(deviance.dtype).tiny))

    def working_residual(self, measured: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return (mean - measured) * self.slope(mean)

    def constant(self, measured: np.ndarray) -> np.ndarray:
        from scipy import special

        return 2 * (measured - special.xlogy(measured, measured) + special.gammaln(measured + 1))


FAMILIES: dict[str, type[Likelihood]] = {
    "level": Likelihood,
    "known": KnownNormal,
    "log": LogNormal,
    "poisson": Poisson,
}
"""By the key in `System.noise`."""
