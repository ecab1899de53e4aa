"""Prediction bands, to first order: the noise, and what noise did to the fit and to each series' start."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy import special

from greyscape.analysis.noise import Noise
from greyscape.fitting.adaptation import Curvature
from greyscape.fitting.context import Context
from greyscape.fitting.forecast import Forecast, carried, forecast, to_predict
from greyscape.fitting.problem import Fitted, Problem

_ROWS = 50_000
"""About how many rows are linearised at a time."""


def _start_draws(
    ahead: Forecast, changes: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """How the starts follow changes of the other unknowns, and the noise of the rows that they come from."""
    problem, solution = ahead.fitted
    entries, draws = len(solution.unit), changes.shape[1]
    result = np.zeros((len(problem.pieces), problem.count, draws))
    if len(warms := np.flatnonzero(ahead.warm.lengths > 0)):
        warming = problem.on(ahead.warm.select(warms))
        unknowns = warming.pack(solution)
        moved = np.r_[changes[:entries], np.zeros((warming.first_head - entries, draws)), changes[entries:]]
        effect = warming.linearise(unknowns, solution, np.ones(len(unknowns), bool)).apply(moved)
        effect -= sizes[warming.residuals.name, None] * rng.normal(size=effect.shape)
        starts = warming.linearise(unknowns, solution, warming.free(len(unknowns), False, False))
        followed = -starts.inverse(0.0)(starts.pull(effect))[entries : warming.first_head]
        result[warms] = followed.reshape(len(warms), problem.count, draws)
    return result


def _deviations(problem: Problem, ahead: Forecast, changes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The standard deviation of each prediction, in units of the noise, for `problem` on every row."""
    solution, pieces = ahead.fitted.solution, problem.pieces
    entries, result = len(solution.unit), np.zeros((len(pieces.used), len(solution.noise)))
    chunk = np.cumsum(pieces.lengths) // _ROWS
    for index in np.split(np.arange(len(pieces)), np.flatnonzero(np.diff(chunk)) + 1):
        part = problem.on(pieces.select(index))
        unknowns, residuals = part.pack(solution), part.residuals
        moved = np.r_[changes[:entries], starts[index].reshape(-1, changes.shape[1]), changes[entries:]]
        if len(residuals.row):
            effects = part.linearise(unknowns, solution, np.ones(len(unknowns), bool)).apply(moved)
            result[residuals.row, residuals.name] = np.sqrt(np.mean(effects**2, axis=1))
    return result


def around(
    values: Float[np.ndarray, "rows measured"], fitted: Fitted, context: Context, warmup: int | None
) -> Float[np.ndarray, "2 rows measured"]:
    """The band of `fitted` for these data, centred on `values`."""
    problem, solution = fitted
    noise, rng, source = Noise(Curvature(fitted)), np.random.default_rng(0), problem.context
    draws = noise.posterior_draws(int(np.clip(4e6 // max(len(values), len(noise.sizes)), 32, 400)), rng)
    own = draws[: len(solution.unit)]
    units = np.array([carried(replace(solution, unit=draw), source, context).unit for draw in own.T]).T
    # A group that the fit has not seen may differ from the common value as much as those that it has.
    for k, labels in enumerate(context.labels):
        new = np.flatnonzero(context.owner == k)[
            [label not in source.labels[k] for label in labels or source.labels[k][:1]] or [False]
        ]
        units[new] += solution.unit[source.owner == k].std() * rng.normal(size=(len(new), units.shape[1]))
    changes, sizes = np.r_[units, draws[problem.first_head :]], noise.levels
    ahead = forecast(fitted, context, to_predict(context), warmup)
    starts = _start_draws(ahead, changes, sizes, rng)
    measured = np.where(np.isfinite(context.data.measured), context.data.measured, np.nan_to_num(values))
    sd = np.where(np.isfinite(context.data.sd), context.data.sd, np.median(source.data.sd, axis=0))
    filled = replace(context, data=replace(context.data, measured=measured, sd=sd))
    everywhere = ahead.fitted.problem.on(replace(ahead.fitted.problem.pieces, used=filled.used), filled)
    half = np.hypot(_deviations(everywhere, ahead, changes, starts), sizes) * solution.noise * sd
    half *= special.stdtrit(noise.freedom, (1 + context.spec.analysis.level) / 2)
    signed = np.stack([-half, half])
    return np.where(problem.model.log, values * np.exp(signed), values + signed)
