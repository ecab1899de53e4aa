"""Where a search starts from: points over the ranges, and new combinations of the optima that it has."""

from dataclasses import replace

import numpy as np

from greyscape.fitting.context import Context
from greyscape.fitting.objective import Objective
from greyscape.fitting.solution import Solution
from greyscape.model.runtime import spread_points

START_FACTOR, TYPICAL_ROWS = 100.0, 100_000
"""A hidden state starts within this factor of the mean measurement in these first rows, mostly near it."""
HOP = 0.1
"""The standard deviation of a hop, as a share of each range: out of a small basin, but not out of sight."""
FINEST_NUDGE = 0.01
"""As a share of a hop. A chaotic segment that took a wrong turn needs very little to take the right one."""
DRAWS, BATCH = 48, 8
"""Starts that each segment tries, all segments in the same simulations; and how many are held at once."""


def scattered(context: Context, count: int, rng: np.random.Generator) -> list[Solution]:
    """Points spread over the ranges, and over the likely sizes of the starts that nothing shows."""
    parameters, initial = len(context.system.parameters), context.system.initial
    unseen = np.flatnonzero(np.isnan(context.kind.guess).all(axis=0))
    blind = [k for k in unseen.tolist() if initial[k].kind == "estimated"]
    typical = float(np.nanmean(np.abs(context.data.measured[:TYPICAL_ROWS]))) if blind else 0.0
    candidates = []
    for point in spread_points(count, parameters + len(blind), rng.random(parameters + len(blind))):
        starts = np.full(len(initial), np.nan)
        for k, place in zip(blind, point[parameters:], strict=True):
            low, high = initial[k].low, initial[k].high
            starts[k] = (
                low + place * (high - low)
                if np.isfinite(high - low)
                else typical * START_FACTOR ** ((2 * place - 1) ** 3)
            )
        states = np.broadcast_to(starts, (len(context.data.time), len(initial))) if blind else None
        candidates.append(Solution(point[:parameters][context.space.owner], context.scale, states))
    return candidates


def fill_groups(objective: Objective, solution: Solution) -> Solution:
    """Give each group that the problem did not see the mean of those that it did."""
    context, scaled = objective.context, solution.scaled.copy()
    seen = np.isin(np.arange(len(scaled)), context.space.entries(objective.segments.first))
    means = np.bincount(context.space.owner, scaled * seen) / np.bincount(context.space.owner, seen)
    return replace(solution, scaled=np.where(seen, scaled, means[context.space.owner]))


def hop(context: Context, solution: Solution, rng: np.random.Generator) -> Solution:
    """A point near an optimum. The groups of a parameter move together.

    Every other hop also draws a parameter anew: one that has slid to where it no longer acts never returns.
    """
    space = context.space
    change = rng.normal(0, HOP, space.count)
    if space.count and rng.random() < 0.5:
        change, which = change / 3, rng.integers(space.count)
        change[which] = rng.random() - (space.mean @ solution.scaled)[which]
    scaled = solution.scaled + change[space.owner]
    return replace(solution, scaled=space.inside(scaled, space.owner))


def best_of_each(objective: Objective, solutions: list[Solution]) -> Solution:
    """The first solution, with each segment's own unknowns taken from the one that fits that segment best.

    Segments that share a parameter of their series choose together.
    """
    context, best, observations = objective.context, solutions[0], objective.observations
    first = objective.segments.first
    own = [p.per == "series" for p in context.system.parameters]
    part = context.series[first] if any(own) else np.arange(len(first))
    weights = 1 / best.noise[observations.name]
    squares = [
        np.bincount(part[observations.segment], (objective.residuals(s) * weights) ** 2, part.max() + 1)
        for s in solutions
    ]
    winner = np.argmin(np.nan_to_num(squares, nan=np.inf), axis=0)[part]
    entries, scaled = context.space.entries(first)[:, own], best.scaled.copy()
    scaled[entries] = np.array([s.scaled for s in solutions])[winner[:, None], entries]
    if best.states is None:
        return replace(best, scaled=scaled)
    states = best.states.copy()
    states[first] = np.array([objective.starts(s) for s in solutions])[winner, np.arange(len(first))]
    return replace(best, scaled=scaled, states=states)


def redrawn(objective: Objective, solution: Solution, rng: np.random.Generator, *, near: bool) -> Solution:
    """Each segment from the best of many starts: `near` its own, or else any state that the fit visits."""
    assert solution.states is not None
    first, own = objective.segments.first, objective.starts(solution)
    visited = solution.states[np.isfinite(solution.states).all(axis=1)]
    spread = visited.std(axis=0)

    def draw() -> Solution:
        states = np.full((len(objective.segments.used), len(spread)), np.nan)
        size = HOP * spread * FINEST_NUDGE ** rng.random()
        states[first] = rng.normal(own, size) if near else rng.choice(visited, len(first))
        return replace(solution, states=states)

    best = draw()
    for _ in range(DRAWS // BATCH):
        best = best_of_each(objective, [best, *(draw() for _ in range(BATCH))])
    return best
