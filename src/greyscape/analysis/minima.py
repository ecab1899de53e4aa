"""All of a regularizer's minima, along the directions that the loss leaves open; and points from valleys."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis.descent import Quadratic, descend
from greyscape.analysis.surface import Surface
from greyscape.fitting.adaptation import Adaptation, Curvature
from greyscape.fitting.context import Context
from greyscape.fitting.marquardt import Marquardt
from greyscape.fitting.problem import Fitted, Solution
from greyscape.model.runtime import spread_points

CHEAP = 3e5
"""Up to this many operations a value, a surface is searched itself, and not through quadratic models."""
APART = 2e-3
"""In units of the ranges: points nearer than this are the same minimum."""
STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Chart:
    """Coordinates along the absorbed directions, around one adapted fit."""

    adaptation: Adaptation
    directions: Float[np.ndarray, "parameters d"]
    solution: Solution
    unit: Float[np.ndarray, " parameters"]

    @cached_property
    def refits(self) -> Bool[np.ndarray, " d"]:
        return np.asarray(self.directions[~self.adaptation.shifted].any(axis=0))

    @property
    def hold(self) -> np.ndarray:
        return self.directions.T[self.refits]

    @cached_property
    def curvature(self) -> Curvature:
        fitted = self.adaptation.fitted
        return (
            self.adaptation.curvature
            if self.solution is fitted.solution
            else Curvature(Fitted(fitted.problem, self.solution))
        )

    @cached_property
    def response(self) -> Float[np.ndarray, "unknowns refits"]:
        return self.curvature.responses(self.hold)

    @cached_property
    def tangents(self) -> Float[np.ndarray, "parameters d"]:
        """How θ moves with each coordinate, once the directions that the loss decides have followed."""
        tangents = self.directions.copy()
        if self.refits.any():
            tangents[:, self.refits] = ~self.adaptation.shifted[:, None] * (
                self.curvature.common @ self.response
            )
        return tangents

    def units(self, x: np.ndarray) -> np.ndarray:
        return self.unit + x @ self.tangents.T

    def near(self, x: Float[np.ndarray, " d"]) -> Solution:
        """The adapted fit to first order."""
        change = x[self.refits]
        return self.curvature.moved(self.response @ change, bounded=False) if change.any() else self.solution

    def means(self, function: Any, x: Float[np.ndarray, "rows d"]) -> np.ndarray:
        if not self.refits.any():
            return self.adaptation.at(function, self.solution, self.units(x))
        return np.concatenate(
            [self.adaptation.at(function, self.near(row), self.units(row[None])) for row in x]
        )

    def model(self, surface: Surface) -> Quadratic:
        closed = (
            surface.closed_form
            if self.solution is self.adaptation.fitted.solution and not self.refits.any()
            else None
        )
        means = (lambda x: closed(self.units(x))) if closed else (lambda x: self.means(surface.function, x))
        return Quadratic.around(means, self.directions.shape[1], STEP)

    def moved(self, x: Float[np.ndarray, " d"]) -> Chart:
        """The chart around a true refit there."""
        adaptation, unit, solution = (
            self.adaptation,
            self.adaptation.context.inside(self.units(x)),
            self.solution,
        )
        if x[self.refits].any():
            solution = self.curvature.refit(
                self.hold, self.response, x[self.refits], max(adaptation.steps, 2)
            )
            unit = np.where(adaptation.shifted, unit, adaptation.context.mean @ solution.unit)
        return replace(self, solution=solution, unit=unit)


class Minimum(NamedTuple):
    chart: Chart
    value: float
    loose: Bool[np.ndarray, " parameters"]
    """The parameters that vary along its valley. An isolated minimum has none."""
    valley: Float[np.ndarray, "points parameters"]


def gap(context: Context, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(np.where(context.periodic, (a - b + 0.5) % 1 - 0.5, a - b))


def _explore(
    chart: Chart,
    value: Callable[[np.ndarray, np.ndarray], np.ndarray],
    starts: np.ndarray,
    reach: float = np.inf,
) -> list[tuple[np.ndarray, Minimum]]:
    """The minima of `value(x, units)` that these starts lead to, each with its coordinates."""
    context, size = chart.adaptation.context, starts.shape[1]
    spans = np.sum(chart.tangents**2, axis=0)

    def confined(x: np.ndarray) -> np.ndarray:
        x = np.clip(x, -reach, reach)
        for _ in range(3 if chart.refits.any() else 1):
            units = chart.units(x)
            x = x + np.where(context.periodic, 0, np.clip(units, 0, 1) - units) @ chart.tangents / spans
        return x

    def plain(x: np.ndarray) -> np.ndarray:
        rows = x.reshape(-1, size)
        return value(rows, context.inside(chart.units(rows))).reshape(x.shape[:-1])

    nudges = min(0.02, reach / 2) * np.r_[np.eye(size), -np.eye(size)]
    typical = np.nan_to_num(
        np.abs(plain(confined(starts[0] + nudges)) - plain(confined(starts[:1]))).max(), posinf=0
    )

    def walled(x: np.ndarray, _: np.ndarray) -> np.ndarray:
        inner = confined(x)
        return plain(inner) + 100 * typical * np.sum((x - inner) ** 2, axis=-1)

    ends = confined(descend(walled, starts)[0])
    values, kept = plain(ends), []
    units = context.inside(chart.units(ends))
    for k in np.argsort(values, kind="stable"):
        if np.isfinite(values[k]) and all(
            gap(context, units[k], units[other]).max() > APART for other in kept
        ):
            kept.append(k)
    found: list[tuple[np.ndarray, Minimum]] = []
    while kept and len(found) < 8:
        k = kept.pop(0)
        # From a minimum that is a point, every small push leads back. In a valley, some lead elsewhere.
        pushed = confined(ends[k] + nudges)
        rise = np.nan_to_num(np.abs(plain(pushed) - values[k]).max(), posinf=0)
        back = confined(descend(walled, pushed)[0])
        after, level = plain(back), 1e-5 * rise + 1e-11 * abs(values[k])
        loose = (gap(context, context.inside(chart.units(back)), units[k]) > APART)[
            after <= values[k] + level
        ].any(axis=0)
        if loose.any() and after.min() < values[k] - 1e-2 * rise:
            # It was no minimum, only a place where the descent had stalled.
            ends[k], values[k] = back[after.argmin()], after.min()
            units[k] = context.inside(chart.units(ends[k]))
            if all(
                gap(context, units[k], m.chart.unit).max() > APART and values[k] < m.value - level
                for _, m in found
            ):
                kept.insert(0, k)
            continue
        members = [k] + [other for other in kept if loose.any() and values[other] <= values[k] + 100 * level]
        loose = loose | (gap(context, units[members], units[k]) > APART).any(axis=0)
        kept = [other for other in kept if other not in members]
        found.append(
            (ends[k], Minimum(replace(chart, unit=units[k]), float(values[k]), loose, units[members]))
        )
    found.sort(key=lambda item: item[1].value)
    # A higher point that only a range's edge holds up is no minimum of the regularizer itself.
    edge = [
        ((np.abs(m.chart.unit - 0.5) > 0.5 - 1e-6) & ~context.periodic & chart.directions.any(axis=1)).any()
        for _, m in found
    ]
    return [
        item
        for k, item in enumerate(found)
        if not edge[k] or item[1].value <= found[0][1].value + 1e-6 * typical
    ]


def _starts(chart: Chart, value: Callable[[np.ndarray, np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """The chart's origin, the best of many spread points, and some of those whatever their value."""
    size = chart.directions.shape[1]
    x = (spread_points(16 * count, len(chart.unit), 0.31) - chart.unit) @ chart.directions
    best = np.argsort(value(x, chart.adaptation.context.inside(chart.units(x))), kind="stable")[: count // 2]
    return np.r_[np.zeros((1, size)), x[best], x[:count]]


def _refined(surface: Surface, origin: Chart, x: np.ndarray) -> Minimum | None:
    """Follow quadratic models of the means downhill, with a true refit at each step."""
    problem, optimiser = origin.adaptation.fitted.problem, Marquardt()

    def loss(chart: Chart) -> float:
        return (
            optimiser.loss(problem, problem.pack(chart.solution), chart.solution)[0]
            if origin.refits.any()
            else 0.0
        )

    def height(chart: Chart) -> float:
        return float(surface.value(chart.means(surface.function, 0 * x[None]), chart.unit[None])[0])

    chart, lowest, limit, found = origin, height(origin), loss(origin) + 10, None
    for attempt in range(10):
        trial = chart.moved(x)
        reach = max(np.abs(x).max(), 5 * APART)
        # The first step may go uphill, toward another minimum than the nearest.
        if loss(trial) <= limit + 0.002 * len(problem.residuals.place) and (
            (value := height(trial)) <= lowest or not attempt
        ):
            chart, lowest, found, reach = trial, value, None, 3 * reach
        else:
            reach = np.abs(x).max() / 4
        if found is None:
            model = chart.model(surface)
        if not (
            nearby := _explore(
                chart, lambda x, u, model=model: surface.value(model(x), u), 0 * x[None], max(reach, 1e-4)
            )
        ):  # type: ignore[misc]
            break
        x, found = nearby[0]
        if np.abs(x).max() < 2e-4:
            break
    if found is None:
        return None
    model = chart.model(surface) if found.chart.solution is not chart.solution else model
    loose = next(
        (m.loose for _, m in _explore(chart, lambda x, u: surface.value(model(x), u), 0 * x[None], 0.05)),
        found.loose,
    )
    final = chart.moved(x) if not chart.refits.any() else chart
    return Minimum(final, height(final), loose, final.unit[None])


def find_minima(surface: Surface, directions: Float[np.ndarray, "parameters d"]) -> list[Minimum]:
    """Lowest first. With no direction left open, the one "minimum" is the best fit."""
    adaptation, size = surface.adaptation, directions.shape[1]
    chart = Chart(
        adaptation, directions, adaptation.fitted.solution, adaptation.context.inside(adaptation.centre)
    )
    if not size:
        return [
            Minimum(
                chart, float(surface(chart.unit[None])[0]), np.zeros(len(chart.unit), bool), chart.unit[None]
            )
        ]
    count = min(8 * size, 24)
    if not chart.refits.any() and surface.cost <= CHEAP:
        return [
            minimum
            for _, minimum in _explore(
                chart, lambda _, u: surface(u), _starts(chart, lambda _, u: surface(u), count)
            )
        ]
    model = chart.model(surface)

    def value(x: np.ndarray, units: np.ndarray) -> np.ndarray:
        return surface.value(model(x), units)

    minima: list[Minimum] = []
    for x, rough in _explore(
        chart, value, _starts(chart, value, count), 0.3 if chart.refits.any() else np.inf
    )[:3]:
        minimum = rough if rough.loose.any() and size > 1 else _refined(surface, chart, x)
        if minimum and all(
            gap(adaptation.context, minimum.chart.unit, m.chart.unit).max() > 5 * APART for m in minima
        ):
            minima.append(minimum)
    return sorted(minima, key=lambda minimum: minimum.value)


def undecided(surface: Surface, minima: list[Minimum]) -> Bool[np.ndarray, " parameters"]:
    """The parameters that the lowest minima disagree on, along a valley or between equally low points."""
    context, best = surface.adaptation.context, minima[0]
    loose = best.loose.copy()
    for other in minima[1:]:
        ridge = surface((best.chart.unit + other.chart.unit)[None] / 2)[0] - best.value
        if other.value - best.value <= 1e-3 * abs(ridge):
            loose |= other.loose | (gap(context, other.chart.unit, best.chart.unit) > APART)
    return loose
