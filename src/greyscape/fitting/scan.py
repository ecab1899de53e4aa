"""Scanning each position or frequency across its range, with the other unknowns solved for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from greyscape.fitting.locators import Argument, Locator, Signals
from greyscape.fitting.objective import Objective, Solution
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.unknowns import PARAMETERS
from greyscape.model.runtime import in_parallel, spread_points

PASSES = 8
"""Over all locators. Each pass can place one more peak or wave, and the last must find nothing better."""
GAIN = 1.0
"""In the loss, that calls for another pass: one standard error."""
SHAPES = 6
"""Heights and widths, spread over their ranges, that are tried at each hinted place."""
SETTLE = Marquardt(iterations=8, tolerance=0.1, fit_noise=True)
"""With the locator held, so that a peak of the wrong height does not flee the place."""
DAMPING = 1e-6
"""Of the step that solves for the other unknowns. It keeps directions that are flat from counting."""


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
) -> tuple[list[Solution], bool]:
    """The most promising places for one entry, and whether its whole range was looked over."""
    context, space, rows = objective.context, objective.context.space, objective.observations.row
    own = space.entries(rows)[:, locator.parameter] == entry
    if not own.any():
        return [], True
    groups = int(np.sum(space.owner == locator.parameter))
    most = context.plan.scanned(len(rows) * groups)
    argument = Argument(locator.formula, locator.parameter, context, best.scaled, rows[own])
    signals = _signals(objective, best)[:, own]
    places = locator.places(argument, signals, best.scaled[entry], most, most // SHAPES // 2)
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
    sums = np.array([np.inf, *(squares for squares, _ in even), np.inf])
    dips = [even[k] for k in np.flatnonzero((sums[1:-1] < sums[:-2]) & (sums[1:-1] <= sums[2:]))]
    count = context.plan.polished(len(rows) * groups) // 4
    chosen = [start for found in (hinted, dips) for _, start in sorted(found, key=lambda t: t[0])[:count]]
    return chosen, places.complete


def scan(
    objective: Objective, best: Solution, locators: list[Locator], polish: Marquardt, rng: np.random.Generator
) -> tuple[list[Solution], bool]:
    """The optima found from `best`, and whether a scan of every locator's range ended with none better."""
    owner, found = objective.context.space.owner, [best]
    entries = [(own, int(entry)) for own in locators for entry in np.flatnonzero(owner == own.parameter)]
    complete, quiet = True, 0
    for locator, entry in entries * PASSES:
        starts, whole = _starts(objective, best, locator, entry, rng)
        settle = replace(SETTLE, fixed={PARAMETERS: np.arange(len(owner)) == entry})
        found += in_parallel(lambda s, first=settle: objective.solve(first(objective, s), polish), starts)
        before, best = best, min(found, key=lambda solution: solution.loss)
        complete, quiet = complete and whole, 0 if best.loss < before.loss - GAIN else quiet + 1
        if quiet == len(entries):
            return found, complete
    return found, False
