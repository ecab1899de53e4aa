"""All of a regularizer's minima, along the directions that the loss leaves open."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis.chart import Chart
from greyscape.analysis.surface import Surface
from greyscape.analysis.valleys import APART, Minimum, explore
from greyscape.fitting import thresholds
from greyscape.model.runtime import spread_points

CHEAP = 2e4
"""Operations for a value, up to which a surface needs no table."""
AFFORDABLE = 1e6
"""The same times the squared number of directions, up to which it is searched itself if it has none."""
REACH = 0.3
"""How far from a refit its quadratic model is searched, in units of the ranges."""

Height = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A regularizer's values at rows of a chart's coordinates, and of the parameters there."""


def _starts(chart: Chart, value: Height, count: int) -> np.ndarray:
    """The chart's origin, the best of many spread points, and some of those whatever their value."""
    size = chart.directions.shape[1]
    x = (spread_points(16 * count, len(chart.scaled), 0.31) - chart.scaled) @ chart.directions
    best = np.argsort(value(x, chart.adaptation.context.space.inside(chart.scaled_points(x))), kind="stable")[
        : count // 2
    ]
    return np.r_[np.zeros((1, size)), x[best], x[:count]]


def _modelled(surface: Surface, chart: Chart) -> Height:
    model = chart.model(surface)
    return lambda x, scaled_points: surface.value(model(x), scaled_points)


def _refined(surface: Surface, origin: Chart, x: np.ndarray) -> Minimum | None:
    """Follow quadratic models of the means downhill, with a true refit at each step."""
    objective, here = origin.adaptation.fitted.objective, 0 * x[None]

    def loss(chart: Chart) -> float:
        solution = chart.solution
        return objective.scored(solution, tolerance=1.0).loss if chart.refits.any() else 0.0

    def height(chart: Chart) -> float:
        return float(surface.value(chart.means(surface.function, here), chart.scaled[None])[0])

    chart, lowest, limit = origin, np.inf, loss(origin) + 10 + 0.002 * len(objective.observations.place)
    model = None
    for _ in range(10):
        # The first step may go uphill, toward another minimum than the nearest.
        trial, reach = chart.moved(x), np.abs(x).max()
        if loss(trial) <= limit and (value := height(trial)) <= lowest:
            chart, lowest, model, reach = trial, value, None, 3 * max(reach, 5 * APART)
        else:
            lowest, reach = min(lowest, height(chart)), reach / 4
        model = model or _modelled(surface, chart)
        if not (nearby := explore(chart, model, here, max(reach, 1e-4))):
            return None
        if np.abs(x := nearby[0][0]).max() < 2e-4:
            break
    assert model
    loose = (explore(chart, model, here, 0.05) or nearby)[0][1].loose
    final = chart if chart.refits.any() else chart.moved(x)
    return Minimum(final, height(final), loose, final.scaled[None])


def find_minima(surface: Surface, directions: Float[np.ndarray, "parameters d"]) -> list[Minimum]:
    """Lowest first. With no direction left open, the one "minimum" is the best fit."""
    adaptation, size, context = surface.adaptation, directions.shape[1], surface.adaptation.context
    chart = Chart(adaptation, directions, adaptation.fitted.solution, context.space.inside(adaptation.centre))
    if not size:
        scaled_points = chart.scaled[None]
        return [
            Minimum(chart, float(surface(scaled_points)[0]), np.zeros(len(chart.scaled), bool), scaled_points)
        ]

    def search(height: Height) -> list[tuple[np.ndarray, Minimum]]:
        return explore(
            chart, height, _starts(chart, height, min(8 * size, 24)), REACH if chart.refits.any() else np.inf
        )

    table = None if chart.refits.any() or surface.cost <= CHEAP else surface.table
    if table:
        candidates = search(lambda _, scaled_points: surface.value(table(scaled_points), scaled_points))
    elif not chart.refits.any() and surface.cost * size**2 <= AFFORDABLE:
        return [minimum for _, minimum in search(lambda _, scaled_points: surface(scaled_points))]
    else:
        candidates = search(_modelled(surface, chart))
    # A model's valley is believed only at the level 0 that `corr` reaches. Anything else is checked.
    floor = 1e-6 * abs(surface(chart.scaled[None])[0])
    valleys = [
        rough
        for _, rough in candidates
        if rough.loose.any() and size > 1 and (table or abs(rough.value) <= floor)
    ]
    starts = [x for x, rough in candidates if not any(rough is valley for valley in valleys)]
    if chart.refits.any():  # Far from its refit, a model says little.
        starts = [x for x in starts if np.abs(x).max() < 0.99 * REACH] or [np.zeros(size)] * (not valleys)
    minima: list[Minimum] = []
    for minimum in (*valleys[:2], *(_refined(surface, chart, x) for x in starts[:4])):
        if minimum and all(
            context.space.gap(minimum.chart.scaled, m.chart.scaled).max() > 5 * APART for m in minima
        ):
            minima.append(minimum)
    if not minima and np.isfinite(value := float(surface(chart.scaled[None])[0])):
        # Every refit blew up on the way, so the regularizer has decided nothing.
        loose = np.abs(directions).max(axis=1) > thresholds.MOVES
        return [Minimum(chart, value, loose, chart.scaled[None])]
    return sorted(minima, key=lambda minimum: minimum.value)


def undecided(surface: Surface, minima: list[Minimum]) -> Bool[np.ndarray, " parameters"]:
    """The parameters that the lowest minima disagree on, along a valley or between equally low points."""
    context, best = surface.adaptation.context, minima[0]
    loose = best.loose.copy()
    for other in minima[1:]:
        ridge = surface((best.chart.scaled + other.chart.scaled)[None] / 2)[0] - best.value
        if other.value - best.value <= 1e-3 * abs(ridge):
            loose |= other.loose | (context.space.gap(other.chart.scaled, best.chart.scaled) > APART)
    return loose
