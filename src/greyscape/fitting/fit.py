"""A whole fit: the theory alone and the hybrid, and how each forecast unseen rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from greyscape.data.pieces import cut
from greyscape.fitting import shooting
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.context import Context
from greyscape.fitting.problem import Fitted
from greyscape.model.absorption import absorbed
from greyscape.model.parts import Model


@dataclass(frozen=True, eq=False)
class Fit:
    context: Context
    seed: int
    adapt: str
    scales: Float[np.ndarray, " targets"]
    """A typical size of each equation."""
    held: Bool[np.ndarray, " rows"]
    """The rows of the validation."""
    parts: dict[str, Fitted]
    """`theory`; `hybrid`, under the loosened prior, unless there is an encoder; `forecast`, the hybrid to
    predict with; and `trained`, under `learned` and `none`."""
    directions: Float[np.ndarray, "parameters d"]
    """Those of θ that the nets absorb. The regularizer decides these, and the loss the others."""
    rivals: np.ndarray
    """Other optima of the theory: in each row, how much higher its loss is, and then its entries."""
    validation: dict[str, dict[str, float | None]]
    predict_with: str
    checks: dict[str, bool]
    notes: tuple[str, ...]
    spread: tuple[float, float] | None = None
    """Under `learned`, the least and greatest validation loss over the parameters' ranges."""
    reader: dict[str, Any] | None = None
    """The encoder of the parameters that are per window."""

    @cached_property
    def weights(self) -> Float[np.ndarray, " targets"]:
        return equation_weights(self.context, self.parts["forecast"].problem.model, self.scales)

    @cached_property
    def adaptation(self) -> Adaptation:
        """What the landscapes are drawn with."""
        if "trained" in self.parts:
            return self._widened(Adaptation(self.parts["trained"], np.ones(len(self.context.labels), bool)))
        return self._widened(second_order(self.parts["hybrid"]))

    @cached_property
    def local(self) -> Adaptation:
        """The fit whose curvature gives the intervals. Under `learned`, it also checks the landscape."""
        if {"trained", "hybrid"} <= set(self.parts):
            return self._widened(second_order(self.parts["hybrid"]))
        return self.adaptation

    def _widened(self, adaptation: Adaptation) -> Adaptation:
        """A minimum moves with the points that it is averaged over, so these are more than a fit's sample."""
        context, (problem, solution) = self.context, adaptation.fitted
        cheap = adaptation.shifted.all() and adaptation.model.cancels is None
        pieces = context.pieces(context.used)
        if problem.pieces.counts().sum() >= pieces.counts().sum():
            return adaptation
        if problem.count and not (context.spec.windows or context.encodes):
            pieces = cut(pieces, context.data, int(problem.pieces.counts().max()))
        numbers = (250_000 if cheap else 100_000) * len(context.scale)
        pieces = shooting.within(context, pieces, numbers, np.random.default_rng(0))
        if pieces.counts().sum() <= problem.pieces.counts().sum():
            return adaptation
        states = self.parts["theory"].solution.states
        if states is not None:
            states = np.where(np.isfinite(context.guess), context.guess, states)
        return replace(adaptation, wide=Fitted(problem.on(pieces), replace(solution, states=states)))


def second_order(hybrid: Fitted) -> Adaptation:
    """`exact` along every parameter for which it is valid, unless the study asks for `refit`."""
    context = hybrid.problem.context
    return Adaptation(
        hybrid, np.array(absorbed(context.system, hybrid.problem.model)) & (context.spec.fit.adapt != "refit")
    )


def equation_weights(context: Context, model: Model, scales: np.ndarray) -> Float[np.ndarray, " targets"]:
    """Of each equation in the regularizers: the study's, or else free of units. 0 where no net acts."""
    given = context.spec.analysis.weights
    return np.array(
        [
            given.get(key, scale**-2.0) * (key in model.corrected)
            for key, scale in zip(model.formulas, scales, strict=True)
        ]
    )
