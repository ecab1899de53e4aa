"""The theory alone: screen many starts, polish the best, and keep every optimum that fits as well.

1. Starts spread over the ranges are polished in rounds, until three reach the same optimum.
   With many parameters there are more rounds, and more must agree.
2. While only one has reached the best, the search hops from it, and lets each segment try other starts.
3. Positions and frequencies are scanned, on all the rows.

A theory that proves chaotic on the way is searched again, on windows.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from greyscape.data.segments import Segments
from greyscape.data.soundness import LEAST_GROUPS
from greyscape.fitting import accuracy, chaos, shooting, thresholds
from greyscape.fitting.context import Context
from greyscape.fitting.effects import from_best_starts
from greyscape.fitting.kinds import LEAST_SAMPLED
from greyscape.fitting.locators import locators
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.plan import MOST_POLISHED
from greyscape.fitting.scan import scan
from greyscape.fitting.solution import Solution
from greyscape.fitting.starts import best_of_each, fill_groups, hop, redrawn, scattered
from greyscape.fitting.thresholds import SAME_LOSS
from greyscape.fitting.unknowns import PARAMETERS
from greyscape.model.predictors import Simulation
from greyscape.model.runtime import in_parallel
from greyscape.model.structure import theory_alone
from greyscape.study.errors import StudyError
from greyscape.workers import on_cluster

ROUNDS, HOPPING_ROUNDS, AGREEING = 4, 3, 3
"""Of scattered starts, until this many reach the best optimum; and of hops, while only one has."""
FEW_PARAMETERS, COMMON = 4, 1 / 3
"""With more, a wide basin often hides a deeper one. The search then ends early only if this share agrees."""
AS_GOOD = 2.7
"""Losses this close are within one another's 90% intervals."""
APART = 0.01
"""Optima are distinct if an entry differs by this share of its range."""
CONTENDS, OTHER_STORY = 9.2, 12.0
"""An optimum contends with the best if it is a hundredth as likely. It tells another story if the squared
distance between their predictions, in units of the noise, is this much and twice its excess loss. In one
basin the two are equal."""
RIVALS, CARRIED = 8, 2
"""Optima that are kept beside the best; and the most that go on from a sample to all the data."""
SHARED_EFFORT = 0.5
"""Of the starts, for each of a study's two searches: without the held-out rows, and with them."""
SCREENED_PER_START, STARTS_IN_A_JOB = 2, 4
"""Points that are screened for each start that the study asks for; and starts that a worker gets at once."""
PROBES = 8
"""Starts at which the search's solver is chosen, and that are tried where the parameters are given."""
REDRAWS, QUIET_REDRAWS = 24, 3
"""The most times that segments try other starts, and how many in a row must gain nothing."""
BLOWN_UP = 1e8
"""A mean squared error, in units of the data's spread, that is no fit at all."""
SOLVER_SHARE, LIKELIHOOD_SHARE = 1e-3, 1e-6
"""Of the residuals, that the solver's error may be: in a fit, and for a log-likelihood right to 0.01."""
LIKELIHOOD_TOLERANCE = 1e-6
"""Far below the 0.01 to which a log-likelihood is right."""

ROUGH = Marquardt(iterations=20, tolerance=0.1, fit_noise=True)
POLISH = Marquardt(iterations=60, tolerance=1e-3, fit_noise=True)
FINISH, FINISHING_ROUNDS = Marquardt(iterations=20, fit_noise=True), 10
STRIDES = 2.0 ** np.arange(8)
"""Multiples of a round's progress, by which the last fit tries to run ahead."""


class Theory(NamedTuple):
    fitted: Fitted
    rivals: np.ndarray
    """Other optima: in each row, how much higher its loss is, and then its entries."""
    accurate: bool
    confirmed: bool
    """Whether the search can vouch for its optimum."""
    window: int = 0
    """Rows in the windows that a chaotic theory is fitted to."""
    waterfall: np.ndarray = np.zeros(0)


class _ChaosFound(Exception):
    def __init__(self, window: int, solution: Solution) -> None:
        self.window, self.solution = window, solution


