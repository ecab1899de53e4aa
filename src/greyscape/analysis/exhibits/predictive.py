"""The visual predictive check: percentiles of the data, beside those of data simulated from the population.

Each value is first brought to the typical prediction of its bin, as Bergstrand and others (2011) do, so that
series with other doses and covariates can be pooled.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from greyscape.analysis.exhibits import titles
from greyscape.analysis.exhibits.lists import compact
from greyscape.analysis.missing import smaller
from greyscape.fitting.objective import Fitted

PERCENTILES = (10, 50, 90)
REPLICATES, MOST_NUMBERS = 100, 4000
MOST_BINS, LEAST_IN_A_BIN = 8, 20
SHARES = (np.arange(10) + 0.5) / 10
"""Of the noise's intervals, whose twenty ends stand for its distribution."""


def _with_effects(fitted: Fitted, values: Float[np.ndarray, " effects"]) -> Fitted:
    objective, solution = fitted
    assert solution.effects
    return Fitted(objective, replace(solution, effects=solution.effects._replace(values=values)))


def _measured(fitted: Fitted, rng: np.random.Generator) -> Float[np.ndarray, " residuals"]:
    """New measurements of the same rows."""
    (objective, solution), found = fitted, []
    for (own, sample, level, shape), noise in zip(
        objective.compared(solution), objective.context.system.noise, strict=True
    ):
        ends = np.concatenate(
            [own.interval(sample.mean, level / sample.weight, shape, share) for share in SHARES]
        )
        drawn = ends[rng.integers(len(ends), size=ends.shape[1]), np.arange(ends.shape[1])]
        found.append(own.unstabilised(drawn).clip(noise.below, noise.above))
    return objective.observations.joined(found)


def _across(fitted: Fitted) -> tuple[str, Float[np.ndarray, " residuals"]]:
    """The time, or else the input that has the most values."""
    context, rows = fitted.objective.context, fitted.objective.observations.row
    data = context.data
    options = {"t": data.time + data.origin[context.series]}
    options |= (
        {} if context.dynamic else dict(zip(context.system.equations.inputs, data.inputs.T, strict=True))
    )
    key = max(options, key=lambda key: len(np.unique(options[key])))
    return titles.variable(context, key), options[key][rows]


def _panel(
    x: np.ndarray, values: Float[np.ndarray, "sets n"], typical: np.ndarray, level: float
) -> dict[str, Any]:
    """The first set is the data."""
    count = int(np.clip(len(x) // LEAST_IN_A_BIN, 1, MOST_BINS))
    bins = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
    middles, found = [], []
    for own in (bins == k for k in np.unique(bins)):
        middle = np.median(typical[own])
        values[:, own] = (
            values[:, own] * middle / typical[own]
            if typical[own].min() > middle / 100 > 0
            else values[:, own] + middle - typical[own]
        )
        middles.append(np.median(x[own]))
        found.append(np.nanpercentile(values[:, own], PERCENTILES, axis=1))
    percentiles = np.stack(found, axis=-1)
    bands = np.nanquantile(percentiles[:, 1:], [(1 - level) / 2, (1 + level) / 2], axis=1)
    return {
        "x": compact(x),
        "y": compact(values[0]),
        "middles": compact(middles),
        "observed": compact(percentiles[:, 0]),
        "bands": compact(bands.swapaxes(0, 1)),
    }


def predictive_check(fitted: Fitted) -> list[dict[str, Any]]:
    """A panel for each measured name. There is none for a field, nor for a filter, which heeds the data."""
    context, effects, rng = fitted.objective.context, fitted.solution.effects, np.random.default_rng(0)
    if not effects or context.data.grid or context.system.equations.process:
        return []
    fitted = Fitted(smaller(fitted.objective, MOST_NUMBERS), fitted.solution)
    observations, (objective, typical) = (
        fitted.objective.observations,
        _with_effects(fitted, 0 * effects.values),
    )
    drawn = context.population.drawn(effects.covariance, REPLICATES, rng)
    values = np.array(
        [observations.measured, *(_measured(_with_effects(fitted, own), rng) for own in drawn.T)]
    )
    (title, x), means, level = _across(fitted), objective.means(typical), context.spec.analysis.level
    return [
        {"name": name, "title": titles.variable(context, name), "x_title": title}
        | _panel(x[own.index], values[:, own.index].copy(), means[own.index], level)
        for name, own in zip(context.system.equations.measured, observations.names, strict=True)
        if len(own.measured)
    ]
