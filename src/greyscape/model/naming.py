"""The value of any name at the points that a simulation passed through."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from greyscape.model.equations import Point, equations_at
from greyscape.model.runtime import compiled
from greyscape.model.structure import Model
from greyscape.model.terms import Trace


@compiled(0, 1)
def named(model: Model, names: tuple[str, ...], trace: Trace) -> Float[Array, "points names *grid"]:
    def at(scaled: Array, point: Point) -> Array:
        values = equations_at(model, trace.setting, trace.correction, scaled, point).named
        return jnp.stack([jnp.broadcast_to(values[key], point.inputs.shape[1:]) for key in names])

    return jax.vmap(at)(trace.scaled, trace.points)
