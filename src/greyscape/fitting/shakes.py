"""A filter's unknowns: the variance of each process noise, and of each measured name's noise.

Between those stand fixed variances that a measurement has besides, in a row where a start is estimated. The
start could pass through it exactly, and the likelihood would then grow without bound as its noise fell to 0.

A misfit can drive one to 0. In its logarithm nothing would pull it back once the nets have mended that.
"""

from typing import TYPE_CHECKING

import numpy as np

from greyscape.fitting.unknowns import Block

if TYPE_CHECKING:
    from greyscape.fitting.context import Context

FIRST_NOISE, RANGE = 0.1, 1e5
"""The first noise level, as a share of the data's spread; and the factor by which a size may change."""
DOUBT = 0.3
"""Of a typical change from row to row, that a measurement is doubted where a start is estimated."""


def first_shakes(context: Context) -> Block:
    """They start large, as if every change were a shake, so that the filter follows the data."""
    eq = context.system.equations
    if not eq.process:
        return Block(np.zeros(0))
    changes = np.nan_to_num(np.diff(context.kind.guess, axis=0)[np.diff(context.series) == 0])
    steps = np.sqrt(np.mean(changes**2, axis=0) / context.step)
    steps = np.where(steps > 0, steps, context.scale.mean() / np.sqrt(context.data.time.max()))
    given = {k: context.spec.process[eq.states[k]] for k in eq.process.states}
    sizes = [steps[k] if size == "estimate" else size for k, size in given.items()]
    jumps = np.nan_to_num(
        np.diff(context.stabilised(context.data.measured), axis=0)[np.diff(context.series) == 0]
    )
    doubts = DOUBT * np.sqrt(np.mean(jumps**2, axis=0)) * context.free_level
    first = np.r_[sizes, doubts, np.where(context.free_level, FIRST_NOISE * context.scale, 1.0)] ** 2
    fitted = np.r_[
        [size == "estimate" for size in given.values()], np.zeros(len(doubts), bool), context.free_level
    ]
    return Block(first, (first / RANGE**2, first * RANGE**2), fitted=fitted)
