"""The correction at the estimate, against each variable that its nets see.

It is only ever evaluated where the data lie. The curve is its local average there, and the band and the
suggested formulas are averaged in the same way, so that they can be compared.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from greyscape.analysis.estimates import Estimate
from greyscape.analysis.exhibits import points, titles
from greyscape.analysis.exhibits.lists import at_random, compact
from greyscape.model.parts import Model
from greyscape.model.terms import Trace
from greyscape.study.expressions import evaluate, functions
from greyscape.study.formulas import parse

MOST_PANELS, MOST_FORMULAS, FRAMES, DRAWS, KNOTS = 24, 3, 8, 40, 41


def _seen(model: Model, target: str) -> list[str]:
    """The time, states and inputs that the nets of this equation see, through definitions too."""
    eq = model.equations
    nets = [eq.nets[k] for k in model.active if k in model.reached[target]]
    names = {name for net in nets for arg in net.sees for name in arg.names()}
    for key, formula in reversed(eq.definitions):
        names |= formula.names() if key in names else set()
    return [key for key in (*eq.states, *eq.inputs, "t") if key in names]


def _smoother(x: Float[np.ndarray, " points"]) -> tuple[np.ndarray, Float[np.ndarray, "knots points"]]:
    """Knots among `x`, and the matrix that takes values at `x` to a local parabola's at each knot."""
    knots = np.unique(x[np.abs(x - np.linspace(x.min(), x.max(), KNOTS)[:, None]).argmin(axis=1)])
    gaps = x - knots[:, None]
    near = np.sort(np.abs(gaps), axis=1)[:, min(4, len(x) - 1)]
    z = gaps / np.maximum(near / 2, np.ptp(x) / 14)[:, None]
    roots = np.exp(-(z**2) / 4)
    return knots, np.linalg.pinv(roots[..., None] * z[..., None] ** np.arange(3), 1e-6)[:, 0] * roots


def at_estimate(estimate: Estimate, trace: Trace, solution: Any = None) -> Float[np.ndarray, "points ..."]:
    """f_D of every target at the trace's points, with the exact parameters at their estimates."""
    adaptation = estimate.chart.adaptation
    moves = adaptation.moves(solution or estimate.chart.solution, adaptation.context.mean @ estimate.unit)
    return points.terms(adaptation.model, trace, moves[None])[0, 1]


def _changes(estimate: Estimate, trace: Trace, rows: np.ndarray) -> Float[np.ndarray, "draws points ..."]:
    """How other noise in the data would have changed f_D, to first order. The belief is taken as given."""
    chart, context, base = estimate.chart, estimate.fit.context, at_estimate(estimate, trace)
    changes = []
    for draw in estimate.noise.posterior_draws(DRAWS, np.random.default_rng(0)).T:
        other = chart.curvature.moved(draw / 1000, bounded=False)
        moved = trace._replace(network=other.network, unit=other.unit[context.entries(rows)])
        changes.append(1000 * (at_estimate(estimate, moved, other) - base))
    return np.array(changes)


def correction(estimate: Estimate, terms: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """`terms` are the suggested formulas, by equation."""
    chart, context = estimate.chart, estimate.fit.context
    problem = chart.adaptation.fitted.problem
    model, rows = problem.model, problem.layout.rows[problem.points()]
    index = at_random(np.arange(len(rows)), FRAMES if context.data.grid else points.POINTS)
    trace = points.taken(chart.adaptation.trace(chart.solution), index)
    values = np.moveaxis(at_estimate(estimate, trace), 1, 0).reshape(len(model.formulas), -1)
    columns = {key: column.ravel() for key, column in points.variables(model, trace).items()}
    finite = np.isfinite([*values, *columns.values()]).all(axis=0)
    kept = at_random(np.flatnonzero(finite), 2 * points.POINTS)
    columns = {key: column[kept] for key, column in columns.items()}
    changes = None
    if "hybrid" in estimate.fit.parts:
        changes = np.moveaxis(_changes(estimate, trace, rows[index]), 2, 0)
        changes = changes.reshape(len(values), DRAWS, -1)[..., kept]
    factor = special.ndtri((1 + context.spec.analysis.level) / 2)
    varying = [key for key, column in columns.items() if len(column) and np.ptp(column)]
    wanted = [
        (target, key)
        for target in model.corrected
        for key in [key for key in _seen(model, target) if key in varying] or varying[:1]
    ]
    places = {key: compact(columns[key], 4) for key in varying}
    targets = list(model.formulas)
    heights = {target: compact(values[targets.index(target), kept], 4) for target in model.corrected}
    panels = []
    for target, key in wanted[:MOST_PANELS]:
        k, (knots, smooth) = targets.index(target), _smoother(columns[key])
        curve = smooth @ values[k, kept]
        half = None if changes is None else factor * np.sqrt(np.mean((changes[k] @ smooth.T) ** 2, axis=0))
        formulas = {
            term["formula"]: evaluate(parse(term["formula"]), columns, functions(np)) + 0 * columns[key]
            for term in terms.get(target, [])[:MOST_FORMULAS]
        }
        panels.append(
            {
                "equation": target,
                "variable": key,
                "titles": [titles.variable(context, key), titles.equation(context, target)],
                "x": places[key],
                "y": heights[target],
                "knots": compact(knots),
                "curve": compact(curve),
                "band": None if half is None else compact([curve - half, curve + half]),
                "formulas": {text: compact(smooth @ own) for text, own in formulas.items()},
            }
        )
    return {"panels": panels, "of": len(wanted)}
