"""A forecast whose solver checks itself: other data or parameters may need finer steps than the fit did."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from greyscape.data.pieces import Pieces, sample
from greyscape.fitting.context import Context
from greyscape.fitting.forecast import Forecast, forecast
from greyscape.fitting.problem import Fitted, Problem, Solver
from greyscape.model.simulation import Trajectory

SHARE, DIGITS = 0.02, 1e-5
"""A finer solver may move a prediction by this share of the noise, and this share of its own size."""
CHECKED = 100_000
"""Of larger data, the solver is chosen on a sample of this many numbers."""


class Refined(NamedTuple):
    forecast: Forecast
    trajectory: Trajectory
    unsettled: Bool[np.ndarray, " rows"]
    """The rows that the finest solver still moved."""


def _finer(problem: Problem) -> list[Solver]:
    """None for a network trained on minibatches, which has learned its solver's steps with the dynamics."""
    solver, context = problem.solver, problem.context
    if not context.dynamic or {"deep", "module"} & set(problem.model.kinds):
        return []
    halvings = [solver._replace(level=solver.level + more) for more in range(1, 5)]
    if solver.method != "rk4" or context.data.grid:
        return halvings
    return [*halvings, *(solver._replace(method="stiff", level=level) for level in (3, 4))]


def refined(fitted: Fitted, context: Context, pieces: Pieces, warmup: int | None) -> Refined:
    """The forecast with the first solver that the next finer one agrees with."""
    own, unsettled = fitted.problem.context, np.zeros(len(context.series), bool)
    few = sample(pieces, CHECKED // context.width, np.random.default_rng(0))
    if len(few) < len(pieces):
        solver = refined(fitted, context, few, warmup).forecast.fitted.problem.solver
        ahead = forecast(
            Fitted(replace(fitted.problem, solver=solver), fitted.solution), context, pieces, warmup
        )
        return Refined(ahead, ahead.fitted.problem.simulate(ahead.fitted.solution), unsettled)
    # A net has taken up the solver's small errors along with the missing term.
    share, digits = (0.5, 1e-3) if fitted.problem.model.active else (SHARE, DIGITS)
    noise = np.median(own.data.sd[own.used], axis=0) * np.maximum(
        share * fitted.solution.noise, digits * own.scale
    )
    noise = noise.reshape(-1, *[1] * len(context.data.grid))

    def attempt(solver: Solver) -> tuple[Forecast, Trajectory]:
        ahead = forecast(
            Fitted(replace(fitted.problem, solver=solver), fitted.solution), context, pieces, warmup
        )
        return ahead, ahead.fitted.problem.simulate(ahead.fitted.solution)

    ahead, trajectory = attempt(fitted.problem.solver)
    for solver in _finer(fitted.problem):
        problem, solution = ahead.fitted
        finer = replace(problem, solver=solver).simulate(solution).comparable
        close = np.abs(finer - trajectory.comparable) <= noise + DIGITS * np.abs(finer)
        moved = ~close.reshape(*close.shape[:2], -1).all(axis=2) & (problem.layout.piece >= 0)
        unsettled = np.isin(np.arange(len(unsettled)), problem.layout.rows[moved])
        if not moved.any():
            break
        ahead, trajectory = attempt(solver)
    return Refined(ahead, trajectory, unsettled)
