"""The hybrid by second-order steps: set the heads' prior by the evidence, then loosen it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from greyscape.fitting import accuracy, shooting
from greyscape.fitting.directions import absorbed_directions
from greyscape.fitting.evidence import best_prior
from greyscape.fitting.marquardt import Marquardt, noise_levels
from greyscape.fitting.problem import Fitted, Problem, Solution

LARGE = 20_000
"""Above this many residuals, data are large: each step costs more, and fewer are needed."""
NEGLIGIBLE = 1e-5
"""A mean squared error, in units of the data's spread, that no further fitting needs to lower."""


def _steps(problem: Problem, count: int, **options: Any) -> Marquardt:
    size = len(problem.residuals.place)
    return Marquardt(max(count // 8, 2) if _costly(problem) else count, max(0.02, 2e-5 * size), **options)


def _costly(problem: Problem) -> bool:
    return (
        problem.context.used.sum() * problem.context.width > LARGE or len(problem.residuals.place) > LARGE / 2
    )


def tune(problem: Problem, solution: Solution, rounds: int = 6, parameters: bool = True) -> Solution:
    """Fit under the prior and noise levels that the evidence favours, found in turn with the fit itself."""
    misfit = problem.misfit(problem.pack(solution), solution.network)
    if not np.isfinite(misfit).all():
        return replace(solution, loss=np.inf, converged=False)
    if not np.isfinite(solution.loss):
        solution = replace(solution, noise=noise_levels(problem, misfit))
    for _ in range(rounds):
        before = solution
        prior, spent = best_prior(problem, solution)
        solution = problem.solve(replace(solution, prior=prior), _steps(problem, 6, parameters=parameters))
        misfit = problem.misfit(problem.pack(solution), solution.network)
        solution = replace(solution, noise=noise_levels(problem, misfit, spent))
        settled = np.abs(np.log(solution.noise / before.noise)).max() < 0.1
        if settled and (abs(np.log(prior / max(before.prior, 1e-300))) < 1 or _costly(problem)):
            break
        if np.all(solution.noise < 1e-3 * problem.context.scale):
            break
    return solution


def as_trained(problem: Problem, solution: Solution) -> Fitted:
    """The weights as they are, with the noise levels and the loose prior that intervals need."""
    solution = problem.solve(replace(solution, prior=1.0), Marquardt(0, fit_noise=True))
    return Fitted(problem, solution)


def _lost(joined: Fitted, short: Fitted) -> bool:
    """Whether joining the pieces lost the data, as it does in chaos or when the phase drifts."""
    return joined.problem.error(joined.solution) > max(0.25, 4 * short.problem.error(short.solution))


def correct(problem: Problem, start: Solution, *, parameters: bool = True) -> Fitted:
    """Fit the nets from `start`. The result is on shorter pieces if the whole ones cannot be followed."""
    stages = shooting.stages(problem) if shooting.all_fixed(problem.context) else [problem]
    solution = replace(start, loss=np.inf)
    if stages[1:] and start.states is not None:
        # A theory that fits badly is far from the data, so short pieces start from the measurements.
        guess = problem.context.guess
        solution = replace(solution, states=np.where(np.isfinite(guess), guess, start.states))
    stages[0].prepare(solution)
    kept = first = Fitted(stages[0], tune(stages[0], solution, 4 if stages[1:] else 8, parameters))
    for stage in stages[1:]:
        joined = Fitted(stage, tune(stage, kept.solution, 6 if stage is problem else 1, parameters))
        if _lost(joined, first):
            break
        kept = joined
    if stages[1:] and (kept.problem is not problem or problem.error(kept.solution) > problem.error(start)):
        direct = Fitted(problem, tune(problem, replace(start, loss=np.inf), 8, parameters))
        return kept if _lost(direct, first) else direct
    return kept


def loosen(fitted: Fitted) -> tuple[Fitted, np.ndarray, bool]:
    """Refit with a prior that lets the correction be as large as the theory.

    The evidence's own prior forecasts best, but it shrinks the correction, and intervals then undercover.
    Also gives the directions of θ that the nets absorb, which stay put, and whether the solver held.
    """
    problem, solution = fitted
    loose = min(solution.prior / 10, 1.0)
    directions = absorbed_directions(Fitted(problem, replace(solution, prior=loose)))
    while solution.prior > loose:
        prior = loose if _costly(problem) else max(min(solution.prior / 100, 1e4), loose)
        solution = problem.solve(
            replace(solution, prior=prior), _steps(problem, 24 if prior == loose else 3, hold=directions.T)
        )

    def settle(problem: Problem, solution: Solution) -> Solution:
        for _ in range(4):
            solution = problem.solve(solution, _steps(problem, 16, hold=directions.T))
            if solution.converged or problem.error(solution) < NEGLIGIBLE:
                return replace(solution, converged=True)
        return solution

    if not solution.converged:
        exact = problem.error(solution) < NEGLIGIBLE
        solution = replace(solution, converged=True) if exact else settle(problem, solution)
    # A deep network has learned the solver's steps along with the dynamics, which does no harm.
    share = 0.1 if set(problem.model.kinds) <= {"features", "off"} else 1.0
    fitted, accurate = accuracy.checked(Fitted(problem, solution), share, settle, coarsen=False)
    return fitted, directions, accurate
