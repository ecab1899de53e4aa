"""Coordinates along the directions in θ that the loss leaves open."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis.approximations import Quadratic
from greyscape.analysis.surface import Surface
from greyscape.fitting.adaptation import Adaptation, Curvature
from greyscape.fitting.problem import Fitted, Solution

STEP = 1e-3
"""Of finite differences, in units of the ranges."""


@dataclass(frozen=True, eq=False)
class Chart:
    """Coordinates along the absorbed directions, around one adapted fit."""

    adaptation: Adaptation
    directions: Float[np.ndarray, "parameters d"]
    solution: Solution
    unit: Float[np.ndarray, " parameters"]

    @cached_property
    def refits(self) -> Bool[np.ndarray, " d"]:
        return np.asarray(self.directions[~self.adaptation.shifted].any(axis=0))

    @property
    def hold(self) -> np.ndarray:
        return self.directions.T[self.refits]

    @cached_property
    def curvature(self) -> Curvature:
        fitted = self.adaptation.fitted
        return (
            self.adaptation.curvature
            if self.solution is fitted.solution
            else Curvature(Fitted(fitted.problem, self.solution))
        )

    @cached_property
    def response(self) -> Float[np.ndarray, "unknowns refits"]:
        return self.curvature.responses(self.hold)

    @cached_property
    def tangents(self) -> Float[np.ndarray, "parameters d"]:
        """How θ moves with each coordinate, once the directions that the loss decides have followed."""
        tangents = self.directions.copy()
        if self.refits.any():
            tangents[:, self.refits] = ~self.adaptation.shifted[:, None] * (
                self.curvature.common @ self.response
            )
        return tangents

    def units(self, x: np.ndarray) -> np.ndarray:
        return self.unit + x @ self.tangents.T

    def near(self, x: Float[np.ndarray, " d"]) -> Solution:
        """The adapted fit to first order."""
        change = x[self.refits]
        return self.curvature.moved(self.response @ change, bounded=False) if change.any() else self.solution

    def means(self, function: Any, x: Float[np.ndarray, "rows d"]) -> np.ndarray:
        if not self.refits.any():
            return self.adaptation.at(function, self.solution, self.units(x))
        return np.concatenate(
            [self.adaptation.at(function, self.near(row), self.units(row[None])) for row in x]
        )

    def model(self, surface: Surface) -> Quadratic:
        closed = (
            surface.closed_form
            if self.solution is self.adaptation.fitted.solution and not self.refits.any()
            else None
        )
        means = (lambda x: closed(self.units(x))) if closed else (lambda x: self.means(surface.function, x))
        return Quadratic.around(means, self.directions.shape[1], STEP)

    def moved(self, x: Float[np.ndarray, " d"]) -> Chart:
        """The chart around a true refit there."""
        adaptation, unit, solution = (
            self.adaptation,
            self.adaptation.context.inside(self.units(x)),
            self.solution,
        )
        if x[self.refits].any():
            solution = self.curvature.refit(
                self.hold, self.response, x[self.refits], max(adaptation.steps, 2)
            )
            unit = np.where(adaptation.shifted, unit, adaptation.context.mean @ solution.unit)
        return replace(self, solution=solution, unit=unit)
