"""How the correction follows the parameters. `reduce` hides which of the three ways is used.

Along a *shifted* parameter the states stay where they are, and only the terms are evaluated anew: with
`exact` as f_D(θ) = g − f_T(θ), and with `learned` by the network that sees θ. Along any other, `refit`
takes a few warm steps, always from the stored fit.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from greyscape.fitting.context import Context
from greyscape.fitting.linear import Linear, responses
from greyscape.fitting.marquardt import Marquardt
from greyscape.fitting.problem import Fitted, Solution
from greyscape.model.parts import Model
from greyscape.model.runtime import in_parallel, on_device
from greyscape.model.terms import Terms, Trace, over_parameters

FLAT = 1e-6
"""A precision, in units of each parameter's range, that only keeps flat directions finite."""


@dataclass(frozen=True, eq=False)
class Curvature:
    """The loss around a solution, to second order."""

    fitted: Fitted

    @cached_property
    def unknowns(self) -> np.ndarray:
        return self.fitted.problem.pack(self.fitted.solution)

    @cached_property
    def linear(self) -> Linear:
        problem, solution = self.fitted
        return problem.linearise(self.unknowns, solution, problem.free(len(self.unknowns)))

    @cached_property
    def prior(self) -> Float[np.ndarray, " unknowns"]:
        """The precision of the heads' prior."""
        return self.fitted.solution.prior * (np.arange(len(self.unknowns)) >= self.fitted.problem.first_head)

    @cached_property
    def ridge(self) -> Float[np.ndarray, " unknowns"]:
        entries = np.arange(len(self.unknowns)) < len(self.fitted.solution.unit)
        return self.prior + FLAT * entries

    @cached_property
    def common(self) -> Float[np.ndarray, "parameters unknowns"]:
        return self.fitted.problem.common(len(self.unknowns))

    def responses(self, hold: Float[np.ndarray, "constraints parameters"]) -> np.ndarray:
        return responses(self.linear.inverse(self.ridge), hold @ self.common)

    def moved(self, change: Float[np.ndarray, " unknowns"], *, bounded: bool = True) -> Solution:
        (problem, solution), unknowns = self.fitted, self.unknowns + change
        return problem.unpack(
            np.clip(unknowns, *problem.bounds(len(change))) if bounded else unknowns, solution
        )

    def refit(self, hold: np.ndarray, response: np.ndarray, change: np.ndarray, steps: int) -> Solution:
        """The best fit whose `hold` values differ from this one's by `change`."""
        problem, optimiser = self.fitted.problem, Marquardt(steps, 0.05, hold=hold)
        whole = response @ change
        bare = np.where(np.arange(len(whole)) < len(self.fitted.solution.unit), whole, 0.0)
        starts = [self.moved(whole), self.moved(bare)][: 1 + (steps > 0)]
        return optimiser(
            problem,
            min(starts, key=lambda s: optimiser.loss(problem, problem.pack(s), s)[0]) if steps else starts[0],
        )


