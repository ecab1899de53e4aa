"""Frames of one series of a field: the data, each model's simulations of it, and the correction."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from greyscape.analysis.estimates import Estimate
from greyscape.analysis.exhibits import titles
from greyscape.analysis.exhibits.correction import FRAMES, at_estimate
from greyscape.analysis.exhibits.curves import chosen_series, models
from greyscape.analysis.exhibits.lists import compact
from greyscape.data.segments import evenly, whole_series
from greyscape.fitting.fit import Fit
from greyscape.fitting.forecast import forecast
from greyscape.model.equations import Point

MOST_FRAMES, MOST_FIELDS, MOST_NUMBERS, LONGEST = 16, 3, 200_000, 200


def _corrections(estimate: Estimate, points: Point, rows: np.ndarray) -> dict[str, np.ndarray]:
    """By corrected equation, at the points of these rows."""
    chart, model = estimate.chart, estimate.chart.adaptation.model
    trace = chart.adaptation.trace(chart.solution)._replace(
        points=points, scaled=chart.solution.scaled_in(estimate.fit.context, rows)
    )
    batches = np.resize(np.arange(len(rows)), (-(-len(rows) // FRAMES), FRAMES))
    values = np.concatenate([at_estimate(estimate, trace.taken(part)) for part in batches])[: len(rows)]
    return {name: values[:, k] for k, name in enumerate(model.formulas) if name in model.corrected}


def frames(fit: Fit, estimate: Estimate | None) -> dict[str, Any]:
    """Of a 3-D grid, the middle plane. Each model is simulated from the series' first frame."""
    context = fit.context
    data, eq = context.data, context.system.equations
    assert eq.grid
    series = int(chosen_series(fit, 1)[0])
    used = context.used & (context.series == series)
    segments = (
        context.segments(used).select(np.zeros(1, int)) if context.encodes else whole_series(data, used)
    )
    segments = replace(segments, stop=np.minimum(segments.stop, segments.first + LONGEST))
    slots = evenly(np.arange(segments.lengths[0]), MOST_FRAMES)
    rows, runs = segments.first[0] + slots, {}
    for key, part in models(fit).items():
        objective, solution = forecast(part, context, segments).fitted
        runs[key] = jax.tree.map(lambda array: array[0, slots], objective.simulate(solution))
    corrections = _corrections(estimate, runs["hybrid"].points, rows) if estimate else {}
    names, sizes = eq.measured[:MOST_FIELDS], data.grid[-2:]
    side = int((MOST_NUMBERS / 5 / len(names) / len(rows)) ** (1 / len(sizes)))
    cells = [slice(0, size, -(-size // min(side, 400))) for size in sizes]

    def shown(array: np.ndarray) -> list[Any]:
        plane = array[:, data.grid[0] // 2] if len(data.grid) == 3 else array
        return compact(plane[:, *cells], 4)

    fields = {}
    for k, name in enumerate(names):
        panels = {"data": data.measured[rows, k]} | {key: run.predicted[:, k] for key, run in runs.items()}
        panels["residual"] = panels["data"] - panels.get("hybrid", panels["theory"])
        if name in corrections:
            panels["correction"] = corrections[name]
        fields[name] = {key: shown(array) for key, array in panels.items()}
    return {
        "series": titles.series(context, series),
        "held": bool(fit.held[rows].any()),
        "times": compact(data.time[rows] + data.origin[series]),
        "axes": [compact(np.r_[cut] * step) for cut, step in zip(cells, eq.grid.spacing[-2:], strict=True)],
        "dimensions": len(data.grid),
        "fields": fields,
        "equations": {name: titles.equation(context, name) for name in names},
    }