def _climb(stages: list[Objective], solution: Solution, watched: Objective | None = None) -> Solution:
    """Through ever longer segments. It stops if the theory proves chaotic on the `watched` series."""
    for stage in stages[:-1]:
        solution = stage.solve(solution, ROUGH)
        follows = stage.context.cuttable and stage.error(solution) < thresholds.LOST
        if watched and follows and (window := chaos.horizon(watched, solution)):
            raise _ChaosFound(window, solution)
    return stages[-1].solve(solution, _polish(stages[-1]))


def _polish(objective: Objective) -> Marquardt:
    """A population's loss is only as smooth as its groups' optima are, and each digit costs steps of
    theirs."""
    return replace(POLISH, tolerance=SAME_LOSS) if objective.context.population else POLISH


def _distinct(solutions: list[Solution]) -> list[Solution]:
    kept: list[Solution] = []
    for solution in sorted(solutions, key=lambda s: s.loss):
        if np.isfinite(solution.loss) and all(
            np.abs(solution.scaled - k.scaled).max(initial=0) > APART for k in kept
        ):
            kept.append(solution)
    return kept


def _best(solutions: list[Solution]) -> Solution:
    return min(solutions, key=lambda solution: solution.loss)


def _alike(context: Context, one: Solution, other: Solution) -> bool:
    """In their parameters. A typical value moves with the optimum that each group has found, by up to the
    spread over the root of their least number. Those optima are sought afterwards."""
    space, population = context.space, context.population
    near = np.full(space.count + population.codes, APART)
    if one.effects:
        near[population.varying] += np.sqrt(np.diag(one.effects.covariance) / LEAST_GROUPS)
    return bool(np.all(space.gap(space.mean @ one.scaled, space.mean @ other.scaled) < near[: space.count]))


def _agree(context: Context, solutions: list[Solution]) -> bool:
    if not (solutions := [solution for solution in solutions if np.isfinite(solution.loss)]):
        return False
    best = _best(solutions)
    same = (
        own.loss < best.loss + SAME_LOSS or (bool(context.population) and _alike(context, best, own))
        for own in solutions
    )
    return sum(same) >= max(AGREEING, COMMON * len(solutions) * (context.space.count > FEW_PARAMETERS))


def _witnessed(objective: Objective, found: list[Solution]) -> bool:
    """Whether a second start has reached the best fit, or its parameters. An exact fit needs no witness."""
    if not (found := [solution for solution in found if np.isfinite(solution.loss)]):
        return False
    best = _best(found)
    return objective.error(best) < thresholds.EXACT or any(
        other.loss < best.loss + AS_GOOD or _alike(objective.context, best, other)
        for other in found
        if other is not best
    )


def _round(
    stages: list[Objective],
    direct: list[Solution],
    by_shooting: list[Solution],
    watched: Objective | None = None,
) -> list[Solution]:
    """The optimum of each start. Those that meet on the shortest segments go on as one."""
    leads = _distinct(in_parallel(lambda start: stages[0].solve(start, ROUGH), by_shooting))
    jobs = [(stages[1:], lead) for lead in leads[1:]] + [(stages[-1:], start) for start in direct]
    first = [_climb(stages, lead, watched) for lead in leads[:1]]
    return first + in_parallel(lambda job: _climb(*job), jobs)


def _round_elsewhere(
    context: tuple[Any, ...], segments: Segments, solver: Simulation, *starts: list[Solution]
) -> list[Solution]:
    """On a worker, which is sent plain values."""
    own = Context(*context)
    with np.errstate(all="ignore"):
        return _round(
            shooting.stages(Objective.of(own, theory_alone(own.system), segments, solver)),
            starts[0],
            starts[1],
        )


