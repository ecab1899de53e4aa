"""The theory alone: screen many starts, polish the best, and keep every optimum that fits as well."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from greyscape.data.segments import Segments
from greyscape.fitting import accuracy, shooting
from greyscape.fitting.context import Context
from greyscape.fitting.objective import Fitted, Objective, Solution
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.unknowns import PARAMETERS
from greyscape.model.predictors import Simulation
from greyscape.model.runtime import in_parallel, spread_points
from greyscape.model.structure import theory_alone
from greyscape.study.errors import StudyError

STARTS_AT_FIXED_PARAMETERS = 8
LIKELIHOOD_SHARE = 1e-5
"""Of the residuals, that the solver's error may be if a log-likelihood is to be right to 0.01."""
ROUNDS = 4
"""Of polishing starts, until three reach the same optimum."""

ROUGH = Marquardt(iterations=20, tolerance=0.1, fit_noise=True)
POLISH = Marquardt(iterations=60, tolerance=1e-3, fit_noise=True)


class Theory(NamedTuple):
    fitted: Fitted
    rivals: np.ndarray
    """Other optima: in each row, how much higher its loss is, and then its entries."""
    accurate: bool
    confirmed: bool
    """Whether the search can vouch for its optimum."""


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
        candidates.append(Solution(point[:parameters][context.space.owner], context.scale, states))
    return candidates


def _climb(stages: list[Objective], solution: Solution) -> Solution:
    for stage in stages[:-1]:
        solution = stage.solve(solution, ROUGH)
    return stages[-1].solve(solution, POLISH)


def _distinct(solutions: list[Solution], apart: float = 1e-2) -> list[Solution]:
    kept: list[Solution] = []
    for solution in sorted(solutions, key=lambda s: s.loss):
        if np.isfinite(solution.loss) and all(np.abs(solution.scaled - k.scaled).max() > apart for k in kept):
            kept.append(solution)
    return kept


def _best_of_each_series(objective: Objective, solutions: list[Solution]) -> Solution:
    """The best solution, with each series' own unknowns taken from the one that fits that series best."""
    context, best = objective.context, solutions[0]
    series, rows = context.series[objective.observations.row], np.arange(len(context.series))
    weights = 1 / best.noise[objective.observations.name]
    squares = [
        np.bincount(series, (objective.residuals(s) * weights) ** 2, len(context.data.labels))
        for s in solutions
    ]
    winner = np.argmin(squares, axis=0)[context.series]
    own = [p.per == "series" for p in context.system.parameters]
    entries, scaled = context.space.entries(rows)[:, own], best.scaled.copy()
    scaled[entries] = np.array([s.scaled for s in solutions])[winner[:, None], entries]
    states = None if best.states is None else np.array([s.states for s in solutions])[winner, rows]
    return replace(best, scaled=scaled, states=states)


def _search(
    objective: Objective, rng: np.random.Generator, earlier: Theory | None
) -> tuple[Simulation, list[Solution]]:
    """The distinct optima, best first. Half of the starts go by multiple shooting, and half directly."""
    context = objective.context
    size = len(objective.observations.place)
    candidates = _candidates(context, context.plan.screened(size, context.space.count), rng)
    objective.prepare(candidates[0])
    guesses = {key: p.guess for key, p in context.spec.parameters.items() if p.guess is not None}
    guessed = [
        replace(c, scaled=context.space.with_values(c.scaled, guesses)) for c in candidates[:1] if guesses
    ]
    solver = accuracy.for_search(
        shooting.stages(objective)[0] if context.all_fixed else objective, candidates[:8]
    )
    stages = shooting.stages(replace(objective, predictor=solver))
    routes = [stages, stages[-1:]] if stages[1:] else [stages]
    queues = []
    for route in routes:
        losses = np.array([route[0].error(candidate) for candidate in candidates])
        queues.append([candidates[k] for k in np.argsort(losses, kind="stable") if np.isfinite(losses[k])])
    share = context.plan.polished(size) // len(routes)
    found = [_climb(stages[-1:], start) for start in guessed + ([earlier.fitted.solution] if earlier else [])]
    for begin in range(0, share * ROUNDS, share):
        jobs = [(routes[-1], start) for start in queues[-1][begin : begin + share]]
        if routes[1:]:
            short = in_parallel(lambda start: stages[0].solve(start, ROUGH), queues[0][begin : begin + share])
            jobs += [(stages[1:], start) for start in _distinct(short)]
        found += [_climb(*job) for job in jobs[:1]] + in_parallel(lambda job: _climb(*job), jobs[1:])
        losses = np.array([solution.loss for solution in found])
        if not jobs or np.sum(losses < losses.min() + 0.1) >= 3:
            break
    optima = _distinct(found)
    if (
        optima
        and len(context.data.labels) > 1
        and context.start_count + len(context.space.owner) > context.space.count
    ):
        optima = _distinct([*optima, stages[-1].solve(_best_of_each_series(stages[-1], optima[:8]), POLISH)])
    return solver, optima


