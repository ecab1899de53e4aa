"""A regularizer as a function of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from greyscape.analysis.approximations import Chebyshev, Quadratic
from greyscape.fitting.adaptation import Adaptation
from greyscape.model.caching import once
from greyscape.model.runtime import spread_points
from greyscape.model.terms import Moments, Terms
from greyscape.study.expressions import Expr, functions

_NUMPY = functions(np)


@dataclass(frozen=True, eq=False)
class Mean:
    """The user's own function of the terms, averaged.

    Each is compiled anew, as what it closes over may change.
    """

    function: Callable[[Terms], Any]

    def __call__(self, terms: Terms) -> Array:
        return jnp.mean(jnp.asarray(self.function(terms)))


@dataclass(frozen=True, eq=False)
class Surface:
    """R(θ) is a cheap formula of a few smooth means of the terms, so only those are ever approximated."""

    adaptation: Adaptation
    regularizer: Expr | Callable[[Terms], Any]
    weights: Float[np.ndarray, " targets"]
    shared: Moments | None = None
    """Moments that include this regularizer's, so that several regularizers need one program."""

    @once
    def function(self) -> Any:
        if not isinstance(self.regularizer, Expr):
            return Mean(self.regularizer)
        own = Moments.of(self.regularizer)
        return self.shared if self.shared and set(own.beliefs) <= set(self.shared.beliefs) else own

    @property
    def key(self) -> Any:
        """Equal for surfaces of one adaptation that have the same values."""
        return self.regularizer if isinstance(self.regularizer, Expr) else self.function

    def value(self, means: np.ndarray, scaled_points: np.ndarray, softness: float = 0.0) -> np.ndarray:
        if not isinstance(self.regularizer, Expr):
            return means
        known = self.adaptation.context.space.known(scaled_points) if self._has_parameters else {}
        return self.function.regularizer(self.regularizer, means, self.weights, known, _NUMPY, softness)

    @once
    def _has_parameters(self) -> bool:
        eq = self.adaptation.model.equations
        return isinstance(self.regularizer, Expr) and not self.regularizer.names().isdisjoint(
            eq.parameters + eq.constants
        )

    def __call__(self, scaled_points: Float[np.ndarray, "rows parameters"]) -> Float[np.ndarray, " rows"]:
        return self.value(self.means(scaled_points), scaled_points)

    def means(self, scaled_points: Float[np.ndarray, "rows parameters"]) -> np.ndarray:
        adaptation = self.adaptation
        if self.closed_form and not (scaled_points != adaptation.centre)[:, ~adaptation.shifted].any():
            return self.closed_form(scaled_points)
        return adaptation.reduce(self.function, scaled_points)

    @property
    def closed_form(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """Where f_T is linear in the exact parameters, the moments are quadratic: free at any size."""
        possible = isinstance(self.regularizer, Expr) and self.adaptation.model.cancels is None
        if possible and self.adaptation.shifted.any():
            return self.adaptation.derived.get(("quadratic", self.function), self._quadratic)
        return None

    def _quadratic(self) -> Callable[[np.ndarray], np.ndarray] | None:
        adaptation, context = self.adaptation, self.adaptation.context
        which = np.flatnonzero(adaptation.shifted)
        centre = context.space.values(adaptation.centre[which], which)
        step = np.where(context.space.log[which], centre / 2, context.space.span[which] / 4)

        def means(moves: np.ndarray) -> np.ndarray:
            scaled_points = np.tile(adaptation.centre, (len(moves), 1))
            scaled_points[:, which] = context.space.scaled(centre + step * moves, which)
            return adaptation.reduce(self.function, scaled_points)

        quadratic = Quadratic.around(means, len(which), 1.0)
        probes = (context.space.values(spread_points(4, len(which), 0.13), which) - centre) / step
        true = means(probes)
        if not (np.abs(quadratic(probes) - true) <= 1e-8 * np.abs(true).max(axis=1, keepdims=True)).all():
            return None
        return lambda scaled_points: quadratic(
            (context.space.values(scaled_points[:, which], which) - centre) / step
        )

    @property
    def table(self) -> Chebyshev | None:
        """The means over the whole ranges of up to three shifted parameters, if a few seconds buy them."""
        adaptation, key = self.adaptation, ("table", self.function)
        which = np.flatnonzero(adaptation.shifted)
        nodes = min(int((3e9 / self.cost) ** (1 / len(which))), (33, 21, 11, 0)[min(len(which), 4) - 1])
        if nodes < 9:
            return None
        return adaptation.derived.get(key, lambda: Chebyshev.of(self.means, adaptation.centre, which, nodes))

    @once
    def cost(self) -> float:
        """About how many operations a value takes along the shifted parameters."""
        adaptation = self.adaptation
        if self.closed_form:
            return 0.0
        trace = adaptation.trace(adaptation.fitted.solution)
        size = max(trace.points.states.size, trace.points.inputs.size, len(trace.scaled))
        weights = sum(leaf.size for leaf in jax.tree.leaves(trace.correction and trace.correction.bodies))
        return size * (10 if adaptation.model.cancels is None else weights)
