"""A filter's unknowns: the logarithm of each process noise, and of each measured name's level."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from greyscape.fitting.unknowns import Block

if TYPE_CHECKING:
    from greyscape.fitting.context import Context

FIRST_NOISE, RANGE = 0.1, 1e5
"""The first noise level, as a share of the data's spread; and the factor by which a size may change."""


def first_shakes(context: Context) -> Block:
    """They start large, as if every change were a shake, since nothing pulls on a noise that is far too
    small."""
    eq = context.system.equations
    if not eq.process:
        return Block(np.zeros(0))
    changes = np.nan_to_num(np.diff(context.kind.guess, axis=0)[np.diff(context.series) == 0])
    steps = np.sqrt(np.mean(changes**2, axis=0) / context.step)
    steps = np.where(steps > 0, steps, context.scale.mean() / np.sqrt(context.data.time.max()))
    given = {k: context.spec.process[eq.states[k]] for k in eq.process.states}
    sizes = [steps[k] if size == "estimate" else size for k, size in given.items()]
    first = np.log(np.r_[sizes, np.where(context.free_level, FIRST_NOISE * context.scale, 1.0)])
    fitted = np.r_[[size == "estimate" for size in given.values()], context.free_level]
    return Block(first, (first - np.log(RANGE), first + np.log(RANGE)), fitted=fitted, damping=(0.01, np.inf))
