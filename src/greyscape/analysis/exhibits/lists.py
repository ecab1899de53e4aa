"""Arrays as short lists for JSON, and even samples of long ones."""

from typing import Any

import numpy as np


def compact(array: Any, digits: int = 5) -> list[Any]:
    """Nested lists with `digits` significant digits of what varies, and None for what is not finite."""
    array = np.asarray(array, float)
    finite = np.abs(array) < 1e150
    values = np.where(finite & (np.abs(array) > 1e-150), array, 0.0)
    if finite.any() and (spread := np.ptp(values[finite])):
        digits += int(np.clip(np.log10(np.abs(values).max() / spread), 0, 10))
    places = digits - 1 - np.floor(np.log10(np.where(values == 0, 1.0, np.abs(values))))
    up, down = 10.0 ** np.maximum(places, 0), 10.0 ** np.maximum(-places, 0)
    rounded = (np.round(values * up / down) / up * down).astype(object)
    rounded[~finite] = None
    return rounded.tolist()


def at_random(items: np.ndarray, most: int) -> np.ndarray:
    """At most this many, in order. Unlike even steps, they cannot keep time with a cycle in the data."""
    chosen = np.random.default_rng(0).choice(len(items), min(len(items), most), replace=False)
    return items[np.sort(chosen)]
