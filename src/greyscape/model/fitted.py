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
