"""A whole fit: the theory alone and the hybrid, and how each forecast unseen rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from greyscape.data.segments import cut
from greyscape.fitting import shooting
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.baseline import Baseline
from greyscape.fitting.context import Context
from greyscape.fitting.explanations import Explanations
from greyscape.fitting.objective import Fitted
from greyscape.model.absorption import absorbed
from greyscape.model.caching import Cache, once
from greyscape.model.corrections import Encoder
from greyscape.model.structure import Model
from greyscape.study.errors import StudyError


class Unfinished(ArithmeticError):
    """The hybrid has no usable fit. The message says what it does instead."""


FAILURES = (ArithmeticError, np.linalg.LinAlgError, MemoryError)
"""How the numerics fail."""


@dataclass(frozen=True, eq=False)
class Fit:
    seed: int
    held: Bool[np.ndarray, " rows"]
    """The rows of the validation."""
    theory: Fitted
    tested_theory: Fitted
    """Without the held-out rows."""
    forecast: Fitted
    """The hybrid to predict with. With no nets it is the theory."""
    rivals: np.ndarray
    """Other optima of the theory: in each row, how much higher its loss is, and then its entries."""
    directions: Float[np.ndarray, "parameters d"]
    """Those of θ that the nets absorb. The regularizer decides these, and the loss the others."""
    checks: dict[str, bool]
    adapt: str | None = None
    """None with no nets."""
    scales: Float[np.ndarray, " targets"] = field(default_factory=lambda: np.zeros(0))
    """A typical size of each equation."""
    hybrid: Fitted | None = None
    """Under the relaxed ridge. There is none with an encoder."""
    trained: Fitted | None = None
    """Under `learned` and `none`."""
    validation: dict[str, dict[str, float | None]] = field(default_factory=dict)
    predict_with: str = "theory"
    spread: tuple[float, float] | None = None
    """Under `learned`, the least and greatest validation loss over the parameters' ranges."""
    reader: Encoder | None = None
    """Of the parameters that are per window."""
    failure: str | None = None
    """Why there is no hybrid, though the study asks for one."""
    waterfall: Float[np.ndarray, " starts"] = field(default_factory=lambda: np.zeros(0))
    """How much higher the loss is at which each start of the search ended, lowest first."""
    reactions: Sequence[dict[str, Any]] = ()
    """What the screen of the study's reactions found."""
    explanations: Explanations | None = None
    """Those that were saved with it. Else they are sought when first asked for."""
    variants: Cache = field(default_factory=lambda: Cache(5), init=False)
    """Other models of the same study, which are fitted when first asked for."""

    @property
    def context(self) -> Context:
        return self.theory.objective.context

    def require_nets(self, purpose: str) -> None:
        if not self.adapt:
            cause = f"the hybrid failed ({self.failure})" if self.failure else "the study has nets = false"
            raise StudyError(f"To {purpose} takes the nets, and this fit has none: {cause}.")

    def require_landscapes(self, purpose: str) -> None:
        self.require_nets(purpose)
        if not self.context.space.count:
            raise StudyError(
                f"To {purpose} takes a fitted parameter, and the study has none. Give one a range."
            )

    def without_nets(self, cause: Exception) -> Fit:
        """What is left if the hybrid, or its analysis, fails."""
        reason = (
            str(cause) if isinstance(cause, Unfinished | StudyError) else f"{type(cause).__name__}: {cause}"
        )
        return replace(
            self,
            adapt=None,
            forecast=self.theory,
            hybrid=None,
            trained=None,
            reader=None,
            spread=None,
            predict_with="theory",
            validation={key: own for key, own in self.validation.items() if key == "theory"},
            checks=self.checks | {"hybrid": False},
            failure=reason.partition("\n")[0],
        )

    @once
    def baseline(self) -> Baseline:
        return Baseline(self.theory, self.seed)

    @once
    def weights(self) -> Float[np.ndarray, " targets"]:
        return equation_weights(self.context, self.forecast.objective.model, self.scales)

    @once
    def adaptation(self) -> Adaptation:
        """What the landscapes are drawn with."""
        if self.trained:
            return self._widened(Adaptation(self.trained, np.ones(self.context.space.count, bool)))
        return self.local

    @once
    def local(self) -> Adaptation:
        """The fit whose curvature gives the intervals. Under `learned`, it also checks the landscape."""
        assert self.hybrid or self.trained
        return self._widened(second_order(self.hybrid)) if self.hybrid else self.adaptation

    def _widened(self, adaptation: Adaptation) -> Adaptation:
        """A minimum moves with the points that it is averaged over, so these are more than a fit's sample."""
        context, (objective, solution) = self.context, adaptation.fitted
        segments, fitted = context.segments(context.used), objective.segments.counts()
        if fitted.sum() * objective.segments.stride >= segments.counts().sum():
            return adaptation
        if context.cuttable:
            segments = cut(segments, int(fitted.max()))
        cheap = adaptation.shifted.all() and adaptation.model.cancels is None
        points = context.plan.landscape_points if cheap else context.plan.refitted_points
        segments = shooting.within(context, segments, points * len(context.scale), np.random.default_rng(0))
        if segments.counts().sum() <= fitted.sum():
            return adaptation
        states = context.kind.shown_states(self.theory.solution.states)
        return replace(adaptation, wide=Fitted(objective.on(segments), replace(solution, states=states)))


def second_order(hybrid: Fitted) -> Adaptation:
    """`exact` along every parameter for which it is valid, unless the study asks for `refit`."""
    context = hybrid.objective.context
    exact = np.array(absorbed(context.system, hybrid.objective.model), bool)
    return Adaptation(hybrid, exact & (context.spec.fit.adapt != "refit"))


def equation_weights(context: Context, model: Model, scales: np.ndarray) -> Float[np.ndarray, " targets"]:
    """Of each equation in the regularizers: the study's, or else free of units. 0 where no net acts."""
    given = context.spec.analysis.weights
    return np.array(
        [
            given.get(key, scale**-2.0) * (key in model.corrected)
            for key, scale in zip(model.formulas, scales, strict=True)
        ]
    )
