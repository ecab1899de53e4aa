"""Finite differences on a regular grid."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from greyscape.study.system import Grid

# Weights of the neighbours at distance 1, 2 ... in a centred difference of each order.
_FIRST = {2: (1 / 2,), 4: (2 / 3, -1 / 12)}
_SECOND = {2: (1.0,), 4: (4 / 3, -1 / 12)}

Field = Float[Array, "*grid"]


def neighbours(grid: Grid, field: Field, axis: int, reach: int) -> list[tuple[Field, Field]]:
    """The values before and after each point, less its own, at each distance up to `reach`.

    A Neumann boundary is a mirror half a cell beyond the edge, so the edge's value repeats.
    """
    size = field.shape[axis]
    widths = [(reach, reach) if a == axis else (0, 0) for a in range(field.ndim)]
    padded = jnp.pad(field, widths, mode="wrap" if grid.periodic else "symmetric")

    def at(offset: int) -> Field:
        return lax.slice_in_dim(padded, reach + offset, reach + offset + size, axis=axis) - field

    return [(at(-distance), at(distance)) for distance in range(1, reach + 1)]


def diff(grid: Grid, field: Field, axis: int) -> Field:
    """∂u/∂x along `axis`."""
    pairs = zip(_FIRST[grid.order], neighbours(grid, field, axis, grid.order // 2), strict=True)
    return (
        jnp.asarray(sum(weight * (after - before) for weight, (before, after) in pairs)) / grid.spacing[axis]
    )


def laplacian(grid: Grid, field: Field) -> Field:
    """Σ ∂²u/∂x² over the axes."""
    return jnp.asarray(
        sum(
            weight / spacing**2 * (before + after)
            for axis, spacing in enumerate(grid.spacing)
            for weight, (before, after) in zip(
                _SECOND[grid.order], neighbours(grid, field, axis, grid.order // 2), strict=True
            )
        )
    )
