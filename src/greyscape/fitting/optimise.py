"""Levenberg–Marquardt with bounds and linear constraints: the one second-order optimiser."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from greyscape.fitting import thresholds
from greyscape.fitting.linear import Linear
from greyscape.fitting.objective import Objective
from greyscape.fitting.solution import Solution, Status
from greyscape.fitting.unknowns import PARAMETERS

FIRST_DAMPING, FIRST_DAMPING_WITH_NETS = 1e-3, 1e-7
"""A hybrid starts from the theory's optimum and is nearly linear in its heads, so it needs hardly any."""
UNDAMPED, LEAST_DAMPING = 1e-9, 1e-16
ATTEMPTS = 12
"""At one step, each damped more than the last. The twelfth is damped 1e20 times more than the first."""
PINNING = 1e18
"""The damping of an unknown that the gradient presses against its bound."""
GOOD_STEP, FAIR_STEP = 0.75, 0.3
"""Shares of the expected gain, as in Moré (1978): the damping then falls tenfold, or by half; else it
doubles."""
PACE = 2
"""The last steps, whose best gain is taken as the pace of those to come."""
ROUNDING = 1e-9
"""Of the loss. A step that should gain less is taken on trust, which gives certified values their digits."""


@dataclass(frozen=True)
class Marquardt:
    iterations: int = 100
    tolerance: float = 1e-3
    """It stops when a step would gain less than this in the loss, where 1 is one standard error."""
    fit_noise: bool = False
    """Whether the noise levels are fitted too, by maximum likelihood."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """By block, a mask of the values that stay as they are."""
    constraint: Float[np.ndarray, "constraints entries"] | None = None
    """Combinations of the scaled entries that keep their starting values."""
    to_beat: float = math.inf
    """It gives up once its remaining steps, at the pace of the last few, would leave the loss above this."""

    def __call__(self, objective: Objective, start: Solution) -> Solution:
        unknowns = objective.unknowns(start)
        free, vector = unknowns.free(self.fixed), unknowns.vector
        low, high = np.where(free, unknowns.bounds, [[-np.inf], [np.inf]])
        constraint = None if self.constraint is None else unknowns.whole({PARAMETERS: self.constraint.T}).T
        scored = functools.partial(objective.scored, fit_noise=self.fit_noise, tolerance=self.tolerance)
        best = scored(objective.solution(start, unknowns, vector))
        if not math.isfinite(best.loss):
            return replace(best, status=Status.NOT_FINITE)
        if not free.any():
            return replace(best, status=Status.CONVERGED)
        negligible = max(thresholds.SETTLED, thresholds.SETTLED_SHARE * len(objective.observations.place))
        damping = FIRST_DAMPING_WITH_NETS if start.correction else FIRST_DAMPING
        gains: list[float] = []
        while len(gains) < self.iterations and not self._hopeless(best.loss, gains):
            linear, here = objective.linearise(best, free, stepping=True), objective.unknowns(best)
            precision, gradient = here.precision * free, linear.gradient + here.pull * free
            pinned = ((vector <= low) & (gradient > 0)) | ((vector >= high) & (gradient < 0))
            scale = unknowns.damping(linear.diagonal)
            if not np.isfinite(scale).all():
                return replace(best, status=Status.NOT_FINITE)
            ridge, accepted, rejected = precision + PINNING * scale * pinned, False, False
            for attempt in range(ATTEMPTS):
                step = -linear.inverse(ridge + damping * scale, constraint)(gradient)
                expected = -gradient @ step + damping * scale @ step**2
                if expected < self.tolerance:
                    if attempt or damping <= UNDAMPED:
                        break
                    damping = UNDAMPED  # The step may be small only because it is damped.
                    continue
                moved = np.clip(vector + step, low, high)
                trial = scored(objective.moved(best, moved))
                if accepted := trial.loss < best.loss + ROUNDING * (expected < ROUNDING and not rejected):
                    gains.append(best.loss - trial.loss)
                    damping = _next_damping(damping, gains[-1] / expected)
                    vector, best = moved, trial
                    break
                damping, rejected = damping * 4 * 2**attempt, True
            if not accepted:
                stalled = (
                    rejected and _cautious_gain(linear, gradient, ridge + scale, constraint) > negligible
                )
                status = Status.STALLED if stalled else Status.CONVERGED
                return replace(best, status=status if linear.finite else Status.NOT_FINITE)
        if not gains:
            return replace(best, status=Status.NOT_RUN)
        # Out of steps is still an answer if the last ones moved the fit by far less than its noise.
        status = Status.CONVERGED if sum(gains[len(gains) // 2 :][-3:]) < negligible else Status.MAX_STEPS
        return replace(best, status=status if linear.finite else Status.NOT_FINITE)

    def _hopeless(self, loss: float, gains: list[float]) -> bool:
        left = self.iterations - len(gains)
        return len(gains) >= PACE and loss - left * max(gains[-PACE:]) > self.to_beat


def _next_damping(damping: float, quality: float) -> float:
    factor = 0.1 if quality > GOOD_STEP else 0.5 if quality > FAIR_STEP else 2.0
    return max(damping * factor, LEAST_DAMPING)


def _cautious_gain(linear: Linear, gradient: np.ndarray, ridge: np.ndarray, constraint: Any) -> float:
    """What a heavily damped step should gain. Unlike Newton's, it is small along a flat, curved valley."""
    return float(gradient @ linear.inverse(ridge, constraint)(gradient))
