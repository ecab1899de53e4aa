"""The measurements that an objective counts, and their likelihood given what a model expects."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from greyscape.model.caching import once
from greyscape.model.likelihoods import Likelihood, Sample

NEWTON_STEPS, LONGEST_STEP, NUDGE, SETTLED = 30, 1.5, 1e-3, 1e-7
"""Of the fit of a level and a shape, in their logarithms; and a gain in −2 log likelihood that ends it."""
HALVINGS = 8


class Expected(NamedTuple):
    """What a model says of each measurement."""

    mean: Float[np.ndarray, " residuals"]
    spread: Float[np.ndarray, " residuals"] | None = None
    """The sd, over any that is declared, where a formula or a filter gives one."""


class Name(NamedTuple):
    """The measurements of one name."""

    likelihood: Likelihood
    index: Any
    measured: np.ndarray
    weight: np.ndarray
    side: np.ndarray | None
    modelled: bool
    """Whether the model gives their sd. Its geometric mean then stands as the level."""

    @property
    def exact(self) -> Any:
        """An index of those that are not censored."""
        return slice(None) if self.side is None else self.side == 0

    def compared(self, expected: Expected) -> tuple[Sample, float | None]:
        """And the level, if the model gives it."""
        mean, weight, level = expected.mean[self.index], self.weight, None
        if self.modelled and expected.spread is not None and len(mean):
            spread = expected.spread[self.index]
            level = float(np.exp(np.mean(np.log(spread[self.exact] if len(spread[self.exact]) else spread))))
            weight = weight * level / spread
        return Sample(
            self.measured, mean, weight, weight * self.likelihood.residual(self.measured, mean), self.side
        ), level

    def misses(self, mean: np.ndarray) -> np.ndarray:
        """The residuals, whatever the noise's level. A censored value is met by any beyond its limit."""
        residual = self.weight * self.likelihood.residual(self.measured, mean[self.index])
        return residual if self.side is None else np.where(self.side * residual > 0, 0.0, residual)


@dataclass(frozen=True, eq=False)
class Observations:
    """One entry for each measurement, with successive measurements of the same thing side by side."""

    place: Int[np.ndarray, " residuals"]
    """In the flattened predictions."""
    row: Int[np.ndarray, " residuals"]
    segment: Int[np.ndarray, " residuals"]
    name: Int[np.ndarray, " residuals"]
    follows: Bool[np.ndarray, " residuals"]
    """Whether the entry before is the same thing's previous measurement."""
    measured: Float[np.ndarray, " residuals"]
    weight: Float[np.ndarray, " residuals"]
    """One over the known sd, or 1."""
    side: Int[np.ndarray, " residuals"]
    """As `Dataset.censored`."""
    likelihoods: tuple[Likelihood, ...]
    modelled: Bool[np.ndarray, " measured"]

    @once
    def counts(self) -> Int[np.ndarray, " measured"]:
        return np.bincount(self.name, minlength=len(self.likelihoods))

    @once
    def exact_counts(self) -> Int[np.ndarray, " measured"]:
        return np.bincount(self.name[self.side == 0], minlength=len(self.likelihoods))

    @once
    def names(self) -> list[Name]:
        found = []
        for k, (likelihood, modelled) in enumerate(zip(self.likelihoods, self.modelled, strict=True)):
            own: Any = np.flatnonzero(self.name == k) if len(self.likelihoods) > 1 else slice(None)
            side = self.side[own].astype(float) if self.side[own].any() else None
            found.append(Name(likelihood, own, self.measured[own], self.weight[own], side, modelled))
        return found

    def joined(self, parts: Iterable[Any]) -> Float[np.ndarray, " residuals"]:
        """From an array for each name."""
        result = np.empty(len(self.name))
        for name, part in zip(self.names, parts, strict=True):
            result[name.index] = part
        return result

    def misses(self, mean: np.ndarray) -> Float[np.ndarray, " residuals"]:
        """Over any known sd."""
        return self.joined(name.misses(mean) for name in self.names)

    def constant(self) -> float:
        """The part of −2 log likelihood that no unknown changes."""
        each = self.joined(name.likelihood.constant(name.measured) for name in self.names)
        return float(np.sum((each - 2 * np.log(self.weight))[self.side == 0]))

    def squares(self, values: np.ndarray) -> Float[np.ndarray, " measured"]:
        return np.bincount(self.name, values**2, len(self.likelihoods))

    def autocorrelation(self, values: np.ndarray) -> float:
        """The correlation of successive values, of shape (residuals, ...), as a mean over any columns."""
        later = np.flatnonzero(self.follows)
        lagged = np.sum(values[later] * values[later - 1], axis=0)
        paired = np.sum(values[later] ** 2 + values[later - 1] ** 2, axis=0) / 2
        return float(np.mean(lagged / (paired + 1e-300)))


def most_likely(
    likelihood: Likelihood,
    sample: Sample,
    level: float,
    shape: float,
    least: float | None,
    fitted_share: float = 0.0,
) -> tuple[float, float]:
    """The level and the shape, from these. `least` bounds the level, which stays as it is without one."""
    if likelihood.normal and sample.side is None:
        return level if least is None else max(np.sqrt(np.mean(sample.residual**2)), least), shape
    shapes = likelihood.shapes(fitted_share) or (shape, shape, shape)
    bounds = np.log(
        [[level if least is None else least, shapes[0]], [level if least is None else np.inf, shapes[1]]]
    )
    fresh = np.median(np.abs(sample.residual)) + (least or 0), shapes[2]

    def deviance(logs: np.ndarray) -> float:
        return likelihood.deviance(sample, *np.exp(logs))

    found = np.exp(
        _newton(
            deviance,
            min((np.log(own).clip(*bounds) for own in ((level, shape), fresh)), key=deviance),
            bounds,
        )
    )
    return found[0], found[1]


def _newton(function: Callable[[np.ndarray], float], x: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """For one or two unknowns.

    It runs at every trial of a fit, where SciPy's overhead would outweigh the model.
    """
    value, axes = function(x), NUDGE * np.eye(len(x))[bounds[0] < bounds[1]]
    for _ in range(NEWTON_STEPS if np.isfinite(value) and len(axes) else 0):
        up, down = (np.array([function(x + side * axis) for axis in axes]) for side in (1, -1))
        gradient, hessian = (up - down) / 2, np.diag(up + down - 2 * value)
        if len(axes) == 2:
            hessian[0, 1] = hessian[1, 0] = function(x + axes.sum(axis=0)) - up.sum() + value
        free = (np.abs(np.clip(x - gradient @ axes, *bounds) - x) @ axes.T > 0) & np.isfinite(hessian).all()
        curvatures, turns = np.linalg.eigh(hessian[np.ix_(free, free)])
        step = -turns @ (turns.T @ gradient[free] / (np.abs(curvatures) + 1e-300)) @ axes[free]
        step /= max(np.abs(step).max() / LONGEST_STEP, 1)
        trials = (np.clip(x + step / 2**k, *bounds) for k in range(HALVINGS))
        x, lower = next(((own, found) for own in trials if (found := function(own)) <= value), (x, value))
        value, gain = lower, value - lower
        if gain < SETTLED:
            break
    return x
