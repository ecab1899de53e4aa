"""The likelihood of a fitted model, and the criteria that compare models by it."""

from typing import Any

import numpy as np

from greyscape.fitting.objective import Fitted
from greyscape.fitting.posterior import Curvature, Posterior
from greyscape.fitting.unknowns import HEADS, SHAKES


def _unknowns(curvature: Curvature) -> float:
    """A head's weight counts by how much of it the data decide. Trained hidden layers cannot be counted."""
    (objective, solution), unknowns = curvature.fitted, curvature.unknowns
    context = objective.context
    count = float(curvature.linear.unknowns + (context.free_level & ~context.models_sd).sum())
    count += sum(own.shape is not None for own in context.likelihoods) + context.population.unknowns
    if not solution.correction:
        return count
    if solution.correction.trains:
        return np.nan
    axes = unknowns.whole({HEADS: np.eye(len(solution.correction.weights))})
    return count - solution.ridge * float(np.sum(Posterior(curvature).deviations(axes) ** 2))


def _noise(fitted: Fitted) -> dict[str, dict[str, float]]:
    """What was fitted of each measured name's own noise."""
    objective, solution = fitted
    context, names = objective.context, objective.context.system.equations.measured
    levels = (
        np.sqrt(solution.shakes[-len(names) :])
        if context.system.equations.process and solution.shakes is not None
        else solution.noise
    )
    found = {}
    for name, likelihood, level, shape, free in zip(
        names, context.likelihoods, levels, objective.shapes(solution), context.free_level, strict=True
    ):
        described = likelihood.described(level, shape)
        found[name] = {key: value for key, value in described.items() if free or key not in ("sd", "scale")}
    return {name: own for name, own in found.items() if own}


def _process(curvature: Curvature) -> dict[str, Any]:
    """The size of each state's process noise, if the study has any."""
    eq, unknowns = curvature.fitted.objective.model.equations, curvature.unknowns
    if not eq.process:
        return {}
    variances, fitted = unknowns.blocks[SHAKES].value, unknowns.blocks[SHAKES].fitted
    half = Posterior(curvature).half_widths(unknowns.whole({SHAKES: np.diag(1.0 * fitted)}))
    sizes = np.sqrt(np.maximum(variances[:, None] + half[:, None] * np.array([0, -1, 1]), 0))
    return {
        "process": {
            eq.states[k]: {"estimate": own[0], "interval": own[1:]}
            for k, own in zip(eq.process.states, sizes, strict=False)
        }
    }


def statistics(curvature: Curvature) -> dict[str, Any]:
    objective, solution = curvature.fitted
    count = len(objective.observations.place)
    log_likelihood, unknowns = objective.log_likelihood(solution), _unknowns(curvature)
    return _process(curvature) | {
        "log_likelihood": log_likelihood,
        "aic": 2 * unknowns - 2 * log_likelihood,
        "bic": np.log(count) * unknowns - 2 * log_likelihood,
        "unknowns": unknowns if solution.correction else int(unknowns),
        "measurements": count,
        "noise": _noise(Fitted(objective, objective.with_noise(solution))),
    }
