"""Choosing the solver and its step, by refining until the answer stands still."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from greyscape.fitting.context import Context
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.solution import Solution
from greyscape.model.integration import Method
from greyscape.model.predictors import Simulation
from greyscape.model.switches import switches_in

MOST_HALVINGS = 6
"""Past 2^6 steps between rows, an adaptive method takes over from RK4."""
MOST_HALVINGS_ALONE = 12
"""Where no other method may: on a grid, or with `solver = "rk4"`."""
FINEST_TOLERANCE = 6
"""The level at which an adaptive method's tolerance is 1e-10, below which rounding sets in."""
SEARCH_SHARE = 0.003
"""Of the residuals or the data's spread, that a search's solver may be off. It only has to rank optima."""
SEARCH_TOLERANCE, SEARCH_HALVINGS = 1, 2
"""The levels for a search of an adaptive method, and of RK4 where every probe blew up."""
COVERED = 0.75
"""The share of probes that a search's solver must get right. Corners of the ranges are often absurd."""
ABSURD = 1e8
"""A mean squared error, in units of the data's spread, that is no attempt at a fit."""
UNSTABLE = 100
"""RK4 is unstable if its squared error is this many times the stiff solver's. Real growth it understates."""
LEAST_RESIDUAL = 1e-3
"""Of the data's spread. Exact data are held to the accuracy of data with this much noise."""
LATER_HALVINGS = 2
"""All halvings together move a result at most this many times as far as the first, even at first order."""
CHANGES, PATIENCE = 4, 2
"""Of the solver in one check, each with a refit that may call for another; and before it turns to RODAS."""

Allowed = Callable[[np.ndarray], np.ndarray]
"""From the size of each measured name's residuals, how far a finer solver may move them."""


def _may_choose(context: Context) -> bool:
    return context.solver == "auto" and not context.data.grid


def _with(objective: Objective, method: Method, level: int) -> Objective:
    return replace(objective, predictor=objective.predictor._replace(method=method, level=level))


def _ladder(objective: Objective, method: Method) -> list[Objective]:
    """Each level that may be used, and one more to check the last against."""
    last = FINEST_TOLERANCE
    if method == "rk4":
        last = MOST_HALVINGS if _may_choose(objective.context) else MOST_HALVINGS_ALONE
    return [_with(objective, method, level) for level in range(last + 2)]


def _change(coarse: Objective, fine: Objective, solution: Solution, allowed: Allowed) -> float:
    """How far refining moves the predictions, as a multiple of what is allowed for residuals of that size."""
    if not np.isfinite(before := coarse.residuals(solution)).all():
        return np.inf
    after, observations = fine.residuals(solution), coarse.observations
    squares, counts = observations.squares(after), np.maximum(observations.counts, 1)
    moved = np.sqrt(observations.squares(after - before) / counts)
    ratio = np.max(np.where(moved == 0, 0.0, moved / allowed(np.sqrt(squares / counts))))
    return float(ratio) if np.isfinite(ratio) else np.inf


def _coarsest(ladder: list[Objective], solution: Solution, allowed: Allowed) -> Objective | None:
    steps = itertools.pairwise(ladder)
    return next((coarse for coarse, fine in steps if _change(coarse, fine, solution, allowed) <= 1), None)


def _confirmed(ladder: list[Objective], solution: Solution, allowed: Allowed) -> Objective | None:
    """The coarsest rung that very short steps agree with too, if the rates may have a feature to miss.

    Such steps cost too much with nets or on a grid. A hybrid starts from the theory's solver.
    """
    first = ladder[0]
    if (
        not switches_in(first.model).unlocated
        or first.model.active
        or first.context.data.grid
        or first.context.settles is not None
    ):
        return _coarsest(ladder, solution, allowed)
    short, shorter = (_with(first, "rk4", level) for level in (MOST_HALVINGS, MOST_HALVINGS + 1))
    limit = LATER_HALVINGS * (1 + _change(short, shorter, solution, allowed))
    while rung := _coarsest(ladder, solution, allowed):
        if _change(rung, shorter, solution, allowed) <= limit:
            break
        ladder = ladder[ladder.index(rung) + 1 :]
    return rung


