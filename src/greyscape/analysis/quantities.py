"""The numbers that are reported, as functions of a problem's unknowns: entries, starts and derived values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from greyscape.fitting.context import Context
from greyscape.fitting.problem import Fitted
from greyscape.study.expressions import evaluate, functions

HalfWidths = Callable[[np.ndarray], np.ndarray]
"""From derivatives by the unknowns, of shape (unknowns, k), to the half-widths of k intervals."""

_AT_ONCE = 256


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

    def within(self, low: np.ndarray, high: np.ndarray) -> Range:
        return Range(self.estimate, np.maximum(self.low, low), np.minimum(self.high, high))


def entry_names(context: Context) -> list[str]:
    """A per-series parameter is listed as `ka[LABEL]`."""
    return [
        f"{parameter.name}[{label}]" if labels else parameter.name
        for parameter, labels in zip(context.system.parameters, context.labels, strict=True)
        for label in labels or [""]
    ]


def entry_bounds(context: Context) -> Float[np.ndarray, "2 entries"]:
    ends = np.array(
        [[p.low, p.high] if not p.periodic else [-np.inf, np.inf] for p in context.system.parameters]
    )
    return ends[context.owner].T


def axis_widths(half_widths: HalfWidths, size: int, index: np.ndarray) -> np.ndarray:
    """Half-widths of some of the `size` unknowns themselves."""
    parts = [index[begin : begin + _AT_ONCE] for begin in range(0, len(index), _AT_ONCE)]
    return np.concatenate(
        [[], *(half_widths((np.arange(size)[:, None] == part).astype(float)) for part in parts)]
    )


def entries(context: Context, unit: np.ndarray, half: np.ndarray) -> Range:
    """The interval is symmetric in the range's own scale, so that of a log parameter stays positive."""
    half = np.minimum(half, np.where(context.periodic[context.owner], 0.5, 2.0))
    return Range(*(context.values(place, context.owner) for place in (unit, unit - half, unit + half)))


def starts(fitted: Fitted, half_widths: HalfWidths) -> dict[str, dict[str, Any]]:
    """The estimated starts of the series."""
    problem, solution = fitted
    context, first, unknowns = problem.context, problem.pieces.first, problem.pack(solution)
    opening = first == context.data.offsets[context.series[first]]
    piece, state = np.nonzero(~problem.layout.given[:, : problem.count] & opening[:, None])
    index = len(solution.unit) + piece * problem.count + state
    half = axis_widths(half_widths, len(unknowns), index)
    found, labels = (
        Range(unknowns[index], unknowns[index] - half, unknowns[index] + half),
        context.data.labels,
    )
    return {
        problem.model.equations.states[s]
        + (f"[{labels[context.series[first[p]]]}]" if labels[1:] else ""): found.entry(k)
        for k, (p, s) in enumerate(zip(piece, state, strict=True))
    }


def derived(context: Context, unit: np.ndarray, size: int) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Names, values and derivatives by the unknowns. One that uses a parameter with `per` has groups too."""
    system, table = context.system, functions(np)
    definitions = [(key, formula) for key, formula in system.equations.definitions if key in system.derived]
    rows = (
        np.unique(
            context.entries(context.data.offsets[:-1] if context.dynamic else np.arange(len(context.series))),
            axis=0,
        )
        if definitions
        else np.zeros((0, len(context.labels)), int)
    )

    def values(units: np.ndarray) -> np.ndarray:
        known = context.known(units)
        for key, formula in definitions:
            known[key] = evaluate(formula, known, table) + 0 * units[..., 0]
        return np.array([known[key] for key, _ in definitions]).reshape(len(definitions), *units.shape[:-1])

    step = 1e-6 * np.eye(len(context.labels))[:, None]
    centre, slopes = values(unit[rows]), (values(unit[rows] + step) - values(unit[rows] - step)) / 2e-6
    labels = [label for labels in context.labels for label in labels or [""]]
    found: dict[str, tuple[float, np.ndarray]] = {}
    for (key, _), value, slope in zip(definitions, centre, slopes, strict=True):
        used = np.flatnonzero(np.abs(slope).sum(axis=1) != 0)
        for row, own in enumerate(rows):
            label = ", ".join(dict.fromkeys(labels[entry] for entry in own[used] if labels[entry]))
            found.setdefault(
                f"{key}[{label}]" if label else key, (value[row], np.bincount(own, slope[:, row], size))
            )
    gradients = np.array([gradient for _, gradient in found.values()]).reshape(-1, size).T
    return list(found), np.array([value for value, _ in found.values()]), np.nan_to_num(gradients)
