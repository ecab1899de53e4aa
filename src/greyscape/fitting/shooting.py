"""Multiple shooting: fit short pieces first, since one long shot sticks in the wrong period."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from greyscape.data.pieces import Pieces, cut, sample
from greyscape.fitting.context import Context
from greyscape.fitting.problem import Problem

LONGEST_SAMPLED = 128


def all_fixed(context: Context) -> bool:
    equations = context.system.equations
    return set(equations.fixed) == set(equations.states)


def stages(problem: Problem, shortest: int = 0) -> list[Problem]:
    """The problem on ever longer pieces, ending with itself."""
    context, equations = problem.context, problem.model.equations
    result = []
    if problem.count:
        length = shortest or max(
            4 if all_fixed(context) else 10, 3 * problem.count // len(equations.measured)
        )
        while 2 * length <= problem.pieces.counts().max():
            result.append(problem.on(cut(problem.pieces, context.data, length)))
            length *= 5
    return [*result, problem]


def _telling_length(context: Context, most: int) -> int:
    """Rows in a sampled piece. Densely sampled series need more of them to show anything happen."""
    measured, length = context.data.measured, LONGEST_SAMPLED
    while 2 * length <= most:
        rows = np.linspace(0, len(measured) - length - 1, 1000).astype(int)
        change = np.abs(context.comparable(rows + length) - context.comparable(rows))
        if np.mean(change > context.scale * context.data.sd[rows], where=np.isfinite(change)) > 0.1:
            break
        length *= 2
    return length


def within(context: Context, pieces: Pieces, residuals: int, rng: np.random.Generator) -> Pieces:
    """The pieces themselves if they have at most this many residuals, or else a random sample of them."""
    rows = max(residuals // context.width, 2)
    if pieces.lengths.sum() <= rows:
        return pieces
    if context.data.grid and context.dynamic:
        # A field's first frames are kept, as they need no start but their own.
        return sample(replace(pieces, stop=np.minimum(pieces.stop, pieces.first + max(rows, 4))), rows, rng)
    if pieces.lengths.max() > rows // 4:
        pieces = cut(pieces, context.data, _telling_length(context, rows // 2))
    return sample(pieces, rows, rng)