def _resolved(objective: Objective, solution: Solution) -> bool:
    """Whether the solver stopped at every switch in time. If not, no agreement of two levels means much."""
    switches = switches_in(objective.model)
    if not (switches.in_time or switches.lags):
        return True
    return not objective.simulate(solution).unresolved.any()


def _is_stiff(objective: Objective, probe: Solution) -> bool:
    """Whether RK4 failed here because of stiffness, and not because the states really blow up."""
    error = _with(objective, "stiff", SEARCH_TOLERANCE).error(probe)
    return error < ABSURD or UNSTABLE * error < _with(objective, "rk4", MOST_HALVINGS).error(probe)


def first_solver(context: Context) -> Simulation:
    """Before any is tried."""
    if context.dynamic and (asked := context.solver) in ("adaptive", "stiff"):
        return Simulation(asked, SEARCH_TOLERANCE, context.step)  # type: ignore[arg-type]
    return Simulation("rk4", 0, context.step)


def for_search(objective: Objective, probes: list[Solution]) -> Simulation:
    """The cheapest solver that is roughly right at three in four of these places in the ranges."""
    context = objective.context
    if not context.dynamic:
        return objective.predictor
    if (asked := first_solver(context)).method != "rk4":
        return asked
    ladder = _ladder(objective, "rk4")
    probes = [probe for probe in probes if _resolved(ladder[0], probe)]
    found = [
        _coarsest(ladder, probe, lambda size: SEARCH_SHARE * np.maximum(size, context.scale))
        for probe in probes
    ]
    levels = sorted(rung.predictor.level for rung in found if rung)
    if _may_choose(context) and len(levels) < COVERED * len(probes):
        stiff = sum(
            _is_stiff(objective, probe) for probe, rung in zip(probes, found, strict=True) if not rung
        )
        if len(levels) < COVERED * (len(levels) + stiff):
            return objective.predictor._replace(method="stiff", level=SEARCH_TOLERANCE)
    return objective.predictor._replace(
        level=levels[int(COVERED * len(levels))] if levels else SEARCH_HALVINGS
    )


def _candidates(
    objective: Objective, solution: Solution, *, coarsen: bool, patient: bool
) -> Iterator[list[Objective]]:
    """The ladders that a check climbs, in turn."""
    method, level = objective.predictor.method, objective.predictor.level
    own = _ladder(objective, method)[0 if coarsen else level :]
    if not _may_choose(objective.context):
        yield own
        return
    if method == "rk4":
        # A fit that outruns each finer step is pressing against RK4's limit of stability. RODAS has none.
        yield own if patient else own[:2]
    elif coarsen:
        yield _ladder(objective, "rk4")
    if method == "stiff":
        yield own
        return
    # Tsit5 gets through a mildly stiff system too, but slowly, and with errors too rough to fit by.
    adaptive, stiff = (
        own if method == "adaptive" else _ladder(objective, "adaptive"),
        _ladder(objective, "stiff"),
    )
    stable = _with(objective, "rk4", MOST_HALVINGS).error(solution) < ABSURD
    yield from (adaptive, stiff) if stable and (patient or method == "adaptive") else (stiff, adaptive)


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
        return share * np.maximum(size, LEAST_RESIDUAL * context.scale)

    for changes in range(CHANGES + 1):
        if not _resolved(objective, solution):
            break
        ladders = _candidates(
            objective, solution, coarsen=coarsen and not changes, patient=changes < PATIENCE
        )
        enough = next((rung for ladder in ladders if (rung := _confirmed(ladder, solution, allowed))), None)
        if enough and enough.predictor == objective.predictor:
            return Fitted(objective, solution), True
        if enough is None or changes == CHANGES:
            break
        objective, solution = enough, again(enough, solution)
    return Fitted(objective, solution), False


def cheapest(objective: Objective, solution: Solution, share: float) -> Objective:
    """The problem with the coarsest level of its method whose error is below `share` of the residuals."""
    if not objective.context.dynamic:
        return objective
    ladder = _ladder(objective, objective.predictor.method)[: objective.predictor.level + 1]
    return _confirmed(ladder, solution, lambda size: share * size) or objective
