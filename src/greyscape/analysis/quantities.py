"""The numbers that are reported, as functions of a problem's unknowns: entries, starts and derived values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from greyscape.data.segments import measured_rows
from greyscape.fitting.context import Context
from greyscape.fitting.posterior import Curvature, Posterior
from greyscape.fitting.space import Space
from greyscape.fitting.unknowns import PARAMETERS, STARTS
from greyscape.model.runtime import spread_points
from greyscape.study.expressions import evaluate, functions

HalfWidths = Callable[[np.ndarray], np.ndarray]
"""From derivatives by the unknowns, of shape (unknowns, k), to the half-widths of k intervals."""

_AT_ONCE, _PROBES, _WIDEST = 256, 256, 1e12


class Range(NamedTuple):
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def entry(self, index: int) -> dict[str, Any]:
        return {"estimate": self.estimate[index], "interval": self.pair(index)}

    def pair(self, index: int) -> list[float] | None:
        return (
            [self.low[index], self.high[index]]
            if np.isfinite([self.low[index], self.high[index]]).all()
            else None
        )

    def natural(self, space: Space) -> Range:
        """From scaled entries to the parameters' own units."""
        return Range(*(space.values(end, space.owner) for end in self))

    def within(self, space: Space) -> Range:
        return Range(
            self.estimate, np.maximum(self.low, space.ranges[0]), np.minimum(self.high, space.ranges[1])
        )


def _each(function: HalfWidths, size: int, index: np.ndarray) -> np.ndarray:
    """`function` of some of the `size` unknowns themselves."""
    parts = [index[begin : begin + _AT_ONCE] for begin in range(0, len(index), _AT_ONCE)]
    return np.concatenate(
        [[], *(function((np.arange(size)[:, None] == part).astype(float)) for part in parts)]
    )


def each_entry(function: HalfWidths, curvature: Curvature) -> Float[np.ndarray, " entries"]:
    return _each(function, curvature.unknowns.size, curvature.unknowns.index(PARAMETERS))


def starts(curvature: Curvature, half_widths: HalfWidths) -> dict[str, dict[str, Any]]:
    """The estimated starts of the series."""
    objective, unknowns = curvature.fitted.objective, curvature.unknowns
    context, first, labels = objective.context, objective.segments.first, objective.context.data.labels
    earlier = np.r_[0, np.cumsum(measured_rows(context.data))]
    opening = earlier[first] == earlier[context.data.offsets[context.series[first]]]
    segment, state = np.nonzero(objective.layout.estimated & opening[:, None])
    index = unknowns.index(STARTS)[segment, state]
    values, half = unknowns.vector[index], _each(half_widths, unknowns.size, index)
    found = Range(values, values - half, values + half)
    return {
        objective.model.equations.states[s]
        + (f"[{labels[context.series[first[p]]]}]" if labels[1:] else ""): found.entry(k)
        for k, (p, s) in enumerate(zip(segment, state, strict=True))
    }


class Derived(NamedTuple):
    names: list[str]
    values: Float[np.ndarray, " k"]
    slopes: Float[np.ndarray, "entries k"]
    signed: Bool[np.ndarray, " k"]
    """Whether it has the same sign all over the parameters' ranges."""

    def around(self, half: Float[np.ndarray, " k"]) -> Range:
        """Even in the logarithm of a value that cannot change its sign."""
        logs = np.minimum(half / np.abs(self.values), np.log(_WIDEST)) * np.sign(self.values)
        ends = (
            np.where(self.signed, self.values * np.exp(side * logs), self.values + side * half)
            for side in (-1, 1)
        )
        return Range(self.values, *ends)


def derived(context: Context, scaled: np.ndarray) -> Derived:
    """One that uses a parameter with `per` has groups too."""
    system, table = context.system, functions(np)
    definitions = [(key, formula) for key, formula in system.equations.definitions if key in system.derived]
    firsts = context.data.offsets[:-1] if context.dynamic else np.arange(len(context.series))
    rows = np.unique(context.space.entries(firsts), axis=0)

    def values(scaled_points: np.ndarray) -> np.ndarray:
        known = context.space.known(scaled_points)
        for key, formula in definitions:
            known[key] = evaluate(formula, known, table) + 0 * scaled_points.sum(axis=-1)
        return np.array([known[key] for key, _ in definitions]).reshape(
            len(definitions), *scaled_points.shape[:-1]
        )

    step = 1e-6 * np.eye(context.space.count)[:, None]
    centre, slopes = values(scaled[rows]), (values(scaled[rows] + step) - values(scaled[rows] - step)) / 2e-6
    labels = [label for labels in context.space.labels for label in labels or [""]]
    probed = np.sign(values(np.r_[spread_points(_PROBES, context.space.count), scaled[rows]]))
    found: dict[str, tuple[Any, ...]] = {}
    for (key, _), value, slope, signs in zip(definitions, centre, slopes, probed, strict=True):
        used, signed = np.flatnonzero(np.abs(slope).sum(axis=1) != 0), abs(np.nanmean(signs)) == 1
        for row, own in enumerate(rows):
            label = ", ".join(dict.fromkeys(labels[entry] for entry in own[used] if labels[entry]))
            gradient = np.nan_to_num(np.bincount(own, slope[:, row], len(scaled)))
            found.setdefault(f"{key}[{label}]" if label else key, (value[row], gradient, signed))
    numbers, gradients, signs = map(np.array, zip(*found.values(), strict=True))
    return Derived(list(found), numbers, gradients.T, signs)


def correlations(posterior: Posterior, gradients: np.ndarray) -> dict[str, dict[str, float]]:
    """Between the parameters' common values, which have these derivatives."""
    names = posterior.curvature.fitted.objective.context.system.equations.parameters
    factor = posterior.factor(gradients)[0]
    factor /= np.linalg.norm(factor, axis=0)
    return dict(zip(names, (dict(zip(names, row, strict=True)) for row in factor.T @ factor), strict=True))
