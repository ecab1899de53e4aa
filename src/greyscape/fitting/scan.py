"""Scanning each position or frequency across its range, with the other unknowns solved for."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from greyscape.fitting.locators import Argument, Locator, Signals
from greyscape.fitting.objective import Objective
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.solution import Solution
from greyscape.fitting.unknowns import PARAMETERS
from greyscape.model.runtime import in_parallel, spread_points

PASSES = 8
"""Over all locators. Each pass can place one more peak or wave, and the last must find nothing better."""
GAIN = 1.0
"""In the loss, that calls for another pass: one standard error."""
SHAPES = 6
"""Heights and widths, spread over their ranges, that are tried at each hinted place."""
HINTED, POLISHED = 0.5, 0.25
"""The work on hinted places, beside that on even ones; and the share of a round's starts that each get."""
SETTLE = Marquardt(iterations=8, tolerance=0.1, fit_noise=True)
"""With the locator held, so that a peak of the wrong height does not flee the place."""
DAMPING = 1e-6
"""Of the step that solves for the other unknowns. It keeps directions that are flat from counting."""


class _Starts(NamedTuple):
    """For one entry."""

    promising: list[Solution]
    spare: list[Solution]
    """Every shape at a place that promises a gain. A promise knows no bounds, and one may block it."""
    complete: bool
    """Whether its whole range was looked over."""


def _signals(objective: Objective, solution: Solution) -> Signals:
    """The residuals; the data, which still hold what is already fitted; and for an ODE, which sums up
    whatever drives it, the residuals' differences."""
    observations = objective.observations
    noise, name = solution.noise[observations.name], observations.name
    residuals = objective.residuals(solution) / noise
    means = np.bincount(name, observations.measured) / np.maximum(np.bincount(name), 1)
    data = (observations.measured - means[name]) * observations.weight / noise
    changes = [np.diff(residuals, prepend=0) * observations.follows] if objective.context.dynamic else []
    return np.array([residuals, data, *changes])


def _promise(objective: Objective, solution: Solution) -> float:
    """The sum of squares after one Gauss–Newton step, which solves for amplitudes and phases exactly."""
    linear = objective.linearise(solution, objective.unknowns(solution).free())
    left = linear.unexplained(linear.residual, DAMPING * linear.diagonal)
    return float(np.nan_to_num(left @ left, nan=np.inf))


def _starts(
    objective: Objective, best: Solution, locator: Locator, entry: int, rng: np.random.Generator
) -> _Starts:
    context, space, rows = objective.context, objective.context.space, objective.observations.row
    own = space.entries(rows)[:, locator.parameter] == entry
    if not own.any():
        return _Starts([], [], True)
    groups = int(np.sum(space.owner == locator.parameter))
    most = context.plan.scanned(len(rows) * groups)
    argument = Argument(locator.formula, locator.parameter, context, best.scaled, rows[own])
    signals = _signals(objective, best)[:, own]
    places = locator.places(argument, signals, best.scaled[entry], most, int(HINTED * most / SHAPES))
    companions = np.unique(space.entries(rows[own])[:, list(locator.companions)])
    # What other groups share stays as it is.
    companions = np.setdiff1d(companions, space.entries(rows[~own]))
    shapes = spread_points(SHAPES, len(locator.companions), rng.random(len(locator.companions)))
    column = np.searchsorted(locator.companions, space.owner[companions])
    tried = [best.scaled[companions], *(shapes[:, column] if len(companions) else ())]

    def at(place: float, shape: np.ndarray) -> tuple[float, Solution]:
        scaled = best.scaled.copy()
        scaled[entry], scaled[companions] = place, shape
        return _promise(objective, start := replace(best, scaled=scaled)), start

    hinted = [min((at(place, shape) for shape in tried), key=lambda t: t[0]) for place in places.hinted]
    even = [at(place, tried[0]) for place in np.sort(places.even)]
    sums: np.ndarray = np.array([np.inf, *(squares for squares, _ in even), np.inf])
    dips = [even[k] for k in np.flatnonzero((sums[1:-1] < sums[:-2]) & (sums[1:-1] <= sums[2:]))]
    count = int(POLISHED * context.plan.polished(len(rows) * groups))
    chosen = [pair for found in (hinted, dips) for pair in sorted(found, key=lambda t: t[0])[:count]]
    promise, first = min(chosen, key=lambda t: t[0], default=(np.inf, best))
    gains = promise < _promise(objective, best) - GAIN
    spare = [at(first.scaled[entry], shape)[1] for shape in tried[1:] if gains]
    return _Starts([start for _, start in chosen], spare, places.complete)


def _swaps(objective: Objective, best: Solution, locators: list[Locator], entry: int) -> list[Solution]:
    """Two peaks or waves may each have taken the other's place, and neither can leave it alone."""
    space, swapped = objective.context.space, []
    own, values = space.owner[entry], space.values(best.scaled, space.owner)
    kinds = {locator.parameter: type(locator) for locator in locators if not space.labels[locator.parameter]}
    for other in np.flatnonzero(np.isin(space.owner, list(kinds))):
        if other > entry and kinds[space.owner[other]] is kinds.get(own):
            scaled, pair = best.scaled.copy(), np.array([entry, other])
            scaled[pair] = space.scaled(values[pair[::-1]], space.owner[pair])
            if np.all((scaled[pair] >= 0) & (scaled[pair] <= 1)):
                swapped.append(replace(best, scaled=scaled))
    return swapped


def scan(
    objective: Objective, best: Solution, locators: list[Locator], polish: Marquardt, rng: np.random.Generator
) -> tuple[list[Solution], bool]:
    """The optima found from `best`, and whether a scan of every locator's range ended with none better."""
    owner, found = objective.context.space.owner, [best]
    entries = [(own, int(entry)) for own in locators for entry in np.flatnonzero(owner == own.parameter)]

    def polished(starts: list[Solution], held: int) -> list[Solution]:
        settle = replace(SETTLE, fixed={PARAMETERS: np.arange(len(owner)) == held})
        return in_parallel(lambda start: objective.solve(settle(objective, start), polish), starts)

    complete, quiet = True, 0
    for locator, entry in entries * PASSES:
        starts, target = _starts(objective, best, locator, entry, rng), best.loss - GAIN
        found += polished(starts.promising + _swaps(objective, best, locators, entry), entry)
        if all(solution.loss >= target for solution in found):
            found += polished(starts.spare, entry)
        best = min(found, key=lambda solution: solution.loss)
        complete, quiet = complete and starts.complete, 0 if best.loss < target else quiet + 1
        if quiet == len(entries):
            return found, complete
    return found, False
