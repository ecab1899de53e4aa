"""The likelihood of a fitted model, and the criteria that compare models by it."""

from __future__ import annotations

from typing import Any

import numpy as np

from greyscape.fitting.posterior import Curvature, Posterior
from greyscape.fitting.unknowns import HEADS


def _unknowns(curvature: Curvature) -> float:
    """A head's weight counts by how much of it the data decide. Trained hidden layers cannot be counted."""
    (objective, solution), unknowns = curvature.fitted, curvature.unknowns
    count = float(curvature.linear.unknowns + objective.context.fits_level.sum())
    if not solution.correction:
        return count
    if solution.correction.trains:
        return np.nan
    axes = unknowns.whole({HEADS: np.eye(len(solution.correction.weights))})
    return count - solution.ridge * float(np.sum(Posterior(curvature).deviations(axes) ** 2))


def statistics(curvature: Curvature) -> dict[str, Any]:
    objective, solution = curvature.fitted
    context, count = objective.context, len(objective.observations.place)
    log_likelihood, unknowns = objective.log_likelihood(solution), _unknowns(curvature)
    levels = objective.noise_levels(objective.residuals(solution))
    names = zip(context.system.equations.measured, levels, context.fits_level, strict=True)
    return {
        "log_likelihood": log_likelihood,
        "aic": 2 * unknowns - 2 * log_likelihood,
        "bic": np.log(count) * unknowns - 2 * log_likelihood,
        "unknowns": unknowns if solution.correction else int(unknowns),
        "measurements": count,
        "noise": {name: {"sd": level} for name, level, fitted in names if fitted},
    }
