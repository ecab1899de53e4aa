"""Cheap stand-ins for a smooth, array-valued function of the parameters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.polynomial import chebyshev


class Quadratic(NamedTuple):
    """An array-valued function of d coordinates, to second order around 0."""

    value: Float[np.ndarray, " *shape"]
    gradient: Float[np.ndarray, "d *shape"]
    hessian: Float[np.ndarray, "d d *shape"]

    @classmethod
    def around(cls, function: Callable[[np.ndarray], np.ndarray], size: int, step: float) -> Quadratic:
        """From differences. `function` takes rows of coordinates."""
        axes, (i, j) = step * np.eye(size), np.triu_indices(size, 1)
        pairs = axes[i] + axes[j]
        values = function(np.r_[np.zeros((1, size)), axes, -axes, pairs, -pairs])
        centre, up, down, both_up, both_down = np.split(values, np.cumsum([1, size, size, len(pairs)]))
        hessian, bends = np.zeros((size, size, *centre.shape[1:])), up + down - 2 * centre
        hessian[i, j] = hessian[j, i] = (both_up + both_down - 2 * centre - bends[i] - bends[j]) / 2
        hessian[range(size), range(size)] = bends
        return cls(centre[0], (up - down) / (2 * step), hessian / step**2)

    def __call__(self, x: Float[np.ndarray, "*rows d"]) -> Float[np.ndarray, "*rows *shape"]:
        size = x.shape[-1]
        rows = x.reshape(-1, size)
        slopes = (
            self.gradient.reshape(size, -1)
            + (rows @ self.hessian.reshape(size, -1)).reshape(len(rows), size, -1) / 2
        )
        return self.value + np.einsum("ri,rik->rk", rows, slopes).reshape(*x.shape[:-1], *self.value.shape)


class Chebyshev(NamedTuple):
    """A polynomial through a function's values, over 0..1 in the coordinates `which`."""

    which: Int[np.ndarray, " d"]
    coefficients: Float[np.ndarray, "*degrees_and_shape"]

    @classmethod
    def of(
        cls, function: Callable[[np.ndarray], np.ndarray], centre: np.ndarray, which: np.ndarray, count: int
    ) -> Chebyshev | None:
        """From `count` nodes on each axis. None if the function is not finite at all of them."""
        nodes, grid = chebyshev.chebpts1(count), (count,) * len(which)
        points = np.tile(centre, (*grid, 1))
        points[..., which] = np.stack(np.meshgrid(*[(nodes + 1) / 2] * len(which), indexing="ij"), axis=-1)
        values = function(points.reshape(-1, len(centre)))
        values, inverse = (
            values.reshape(*grid, *values.shape[1:]),
            np.linalg.inv(chebyshev.chebvander(nodes, count - 1)),
        )
        for axis in range(len(which)):
            values = np.moveaxis(np.tensordot(inverse, values, (1, axis)), 0, axis)
        return cls(which, values) if np.isfinite(values).all() else None

    def __call__(self, points: Float[np.ndarray, "rows coordinates"]) -> Float[np.ndarray, "rows *shape"]:
        bases = np.cos(np.arccos(2 * points.T[self.which, :, None] - 1) * np.arange(len(self.coefficients)))
        values = np.tensordot(bases[0], self.coefficients, 1)
        for basis in bases[1:]:
            values = np.einsum("rk,rk...->r...", basis, values)
        return values