@dataclass(frozen=True, eq=False)
class Adaptation:
    fitted: Fitted
    shifted: Bool[np.ndarray, " parameters"]
    place: Callable[[Solution], Fitted] | None = None
    """Carries a solution to other rows, for a landscape of them."""
    wide: Fitted | None = None
    """If the fit is to a sample: the rows that the terms are averaged over, and starts for them."""
    memo: dict[Any, Any] = field(default_factory=dict, init=False)
    """Refits, and whatever else was computed from this adaptation alone."""

    @property
    def context(self) -> Context:
        return self.fitted.problem.context

    @property
    def model(self) -> Model:
        return self.fitted.problem.model

    @cached_property
    def centre(self) -> Float[np.ndarray, " parameters"]:
        return self.context.mean @ self.fitted.solution.unit

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(self.fitted)

    @cached_property
    def work(self) -> float:
        """About how many operations one simulation takes."""
        problem = self.fitted.problem
        steps = 4 * 2**problem.solver.level if problem.solver.method == "rk4" else 200
        size = (
            problem.layout.rows.size
            * math.prod(self.context.data.grid)
            * (steps if self.context.dynamic else 1)
        )
        return size * sum(map(len, (self.fitted.solution.network or {}).get("heads", []))) + 1e5

    @property
    def steps(self) -> int:
        """Of each refit. On large data the first-order response stands alone."""
        return 4 if self.work < 4e5 else 2 if self.work < 3e6 else 0

    @property
    def refit_work(self) -> float:
        wider = self.wide.problem.layout.rows.size / self.fitted.problem.layout.rows.size if self.wide else 1
        return self.work * (1 + wider + 10 * self.steps)

    @cached_property
    def _response(self) -> np.ndarray:
        return self.curvature.responses(np.eye(len(self.shifted))[~self.shifted])

    def solution(self, unit: Float[np.ndarray, " parameters"]) -> Solution:
        """The correction adapted to these parameters, but for the shifted ones."""
        change = (unit - self.centre)[~self.shifted]
        if not change.any():
            return self.fitted.solution
        if (key := change.tobytes()) not in self.memo:
            hold = np.eye(len(unit))[~self.shifted]
            self.memo[key] = self.curvature.refit(hold, self._response, change, self.steps)
        return self.memo[key]

    def placed(self, solution: Solution) -> Fitted:
        """The solution on the rows that the terms are averaged over."""
        if self.place:
            return self.place(solution)
        if self.wide:
            return Fitted(self.wide.problem, replace(solution, states=self.wide.solution.states))
        return Fitted(self.fitted.problem, solution)

    @cached_property
    def _own_trace(self) -> Trace:
        problem, solution = self.placed(self.fitted.solution)
        return on_device(problem.trace(solution))

    def trace(self, solution: Solution) -> Trace:
        if solution is self.fitted.solution:
            return self._own_trace
        problem, solution = self.placed(solution)
        return problem.trace(solution)

    def moves(self, solution: Solution, units: np.ndarray) -> np.ndarray:
        """How far the terms' parameters lie from the solution's."""
        return self.shifted * (units - self.context.mean @ solution.unit)

    def at(self, function: Callable[[Terms], Any], solution: Solution, units: np.ndarray) -> np.ndarray:
        """`function` of the terms of one solution, for each row of shifted parameters."""
        trace, moves = self.trace(solution), self.moves(solution, units)
        size = trace.points.states.size + trace.points.inputs.size + 1
        batch = (
            1
            if not self.shifted.any() or (self.model.cancels is not None and size > 4000)
            else int(np.clip(2 ** int(math.log2(1e5 / size + 1)), 1, 256))
        )
        # Nets that do not see θ run once a batch, so a whole grid on large data takes wider ones.
        batch = max(batch, 16) if self.model.cancels is None and len(moves) >= 64 and size < 3e5 else batch
        padded = np.resize(moves, (math.ceil(len(moves) / batch), batch, moves.shape[1]))
        return np.concatenate([over_parameters(self.model, function, trace, part) for part in padded])[
            : len(moves)
        ]

    def _grouped(
        self, evaluate: Callable[[np.ndarray], np.ndarray], units: np.ndarray, by: np.ndarray
    ) -> np.ndarray:
        """Evaluate together the rows that agree in the parameters `by`."""
        if not by.any():
            return evaluate(units)
        group = np.unique(units[:, by], axis=0, return_inverse=True)[1].ravel()
        members = [np.flatnonzero(group == g) for g in range(group.max() + 1)]
        parts = [evaluate(units[members[0]]), *in_parallel(lambda index: evaluate(units[index]), members[1:])]
        return np.concatenate(parts)[np.argsort(np.concatenate(members))]

    def reduce(
        self, function: Callable[[Terms], Any], units: Float[np.ndarray, "rows parameters"]
    ) -> np.ndarray:
        """`function` of the terms at each row of parameters."""
        return self._grouped(
            lambda rows: self.at(function, self.solution(rows[0]), rows), units, ~self.shifted
        )

    def loss(self, units: Float[np.ndarray, "rows parameters"], *, frozen: bool = False) -> np.ndarray:
        """The mean squared error there. With `frozen`, a shifted parameter moves under unchanged weights."""

        def evaluate(rows: np.ndarray) -> np.ndarray:
            solution = self.solution(rows[0])
            if frozen:
                solution = replace(
                    solution, unit=solution.unit + self.moves(solution, rows[0])[self.context.owner]
                )
            problem, solution = self.place(solution) if self.place else (self.fitted.problem, solution)
            return np.full(len(rows), problem.error(solution) if len(problem.residuals.place) else np.nan)

        return self._grouped(evaluate, units, ~self.shifted | frozen)
