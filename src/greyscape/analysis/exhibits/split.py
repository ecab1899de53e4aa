"""How one fit splits into theory and correction, at many values of the parameters.

The splits are nearly combinations of a few shapes: of two more than there are parameters, if the theory is
linear in them. So each is kept as its weights on those shapes, and a page can hold thousands.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from greyscape.analysis.exhibits import points, titles
from greyscape.analysis.exhibits.lists import compact
from greyscape.data.segments import evenly
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.context import Context

MOST_POINTS, MOST_EQUATIONS, MOST_WEIGHTS = 160, 4, 150_000
CLOSE, USABLE = 1e-4, 1e-2
"""Errors, as shares of a split's largest value: what the shapes aim for, and beyond which it is dropped."""


def _one_series(context: Context, rows: np.ndarray) -> tuple[np.ndarray, str]:
    """Places among `rows` of the first series' rows, each once and in order, and that series' title."""
    unique, index = np.unique(rows, return_index=True)
    if not context.dynamic and not context.data.groups:
        return index, ""
    first = context.series[unique[0]]
    return index[context.series[unique] == first], titles.series(context, first)


def _view(adaptation: Adaptation) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray], dict[str, Any]]:
    """Which of the trace's points to show, a function that lays their terms along a line, and its axis."""
    objective = adaptation.placed(adaptation.fitted.solution).objective
    context, grid = objective.context, objective.model.equations.grid
    index, label = _one_series(context, objective.layout.rows[objective.points()])
    index = evenly(index, MOST_POINTS)
    trace = adaptation.trace(adaptation.fitted.solution)
    values = points.variables(objective.model, trace.taken(index))
    if grid:
        middle, shape = len(index) // 2, context.data.grid
        cells = evenly(np.arange(shape[-1]), MOST_POINTS)
        line = (..., *(size // 2 for size in shape[:-1]), cells)
        axis: dict[str, Any] = {
            "x": compact(cells * grid.spacing[-1]),
            "title": "position, through the middle of the grid" if shape[1:] else "position",
            "time": float(values["t"][middle].flat[0]),
        }
        return index[[middle]], lambda terms: terms[:, :, 0][line], axis | {"series": label}
    varying = ["t"] if context.dynamic else [key for key, column in values.items() if np.ptp(column)]
    axis = {"x": None, "title": "the hybrid's value"}
    if len(varying) == 1:
        order = np.argsort(values[varying[0]], kind="stable")
        index = index[order]
        axis = {"x": compact(values[varying[0]][order]), "title": titles.variable(context, varying[0])}
    return index, lambda terms: terms.swapaxes(2, 3), axis | {"series": label}


def _factored(table: Float[np.ndarray, "splits numbers"]) -> tuple[list[Any], np.ndarray]:
    """Each row's weights, or None if it cannot be had, and the shapes that they multiply."""
    usable = (np.abs(table) < 1e100).all(axis=1)
    table = np.where(usable[:, None], table, 0.0)
    sizes = np.abs(table).max(axis=1, keepdims=True) + 1e-300
    scaled = table / sizes
    shapes = np.linalg.eigh(scaled.T @ scaled)[1].T[::-1]
    weights = scaled @ shapes.T
    left = np.sqrt(np.cumsum(weights[:, ::-1] ** 2, axis=1)[:, ::-1].max(axis=0))
    rank = int(np.clip(np.sum(left > CLOSE), 1, max(MOST_WEIGHTS // max(table.shape), 1)))
    usable &= np.abs(weights[:, :rank] @ shapes[:rank] - scaled).max(axis=1) <= USABLE
    rows = compact(weights[:, :rank] * sizes, 6)
    return [row if good else None for row, good in zip(rows, usable, strict=True)], shapes[:rank]


def splits(adaptation: Adaptation, scaled_points: Float[np.ndarray, "splits parameters"]) -> dict[str, Any]:
    """Split `k` of an equation is `weights[k]` times its `theory`, and the same times its `correction`."""
    model, context = adaptation.model, adaptation.context
    index, lay, axis = _view(adaptation)
    names = model.corrected[:MOST_EQUATIONS]
    targets = [list(model.formulas).index(name) for name in names]
    group = np.unique(scaled_points * ~adaptation.shifted, axis=0, return_inverse=True)[1].ravel()
    parts = []
    for members in (scaled_points[group == g] for g in range(group.max() + 1)):
        solution = adaptation.solution(members[0])
        trace = adaptation.trace(solution).taken(index)
        parts.append(lay(points.terms(model, trace, adaptation.moves(solution, members)))[:, :, targets])
    table = np.concatenate(parts)[np.argsort(np.argsort(group, kind="stable"))]
    scales = np.abs(np.nan_to_num(table[0], posinf=0, neginf=0)).max(axis=(0, 2))[:, None]
    scales[scales == 0] = 1.0
    weights, shapes = _factored((table / scales).reshape(len(table), -1))
    shapes = shapes.reshape(-1, *table.shape[1:]) * scales
    return axis | {
        "weights": weights,
        "equations": [
            {
                "name": name,
                "title": titles.equation(context, name),
                "theory": compact(shapes[:, 0, k], 6),
                "correction": compact(shapes[:, 1, k], 6),
            }
            for k, name in enumerate(names)
        ],
    }
