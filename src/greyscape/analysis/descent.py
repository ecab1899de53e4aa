"""Many small minimisations at once. BFGS, which also copes with the kinks of `corr` and `normdif`."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

_STEPS = np.array([16, 4, 1, 0.5, 0.2, 0.06, 0.015, 3e-3, 5e-4, 5e-5, 3e-6, 1e-7])
_NUDGE = 1e-7

Function = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Values at points (rows, trials, d), given which of the starts those rows are."""


def descend(function: Function, starts: Float[np.ndarray, "starts d"]) -> tuple[np.ndarray, np.ndarray]:
    """Where each start ends, and the value there."""
    x, (count, size) = starts.copy(), starts.shape
    rows, stencil = np.arange(count), _NUDGE * np.r_[np.zeros((1, size)), np.eye(size), -np.eye(size)]

    def values(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        result = function(points, rows)
        return np.where(np.isnan(result), np.inf, result)

    def slope(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        near = values(x[rows, None] + stencil, rows)
        return near[:, 0], np.nan_to_num(near[:, 1 : size + 1] - near[:, size + 1 :], posinf=0, neginf=0) / (
            2 * _NUDGE
        )

    value, gradient = slope(rows)
    inverse = np.eye(size) * (0.01 / (np.linalg.norm(gradient, axis=1) + 1e-300))[:, None, None]
    for _ in range(60 + 20 * size):
        direction = -np.einsum("sij,sj->si", inverse[rows], gradient[rows])
        direction /= np.maximum(np.linalg.norm(direction, axis=1, keepdims=True) / 0.05, 1)
        trials = values(x[rows, None] + _STEPS[:, None] * direction[:, None], rows)
        good = trials < value[rows, None] + 1e-4 * _STEPS * np.sum(
            direction * gradient[rows], axis=1, keepdims=True
        )
        # The longest good step crosses a kink, which is how the method learns of it.
        choice = np.where(trials.argmin(axis=1) < 2, trials.argmin(axis=1), 2 + good[:, 2:].argmax(axis=1))
        step = _STEPS[choice, None] * direction
        moves = good[np.arange(len(rows)), choice] & (np.abs(step).max(axis=1) > 1e-10)
        rows, step = rows[moves], step[moves]
        if not len(rows):
            break
        x[rows] += step
        value[rows], new = slope(rows)
        change, gradient[rows] = new - gradient[rows], new
        curvature = np.sum(step * change, axis=1)[:, None, None]
        learns = (
            curvature > 1e-10 * (np.linalg.norm(step, axis=1) * np.linalg.norm(change, axis=1))[:, None, None]
        )
        curvature = np.where(learns, curvature, 1.0)
        turn = np.eye(size) - step[:, :, None] * change[:, None] / curvature
        updated = (
            turn @ inverse[rows] @ turn.transpose(0, 2, 1) + step[:, :, None] * step[:, None] / curvature
        )
        inverse[rows] = np.where(learns, updated, 2 * inverse[rows])
    return x, value
