"""How a smooth input bends between its rows: as the quintic spline through them.

On even rows that is within 0.1% of band-limited interpolation up to a fifth of the sampling rate.
"""

import itertools

import numpy as np
from jaxtyping import Bool, Float

from greyscape.data.dataset import Dataset

DEGREE = 5
_NODES = np.linspace(0, 1, DEGREE + 1)[1:-1]
_FROM_VALUES = np.linalg.inv(np.vander(_NODES) * (_NODES * (1 - _NODES))[:, None])


def bends(data: Dataset, smooth: Bool[np.ndarray, " inputs"]) -> Float[np.ndarray, "rows 4 inputs *grid"]:
    """At the share s of the gap after a row, an input is s·(1 − s)·polyval(bends, s) above the straight
    line."""
    from scipy.interpolate import make_interp_spline

    found = np.zeros((len(data.time), len(_NODES), *data.inputs.shape[1:]))
    for first, stop in itertools.pairwise(data.offsets):
        rows = first + np.flatnonzero(np.diff(data.time[first:stop], append=np.inf) > 0)
        if len(rows) > 2:
            time, values = data.time[rows], data.inputs[rows][:, smooth]
            inside = time[:-1, None] + np.diff(time)[:, None] * _NODES
            curve, line = (
                make_interp_spline(time, values, k)(inside) for k in (min(DEGREE, len(rows) - 1), 1)
            )
            own = found[rows[:-1]]
            own[:, :, smooth] = np.einsum("kn,rn...->rk...", _FROM_VALUES, curve - line)
            found[rows[:-1]] = own
    return found
