"""Finite differences against closed forms."""

import jax
import numpy as np
import pytest

from greyscape.model.grid import diff, laplacian
from greyscape.study.system import Grid

pytestmark = pytest.mark.quick


def errors(cells, dimensions, order, periodic):
    """For a product of cosines, which has no slope at a mirror half a cell beyond each edge."""
    lengths = np.array([1.0, 2.0, 1.5])[:dimensions]
    waves = np.pi * (2 if periodic else 1) / lengths
    axes = np.meshgrid(*[(np.arange(cells) + 0.5) * length / cells for length in lengths], indexing="ij")
    cosines = [np.cos(k * x) for k, x in zip(waves, axes, strict=True)]
    field, slope = np.prod(cosines, 0), -waves[-1] * np.sin(waves[-1] * axes[-1]) * np.prod(cosines[:-1], 0)
    grid = Grid(tuple(lengths / cells), order, "periodic" if periodic else "neumann")
    with jax.enable_x64(True):
        found = jax.jit(lambda u: (laplacian(grid, u), diff(grid, u, dimensions - 1)))(field)
    exact = (-np.sum(waves**2) * field, slope)
    return np.array([np.abs(np.asarray(a) - b).max() for a, b in zip(found, exact, strict=True)])


@pytest.mark.parametrize("order", [2, 4])
def test_a_sine_between_dirichlet_boundaries(order):
    def error(cells):
        field = np.sin(np.pi * np.arange(1, cells) / cells)
        with jax.enable_x64(True):
            return np.abs(laplacian(Grid((1 / cells,), order, "dirichlet"), field) + np.pi**2 * field).max()

    assert np.log2(error(16) / error(32)) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("order", [2, 4])
@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_operators_converge_at_their_order(dimensions, order, periodic):
    coarse, fine = (errors(cells, dimensions, order, periodic) for cells in (16, 32))
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.15)
