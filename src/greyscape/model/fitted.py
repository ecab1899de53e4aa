"""A fitted model as an object: functions of time, states and inputs, in the user's units."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from greyscape.model.corrections import Correction
from greyscape.model.equations import Point, Setting, Values, equations_at, natural
from greyscape.model.runtime import compiled
from greyscape.model.structure import Model


class Numbers(NamedTuple):
    setting: Setting
    correction: Correction | None
    simulated: Any
    """The scaled parameters that go with the correction's weights."""
    reported: Any
    """Those of the theory's part. Where the nets absorb a parameter exactly, the two may differ."""
    auxiliary: Any


class Jacobians(NamedTuple):
    """Of the rates, and of the measured names."""

    rates_by_states: Any
    rates_by_inputs: Any
    rates_by_parameters: Any
    measured_by_states: Any
    measured_by_inputs: Any
    measured_by_parameters: Any


class StateSpace(NamedTuple):
    """dx/dt = Ax + Bu and y = Cx + Du, for small changes around a point."""

    A: Any
    B: Any
    C: Any
    D: Any


def _values(model: Model, numbers: Numbers, t: Any, x: Array, u: Array, *, nets: bool = True) -> Values:
    point = Point(t, x, u, None, jnp.zeros(1, x.dtype), numbers.auxiliary)
    if nets:
        return equations_at(model, numbers.setting, numbers.correction, numbers.simulated, point)
    return equations_at(model, numbers.setting, None, numbers.reported, point)


def _rates(model: Model, numbers: Numbers, t: Any, x: Array, u: Array) -> Array:
    return _values(model, numbers, t, x, u).targets[: len(x)]


def _observe(model: Model, numbers: Numbers, t: Any, x: Array, u: Array) -> Array:
    return jnp.stack(_values(model, numbers, t, x, u).measured)


def _split(model: Model, numbers: Numbers, t: Any, x: Array, u: Array) -> tuple[dict[str, Array], ...]:
    whole, theory = (_values(model, numbers, t, x, u, nets=nets).targets for nets in (True, False))
    return tuple(dict(zip(model.formulas, part, strict=True)) for part in (theory, whole - theory))


def _sensitivities(model: Model, numbers: Numbers, t: Any, x: Array, u: Array) -> Jacobians:
    """A parameter that the nets absorb exactly moves the theory's part alone."""
    same, count = numbers.simulated == numbers.reported, len(x)

    def both(x: Array, u: Array, change: Array) -> Array:
        moved = numbers._replace(
            simulated=numbers.simulated + same * change, reported=numbers.reported + ~same * change
        )
        whole, theory = (
            _values(model, moved, t, x, u),
            _values(model, moved, t, *jax.lax.stop_gradient((x, u)), nets=False),
        )
        return jnp.stack(
            [
                a + b
                for a, b in zip(
                    whole.each[:count] + whole.measured, theory.each[:count] + theory.measured, strict=True
                )
            ]
        )

    by_x, by_u, by_scaled = jax.jacfwd(both, (0, 1, 2))(x, u, 0 * numbers.simulated)
    setting = numbers.setting
    by_parameters = by_scaled / (
        setting.span * jnp.where(setting.log, natural(setting, numbers.reported), 1.0)
    )
    return Jacobians(
        *(own[:count] for own in (by_x, by_u, by_parameters)),
        *(own[count:] for own in (by_x, by_u, by_parameters)),
    )


_jacobian = jax.jacfwd(_rates, argnums=3)
_in_float64 = functools.cache(compiled(0))


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """`x` holds the `STATES` and `u` the `INPUTS`, in those orders.

    Given numbers, a method computes in float64 and returns NumPy arrays. Under `jax.jit`, `grad` or `vmap` it
    is a JAX function of the caller's precision.
    """

    _model: Model
    _numbers: Numbers

    @property
    def STATES(self) -> tuple[str, ...]:
        return self._model.equations.states

    @property
    def INPUTS(self) -> tuple[str, ...]:
        return self._model.equations.inputs

    @property
    def MEASURED(self) -> tuple[str, ...]:
        return self._model.equations.measured

    @property
    def PARAMETERS(self) -> dict[str, float]:
        values = natural(self._numbers.setting, self._numbers.reported, np)
        return dict(zip(self._model.equations.parameters, values.tolist(), strict=True))

    def rates(self, t: ArrayLike, x: Any, u: Any = ()) -> Float[Array, " states"]:
        """dx/dt"""
        return self._call(_rates, t, x, u)

    def jacobian(self, t: ArrayLike, x: Any, u: Any = ()) -> Float[Array, "states states"]:
        """The derivatives of `rates` by the states."""
        return self._call(_jacobian, t, x, u)

    def jacobians(self, t: ArrayLike, x: Any, u: Any = ()) -> Jacobians:
        """Those by the parameters are in the order of `PARAMETERS`."""
        return self._call(_sensitivities, t, x, u)

    def linearise(self, t: ArrayLike, x: Any, u: Any = ()) -> StateSpace:
        """For python-control: `control.ss(*model.linearise(0, x, u))`."""
        own = self.jacobians(t, x, u)
        return StateSpace(
            own.rates_by_states, own.rates_by_inputs, own.measured_by_states, own.measured_by_inputs
        )

    def observe(self, t: ArrayLike, x: Any, u: Any = ()) -> Float[Array, " measured"]:
        return self._call(_observe, t, x, u)

    def split(self, t: ArrayLike, x: Any, u: Any = ()) -> tuple[dict[str, Array], dict[str, Array]]:
        """f_T and f_D, by the name of each state and measured formula."""
        return self._call(_split, t, x, u)

    def _call(self, function: Callable[..., Any], *point: Any) -> Any:
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(point))
        t, x, u = ((jnp if traced else np).asarray(part, float) for part in point)
        if (x.shape, u.shape) != ((len(self.STATES),), (len(self.INPUTS),)):
            raise ValueError(
                f"x must hold {list(self.STATES)} and u {list(self.INPUTS)}, one number for each."
            )
        if traced:
            return function(self._model, jax.tree.map(jnp.asarray, self._numbers), t, x, u)
        return _in_float64(function)(self._model, self._numbers, t, x, u)

    def __repr__(self) -> str:
        return f"FittedModel(states={list(self.STATES)}, parameters={self.PARAMETERS})"