def _on_cluster(
    sample: Objective, direct: list[Solution], by_shooting: list[Solution], scheduler: str
) -> list[Solution]:
    context, jobs = sample.context, -(-max(len(direct), len(by_shooting)) // STARTS_IN_A_JOB)
    shared = (
        (context.spec, context.system, context.data, context.plan, context.only),
        sample.segments,
        sample.predictor,
    )
    calls = {
        k: partial(_round_elsewhere, *shared, direct[k::jobs], by_shooting[k::jobs]) for k in range(jobs)
    }
    found = dict(on_cluster(calls, scheduler))
    return [solution for k in range(jobs) for solution in found[k] or ()]


def _mixed(objective: Objective, found: list[Solution], rng: np.random.Generator) -> list[Solution]:
    """With the best one bettered: each segment has optima of its own, and no start finds the best of all."""
    context, optima = objective.context, _distinct(found)
    owns = context.start_count or any(p.per == "series" for p in context.system.parameters)
    if not (owns and len(objective.segments) > 1 and optima):
        return found
    best = optima[0]
    if optima[1:]:
        best = _best([best, objective.solve(best_of_each(objective, optima[:RIVALS]), _polish(objective))])
    if objective.layout.estimated.any() and not _witnessed(objective, [best, *_without(optima[0], found)]):
        best = _with_best_starts(objective, best, rng)
    return [best, *_without(optima[0], found)]


def _without(solution: Solution, found: list[Solution]) -> list[Solution]:
    return [other for other in found if other is not solution]


def _ranked(objective: Objective, candidates: list[Solution]) -> list[Solution]:
    errors = np.array([objective.error(candidate) for candidate in candidates])
    return [candidates[k] for k in np.argsort(errors, kind="stable") if np.isfinite(errors[k])]


def _with_best_starts(objective: Objective, best: Solution, rng: np.random.Generator) -> Solution:
    quiet, starts_alone = 0, replace(ROUGH, fit_noise=False, fixed={PARAMETERS: True})
    near = bool(objective.context.plan.chaotic_window)
    for _ in range(REDRAWS):
        other = starts_alone(objective, redrawn(objective, best, rng, near=near))
        trial = objective.solve(best_of_each(objective, [best, other]), _polish(objective))
        quiet = 0 if trial.loss < best.loss - SAME_LOSS else quiet + 1
        best = _best([best, trial])
        if quiet == QUIET_REDRAWS:
            break
    return best


def _with_best_effects(objective: Objective, best: Solution) -> Solution:
    for _ in range(QUIET_REDRAWS):
        other = from_best_starts(objective, best)
        if not other.loss < best.loss - SAME_LOSS:
            break
        best = objective.solve(other, _polish(objective))
    return best


def _finished(objective: Objective, solution: Solution, tolerance: float) -> Solution:
    """Where residuals are large, Gauss–Newton crawls along a valley. So each round is extrapolated."""
    optimiser = replace(FINISH, tolerance=tolerance)
    for _ in range(FINISHING_ROUNDS):
        before, solution = solution, objective.solve(solution, optimiser)
        if not before.loss - solution.loss > tolerance:
            return solution
        unknowns = objective.unknowns(solution)
        progress = unknowns.vector - objective.unknowns(before).vector
        for stride in STRIDES:
            vector = np.clip(unknowns.vector + stride * progress, *unknowns.bounds)
            ahead = objective.scored(objective.solution(solution, unknowns, vector), fit_noise=True)
            if not ahead.loss < solution.loss:
                break
            solution = ahead
    return objective.solve(solution, optimiser)


def _contested(objective: Objective, found: list[Solution]) -> bool:
    """Whether quite another curve fits nearly as well as the best, as a side lobe or a noise spike does."""
    best, *others = sorted(found, key=lambda solution: solution.loss)
    residuals, noise = objective.residuals(best), best.noise[objective.observations.name]

    def contests(other: Solution) -> bool:
        distance = np.sum(((objective.residuals(other) - residuals) / noise) ** 2)
        # With no ridge between them they share a valley, and the intervals cover it.
        between = objective.scored(replace(best, scaled=(best.scaled + other.scaled) / 2), fit_noise=True)
        return (
            distance > max(OTHER_STORY, 2 * (other.loss - best.loss)) and between.loss > other.loss + AS_GOOD
        )

    return any(contests(other) for other in others if other.loss < best.loss + CONTENDS)


def _multistart(
    sample: Objective,
    whole: Objective,
    rng: np.random.Generator,
    known: list[Solution],
    effort: float,
    *,
    scans: bool,
    asked: int | None,
    scheduler: str | None,
) -> tuple[Objective, list[Solution]]:
    """The objective with the search's solver, and one optimum for each start, of which `known` are some.

    Half of the starts go by multiple shooting, and half directly. Where a scan follows, one round will do.
    So many starts as the study has `asked` for make the first round.
    """
    context, size = sample.context, len(sample.observations.place)
    count = round(effort * context.plan.screened(size, context.space.count))
    candidates = scattered(context, max(count, SCREENED_PER_START * (asked or 0)), rng)
    sample.prepare(candidates[0])
    if guesses := {key: p.guess for key, p in context.spec.parameters.items() if p.guess is not None}:
        known = [
            *known,
            replace(candidates[0], scaled=context.space.with_values(candidates[0].scaled, guesses)),
        ]
    probed = shooting.stages(sample)[0] if context.all_fixed else sample
    stages = shooting.stages(replace(sample, predictor=accuracy.for_search(probed, candidates[:PROBES])))
    sample, share = stages[-1], round(effort * context.plan.polished(size))
    most = asked or round(effort * context.plan.most_starts(sample.jacobian_work))
    share = asked or min(max(share // context.population.effort, min(share, AGREEING)), most)
    direct, by_shooting = _ranked(sample, candidates), _ranked(stages[0], candidates) if stages[1:] else []
    found, watched = _round(stages, known, []), replace(whole, predictor=sample.predictor)
    rounds, each = (
        min(max(ROUNDS, context.space.count), most // share),
        max(share // 2, 1) if by_shooting else share,
    )
    for begin in range(0, each * (1 if scans else rounds), each):
        starts = direct[begin : begin + each], by_shooting[begin : begin + each]
        found += _mixed(
            sample,
            _on_cluster(sample, *starts, scheduler) if scheduler else _round(stages, *starts, watched),
            rng,
        )
        if _agree(context, found):
            return sample, found
    quiet, rugged = 0, context.space.count > FEW_PARAMETERS
    for _ in range(0 if scans else min(max(HOPPING_ROUNDS, context.space.count), most // share)):
        if not _distinct(found) or quiet == HOPPING_ROUNDS or (quiet >= rugged and _witnessed(sample, found)):
            break
        least, found = _best(found).loss, _mixed(sample, found, rng)
        found += _round(
            stages, [hop(context, _best(found), rng) for _ in range(min(share, MOST_POLISHED))], []
        )
        quiet = 0 if _best(found).loss < least - SAME_LOSS else quiet + 1
    return sample, found


def _sampled(
    context: Context, part_of: Context | None, solver: Simulation, numbers: int, seed: int
) -> Objective:
    def sample(own: Context) -> Segments:
        return shooting.within(own, own.segments(own.used), numbers, np.random.default_rng(seed))

    shape = Objective.of(part_of or context, theory_alone(context.system), sample(part_of or context), solver)
    return shape.on(sample(context), context) if part_of else shape


def _on_more_rows(
    sample: Objective, whole: Objective, optima: list[Solution], earlier: Theory | None
) -> list[Solution]:
    """The best optima of a sample, fitted to the whole. One that `earlier` has reached starts from there."""
    own, all_rows = ((o.segments.stop - o.segments.first).max() for o in (sample, whole))
    cut = own < all_rows
    stages = shooting.stages(whole, whole.context.telling // LEAST_SAMPLED if cut else whole.layout.slots)
    found = []
    for optimum in (s for s in optima[:CARRIED] if s.loss < optima[0].loss + CONTENDS):
        if earlier and np.abs(earlier.fitted.solution.scaled - optimum.scaled).max(initial=0) < APART:
            found.append(_climb([whole], earlier.fitted.solution))
        else:
            found.append(_climb(stages, fill_groups(sample, optimum)))
    return found


def _fit(
    context: Context,
    rng: np.random.Generator,
    known: list[Solution],
    earlier: Theory | None,
    part_of: Context | None,
    scheduler: str | None,
) -> Theory:
    plan, space, seed, scanned = context.plan, context.space, int(rng.integers(2**32)), locators(context)
    # A parameter that varies is scanned in each of its groups instead.
    scanned = [own for own in scanned if not context.system.parameters[own.parameter].varies]
    solver = accuracy.first_solver(context)
    objective = whole = _sampled(context, part_of, solver, plan.search_sample, seed)
    if sampled := objective.segments.lengths.sum() < context.segments(context.used).lengths.sum():
        whole = _sampled(context, part_of, solver, plan.theory_sample, seed)
    effort = SHARED_EFFORT if earlier or part_of else 1.0
    objective, found = _multistart(
        objective,
        whole,
        rng,
        known,
        effort,
        scans=bool(scanned),
        asked=None if part_of else context.spec.fit.starts,
        scheduler=scheduler,
    )
    losses = np.sort([solution.loss for solution in found if np.isfinite(solution.loss)])
    confirmed = _witnessed(objective, found)
    if sampled:
        whole = replace(whole, predictor=objective.predictor)
        objective, found = whole, _on_more_rows(objective, whole, _distinct(found), earlier)
    if not (optima := _distinct(found)) or objective.error(optima[0]) > BLOWN_UP:
        raise StudyError(
            "equations: the model blows up, or is undefined, at every value tried within the ranges.\n"
            "Check the signs, the arguments of log, sqrt and powers, the ranges, and [initial]."
        )
    if context.population:
        optima[0] = _with_best_effects(objective, optima[0])
    if plan.chaotic_window and objective.layout.estimated.any():
        optima[0] = _with_best_starts(objective, optima[0], rng)
    if scanned:
        more, complete = scan(objective, optima[0], scanned, POLISH, rng)
        optima, confirmed = _distinct(found + more), complete and not _contested(objective, found + more)
    rivals = np.array([[s.loss - optima[0].loss, *s.scaled] for s in optima[: RIVALS + 1]])[1:]
    fitted, accurate = accuracy.checked(
        Fitted(objective, optima[0]), SOLVER_SHARE, lambda o, s: o.solve(s, POLISH)
    )
    solution = fitted.solution
    if not part_of:
        tolerance = plan.last_tolerance(len(objective.observations.place))
        solution = _finished(fitted.objective, solution, tolerance)
    solution = replace(solution, scaled=space.inside(solution.scaled, space.owner))
    return Theory(
        Fitted(fitted.objective, solution),
        rivals,
        accurate,
        confirmed,
        plan.chaotic_window,
        losses - losses[:1],
    )


def fit_theory(
    context: Context,
    rng: np.random.Generator,
    *,
    earlier: Theory | None = None,
    part_of: Context | None = None,
    scheduler: str | None = None,
) -> Theory:
    """A fit to `part_of` some data shares their programs, and may be `earlier` for the fit to them all.

    Each of those two tries half of the starts, and the second takes over the optima of the first.
    """
    known = []
    if earlier:
        rng, context, best = rng.spawn(1)[0], context.in_windows(int(earlier.window)), earlier.fitted.solution
        known = [best, *(replace(best, scaled=row[1:]) for row in earlier.rivals if row[0] < CONTENDS)]
    try:
        return _fit(context, rng, known, earlier, part_of, scheduler)
    except _ChaosFound as found:
        context, part_of = context.in_windows(found.window), part_of and part_of.in_windows(found.window)
        return _fit(context, rng, [found.solution], None, part_of, scheduler)


def polish_theory(context: Context, near: Fitted) -> Theory:
    """With no search, from a fit of the same equations whose optimum is known to be near."""
    objective = near.objective.on(near.objective.segments, context)
    start = Fitted(objective, objective.solve(replace(near.solution, shapes=None), POLISH))
    fitted, accurate = accuracy.checked(start, SOLVER_SHARE, lambda o, s: o.solve(s, POLISH), coarsen=False)
    return Theory(fitted, np.zeros((0, 1 + len(context.space.owner))), accurate, confirmed=True)


def fit_at(context: Context, scaled: np.ndarray) -> Fitted:
    """The theory at these entries, with its starts and noise levels fitted."""
    objective = Objective.of(
        context,
        theory_alone(context.system),
        context.segments(context.used),
        accuracy.first_solver(context),
    )
    starts = [replace(start, scaled=scaled) for start in scattered(context, PROBES, np.random.default_rng(0))]
    starts = starts if starts[0].states is not None else starts[:1]
    objective = replace(objective, predictor=accuracy.for_search(objective, starts))
    optimiser = replace(POLISH, tolerance=LIKELIHOOD_TOLERANCE, fixed={PARAMETERS: True})
    best = min((objective.solve(start, optimiser) for start in starts), key=lambda solution: solution.loss)
    fitted, accurate = accuracy.checked(
        Fitted(objective, best), LIKELIHOOD_SHARE, lambda o, s: o.solve(s, optimiser)
    )
    if np.isfinite(fitted.solution.loss) and not accurate:
        raise StudyError(
            "at: the solver's answer changes as its steps shrink. Look for a jump or a blow-up there."
        )
    return fitted
