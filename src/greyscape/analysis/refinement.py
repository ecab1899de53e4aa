"""A forecast whose solver checks itself: other data or parameters may need finer steps than the fit did."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from greyscape.data.segments import Segments, sample
from greyscape.fitting.context import Context
from greyscape.fitting.forecast import Forecast, Warmup, forecast
from greyscape.fitting.objective import Fitted
from greyscape.model.predictors import Simulation
from greyscape.model.simulation import Trajectory

SHARE, DIGITS = 0.02, 1e-5
"""A prediction is not accurate if a finer solver moves it by this share of the noise, and of its size."""
SHARE_WITH_NETS, DIGITS_WITH_NETS = 0.5, 1e-3
"""The same for a hybrid, whose net has taken up the solver's small errors along with the missing term."""
FINER_LEVELS = 4
"""Tried beyond the fit's own: RK4's error then is 65,000 times smaller."""
STIFF_LEVELS = (3, 4)
"""Tried after RK4's. Their tolerances, 1e-7 and 1e-8, are well below `DIGITS`."""


class Refined(NamedTuple):
    forecast: Forecast
    trajectory: Trajectory
    unsettled: Bool[np.ndarray, " rows"]
    """The rows that the finest solver still moved, or that come after more switches than it can follow."""


def _finer(fitted: Fitted) -> list[Simulation]:
    """None for a network trained on minibatches, which has learned its solver's steps with the dynamics."""
    solver, context = fitted.objective.predictor, fitted.objective.context
    if not context.dynamic or (fitted.solution.correction and fitted.solution.correction.trains):
        return []
    halvings = [solver._replace(level=solver.level + more) for more in range(1, FINER_LEVELS + 1)]
    if solver.method != "rk4" or context.data.grid:
        return halvings
    return [*halvings, *(solver._replace(method="stiff", level=level) for level in STIFF_LEVELS)]


def _with_unresolved(ahead: Forecast, trajectory: Trajectory, unsettled: np.ndarray) -> Refined:
    if trajectory.unresolved is not None:
        layout = ahead.fitted.objective.layout
        rows = layout.rows[trajectory.unresolved & (layout.segment >= 0)]
        unsettled = unsettled | np.isin(np.arange(len(unsettled)), rows)
    return Refined(ahead, trajectory, unsettled)


def refined(fitted: Fitted, context: Context, segments: Segments, warmup: Warmup | None) -> Refined:
    """The forecast with the first solver that the next finer one agrees with."""
    own, unsettled = fitted.objective.context, np.zeros(len(context.series), bool)
    few = sample(segments, own.plan.checked_sample // context.width, np.random.default_rng(0))
    if len(few) < len(segments):
        checked = refined(fitted, context, few, warmup)
        solver = checked.forecast.fitted.objective.predictor
        # What the finest solver still moved in a sample is a doubt on all the rest.
        unsettled = (
            ~np.isin(np.arange(len(unsettled)), few.rows()[0]) & checked.unsettled.any() | checked.unsettled
        )
        ahead = forecast(
            Fitted(replace(fitted.objective, predictor=solver), fitted.solution), context, segments, warmup
        )
        return _with_unresolved(ahead, ahead.fitted.objective.simulate(ahead.fitted.solution), unsettled)
    share, digits = (SHARE_WITH_NETS, DIGITS_WITH_NETS) if fitted.objective.model.active else (SHARE, DIGITS)
    noise = np.median(own.data.sd[own.used], axis=0) * np.maximum(
        share * fitted.solution.noise, digits * own.scale
    )
    spread = np.median(own.data.sd[own.used], axis=0) * own.scale
    noise, spread = (part.reshape(-1, *[1] * len(context.data.grid)) for part in (noise, spread))

    def attempt(solver: Simulation) -> tuple[Forecast, Trajectory]:
        ahead = forecast(
            Fitted(replace(fitted.objective, predictor=solver), fitted.solution), context, segments, warmup
        )
        return ahead, ahead.fitted.objective.simulate(ahead.fitted.solution)

    ahead, trajectory = attempt(fitted.objective.predictor)
    for solver in _finer(ahead.fitted):
        objective, solution = ahead.fitted
        closer = (stricter := replace(objective, predictor=solver)).simulate(solution)
        finer = own.stabilised(closer.predicted, 2)
        change = np.abs(finer - own.stabilised(trajectory.predicted, 2))
        moved, short = (
            ~(change <= allowed).reshape(*change.shape[:2], -1).all(axis=2) & (objective.layout.segment >= 0)
            for allowed in (
                noise + DIGITS * np.abs(finer),
                own.plan.predicted_share * (spread + np.abs(finer) / 10),
            )
        )
        unsettled = np.isin(np.arange(len(unsettled)), objective.layout.rows[moved])
        if moved.any():
            ahead, trajectory = attempt(solver)
        elif short.any() and solver.method == objective.predictor.method:
            # Digits beyond the noise are worth finer steps, but neither another method nor another warm-up.
            ahead, trajectory = ahead._replace(fitted=Fitted(stricter, solution)), closer
        else:
            break
    return _with_unresolved(ahead, trajectory, unsettled)
