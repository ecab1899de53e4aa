"""The theory f_T and the correction f_D at the data's points, and the means that regularizers are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from greyscape.data.segments import evenly
from greyscape.model.corrections import Correction, Probe, joined
from greyscape.model.equations import Point, Setting, equations_at, known_values, natural
from greyscape.model.functions import FUNCTIONS
from greyscape.model.runtime import compiled
from greyscape.model.structure import Model
from greyscape.study.expressions import Expr, evaluate, name

SPATIAL = name("spatial")


class Trace(NamedTuple):
    """A fitted model at the points that it passes through."""

    setting: Setting
    correction: Correction | None
    points: Any
    scaled: Any
    """The parameters that it was simulated with, of shape (points, parameters)."""
    extent: Float[Array | np.ndarray, "3 variables"]
    """The least and greatest value of each state and input in the data, and its standard deviation."""

    def taken(self, index: np.ndarray) -> Trace:
        """At some of its points."""
        points, scaled = jax.tree.map(lambda array: np.asarray(array)[index], (self.points, self.scaled))
        return self._replace(points=points, scaled=scaled)

    def thinned(self, most: int) -> Trace:
        """At evenly spaced points that hold about `most` numbers."""
        cells = self.points.states[0, :1].size or self.points.inputs[0, :1].size or 1
        return self.taken(evenly(np.arange(len(self.scaled)), max(most // cells, 4)))


def rms(array: np.ndarray) -> np.ndarray:
    """Over points and the grid, for each place on the second axis."""
    return np.sqrt(np.mean(np.nan_to_num(array, posinf=0, neginf=0) ** 2, axis=(0, *range(2, array.ndim))))


class Terms:
    """What a regularizer may look at. Each is a dict by name, of arrays with one entry for each point."""

    def __init__(self, model: Model, trace: Trace, moved: Float[Array, " parameters"]) -> None:
        """`moved` is added to the trace's parameters. The states stay, as does g unless nets see θ."""
        self._model, self._trace, self._unit = model, trace, trace.scaled + moved
        eq = model.equations
        self.theory_array, self.correction_array = self.split(trace.points)
        self.theory = self._named(self.theory_array)
        self.correction = self._named(self.correction_array)
        self.states = dict(zip(eq.states, jnp.moveaxis(trace.points.states, 1, 0), strict=True))
        self.inputs = dict(zip(eq.inputs, jnp.moveaxis(trace.points.inputs, 1, 0), strict=True))
        self.t = trace.points.t
        self.parameters = dict(zip(eq.parameters, natural(trace.setting, self._unit.mean(0)), strict=True))

    def _named(self, array: Array) -> dict[str, Array]:
        model = self._model
        return {key: array[:, index] for index, key in enumerate(model.formulas) if key in model.corrected}

    def split(self, points: Point, *, flat: bool = False) -> tuple[Array, Array]:
        """f_T and f_D at any points, each of shape (points, targets, *grid)."""
        model, trace = self._model, self._trace

        def targets(correction: Correction | None, scaled: Array) -> Array:
            def at(scaled: Array, point: Point) -> Array:
                return equations_at(model, trace.setting, correction, scaled, point, flat=flat).targets

            return jax.vmap(at)(scaled, points)

        theory = targets(None, self._unit)
        return theory, targets(
            trace.correction, trace.scaled if model.cancels is None else self._unit
        ) - theory

    def _with(self, changes: dict[str, Any]) -> Array:
        """f_D with some states or inputs set to other values."""
        eq, points = self._model.equations, self._trace.points
        for key, value in changes.items():
            field, names = ("states", eq.states) if key in eq.states else ("inputs", eq.inputs)
            points = points._replace(**{field: getattr(points, field).at[:, names.index(key)].set(value)})
        return self.split(points)[1]

    def violation(self, belief: Expr) -> Array:
        """The square of the part of f_D that a structural belief says is zero."""
        eq, trace = self._model.equations, self._trace
        if belief == SPATIAL:
            return (self.correction_array - self.split(trace.points, flat=True)[1]) ** 2
        if belief.op == "norm_where":
            known = known_values(self._model, trace.setting, self._unit.mean(0))
            values = [evaluate(arg, known, FUNCTIONS) for arg in belief.args]
            return self._with(dict(zip(belief.value, values, strict=True))) ** 2
        total = jnp.zeros_like(self.correction_array)
        for key in belief.value:
            # A slope over a short step, unlike a shuffle of the column, stays where there are data.
            low, high, spread = trace.extent[:, (eq.states + eq.inputs).index(key)]
            value = (self.states | self.inputs)[key]
            below, above = jnp.maximum(value - spread / 4, low), jnp.minimum(value + spread / 4, high)
            step = jnp.where(above > below, above - below, jnp.inf)[:, None]
            total += ((self._with({key: above}) - self._with({key: below})) * spread / step) ** 2
        return total


