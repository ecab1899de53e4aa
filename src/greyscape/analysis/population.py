"""What the results say of a population: each spread, and each group's own values."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from greyscape.fitting.effects import Conditional
from greyscape.fitting.objective import Fitted
from greyscape.fitting.space import Space


def on_all_rows(fitted: Fitted) -> Fitted:
    """With the effects of the groups that a sample left out."""
    (objective, solution), context = fitted, fitted.objective.context
    if (objective.clusters.members >= 0).sum() == len(context.population.owner):
        return fitted
    whole = objective.on(context.segments(context.used))
    return Fitted(whole, whole.scored(solution))


def _interval(variance: float, error: float, count: int, level: float) -> np.ndarray:
    """The groups' own estimates scatter by the variance and by their noise, and that sum is about χ².

    This is exact where all groups are measured alike, and it may reach 0.
    """
    total = max(error * np.sqrt(count / 2), variance)
    ends = total * count / special.chdtri(max(count - 1, 1), np.array([1 - level, 1 + level]) / 2)
    return np.maximum(ends - (total - variance), 0)


def spreads(fitted: Fitted) -> dict[str, dict[str, Any]]:
    """For each parameter that varies. A spread is an sd on the parameter's scale."""
    context, population = fitted.objective.context, fitted.objective.context.population
    if not population:
        return {}
    here = Conditional(*fitted)
    marginal, clusters, found = here.marginal, here.marginal.clusters, {}
    errors = marginal.variance_errors(here.name, here.by_name(context.fits_level))
    counts = np.diag(clusters.pooled(np.ones_like(marginal.posterior)))
    squares = clusters.pooled(marginal.effects[:, :, None] * marginal.effects[:, None])
    # A correlation that is not fitted is that which the groups' values show, allowing for their errors.
    shown = np.where(
        population.free, marginal.covariance * counts, squares + clusters.pooled(marginal.own_posterior)
    )
    correlations = shown / np.sqrt(np.outer(np.diag(shown), np.diag(shown)))
    for k in np.flatnonzero(~population.is_code):
        own, span = population.members[k], context.space.span[population.varying[k]]
        variance, same = marginal.covariance[k, k], population.grouping == population.grouping[k]
        ends = _interval(variance, errors[k], int(counts[k]), context.spec.analysis.level)
        found[own.name] = {
            "varies": own.varies,
            "groups": len(population.labels[k]),
            "scale": "log" if own.log else "linear",
            "spread": {"estimate": span * np.sqrt(variance), "interval": span * np.sqrt(ends)},
            "shrinkage": max(1 - np.sqrt(squares[k, k] / counts[k] / variance), 0.0),
            "correlations": {
                population.members[j].name: correlations[k, j] for j in np.flatnonzero(same) if j != k
            },
            "correlated": own.correlated,
        }
    return found


def own_values(fitted: Fitted) -> dict[str, dict[str, Any]]:
    """Of each group, as `CL[LABEL]`."""
    context, population = fitted.objective.context, fitted.objective.context.population
    if not population:
        return {}
    here = Conditional(*on_all_rows(fitted))
    clusters, which = here.marginal.clusters, np.array(population.varying)[population.owner]
    spread = np.diag(here.effects.covariance)[population.owner]
    variance = clusters.scattered(np.einsum("cii->ci", here.marginal.own_posterior))
    variance = np.where(variance > 0, variance, spread)
    # As far as a value leans on the typical one, it shares that one's error.
    variance += (
        (variance / spread) ** 2
        * spread
        / np.bincount(population.owner, 1 - variance / spread).clip(1)[population.owner]
    )
    half = special.ndtri((1 + context.spec.analysis.level) / 2) * np.sqrt(variance)
    space = Space(replace(context.system, parameters=population.parameters), context.data.groups)
    typical = np.r_[context.space.mean @ here.solution.scaled, [0.5] * population.codes]
    scaled = typical[which] + here.effects.values
    values, low, high = (space.values(scaled + side * half, which) for side in (0, -1, 1))
    return {
        key: {"estimate": values[k], "interval": [low[k], high[k]]} for k, key in enumerate(population.names)
    }


def described(fitted: Fitted) -> dict[str, Any]:
    return {"spreads": spreads(fitted), "values": own_values(fitted)}
