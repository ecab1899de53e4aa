"""The theory alone: screen many starts, polish the best, and keep every optimum that fits as well.

1. Starts spread over the ranges are polished in rounds, until three reach the same optimum.
2. If they do not, the search hops from its best optimum, and lets each segment try other starts.
3. Positions and frequencies are scanned, on all the rows.

A theory that proves chaotic on the way is searched again, on windows.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from greyscape.data.segments import Segments
from greyscape.fitting import accuracy, chaos, shooting, thresholds
from greyscape.fitting.context import Context
from greyscape.fitting.locators import locators
from greyscape.fitting.objective import Fitted, Objective, Solution
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.scan import scan
from greyscape.fitting.starts import best_of_each, fill_groups, hop, redrawn, scattered
from greyscape.fitting.unknowns import PARAMETERS
from greyscape.model.predictors import Simulation
from greyscape.model.runtime import in_parallel
from greyscape.model.structure import theory_alone
from greyscape.study.errors import StudyError

ROUNDS, HOPPING_ROUNDS, AGREEING = 4, 3, 3
"""Of polishing scattered starts, and then hops, until this many starts have reached the best optimum."""
SAME_LOSS, AS_GOOD = 0.1, 2.7
"""Losses this close are one optimum's; and this close, within one another's 90% intervals."""
APART = 0.01
"""Optima are distinct if an entry differs by this share of its range."""
CONTENDS, OTHER_STORY = 9.2, 12.0
"""An optimum contends with the best if it is a hundredth as likely. It tells another story if the squared
distance between their predictions, in units of the noise, is this much and twice its excess loss. In one
basin the two are equal."""
RIVALS, CARRIED = 8, 2
"""Optima that are kept beside the best; and the most that go on from a sample to all the data."""
PROBES = 8
"""Starts at which the search's solver is chosen, and that are tried where the parameters are given."""
REDRAWS, QUIET_REDRAWS = 24, 3
"""The most times that segments try other starts, and how many in a row must gain nothing."""
BLOWN_UP = 1e8
"""A mean squared error, in units of the data's spread, that is no fit at all."""
SOLVER_SHARE, LIKELIHOOD_SHARE = 1e-3, 1e-5
"""Of the residuals, that the solver's error may be: in a fit, and for a log-likelihood right to 0.01."""
LIKELIHOOD_TOLERANCE = 1e-6

ROUGH = Marquardt(iterations=20, tolerance=0.1, fit_noise=True)
POLISH = Marquardt(iterations=60, tolerance=1e-3, fit_noise=True)
FINISH = Marquardt(iterations=200, tolerance=1e-5, fit_noise=True)


class Theory(NamedTuple):
    fitted: Fitted
    rivals: np.ndarray
    """Other optima: in each row, how much higher its loss is, and then its entries."""
    accurate: bool
    confirmed: bool
    """Whether the search can vouch for its optimum."""
    window: int = 0
    """Rows in the windows that a chaotic theory is fitted to."""


class _ChaosFound(Exception):
    def __init__(self, window: int, solution: Solution) -> None:
        self.window, self.solution = window, solution


def _climb(stages: list[Objective], solution: Solution, *, watch: bool = False) -> Solution:
    """Through ever longer segments. With `watch`, it stops at the first sign of chaos."""
    for stage in stages[:-1]:
        solution = stage.solve(solution, ROUGH)
        if watch and stage.context.cuttable and stage.error(solution) < thresholds.LOST:
            if window := chaos.horizon(stages[-1], solution):
                raise _ChaosFound(window, solution)
    return stages[-1].solve(solution, POLISH)


def _distinct(solutions: list[Solution]) -> list[Solution]:
    kept: list[Solution] = []
    for solution in sorted(solutions, key=lambda s: s.loss):
        if np.isfinite(solution.loss) and all(np.abs(solution.scaled - k.scaled).max() > APART for k in kept):
            kept.append(solution)
    return kept


