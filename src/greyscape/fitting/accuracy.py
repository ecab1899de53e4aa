"""Choosing the solver and its step, by refining until the answer stands still."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from greyscape.fitting.problem import Fitted, Problem, Solution, Solver
from greyscape.model.integration import Method

MOST_HALVINGS = 6
"""Past 2^6 steps between rows, an adaptive method takes over from RK4."""
FINEST_TOLERANCE = 6


def _last_level(problem: Problem) -> int:
    if problem.solver.method != "rk4":
        return FINEST_TOLERANCE
    return 12 if problem.context.data.grid or problem.context.spec.fit.solver == "rk4" else MOST_HALVINGS


def _ladder(problem: Problem, method: Method) -> list[Problem]:
    first = replace(problem, solver=Solver(method, 0, problem.solver.step))
    return [
        replace(first, solver=first.solver._replace(level=level)) for level in range(_last_level(first) + 2)
    ]


def _change(coarse: Problem, fine: Problem, solution: Solution, allowed: Callable[..., np.ndarray]) -> float:
    """How far refining moves the predictions, as a multiple of what is allowed for residuals of that size."""
    unknowns = coarse.pack(solution)
    if not np.isfinite(before := coarse.misfit(unknowns, solution.network)).all():
        return np.inf
    after = fine.misfit(unknowns, solution.network)
    squares, counts = coarse.squares(after)
    moved = np.sqrt(coarse.squares(after - before)[0] / np.maximum(counts, 1))
    ratio = np.max(moved / allowed(np.sqrt(squares / np.maximum(counts, 1))))
    return float(ratio) if np.isfinite(ratio) else np.inf


def _coarsest(
    ladder: list[Problem], solution: Solution, allowed: Callable[..., np.ndarray]
) -> Problem | None:
    steps = itertools.pairwise(ladder)
    return next((coarse for coarse, fine in steps if _change(coarse, fine, solution, allowed) <= 1), None)


def for_search(problem: Problem, probes: list[Solution]) -> Solver:
    """The cheapest solver that is roughly right at three in four of these places in the ranges."""
    context = problem.context
    if not context.dynamic:
        return problem.solver
    if (asked := context.spec.fit.solver) in ("adaptive", "stiff"):
        return problem.solver._replace(method=asked, level=1)
    ladder = _ladder(problem, "rk4")
    found = [
        _coarsest(ladder, probe, lambda size: 0.003 * np.maximum(size, context.scale)) for probe in probes
    ]
    levels = sorted(rung.solver.level for rung in found if rung)
    if asked == "auto" and not context.data.grid and len(levels) < 0.75 * len(probes):
        # What RK4 could not solve is either stiff, or really blows up. Only the first calls for a change.
        stiff = replace(problem, solver=problem.solver._replace(method="stiff", level=1))
        rescued = sum(stiff.error(probe) < 1e8 for probe, rung in zip(probes, found, strict=True) if not rung)
        if rescued > 0.25 * (rescued + len(levels)):
            return stiff.solver
    return problem.solver._replace(level=levels[3 * len(levels) // 4] if levels else 2)


def checked(
    fitted: Fitted, share: float, again: Callable[[Problem, Solution], Solution], *, coarsen: bool = True
) -> tuple[Fitted, bool]:
    """The fit with a solver whose error is below `share` of the residuals, and whether that was reached.

    `again` refits after each change of solver. `coarsen` allows a cheaper solver than the present one.
    """
    problem, solution = fitted
    context = problem.context
    if not context.dynamic:
        return fitted, True

    def allowed(size: np.ndarray) -> np.ndarray:
        return share * np.maximum(size, 1e-3 * context.scale)

    methods: list[Method] = [problem.solver.method]
    if context.spec.fit.solver == "auto" and not context.data.grid:
        methods = ["rk4", "stiff"] if problem.solver.method == "stiff" else ["rk4", "adaptive", "stiff"]
    for attempt in range(4):
        ladders = [_ladder(problem, method) for method in methods]
        if attempt or not coarsen:
            ladders = ladders[methods.index(problem.solver.method) :]
            ladders[0] = ladders[0][problem.solver.level :]
        enough = next((rung for ladder in ladders if (rung := _coarsest(ladder, solution, allowed))), None)
        if enough is None:
            break
        if enough.solver == problem.solver:
            return Fitted(problem, solution), True
        problem, solution = enough, again(enough, solution)
    return Fitted(problem, solution), False


def cheapest(problem: Problem, solution: Solution, share: float) -> Problem:
    """The problem with the coarsest level of its method whose error is below `share` of the residuals."""
    if not problem.context.dynamic:
        return problem
    ladder = _ladder(problem, problem.solver.method)[: problem.solver.level + 1]
    return _coarsest(ladder, solution, lambda size: share * size + 1e-300) or problem
