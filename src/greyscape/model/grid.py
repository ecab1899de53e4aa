"""Finite differences on a regular grid."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from greyscape.study.system import Grid

# Weights of the neighbours at distance 1, 2 ... in a centred difference of each order.
_FIRST = {2: (1 / 2,), 4: (2 / 3, -1 / 12)}
_SECOND = {2: (1.0,), 4: (4 / 3, -1 / 12)}

Field = Float[Array, "*grid"]


def _padded(grid: Grid, field: Field, axis: int, reach: int) -> Field:
    """A Neumann boundary is a mirror half a cell beyond the edge, so the edge's value repeats.

    At a Dirichlet one the field is 0 a whole cell beyond the edge, and goes on with the other sign.
    """

    def widths(count: int) -> list[tuple[int, int]]:
        return [(count, count) if a == axis else (0, 0) for a in range(field.ndim)]

    if grid.boundary == "dirichlet":
        return jnp.pad(jnp.pad(field, widths(1)), widths(reach - 1), mode="reflect", reflect_type="odd")
    return jnp.pad(field, widths(reach), mode="wrap" if grid.boundary == "periodic" else "symmetric")


def neighbours(grid: Grid, field: Field, axis: int, reach: int) -> list[tuple[Field, Field]]:
    """The values before and after each point, less its own, at each distance up to `reach`."""
    size, padded = field.shape[axis], _padded(grid, field, axis, reach)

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