@dataclass
class _Multistart:
    stages: list[Objective]
    rng: np.random.Generator
    share: int
    """Starts in a round."""
    found: list[Solution] = field(default_factory=list)
    """One for each start, so that an optimum is listed as often as it was reached."""

    @property
    def best(self) -> Solution:
        return min(self.found, key=lambda solution: solution.loss)

    def reached(self, within: float) -> int:
        return sum(solution.loss < self.best.loss + within for solution in self.found)

    def polish(self, direct: list[Solution], by_shooting: list[Solution]) -> None:
        """Starts that meet on the shortest segments go on as one."""
        first, *later = self.stages
        short = in_parallel(lambda start: first.solve(start, ROUGH), by_shooting)
        leads = _distinct(short)
        joined = [_climb(self.stages, lead, watch=True) for lead in leads[:1]]
        jobs = [(later, lead) for lead in leads[1:]] + [(self.stages[-1:], start) for start in direct]
        self.found += joined + in_parallel(lambda job: _climb(*job), jobs)

    def scatter(self, candidates: list[Solution], rounds: int) -> None:
        """Half of the starts go by multiple shooting, and half directly."""

        def ranked(stage: Objective) -> list[Solution]:
            errors = np.array([stage.error(candidate) for candidate in candidates])
            return [candidates[k] for k in np.argsort(errors, kind="stable") if np.isfinite(errors[k])]

        direct, by_shooting = ranked(self.stages[-1]), ranked(self.stages[0]) if self.stages[1:] else []
        share = self.share // 2 if by_shooting else self.share
        for begin in range(0, share * rounds, share):
            self.polish(direct[begin : begin + share], by_shooting[begin : begin + share])
            self.mix()
            if self.reached(SAME_LOSS) >= AGREEING:
                break

    def mix(self) -> None:
        """Each segment has optima of its own, and no one start finds the best of them all."""
        whole, context = self.stages[-1], self.stages[-1].context
        owns = context.start_count or any(p.per == "series" for p in context.system.parameters)
        if not (owns and len(whole.segments) > 1 and (optima := _distinct(self.found))):
            return
        best = whole.solve(best_of_each(whole, optima[:RIVALS]), POLISH)
        if best.loss < self.best.loss - SAME_LOSS:
            self.found.append(best)
        if self.reached(SAME_LOSS) < AGREEING and whole.layout.estimated.any():
            self.found.append(_with_best_starts(whole, self.best, self.rng))

    def hop(self) -> None:
        whole = self.stages[-1]
        for _ in range(HOPPING_ROUNDS):
            if self.reached(SAME_LOSS) >= AGREEING or not self.reached(np.inf):
                return
            self.polish([hop(whole.context, self.best, self.rng) for _ in range(self.share // 2)], [])
            self.mix()


def _with_best_starts(objective: Objective, best: Solution, rng: np.random.Generator) -> Solution:
    quiet, starts_alone = 0, replace(ROUGH, fit_noise=False, fixed={PARAMETERS: True})
    for _ in range(REDRAWS):
        other = starts_alone(objective, redrawn(objective, best, rng))
        trial = objective.solve(best_of_each(objective, [best, other]), POLISH)
        quiet = 0 if trial.loss < best.loss - SAME_LOSS else quiet + 1
        best = min(best, trial, key=lambda solution: solution.loss)
        if quiet == QUIET_REDRAWS:
            break
    return best


def _contested(objective: Objective, found: list[Solution]) -> bool:
    """Whether quite another curve fits nearly as well as the best, as a side lobe or a noise spike does."""
    best, *others = sorted(found, key=lambda solution: solution.loss)
    residuals, noise = objective.residuals(best), best.noise[objective.observations.name]
    return any(
        np.sum(((objective.residuals(other) - residuals) / noise) ** 2) > max(OTHER_STORY, 2 * excess)
        for other in others
        if (excess := other.loss - best.loss) < CONTENDS
    )


def _multistart(
    objective: Objective, rng: np.random.Generator, known: list[Solution], effort: float, *, scans: bool
) -> _Multistart:
    """`known` are more starts. Where a scan follows, scattered starts need only prepare it."""
    context, size = objective.context, len(objective.observations.place)
    candidates = scattered(context, round(effort * context.plan.screened(size, context.space.count)), rng)
    objective.prepare(candidates[0])
    if guesses := {key: p.guess for key, p in context.spec.parameters.items() if p.guess is not None}:
        known = [
            *known,
            replace(candidates[0], scaled=context.space.with_values(candidates[0].scaled, guesses)),
        ]
    probed = shooting.stages(objective)[0] if context.all_fixed else objective
    stages = shooting.stages(replace(objective, predictor=accuracy.for_search(probed, candidates[:PROBES])))
    search = _Multistart(stages, rng, round(effort * context.plan.polished(size)))
    search.polish(known, [])
    search.scatter(candidates, 1 if scans else ROUNDS)
    if not scans:
        search.hop()
    return search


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
    cut = sample.segments.lengths.max() < whole.segments.lengths.max()
    stages = shooting.stages(
        whole, shooting.LONGEST_SAMPLED // shooting.LEAST_SAMPLED if cut else whole.layout.slots
    )
    found = []
    for optimum in (s for s in optima[:CARRIED] if s.loss < optima[0].loss + CONTENDS):
        if earlier and np.abs(earlier.fitted.solution.scaled - optimum.scaled).max() < APART:
            found.append(_climb([whole], earlier.fitted.solution))
        else:
            found.append(_climb(stages, fill_groups(sample, optimum), watch=True))
    return found


def _fit(
    context: Context,
    rng: np.random.Generator,
    known: list[Solution],
    earlier: Theory | None,
    part_of: Context | None,
) -> Theory:
    plan, space, seed, scanned = context.plan, context.space, int(rng.integers(2**32)), locators(context)
    objective = _sampled(context, part_of, Simulation("rk4", 0, context.step), plan.search_sample, seed)
    search = _multistart(objective, rng, known, 0.5 if earlier or part_of else 1.0, scans=bool(scanned))
    objective, found, confirmed = search.stages[-1], search.found, search.reached(AS_GOOD) > 1
    if objective.segments.lengths.sum() < context.segments(context.used).lengths.sum():
        whole = _sampled(context, part_of, objective.predictor, plan.theory_sample, seed)
        objective, found = whole, _on_more_rows(objective, whole, _distinct(found), earlier)
    if not (optima := _distinct(found)) or objective.error(optima[0]) > BLOWN_UP:
        raise StudyError(
            "equations: the model blows up, or is undefined, at every value tried within the ranges.\n"
            "Check the signs, the arguments of log, sqrt and powers, the ranges, and [initial]."
        )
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
        solution = fitted.objective.solve(solution, replace(FINISH, tolerance=tolerance))
    solution = replace(solution, scaled=space.inside(solution.scaled, space.owner))
    return Theory(Fitted(fitted.objective, solution), rivals, accurate, confirmed, plan.chaotic_window)


def fit_theory(
    context: Context,
    rng: np.random.Generator,
    *,
    earlier: Theory | None = None,
    part_of: Context | None = None,
) -> Theory:
    """A fit to `part_of` some data shares their programs, and may be `earlier` for the fit to them all.

    Each of those two tries half of the starts, and the second takes over the optima of the first.
    """
    known = []
    if earlier:
        rng, context, best = rng.spawn(1)[0], context.in_windows(int(earlier.window)), earlier.fitted.solution
        known = [best, *(replace(best, scaled=row[1:]) for row in earlier.rivals if row[0] < CONTENDS)]
    try:
        return _fit(context, rng, known, earlier, part_of)
    except _ChaosFound as found:
        context, part_of = context.in_windows(found.window), part_of and part_of.in_windows(found.window)
        return _fit(context, rng, [found.solution], None, part_of)


def fit_at(context: Context, scaled: np.ndarray) -> Fitted:
    """The theory at these entries, with its starts and noise levels fitted."""
    objective = Objective.of(
        context,
        theory_alone(context.system),
        context.segments(context.used),
        Simulation("rk4", 0, context.step),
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
