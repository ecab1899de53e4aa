"""The hybrid by second-order steps: set the heads' ridge by the evidence, then relax it."""

from dataclasses import replace
from typing import Any

import numpy as np

from greyscape.fitting import accuracy, shooting, thresholds
from greyscape.fitting.directions import absorbed_directions
from greyscape.fitting.evidence import best_ridge
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.solution import Solution, Status
from greyscape.fitting.unknowns import PARAMETERS

TOLERANCE, TOLERANCE_SHARE = 0.02, 2e-5
"""Of the loss, and for each residual: a seventh of a standard error, or what no plot would show."""
STEPS, LAST_STEPS, SETTLING_ROUNDS = 6, 24, 4
"""Between two choices of the ridge; under the relaxed one; and how often more are taken if it goes on
improving."""
ROUNDS = 8
"""Of choosing the ridge and fitting in turn. Short segments, which only lead the way, get half."""
SAME_NOISE, SAME_RIDGE = 0.1, 1.0
"""Changes in their logarithms that are too small for another round to matter."""
RELAXED, RELAXATION, RELAXING_FACTOR, RELAXING_FROM = 1.0, 10.0, 100.0, 1e4
"""A ridge of 1 lets the correction be as large as the theory. It falls at least tenfold, in strides."""
SOLVER_SHARE = 0.1
"""Of the residuals, that the solver's error may be."""
FINER = 2
"""Levels by which the solver is refined for a second attempt. RK4's error then falls 256-fold."""
FAR_BELOW = 10
"""A fit whose squared error is this many times below the exact needs no other ridge."""


def _optimiser(objective: Objective, steps: int, **options: Any) -> Marquardt:
    tolerance = max(TOLERANCE, TOLERANCE_SHARE * len(objective.observations.place))
    return Marquardt(objective.context.plan.steps(steps), tolerance, **options)


def tune(objective: Objective, solution: Solution, rounds: int, *, parameters: bool = True) -> Solution:
    """Fit under the ridge and noise levels that the evidence favours, found in turn with the fit itself."""
    context, residuals = objective.context, objective.residuals(solution)
    if not np.isfinite(residuals).all():
        return replace(solution, loss=np.inf, status=Status.NOT_FINITE)
    if not np.isfinite(solution.loss):
        solution = objective.with_noise(solution)
    optimiser = _optimiser(objective, STEPS, fixed={PARAMETERS: not parameters})
    for _ in range(rounds):
        before = solution
        ridge, unknowns = best_ridge(objective, solution)
        solution = objective.solve(replace(solution, ridge=ridge), optimiser)
        solution = objective.with_noise(solution, unknowns)
        ridge_change = abs(np.log(ridge) - np.log(max(before.ridge, np.finfo(float).tiny)))
        ridge_change *= context.plan.effort**2
        if np.abs(np.log(solution.noise / before.noise)).max() < SAME_NOISE and ridge_change < SAME_RIDGE:
            break
        if np.all(solution.noise**2 < thresholds.EXACT / FAR_BELOW * context.scale**2):
            break
    return solution


def correct(objective: Objective, start: Solution, *, parameters: bool = True) -> Fitted:
    """Fit the nets from `start`. The result is on shorter segments if the whole ones cannot be followed."""
    *short, _ = shooting.stages(objective) if objective.context.all_fixed else [objective]
    start = replace(start, loss=np.inf)

    def fit(stage: Objective, solution: Solution, rounds: int) -> Fitted:
        return Fitted(stage, tune(stage, solution, rounds, parameters=parameters))

    if not short:
        objective.prepare(start)
        return fit(objective, start, ROUNDS)
    # A theory that fits badly is far from the data, so short segments start from the measurements.
    measured = replace(start, states=objective.context.kind.shown_states(start.states))
    short[0].prepare(measured)
    kept = first = fit(short[0], measured, ROUNDS // 2)
    for stage in (*short[1:], objective):
        joined = fit(stage, kept.solution, ROUNDS if stage is objective else 1)
        if shooting.lost(joined, first):
            break
        kept = joined
    if kept.objective is objective and kept.error() <= objective.error(start):
        return kept
    direct = fit(objective, start, ROUNDS)
    return kept if shooting.lost(direct, first) else direct


def relax(fitted: Fitted) -> tuple[Fitted, np.ndarray, bool]:
    """Refit with a ridge that lets the correction be as large as the theory.

    The evidence's own ridge forecasts best, but it shrinks the correction, and intervals then undercover.
    Also gives the directions of θ that the nets absorb, which stay put, and whether the solver held.
    """
    objective, solution = fitted
    relaxed, directions, accurate = _relaxed(fitted)
    if accurate:
        return relaxed, directions, True
    # Nets this free can learn a coarse solver's errors, and then blow up under any finer one.
    finer = objective.predictor._replace(level=objective.predictor.level + FINER)
    again = Fitted(replace(objective, predictor=finer), solution)
    if np.isfinite(again.error()) and (second := _relaxed(again))[-1]:
        return second
    return relaxed, directions, False


def _relaxed(fitted: Fitted) -> tuple[Fitted, np.ndarray, bool]:
    objective, solution = fitted
    context, relaxed = objective.context, min(solution.ridge / RELAXATION, RELAXED)
    directions = absorbed_directions(Fitted(objective, replace(solution, ridge=relaxed)))
    constraint = directions.T @ context.space.mean
    stride = RELAXING_FACTOR ** (1 / context.plan.effort)
    while (ridge := min(solution.ridge / stride, RELAXING_FROM)) > relaxed:
        optimiser = _optimiser(objective, STEPS // 2, constraint=constraint)
        solution = objective.solve(replace(solution, ridge=ridge), optimiser)

    def settle(objective: Objective, solution: Solution) -> Solution:
        for _ in range(SETTLING_ROUNDS):
            solution = objective.solve(solution, _optimiser(objective, LAST_STEPS, constraint=constraint))
            if Fitted(objective, solution).status() is not Status.MAX_STEPS:
                break
        return solution

    solution = settle(objective, replace(solution, ridge=relaxed))
    # A trained network has learned the solver's steps along with the dynamics, which does no harm.
    share = 1.0 if solution.correction and solution.correction.trains else SOLVER_SHARE
    fitted, accurate = accuracy.checked(Fitted(objective, solution), share, settle, coarsen=False)
    return fitted, directions, accurate
