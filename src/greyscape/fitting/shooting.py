"""Multiple shooting: fit short segments first, since one long shot sticks in the wrong period."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from greyscape.data.segments import Segments, cut, sample
from greyscape.fitting import thresholds
from greyscape.fitting.context import Context
from greyscape.fitting.objective import Fitted, Objective

SHORTEST_IF_FIXED, SHORTEST, MEASUREMENTS_PER_START = 4, 10, 3
"""Rows in the first segments: more where hidden states must be inferred, and enough for each unknown
start."""
GROWTH = 5
"""How many times longer the segments are at each stage."""
LONGEST_SAMPLED = 128
"""Rows in a segment of a sample, unless too little happens in so few."""
TELLING = 0.1
"""The share of segments in which a measured name must change by its own spread."""
CLEAR_BEND = 300
"""Times the bend from row to row, which is the noise's. It then gives a rate to a fraction of a percent."""
TELLING_STRETCHES = 2
"""Stretches of that length in each segment of a long series."""
PROBED_ROWS = 1000
"""From which that share is taken, to within 0.01."""
LEAST_SAMPLED, LEAST_FRAMES = 4, 4
"""Segments in a sample, so that no one stretch stands for all; and frames of a field, so that it moves."""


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
            result.append(objective.on(cut(objective.segments, context.data, length)))
            length *= GROWTH
    return [*result, objective]


def _telling_length(context: Context, most: int) -> int:
    """Rows in a sampled segment. Dense series need more of them to show anything happen: a change as
    large as the data's spread, or a bend that is far clear of the noise."""
    measured, length = context.data.measured, LONGEST_SAMPLED

    def differences(rows: np.ndarray, lag: int, order: int) -> np.ndarray:
        return np.abs(
            np.diff([context.stabilised(measured[rows + k * lag]) for k in range(order + 1)], order, 0)[0]
        )

    while 2 * length <= most:
        rows = np.linspace(0, len(measured) - length - 1, PROBED_ROWS).astype(int)
        change, roughness = (
            differences(rows, length, 1),
            np.ma.masked_invalid(differences(rows, 1, 2)).mean(axis=0).filled(np.inf),
        )
        tells = change > context.scale * context.data.sd[rows]
        tells |= differences(rows, length // 2, 2) > CLEAR_BEND * roughness
        if np.mean(tells, where=np.isfinite(change)) > TELLING:
            break
        length *= 2
    return length


def side_by_side(context: Context, segments: Segments) -> Segments:
    """Long series as segments with starts of their own, which run in parallel and cannot drift far.

    Each is so long that its start takes next to nothing from what the data say of the parameters.
    """
    longest = int(segments.counts().max())
    if not context.cuttable or longest < context.plan.longest_series:
        return segments
    length = max(TELLING_STRETCHES * _telling_length(context, longest // 2), context.plan.longest_series // 4)
    return cut(segments, context.data, length) if 2 * length <= longest else segments


def within(context: Context, segments: Segments, residuals: int, rng: np.random.Generator) -> Segments:
    """All the rows if they have at most this many residuals, or else a random sample of them."""
    rows = max(residuals // context.width, 2)
    if segments.lengths.sum() <= rows:
        return side_by_side(context, segments)
    if context.data.grid and context.dynamic:
        # A field's first frames are kept, as they need no start but their own.
        return sample(
            replace(segments, stop=np.minimum(segments.stop, segments.first + max(rows, LEAST_FRAMES))),
            rows,
            rng,
        )
    if segments.lengths.max() > rows // LEAST_SAMPLED:
        segments = cut(segments, context.data, _telling_length(context, rows // 2))
    return side_by_side(context, sample(segments, rows, rng))
