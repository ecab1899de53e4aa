"""Whether the doses that lead up to a steady state have reached it."""

import numpy as np

from greyscape.data.dataset import LEAD_IN
from greyscape.fitting.objective import Fitted

SHORTFALL = 0.005
"""The share by which a prediction may still lie below its steady state."""


def check(fitted: Fitted) -> dict[str, bool]:
    """Empty if there is none. What is left after all the doses is the square of what the second half
    added."""
    (objective, solution), context = fitted, fitted.objective.context
    time, leading = context.data.time, context.data.source == LEAD_IN
    if not leading.any():
        return {}
    predicted = objective.layout.by_row(objective.simulate(solution).predicted)
    shares = []
    for series in np.unique(context.series[leading]):
        rows = np.flatnonzero(leading & (context.series == series))
        middle = rows[np.searchsorted(time[rows], time[rows[-1]] / 2)]
        first, half, last = predicted[[rows[0], middle, rows[-1]]]
        shares.append(((last - half) / (np.abs(half - first) + 1e-6 * context.scale)) ** 2)
    return {"steady_state": bool(np.nan_to_num(shares).max() <= SHORTFALL)}
