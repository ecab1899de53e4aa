"""The theory and the correction at a few of a trace's points."""

import numpy as np
from jaxtyping import Float

from greyscape.model.structure import Model
from greyscape.model.terms import Trace, in_batches, pointwise

POINTS, BATCH = 400, 32
"""Where points are cheap, each call is padded to these sizes, so that the exhibits share a program."""


def terms(
    model: Model, trace: Trace, moves: Float[np.ndarray, "moves parameters"]
) -> Float[np.ndarray, "moves 2 points targets *grid"]:
    """f_T and f_D, for each move of the trace's parameters."""
    count, batch = len(trace.scaled), BATCH
    if not model.equations.grid and model.cancels is None:
        trace = trace.taken(np.arange(max(POINTS, count)) % count)
    elif len(moves) == 1:
        batch = 1
    return in_batches(model, pointwise, trace, moves, batch)[:, :, :count]


def variables(model: Model, trace: Trace) -> dict[str, Float[np.ndarray, "points *grid"]]:
    """The time, and each state and input."""
    points, eq = trace.points, model.equations
    columns = np.moveaxis(np.concatenate([points.states, points.inputs], axis=1), 1, 0)
    times = np.asarray(points.t).reshape(-1, *[1] * (columns.ndim - 2))
    return dict(zip(eq.states + eq.inputs, columns, strict=True)) | {
        "t": np.broadcast_to(times, columns.shape[1:])
    }
