"""How the correction follows the parameters. `reduce` hides which of the three ways is used.

Along a *shifted* parameter the states stay where they are, and only the terms are evaluated anew: with
`exact` as f_D(θ) = g − f_T(θ), and with `learned` by the network that sees θ. Along any other, `refit`
takes a few warm steps, always from the stored fit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from greyscape.fitting.context import Context
from greyscape.fitting.objective import Fitted
from greyscape.fitting.posterior import Curvature, Posterior
from greyscape.fitting.profile import Profile
from greyscape.fitting.solution import Solution
from greyscape.model.caching import Cache, once
from greyscape.model.runtime import in_parallel, on_device
from greyscape.model.structure import Model
from greyscape.model.terms import Terms, Trace, in_batches

KEPT_REFITS = 4096
"""Enough for the nodes of a report's slices, which each regularizer visits again."""
OVERHEAD = 1e5
"""The operations that a call of a program is worth."""
BATCH_NUMBERS, MOST_IN_A_BATCH, WIDE_BATCH = 1e5, 256, 16
"""The terms are evaluated for as many values of θ at once as stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Adaptation:
    fitted: Fitted
    shifted: Bool[np.ndarray, " parameters"]
    place: Callable[[Solution], Fitted] | None = None
    """Carries a solution to other rows, for a landscape of them."""
    wide: Fitted | None = None
    """If the fit is to a sample: the rows that the terms are averaged over, and starts for them."""
    _refits: Cache = field(default_factory=lambda: Cache(KEPT_REFITS), init=False)
    derived: Cache = field(default_factory=lambda: Cache(128), init=False)
    """What else was computed from this adaptation alone, such as each regularizer's minima."""

    @property
    def context(self) -> Context:
        return self.fitted.objective.context

    @property
    def model(self) -> Model:
        return self.fitted.objective.model

    @once
    def centre(self) -> Float[np.ndarray, " parameters"]:
        return self.context.space.mean @ self.fitted.solution.scaled

    @once
    def curvature(self) -> Curvature:
        return Curvature(self.fitted)

    @once
    def posterior(self) -> Posterior:
        return Posterior(self.curvature)

    @once
    def work(self) -> float:
        """About how many operations one simulation takes."""
        (objective, solution), context = self.fitted, self.context
        evaluations = objective.predictor.evaluations if context.dynamic else 1
        weights = len(solution.correction.weights) if solution.correction else 0
        return objective.layout.rows.size * context.cells * evaluations * weights + OVERHEAD

    @property
    def steps(self) -> int:
        """None for a population: far from the fit, its effects take dozens of steps of their own."""
        return 0 if self.context.population else self.context.plan.refit_steps(self.work)

    @property
    def refit_work(self) -> float:
        wider = (
            self.wide.objective.layout.rows.size / self.fitted.objective.layout.rows.size if self.wide else 1
        )
        return self.work * (1 + wider + 10 * self.steps)

    @once
    def _profile(self) -> Profile:
        return Profile(self.curvature, self.context.space.mean[~self.shifted])

    def solution(self, scaled: Float[np.ndarray, " parameters"]) -> Solution:
        """The correction adapted to these parameters, but for the shifted ones."""
        change = (scaled - self.centre)[~self.shifted]
        if not change.any():
            return self.fitted.solution
        return self._refits.get(change.tobytes(), lambda: self._profile.at(change, self.steps))

    def placed(self, solution: Solution) -> Fitted:
        """The solution on the rows that the terms are averaged over."""
        if self.place:
            return self.place(solution)
        if self.wide:
            return Fitted(self.wide.objective, replace(solution, states=self.wide.solution.states))
        return Fitted(self.fitted.objective, solution)

    @once
    def _own_trace(self) -> Trace:
        objective, solution = self.placed(self.fitted.solution)
        return on_device(objective.trace(solution))

    def trace(self, solution: Solution) -> Trace:
        if solution is self.fitted.solution:
            return self._own_trace
        objective, solution = self.placed(solution)
        return objective.trace(solution)

    def moves(self, solution: Solution, scaled_points: np.ndarray) -> np.ndarray:
        """How far the terms' parameters lie from the solution's."""
        return self.shifted * (scaled_points - self.context.space.mean @ solution.scaled)

    def at(
        self, function: Callable[[Terms], Any], solution: Solution, scaled_points: np.ndarray
    ) -> np.ndarray:
        """`function` of the terms of one solution, for each row of shifted parameters."""
        trace, moves = self.trace(solution), self.moves(solution, scaled_points)
        size, sees_theta = (
            trace.points.states.size + trace.points.inputs.size + 1,
            self.model.cancels is not None,
        )
        # Nets that see θ run anew for each value. Others run once a batch, so a whole grid takes wide ones.
        batch = min(2 ** int(math.log2(BATCH_NUMBERS / size + 1)), MOST_IN_A_BATCH)
        if not self.shifted.any() or (sees_theta and batch <= WIDE_BATCH):
            batch = 1
        elif len(moves) >= 4 * WIDE_BATCH and size < 3 * BATCH_NUMBERS:
            batch = max(batch, WIDE_BATCH)
        return in_batches(self.model, function, trace, moves, batch)

    def _grouped(
        self, evaluate: Callable[[np.ndarray], np.ndarray], scaled_points: np.ndarray, by: np.ndarray
    ) -> np.ndarray:
        """Evaluate together the rows that agree in the parameters `by`."""
        if not by.any():
            return evaluate(scaled_points)
        group = np.unique(scaled_points[:, by], axis=0, return_inverse=True)[1].ravel()
        members = [np.flatnonzero(group == g) for g in range(group.max() + 1)]
        parts = [
            evaluate(scaled_points[members[0]]),
            *in_parallel(lambda index: evaluate(scaled_points[index]), members[1:]),
        ]
        return np.concatenate(parts)[np.argsort(np.concatenate(members))]

    def reduce(
        self, function: Callable[[Terms], Any], scaled_points: Float[np.ndarray, "rows parameters"]
    ) -> np.ndarray:
        """`function` of the terms at each row of parameters."""
        return self._grouped(
            lambda rows: self.at(function, self.solution(rows[0]), rows), scaled_points, ~self.shifted
        )

    def loss(
        self, scaled_points: Float[np.ndarray, "rows parameters"], *, frozen: bool = False
    ) -> np.ndarray:
        """The mean squared error there. With `frozen`, a shifted parameter moves under unchanged weights."""

        def evaluate(rows: np.ndarray) -> np.ndarray:
            solution = self.solution(rows[0])
            if frozen:
                solution = replace(
                    solution, scaled=solution.scaled + self.moves(solution, rows[0])[self.context.space.owner]
                )
            objective, solution = self.place(solution) if self.place else (self.fitted.objective, solution)
            return np.full(
                len(rows), objective.error(solution) if len(objective.observations.place) else np.nan
            )

        return self._grouped(evaluate, scaled_points, ~self.shifted | frozen)