def _fill_groups(objective: Objective, solution: Solution) -> Solution:
    """Give each group that the problem did not see the mean of those that it did."""
    context, scaled = objective.context, solution.scaled.copy()
    seen = np.isin(np.arange(len(scaled)), context.space.entries(objective.segments.first))
    means = np.bincount(context.space.owner, scaled * seen) / np.bincount(context.space.owner, seen)
    return replace(solution, scaled=np.where(seen, scaled, means[context.space.owner]))


def fit_theory(
    context: Context,
    rng: np.random.Generator,
    *,
    earlier: Theory | None = None,
    part_of: Context | None = None,
) -> Theory:
    """`earlier` is a fit to some of the same rows. A fit to `part_of` some data shares their programs."""
    model, plan = theory_alone(context.system), context.plan

    def on_a_sample(numbers: int) -> Objective:
        def sample(own: Context) -> Segments:
            return shooting.within(own, own.segments(own.used), numbers, np.random.default_rng(seed))

        shape = Objective.of(part_of or context, model, sample(part_of or context), solver)
        return shape.on(sample(context), context) if part_of else shape

    seed, solver, segments = (
        rng.integers(2**32),
        Simulation("rk4", 0, context.step),
        context.segments(context.used),
    )
    objective = on_a_sample(plan.search_sample)
    sampled = objective.segments
    solver, optima = _search(objective, rng, earlier)
    objective = replace(objective, predictor=solver)
    rivals = np.array([[s.loss - optima[0].loss, *s.scaled] for s in optima[1:9]]).reshape(
        -1, 1 + len(context.space.owner)
    )
    if optima and sampled.lengths.sum() < segments.lengths.sum():
        whole = on_a_sample(plan.theory_sample)
        shortest = 0 if sampled.lengths.max() < segments.lengths.max() else whole.layout.slots
        starts = [_fill_groups(objective, s) for s in optima[:2] if s.loss < optima[0].loss + 10]
        stages = shooting.stages(whole, shortest or shooting.LONGEST_SAMPLED // 4)
        objective, optima = whole, _distinct([_climb(stages, start) for start in starts])
        rivals = np.array([[s.loss - optima[0].loss, *s.scaled] for s in optima[1:]]).reshape(
            -1, rivals.shape[1]
        )
    if not optima or objective.error(optima[0]) > 1e8:
        raise StudyError(
            "equations: the model blows up, or is undefined, at every value tried within the ranges.\n"
            "Check the signs, the arguments of log, sqrt and powers, the ranges, and [initial]."
        )
    fitted, accurate = accuracy.checked(Fitted(objective, optima[0]), 1e-3, lambda p, s: p.solve(s, POLISH))
    exact = Marquardt(
        iterations=200, tolerance=1e-13 if len(objective.observations.place) < 1000 else 1e-5, fit_noise=True
    )
    solution = fitted.objective.solve(fitted.solution, exact)
    scaled = np.where(context.space.periodic[context.space.owner], solution.scaled % 1, solution.scaled)
    return Theory(Fitted(fitted.objective, replace(solution, scaled=scaled)), rivals, accurate, True)


def fit_at(context: Context, scaled: np.ndarray) -> Fitted:
    """The theory at these entries, with its starts and noise levels fitted."""
    objective = Objective.of(
        context,
        theory_alone(context.system),
        context.segments(context.used),
        Simulation("rk4", 0, context.step),
    )
    starts = [
        replace(start, scaled=scaled)
        for start in _candidates(context, STARTS_AT_FIXED_PARAMETERS, np.random.default_rng(0))
    ]
    starts = starts if starts[0].states is not None else starts[:1]
    objective = replace(objective, predictor=accuracy.for_search(objective, starts))
    optimiser = replace(POLISH, tolerance=1e-6, fixed={PARAMETERS: True})
    best = min((objective.solve(start, optimiser) for start in starts), key=lambda solution: solution.loss)
    fitted, accurate = accuracy.checked(
        Fitted(objective, best), LIKELIHOOD_SHARE, lambda o, s: o.solve(s, optimiser)
    )
    if np.isfinite(fitted.solution.loss) and not accurate:
        raise StudyError(
            "at: the solver's answer changes as its steps shrink. Look for a jump or a blow-up there."
        )
    return fitted
