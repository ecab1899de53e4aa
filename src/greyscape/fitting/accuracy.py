"""Choosing the solver and its step, by refining until the answer stands still."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from greyscape.fitting.objective import Fitted, Objective, Solution
from greyscape.model.integration import Method
from greyscape.model.predictors import Simulation

MOST_HALVINGS = 6
"""Past 2^6 steps between rows, an adaptive method takes over from RK4."""
FINEST_TOLERANCE = 6


def _last_level(objective: Objective) -> int:
    if objective.predictor.method != "rk4":
        return FINEST_TOLERANCE
    return 12 if objective.context.data.grid or objective.context.spec.fit.solver == "rk4" else MOST_HALVINGS


def _ladder(objective: Objective, method: Method) -> list[Objective]:
    first = replace(objective, predictor=Simulation(method, 0, objective.predictor.step))
    return [
        replace(first, predictor=first.predictor._replace(level=level))
        for level in range(_last_level(first) + 2)
    ]


def _change(
    coarse: Objective, fine: Objective, solution: Solution, allowed: Callable[..., np.ndarray]
) -> float:
    """How far refining moves the predictions, as a multiple of what is allowed for residuals of that size."""
    if not np.isfinite(before := coarse.residuals(solution)).all():
        return np.inf
    after, observations = fine.residuals(solution), coarse.observations
    squares, counts = observations.squares(after), observations.counts
    moved = np.sqrt(observations.squares(after - before) / np.maximum(counts, 1))
    ratio = np.max(moved / allowed(np.sqrt(squares / np.maximum(counts, 1))))
    return float(ratio) if np.isfinite(ratio) else np.inf


def _coarsest(
    ladder: list[Objective], solution: Solution, allowed: Callable[..., np.ndarray]
) -> Objective | None:
    steps = itertools.pairwise(ladder)
    return next((coarse for coarse, fine in steps if _change(coarse, fine, solution, allowed) <= 1), None)


def for_search(objective: Objective, probes: list[Solution]) -> Simulation:
    """The cheapest solver that is roughly right at three in four of these places in the ranges."""
    context = objective.context
    if not context.dynamic:
        return objective.predictor
    if (asked := context.spec.fit.solver) in ("adaptive", "stiff"):
        return objective.predictor._replace(method=asked, level=1)
    ladder = _ladder(objective, "rk4")
    found = [
        _coarsest(ladder, probe, lambda size: 0.003 * np.maximum(size, context.scale)) for probe in probes
    ]
    levels = sorted(rung.predictor.level for rung in found if rung)
    if asked == "auto" and not context.data.grid and len(levels) < 0.75 * len(probes):
        # What RK4 could not solve is either stiff, or really blows up. Only the first calls for a change.
        stiff = replace(objective, predictor=objective.predictor._replace(method="stiff", level=1))
        rescued = sum(stiff.error(probe) < 1e8 for probe, rung in zip(probes, found, strict=True) if not rung)
        if rescued > 0.25 * (rescued + len(levels)):
            return stiff.predictor
    return objective.predictor._replace(level=levels[3 * len(levels) // 4] if levels else 2)


def checked(
    fitted: Fitted, share: float, again: Callable[[Objective, Solution], Solution], *, coarsen: bool = True
) -> tuple[Fitted, bool]:
    """The fit with a solver whose error is below `share` of the residuals, and whether that was reached.

    `again` refits after each change of solver. `coarsen` allows a cheaper solver than the present one.
    """
    objective, solution = fitted
    context = objective.context
    if not context.dynamic:
        return fitted, True

    def allowed(size: np.ndarray) -> np.ndarray:
        return share * np.maximum(size, 1e-3 * context.scale)

    methods: list[Method] = [objective.predictor.method]
    if context.spec.fit.solver == "auto" and not context.data.grid:
        methods = ["rk4", "stiff"] if objective.predictor.method == "stiff" else ["rk4", "adaptive", "stiff"]
    for attempt in range(4):
        ladders = [_ladder(objective, method) for method in methods]
        if attempt or not coarsen:
            ladders = ladders[methods.index(objective.predictor.method) :]
            ladders[0] = ladders[0][objective.predictor.level :]
        enough = next((rung for ladder in ladders if (rung := _coarsest(ladder, solution, allowed))), None)
        if enough is None:
            break
        if enough.predictor == objective.predictor:
            return Fitted(objective, solution), True
        objective, solution = enough, again(enough, solution)
    return Fitted(objective, solution), False


def cheapest(objective: Objective, solution: Solution, share: float) -> Objective:
    """The problem with the coarsest level of its method whose error is below `share` of the residuals."""
    if not objective.context.dynamic:
        return objective
    ladder = _ladder(objective, objective.predictor.method)[: objective.predictor.level + 1]
    return _coarsest(ladder, solution, lambda size: share * size + 1e-300) or objective