@dataclass(frozen=True)
class Moments:
    """The means of f_D², f_T·f_D, f_T² and each belief's violation: an array (3 + beliefs, targets)."""

    beliefs: tuple[Expr, ...] = ()

    def __call__(self, terms: Terms) -> Array:
        theory, correction = terms.theory_array, terms.correction_array
        products = [correction**2, theory * correction, theory**2, *map(terms.violation, self.beliefs)]
        return jnp.stack([p.mean(axis=(0, *range(2, p.ndim))) for p in products])

    @classmethod
    def of(cls, *formulas: Expr) -> Moments:
        nodes = (node for formula in formulas for node in formula.walk())
        return cls(
            tuple(dict.fromkeys(n for n in nodes if n == SPATIAL or n.op in ("norm_where", "dependence")))
        )

    def regularizer(
        self,
        formula: Expr,
        moments: Any,
        weights: Any,
        known: dict[str, Any],
        table: Any,
        softness: float = 0.0,
    ) -> Any:
        """The value of a regularizer, for any leading shape of `moments` and of the `known` parameters.

        The kinks of `corr` and `normdif` are rounded over a width of `softness`.
        """
        total = (moments * weights).sum(-1)

        def size(value: Any) -> Any:
            return table["hypot"](value, softness) if softness else abs(value)

        beliefs = {belief: total[..., 3 + index] for index, belief in enumerate(self.beliefs)}
        values = known | {
            "norm": total[..., 0],
            "corr": size(total[..., 1]),
            "norm_theory": total[..., 2],
            "normdif": size(total[..., 2] - total[..., 0]),
            "spatial": beliefs.get(SPATIAL),
        }
        special = dict.fromkeys(("norm_where", "dependence"), beliefs.__getitem__)
        return evaluate(formula, values, table, special) + 0 * total[..., 0]


def pointwise(terms: Terms) -> Array:
    """f_T and f_D themselves, of shape (2, points, targets, *grid)."""
    return jnp.stack([terms.theory_array, terms.correction_array])


@compiled(0, 1)
def _over_parameters(model: Model, function: Callable[[Terms], Array], trace: Trace, moves: Array) -> Array:
    return jax.vmap(lambda moved: function(Terms(model, trace, moved)))(moves)


def in_batches(
    model: Model, function: Callable[[Terms], Array], trace: Trace, moves: np.ndarray, batch: int
) -> np.ndarray:
    """`function` of the terms for each move of the parameters. Calls are padded, to share one program."""
    padded = np.resize(moves, (-(-len(moves) // batch), batch, moves.shape[1]))
    return np.concatenate([_over_parameters(model, function, trace, part) for part in padded])[: len(moves)]


def _changed(trace: Trace, change: Array) -> tuple[Trace, Array]:
    """The trace with `change` added to its parameters and heads, and the part for the parameters."""
    heads = trace.correction.heads if trace.correction else []
    theta, *changes = lax.split(change, [trace.scaled.shape[1], *map(len, heads)])
    correction = trace.correction and trace.correction._replace(
        heads=list(map(jnp.add, heads, changes, strict=False))
    )
    return trace._replace(correction=correction, scaled=trace.scaled + theta), theta


def _no_change(trace: Trace) -> Array:
    return jnp.zeros(
        trace.scaled.shape[1] + sum(map(len, trace.correction.heads if trace.correction else []))
    )


@compiled(0, 1)
def moment_slopes(model: Model, moments: Moments, trace: Trace, moved: Array, held: Array) -> list[Array]:
    """Derivatives of the moments by the fitted parameters, and by the heads.

    f_T keeps its `held` parameters.
    """

    def function(change: Array) -> Array:
        changed, theta = _changed(trace, change)
        return moments(Terms(model, changed, moved - held * theta))

    return jnp.split(jax.jacrev(function)(_no_change(trace)), [len(moved)], axis=-1)


@compiled(0)
def target_slopes(model: Model, trace: Trace) -> list[Float[Array, "points targets *grid _"]]:
    """The whole right-hand side's derivatives at each point by the parameters and by the heads; and
    itself."""

    def function(change: Array) -> tuple[Array, Array]:
        changed = _changed(trace, change)[0]

        def at(scaled: Array, point: Point) -> Array:
            return equations_at(model, trace.setting, changed.correction, scaled, point, frozen=True).targets

        targets = jax.vmap(at)(changed.scaled, trace.points)
        return targets, targets

    slopes, targets = jax.jacfwd(function, has_aux=True)(_no_change(trace))
    return [*jnp.split(slopes, [trace.scaled.shape[1]], axis=-1), targets]


@compiled(0)
def survey(model: Model, trace: Trace) -> tuple[Array, Array, dict[int, Array]]:
    """With every net at 0: the targets, their derivatives by each net's output, and what each body sees."""

    def at(scaled: Array, point: Point) -> Any:
        def function(probe: Array) -> Any:
            values = equations_at(model, trace.setting, Probe(probe), scaled, point)
            sights = {index: joined(inputs) for index, inputs in values.sights.items()}
            return values.targets, (values.targets, sights)

        slopes, (targets, sights) = jax.jacfwd(function, has_aux=True)(jnp.zeros(len(model.active)))
        return targets, slopes, sights

    return jax.vmap(at)(trace.scaled, trace.points)
