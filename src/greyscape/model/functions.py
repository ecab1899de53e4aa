"""The formula language on JAX, with slopes that stay finite where a value is."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from greyscape.study.expressions import functions

MOST_FACTORS = 16
"""A whole power up to this is multiplied out, which is faster than the general power."""


def _guarded(function: Callable[..., Array], *slopes: Callable[..., Array]) -> Callable[..., Array]:
    """`function` with an infinite or undefined slope taken as 0.

    Otherwise `sqrt(max(x, 0))`, and the branch of a `where` that is not taken, make every gradient NaN.
    """

    def rule(slope: Callable[..., Array]) -> Callable[..., Array]:
        def tangent(change: Array, value: Array, *args: Array) -> Array:
            gradient = slope(value, *args)
            return jnp.where(jnp.isfinite(gradient), gradient, 0.0) * change

        return tangent

    guarded = jax.custom_jvp(lambda *args: function(*args))
    guarded.defjvps(*map(rule, slopes))
    return guarded


_real_power = _guarded(jnp.power, lambda _, x, p: p * jnp.power(x, p - 1), lambda y, x, _: y * jnp.log(x))


def _power(base: Any, exponent: Any) -> Array:
    if isinstance(exponent, float) and exponent.is_integer() and 0 <= exponent <= MOST_FACTORS:
        return jnp.asarray(base) ** int(exponent)
    return _real_power(base, exponent)


FUNCTIONS = functions(jnp) | {
    "^": _power,
    "/": _guarded(jnp.divide, lambda _, a, b: jnp.divide(1.0, b), lambda y, _, b: -y / b),
    "sqrt": _guarded(jnp.sqrt, lambda y, _: 0.5 / y),
    "hypot": _guarded(jnp.hypot, lambda y, a, _: a / y, lambda y, _, b: b / y),
    "log": _guarded(jnp.log, lambda _, x: jnp.divide(1.0, x)),
}
