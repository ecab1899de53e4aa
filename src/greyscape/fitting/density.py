"""How densely a series is sampled, for what happens in it."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from greyscape.data.dataset import Dataset

LEAST_TELLING = 128
"""Rows. So many resolve any stretch in which something happens, and more are *dense*."""
TELLING = 0.1
"""The share of stretches in which something must happen."""
PROBED_ROWS = 1000
"""From which that share is taken, to within 0.01."""
CLEAR_BEND = 300
"""Times the bend from row to row, which is the noise's. It then gives a rate to a fraction of a percent."""


def telling_length(
    data: Dataset, scale: Float[np.ndarray, " measured"], stabilised: Callable[[np.ndarray], np.ndarray]
) -> int:
    """Rows in which a measured name changes by its own spread, or bends far clear of its noise."""
    length, longest = LEAST_TELLING, np.diff(data.offsets).max()

    def differences(rows: np.ndarray, lag: int, order: int) -> np.ndarray:
        values = [stabilised(data.measured[rows + k * lag]) for k in range(order + 1)]
        return np.abs(np.diff(values, order, 0)[0])

    while 4 * length <= longest and not data.grid:
        rows = np.linspace(0, len(data.time) - length - 1, PROBED_ROWS).astype(int)
        change, roughness = (
            differences(rows, length, 1),
            np.ma.masked_invalid(differences(rows, 1, 2)).mean(axis=0),
        )
        tells = change > scale * data.sd[rows]
        tells |= differences(rows, length // 2, 2) > CLEAR_BEND * roughness.filled(np.inf)
        if tells.sum() >= TELLING * np.isfinite(change).sum():
            break
        length *= 2
    return length
