"""The correction at the estimate, against each variable that its nets see.

It is only ever evaluated where the data lie. The curve is its local average there, and the band and the
suggested formulas are averaged in the same way. All are what a model adds to one and the same theory, that
with the reported estimates, so that they can be compared.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from greyscape.analysis.estimates import Estimate
from greyscape.analysis.exhibits import points, titles
from greyscape.analysis.exhibits.lists import at_random, compact
from greyscape.analysis.exhibits.suggestions import Terms, suggested
from greyscape.fitting.context import Context
from greyscape.model.structure import Model
from greyscape.model.terms import Trace, rms

MOST_PANELS, FRAMES, DRAWS, KNOTS = 12, 8, 40, 41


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
    moves = adaptation.moves(
        solution or estimate.chart.solution, adaptation.context.space.mean @ estimate.scaled
    )
    return points.terms(adaptation.model, trace, moves[None])[0, 1]


def _changes(estimate: Estimate, trace: Trace, rows: np.ndarray) -> Float[np.ndarray, "draws points ..."]:
    """How other noise in the data would have changed f_D, to first order. The belief is taken as given."""
    chart, context, base = estimate.chart, estimate.fit.context, at_estimate(estimate, trace)
    changes = []
    for draw in estimate.posterior.draws(DRAWS, np.random.default_rng(0)).T:
        other = chart.curvature.moved(draw / 1000, bounded=False)
        moved = trace._replace(correction=other.correction, scaled=other.scaled_in(context, rows))
        changes.append(1000 * (at_estimate(estimate, moved, other) - base))
    return np.array(changes)


class _Sample(NamedTuple):
    """Some of the fitted points, or of a field's cells."""

    variables: dict[str, Float[np.ndarray, " points"]]
    values: dict[str, Float[np.ndarray, " points"]]
    """f_D of each equation."""
    changes: dict[str, Float[np.ndarray, "draws points"]]
    """Empty with an encoder, whose errors say nothing of the noise."""
    formulas: dict[str, dict[str, Float[np.ndarray, " points"]]]
    """For each equation, what each suggestion would have f_D be."""


def _sample(estimate: Estimate, terms: Terms, at: dict[str, float]) -> _Sample:
    chart = estimate.chart
    objective = chart.adaptation.placed(chart.solution).objective
    model, rows = objective.model, objective.layout.rows[objective.points()]
    index = at_random(np.arange(len(rows)), FRAMES if model.equations.grid else points.POINTS)
    trace = chart.adaptation.trace(chart.solution).taken(index)
    space = estimate.fit.context.space
    own = chart.adaptation.moves(chart.solution, space.mean @ estimate.scaled)

    def move_to(values: dict[str, float]) -> Float[np.ndarray, " parameters"]:
        wanted = np.array([values.get(key, np.nan) for key in model.equations.parameters], float)
        return np.where(np.isnan(wanted), own, space.scaled(wanted) - space.mean @ chart.solution.scaled)

    (theory, added), (reported, _) = (
        points.terms(model, trace, move[None])[0] for move in (own, move_to(at))
    )
    values = np.moveaxis(added + (theory - reported), 1, 0).reshape(len(model.formulas), -1)
    formulas = {
        key: {text: (side - reported[:, k]).ravel() for text, side in sides.items()}
        for k, (key, sides) in enumerate(suggested(model, trace, terms, move_to).items())
    }
    variables = {key: column.ravel() for key, column in points.variables(model, trace).items()}
    kept = at_random(
        np.flatnonzero(np.isfinite(np.array([*values, *variables.values()])).all(0)), 2 * points.POINTS
    )
    changes: Any = np.moveaxis(_changes(estimate, trace, rows[index]), 2, 0) if estimate.fit.hybrid else []
    return _Sample(
        {key: column[kept] for key, column in variables.items()},
        dict(zip(model.formulas, values[:, kept], strict=True)),
        {key: own.reshape(DRAWS, -1)[:, kept] for key, own in zip(model.formulas, changes, strict=False)},
        {key: {text: side[kept] for text, side in sides.items()} for key, sides in formulas.items()},
    )


def _panel(context: Context, sample: _Sample, target: str, key: str) -> dict[str, Any]:
    x = sample.variables[key]
    knots, smooth = _smoother(x)
    curve, band = smooth @ sample.values[target], None
    if sample.changes:
        half = special.ndtri((1 + context.spec.analysis.level) / 2) * rms(sample.changes[target] @ smooth.T)
        band = compact([curve - half, curve + half])
    return {
        "equation": target,
        "variable": key,
        "titles": [titles.variable(context, key), titles.equation(context, target)],
        "x": compact(x, 4),
        "y": compact(sample.values[target], 4),
        "knots": compact(knots),
        "curve": compact(curve),
        "band": band,
        "formulas": {text: compact(smooth @ own) for text, own in sample.formulas[target].items()},
    }


def correction(estimate: Estimate, terms: Terms, at: dict[str, float]) -> dict[str, Any]:
    """`at` has the estimates that are not the belief's.

    Of too many panels, those stay whose curves vary most.
    """
    model, sample = estimate.chart.adaptation.model, _sample(estimate, terms, at)
    varying = [key for key, column in sample.variables.items() if len(column) and np.ptp(column)]
    panels, count = [], 0
    for target in model.corrected:
        keys = [key for key in _seen(model, target) if key in varying] or varying[:1]
        own = [_panel(estimate.fit.context, sample, target, key) for key in keys]
        ranks = np.argsort([-np.std(np.array(panel["curve"], float)) for panel in own])
        panels += [own[k] for k in sorted(ranks[: max(MOST_PANELS // len(model.corrected), 1)])]
        count += len(own)
    return {"panels": panels[:MOST_PANELS], "of": count}
