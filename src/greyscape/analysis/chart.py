"""Coordinates along the directions in θ that the loss leaves open."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis.approximations import Quadratic
from greyscape.analysis.surface import Surface
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.objective import Fitted
from greyscape.fitting.posterior import Curvature
from greyscape.fitting.profile import Profile
from greyscape.fitting.solution import Solution
from greyscape.model.caching import once

STEP = 1e-3
"""Of finite differences, in units of the ranges."""


@dataclass(frozen=True, eq=False)
class Chart:
    """Coordinates along the absorbed directions, around one adapted fit."""

    adaptation: Adaptation
    directions: Float[np.ndarray, "parameters d"]
    solution: Solution
    scaled: Float[np.ndarray, " parameters"]

    @once
    def refits(self) -> Bool[np.ndarray, " d"]:
        return np.asarray(self.directions[~self.adaptation.shifted].any(axis=0))

    @property
    def constraint(self) -> np.ndarray:
        return self.directions.T[self.refits] @ self.adaptation.context.space.mean

    @once
    def curvature(self) -> Curvature:
        fitted = self.adaptation.fitted
        return (
            self.adaptation.curvature
            if self.solution is fitted.solution
            else Curvature(Fitted(fitted.objective, self.solution))
        )

    @once
    def _profile(self) -> Profile:
        return Profile(self.curvature, self.constraint)

    @property
    def response(self) -> Float[np.ndarray, "unknowns refits"]:
        return self._profile.response

    @once
    def tangents(self) -> Float[np.ndarray, "parameters d"]:
        """How θ moves with each coordinate, once the directions that the loss decides have followed."""
        tangents = self.directions.copy()
        if self.refits.any():
            tangents[:, self.refits] = ~self.adaptation.shifted[:, None] * (
                self.adaptation.context.space.mean @ self.curvature.of_entries(self.response)
            )
        return tangents

    def scaled_points(self, x: np.ndarray) -> np.ndarray:
        return self.scaled + x @ self.tangents.T

    def near(self, x: Float[np.ndarray, " d"]) -> Solution:
        """The adapted fit to first order."""
        change = x[self.refits]
        return self.curvature.moved(self.response @ change, bounded=False) if change.any() else self.solution

    def means(self, function: Any, x: Float[np.ndarray, "rows d"]) -> np.ndarray:
        if not self.refits.any():
            return self.adaptation.at(function, self.solution, self.scaled_points(x))
        return np.concatenate(
            [self.adaptation.at(function, self.near(row), self.scaled_points(row[None])) for row in x]
        )

    def model(self, surface: Surface) -> Quadratic:
        closed = (
            surface.closed_form
            if self.solution is self.adaptation.fitted.solution and not self.refits.any()
            else None
        )
        means = (
            (lambda x: closed(self.scaled_points(x)))
            if closed
            else (lambda x: self.means(surface.function, x))
        )
        return Quadratic.around(means, self.directions.shape[1], STEP)

    def moved(self, x: Float[np.ndarray, " d"]) -> Chart:
        """The chart around a true refit there."""
        adaptation, scaled, solution = (
            self.adaptation,
            self.adaptation.context.space.inside(self.scaled_points(x)),
            self.solution,
        )
        if x[self.refits].any():
            solution = self._profile.at(x[self.refits], max(adaptation.steps, 2))
            scaled = np.where(adaptation.shifted, scaled, adaptation.context.space.mean @ solution.scaled)
        return replace(self, solution=solution, scaled=scaled)
