"""The files of the examples whose series each have values of their own. `truth.csv` holds those."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

Files = dict[str, pd.DataFrame]


def paths(rate: Callable[..., list[np.ndarray]], starts: np.ndarray, t: np.ndarray) -> np.ndarray:
    """All series in one solve: from `starts` (state, series) to an array (state, series, time)."""

    def flat(time: float, state: np.ndarray) -> np.ndarray:
        return np.ravel(rate(time, *state.reshape(starts.shape)))

    solved = solve_ivp(flat, t[[0, -1]], starts.ravel(), "DOP853", t, rtol=1e-10, atol=1e-11)
    return solved.y.reshape(*starts.shape, -1)


def files(t: np.ndarray, columns: dict[str, np.ndarray], truth: dict[str, np.ndarray], fitted: int) -> Files:
    """Each column is an array (series, time). The first series are `fitted`, and the others are tests."""
    own = pd.DataFrame(truth).rename_axis("series")
    index = pd.MultiIndex.from_product([own.index, t], names=["series", "t"])
    table = pd.DataFrame({key: column.ravel() for key, column in columns.items()}, index).reset_index()
    tests = table.series >= fitted
    return {"data.csv": table[~tests], "test.csv": table[tests], "truth.csv": own.reset_index()}


def shifted_pendulums(seed: int = 0, series: int = 100, test_series: int = 100, noise: float = 0.01) -> Files:
    """x″ = −w²·sin x − a·x′, from rest. w is 1.5 to 3.1 in the data, and 0.5 to 1.5 in the tests.

    After Wehenkel et al. (TMLR 2023).
    """
    rng, t = np.random.default_rng(seed), 0.1 * np.arange(201)
    w = np.r_[rng.uniform(1.5, 3.1, series), rng.uniform(0.5, 1.5, test_series)]
    a, start = rng.uniform([0, -np.pi / 2], [0.6, np.pi / 2], (len(w), 2)).T
    x, v = rng.normal(
        paths(lambda _, x, v: [v, -(w**2) * np.sin(x) - a * v], np.array([start, 0 * w]), t), noise
    )
    return files(t, {"x": x, "v": v}, {"w": w, "a": a}, series)
