"""Telling a chaotic theory, whose series no fit can follow from one start, and cutting them into windows."""

from dataclasses import replace

import numpy as np

from greyscape.fitting import shooting
from greyscape.fitting.objective import Objective
from greyscape.fitting.solution import Solution
from greyscape.fitting.unknowns import STARTS

BEYOND_USE = 100.0
"""An amplification that turns an error of 1% in a start into one as large as the data's spread."""
FASTER_THAN_DRIFT = 4.0
"""Of the errors over a series' second half. The steady drift of a phase only doubles them."""
CROSSINGS, BOUNDED = 6, 5.0
"""Chaos comes back: a state crosses its mean this often, and none swings this much wider in the second
half. Growth and epidemics amplify errors too, but only as they amplify the states."""
IN_A_WINDOW = 3.0
"""How much errors grow in one window, on average: about one Lyapunov time."""
SLACK = 0.75
"""A window may be shortened to this share, so that fewer rows are left over at the series' ends."""


def _recurs(states: np.ndarray) -> bool:
    early, late = (np.ptp(half, axis=0) for half in np.array_split(states, 2))
    crossings = np.diff(states > states.mean(axis=0), axis=0).sum(axis=0)
    return bool(crossings.max() >= CROSSINGS and np.all(late <= BOUNDED * early))


def horizon(objective: Objective, solution: Solution) -> int:
    """Rows in a window if the theory at `solution` is chaotic on the longest segment, and otherwise 0."""
    context, segments = objective.context, objective.segments
    longest = int(segments.counts().argmax())
    states = objective.simulate(solution).points.states[objective.layout.segment == longest]
    if not (np.isfinite(states).all() and _recurs(states)):
        return 0
    # Every start is set free, so that one that the study gives can be disturbed too.
    free = objective.on(replace(segments, opens=np.zeros(len(segments), bool)))
    unknowns, observations = free.unknowns(solution), free.observations
    pushes = np.zeros((len(segments), context.start_count, context.start_count))
    pushes[longest] = np.diag(states.std(axis=0))
    moves = free.linearise(solution, unknowns.free()).apply(unknowns.whole({STARTS: pushes}))
    sizes = np.abs(moves).max(axis=1) * (solution.noise / context.scale)[observations.name]
    own = observations.segment == longest
    growth = np.ones(len(states))
    np.maximum.at(growth, observations.row[own] - segments.first[longest], np.nan_to_num(sizes[own]))
    # A long series ends, for this purpose, where its derivatives overflow.
    growth = np.maximum.accumulate(growth)[: growth.argmax() + 1]
    if growth[-1] < max(BEYOND_USE, FASTER_THAN_DRIFT * growth[len(growth) // 2]):
        return 0
    rows = len(growth) * np.log(IN_A_WINDOW) / np.log(growth[-1]) * segments.counts()[longest] / len(states)
    rows = max(int(rows), shooting.shortest(context))
    counts = context.segments(context.used).counts()
    return min(range(rows, int(SLACK * rows), -1), key=lambda length: np.sum(counts % length))
