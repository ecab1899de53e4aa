"""Eliminating the local unknowns gives what a dense solve does."""

import numpy as np
import pytest

from greyscape.fitting.linear import Columns, Linear, Weighted

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("groups", [3, 80])
def test_the_block_solve_is_the_dense_one(groups):
    rng = np.random.default_rng(groups)
    rows, heads = 6 * groups, 4
    group = np.arange(rows) % groups
    local = np.c_[0 * group, 1 + group, 1 + groups + group]
    jacobian, weight = rng.normal(size=(rows, 3 + heads)), rng.uniform(1, 2, rows)
    size = 1 + 2 * groups + heads
    free = np.arange(size) != 2
    dense = np.zeros((rows, size))
    np.put_along_axis(dense, local, jacobian[:, :3], axis=1)
    dense[:, -heads:] = jacobian[:, 3:]
    dense = (dense * weight[:, None])[:, free]
    linear = Linear(Columns(local, free, heads), Weighted(np.zeros(rows), jacobian, weight))
    vector, hold = rng.normal(size=size) * free, rng.normal(size=(2, size)) * free
    gram = dense.T @ dense + 0.1 * np.eye(size - 1)

    assert linear.inverse(0.1)(vector)[free] == pytest.approx(np.linalg.solve(gram, vector[free]))
    lagrange = np.block([[gram, hold[:, free].T], [hold[:, free], np.zeros((2, 2))]])
    expected = np.linalg.solve(lagrange, np.r_[vector[free], 0, 0])[:-2]
    assert linear.inverse(0.1, hold)(vector)[free] == pytest.approx(expected)
