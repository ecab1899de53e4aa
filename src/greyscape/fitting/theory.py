"""The theory alone: screen many starts, polish the best, and keep every optimum that fits as well."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from greyscape.data.pieces import Pieces
from greyscape.fitting import accuracy, shooting
from greyscape.fitting.context import Context
from greyscape.fitting.marquardt import Marquardt
from greyscape.fitting.problem import Fitted, Problem, Solution, Solver
from greyscape.model.parts import theory_alone
from greyscape.model.runtime import in_parallel, spread_points
from greyscape.study.errors import StudyError

SEARCH_RESIDUALS = 4000
MOST_RESIDUALS = 1_000_000
STARTS, MOST_STARTS = 16, 64

ROUGH = Marquardt(iterations=20, tolerance=0.1, fit_noise=True)
POLISH = Marquardt(iterations=60, tolerance=1e-3, fit_noise=True)


class Theory(NamedTuple):
    fitted: Fitted
    rivals: np.ndarray
    """Other optima: in each row, how much higher its loss is, and then its entries."""
    accurate: bool


def _candidates(context: Context, count: int, rng: np.random.Generator) -> list[Solution]:
    """Points spread over the ranges, and over the likely sizes of the starts that nothing shows."""
    parameters, initial = len(context.system.parameters), context.system.initial
    blind = []
    if context.dynamic and not context.data.grid:
        blind = [
            k
            for k, start in enumerate(initial)
            if start.kind == "estimated" and np.isnan(context.guess[:, k]).all()
        ]
    typical = float(np.nanmean(np.abs(context.data.measured[:100_000]))) if blind else 0.0
    candidates = []
    for point in spread_points(count, parameters + len(blind), rng.random(parameters + len(blind))):
        starts = np.full(len(initial), np.nan)
        for k, place in zip(blind, point[parameters:], strict=True):
            low, high = initial[k].low, initial[k].high
            starts[k] = (
                low + place * (high - low)
                if np.isfinite(high - low)
                else typical * 100 ** (4 * (place - 0.5) ** 3 * 2)
            )
        states = np.broadcast_to(starts, (len(context.data.time), len(initial))) if blind else None
        candidates.append(Solution(point[:parameters][context.owner], context.scale, states))
    return candidates


def _climb(stages: list[Problem], solution: Solution) -> Solution:
    for stage in stages[:-1]:
        solution = stage.solve(solution, ROUGH)
    return stages[-1].solve(solution, POLISH)


def _distinct(solutions: list[Solution], apart: float = 1e-2) -> list[Solution]:
    kept: list[Solution] = []
    for solution in sorted(solutions, key=lambda s: s.loss):
        if np.isfinite(solution.loss) and all(np.abs(solution.unit - k.unit).max() > apart for k in kept):
            kept.append(solution)
    return kept


def _best_of_each_series(problem: Problem, solutions: list[Solution]) -> Solution:
    """The best solution, with each series' own unknowns taken from the one that fits that series best."""
    context, best = problem.context, solutions[0]
    series, rows = context.series[problem.residuals.row], np.arange(len(context.series))
    weights = 1 / best.noise[problem.residuals.name]
    squares = [
        np.bincount(series, (problem.misfit(problem.pack(s), None) * weights) ** 2, len(context.data.labels))
        for s in solutions
    ]
    winner = np.argmin(squares, axis=0)[context.series]
    own = [p.per == "series" for p in context.system.parameters]
    entries, unit = context.entries(rows)[:, own], best.unit.copy()
    unit[entries] = np.array([s.unit for s in solutions])[winner[:, None], entries]
    states = None if best.states is None else np.array([s.states for s in solutions])[winner, rows]
    return replace(best, unit=unit, states=states)


