"""Levenberg–Marquardt with bounds, for the parameters, the starts and the networks' heads."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from greyscape.fitting.linear import Linear
from greyscape.fitting.problem import Problem, Solution

NOISE_FLOOR = 1e-7
"""The least noise level, as a share of a measured name's spread, lest exact data weigh infinitely."""


def noise_levels(problem: Problem, misfit: np.ndarray, spent: float = 0.0) -> Float[np.ndarray, " measured"]:
    """The most likely noise of each measured name, after `spent` degrees of freedom. A known sd gives 1."""
    squares, counts = problem.squares(misfit)
    left = np.maximum(counts * max(1 - spent / max(counts.sum(), 1), 0.1), 1e-9)
    levels = np.maximum(np.sqrt(squares / left), NOISE_FLOOR * problem.context.scale)
    known = [kind == "known" for kind in problem.context.system.noise]
    return np.where(known, 1.0, np.where(counts > 0, levels, problem.context.scale))


@dataclass(frozen=True)
class Marquardt:
    iterations: int = 100
    tolerance: float = 1e-3
    """It stops when a step would gain less than this in the loss, where 1 is one standard error."""
    fit_noise: bool = False
    """Whether the noise levels are fitted too, by maximum likelihood."""
    parameters: Any = True
    heads: Any = True
    hold: Float[np.ndarray, "constraints parameters"] | None = None
    """Combinations of the parameters' common values that must keep their starting values."""

    def loss(self, problem: Problem, unknowns: np.ndarray, like: Solution) -> tuple[float, np.ndarray]:
        """The loss, and the noise levels that it is taken with."""
        misfit = problem.misfit(unknowns, like.network)
        noise = noise_levels(problem, misfit) if self.fit_noise else like.noise
        squares, counts = problem.squares(misfit)
        loss = (squares / noise**2).sum() + like.prior * np.sum(unknowns[problem.first_head :] ** 2)
        loss += 2 * counts @ np.log(noise / problem.context.scale)
        return (float(loss) if math.isfinite(loss) else math.inf), noise

    def __call__(self, problem: Problem, start: Solution) -> Solution:
        unknowns = problem.pack(start)
        size = len(unknowns)
        free = problem.free(size, self.parameters, self.heads)
        low, high = np.where(free, problem.bounds(size), [[-np.inf], [np.inf]])
        prior = start.prior * (free & (np.arange(size) >= problem.first_head))
        hold = None if self.hold is None else self.hold @ problem.common(size)
        loss, noise = self.loss(problem, unknowns, start)
        damping, stopped = (1e-7 if start.network else 1e-3), not math.isfinite(loss)
        gains: list[float] = []
        while not stopped and len(gains) < self.iterations:
            linear = problem.linearise(unknowns, replace(start, noise=noise), free)
            gradient = linear.pull(linear.residual) + prior * unknowns
            pinned = ((unknowns <= low) & (gradient > 0)) | ((unknowns >= high) & (gradient < 0))
            scale = _scale(problem, linear)
            ridge, stopped = prior + 1e18 * scale * pinned, True
            if not np.isfinite(scale).all():
                break
            for attempt in range(12):
                step = -linear.inverse(ridge + damping * scale, hold)(gradient)
                expected = -gradient @ step + damping * scale @ step**2
                if expected < self.tolerance:
                    if attempt or damping <= 1e-9:
                        break
                    damping = 1e-9  # The step may be small only because it is damped.
                    continue
                trial = np.clip(unknowns + step, low, high)
                trial_loss, trial_noise = self.loss(problem, trial, start)
                if trial_loss < loss or (expected < 1e-9 and trial_loss < loss + 1e-9):
                    gains.append(loss - trial_loss)
                    quality = gains[-1] / expected
                    damping = max(damping * (0.1 if quality > 0.75 else 0.5 if quality > 0.3 else 2), 1e-16)
                    unknowns, loss, noise, stopped = trial, trial_loss, trial_noise, False
                    break
                damping *= 4 * 2**attempt
        # Out of iterations is still an answer if the last steps moved the fit by far less than its noise.
        settled = stopped or sum(gains[len(gains) // 2 :][-3:]) < max(
            1.0, 0.01 * len(problem.residuals.place)
        )
        return problem.unpack(
            unknowns, start, noise=noise, loss=loss, converged=settled and math.isfinite(loss)
        )


def _scale(problem: Problem, linear: Linear) -> np.ndarray:
    """Each unknown's damping. An insensitive parameter is damped like the rest, lest it fly to a bound."""
    scale, entries = linear.diagonal.copy(), len(problem.context.owner)
    scale[:entries] = np.maximum(scale[:entries], 1e-2 * scale[:entries].mean())
    if len(heads := scale[problem.first_head :]):
        heads[:] = heads.mean() if "terms" not in problem.model.kinds else heads
    return scale
