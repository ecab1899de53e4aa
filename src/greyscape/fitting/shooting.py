"""Multiple shooting: fit short segments first, since one long shot sticks in the wrong period."""

from dataclasses import replace

import numpy as np

from greyscape.data.segments import Segments, cut, sample
from greyscape.fitting import thresholds
from greyscape.fitting.context import Context
from greyscape.fitting.density import LEAST_TELLING
from greyscape.fitting.objective import Fitted, Objective

SHORTEST_IF_FIXED, SHORTEST, MEASUREMENTS_PER_START = 4, 10, 3
"""Rows in the first segments: more where hidden states must be inferred, and enough for each unknown
start."""
GROWTH = 5
"""How many times longer the segments are at each stage."""


def lost(joined: Fitted, short: Fitted) -> bool:
    """Whether joining the segments lost the data, as it does in chaos or when the phase drifts."""
    return joined.error() > max(thresholds.LOST, thresholds.LOST_FACTOR * short.error())


def shortest(context: Context) -> int:
    """Rows in the first segments."""
    needed = MEASUREMENTS_PER_START * context.start_count // len(context.system.equations.measured)
    return max(SHORTEST_IF_FIXED if context.all_fixed else SHORTEST, needed)


def stages(objective: Objective, first: int = 0) -> list[Objective]:
    """The problem on ever longer segments, ending with itself."""
    context, result = objective.context, []
    if context.start_count:
        length = first or shortest(context)
        while 2 * length <= objective.segments.counts().max():
            result.append(objective.on(cut(objective.segments, length)))
            length *= GROWTH
    return [*result, objective]


def side_by_side(context: Context, segments: Segments) -> Segments:
    """Long series as segments with starts of their own, which run in parallel and cannot drift far.

    Each is so long that its start takes little from what the data say of the parameters. Dense rows hold
    few cycles, so their segments grow with the square of the density.
    """
    longest, plan = int(segments.counts().max()), context.plan
    if not context.cuttable or longest < plan.longest_series:
        return segments
    length = plan.longest_series // 4 * (context.telling // LEAST_TELLING) ** 2 // segments.stride
    return cut(segments, length) if 2 * length <= longest else segments


def within(context: Context, segments: Segments, residuals: int, rng: np.random.Generator) -> Segments:
    """All the rows if they have at most this many residuals, or else a sample of them.

    Dense rows are thinned first, which keeps all that happens in view. Then stretches are drawn at random.
    """
    rows = max(residuals // context.width, 2)
    if (excess := -(-segments.lengths.sum() // rows)) > 1 and context.longest_stride > segments.stride:
        segments = replace(segments, stride=int(min(segments.stride * excess, context.longest_stride)))
    if segments.lengths.sum() <= rows:
        return side_by_side(context, segments)
    return side_by_side(context, sample(context.kind.to_sample(segments, rows), rows, rng))