def _search(problem: Problem, rng: np.random.Generator) -> tuple[Solver, list[Solution]]:
    """The distinct optima, best first. Half of the starts go by multiple shooting, and half directly."""
    context = problem.context
    size = len(problem.residuals.place)
    candidates = _candidates(
        context, int(np.clip(500_000 // size, 64, 128 * len(context.system.parameters))), rng
    )
    if size <= 2 * SEARCH_RESIDUALS:
        problem.prepare(candidates[0])
    solver = accuracy.for_search(
        shooting.stages(problem)[0] if shooting.all_fixed(context) else problem, candidates[:8]
    )
    stages = shooting.stages(replace(problem, solver=solver))
    routes = [stages, stages[-1:]] if stages[1:] else [stages]
    queues = []
    for route in routes:
        losses = np.array([route[0].error(candidate) for candidate in candidates])
        queues.append([candidates[k] for k in np.argsort(losses, kind="stable") if np.isfinite(losses[k])])
    share = (STARTS if size <= 2 * SEARCH_RESIDUALS else 4) // len(routes)
    found: list[Solution] = []
    for begin in range(0, share * MOST_STARTS // STARTS, share):
        jobs = [(routes[-1], start) for start in queues[-1][begin : begin + share]]
        if routes[1:]:
            short = in_parallel(lambda start: stages[0].solve(start, ROUGH), queues[0][begin : begin + share])
            jobs += [(stages[1:], start) for start in _distinct(short)]
        found += [_climb(*job) for job in jobs[:1]] + in_parallel(lambda job: _climb(*job), jobs[1:])
        losses = np.array([solution.loss for solution in found])
        if not jobs or np.sum(losses < losses.min() + 0.1) >= 3:
            break
    optima = _distinct(found)
    if optima and len(context.data.labels) > 1 and problem.count + len(context.owner) > len(context.labels):
        optima = _distinct([*optima, stages[-1].solve(_best_of_each_series(stages[-1], optima[:8]), POLISH)])
    return solver, optima


def _fill_groups(problem: Problem, solution: Solution) -> Solution:
    """Give each group that the problem did not see the mean of those that it did."""
    context, unit = problem.context, solution.unit.copy()
    seen = np.isin(np.arange(len(unit)), context.entries(problem.pieces.first))
    means = np.bincount(context.owner, unit * seen) / np.bincount(context.owner, seen)
    return replace(solution, unit=np.where(seen, unit, means[context.owner]))


def fit_theory(context: Context, pieces: Pieces, rng: np.random.Generator) -> Theory:
    model = theory_alone(context.system)
    sampled = shooting.within(context, pieces, SEARCH_RESIDUALS, rng)
    problem = Problem.of(context, model, sampled, Solver("rk4", 0, context.step))
    solver, optima = _search(problem, rng)
    problem = replace(problem, solver=solver)
    rivals = np.array([[s.loss - optima[0].loss, *s.unit] for s in optima[1:9]]).reshape(
        -1, 1 + len(context.owner)
    )
    if optima and sampled is not pieces:
        whole = problem.on(
            shooting.within(context, pieces, MOST_RESIDUALS, rng) if context.data.grid else pieces
        )
        shortest = 0 if sampled.lengths.max() < pieces.lengths.max() else whole.layout.slots
        starts = [_fill_groups(problem, s) for s in optima[:2] if s.loss < optima[0].loss + 10]
        stages = shooting.stages(whole, shortest or shooting.LONGEST_SAMPLED // 4)
        problem, optima = whole, _distinct([_climb(stages, start) for start in starts])
        rivals = np.array([[s.loss - optima[0].loss, *s.unit] for s in optima[1:]]).reshape(
            -1, rivals.shape[1]
        )
    if not optima or problem.error(optima[0]) > 1e8:
        raise StudyError(
            "equations: the model blows up, or is undefined, at every value tried within the ranges.\n"
            "Check the signs, the arguments of log, sqrt and powers, the ranges, and [initial]."
        )
    fitted, accurate = accuracy.checked(Fitted(problem, optima[0]), 1e-3, lambda p, s: p.solve(s, POLISH))
    exact = Marquardt(
        iterations=200, tolerance=1e-13 if len(problem.residuals.place) < 1000 else 1e-5, fit_noise=True
    )
    solution = fitted.problem.solve(fitted.solution, exact)
    unit = np.where(context.periodic[context.owner], solution.unit % 1, solution.unit)
    return Theory(Fitted(fitted.problem, replace(solution, unit=unit)), rivals, accurate)
