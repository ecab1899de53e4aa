"""Gross outliers are named with no fit, and ordinary data get no such note."""

import numpy as np
import pytest

from greyscape.data.load import load, load_new
from greyscape.study.study import Study

T = np.arange(40.0)


def study(x, u=0 * T, **keys):
    data = {"t": T, "x": x, "u": u}
    return Study(equations="dx/dt = u - k*x", parameters={"k": (0, 1)}, data=data, time="t", hold="u", **keys)


def outliers(dataset):
    return [note for note in dataset.notes if "far from" in note]


def decay(seed=0):
    return 1500 * np.exp(-0.1 * T) + np.random.default_rng(seed).normal(0, 3, len(T))


def changed(values, rows, value):
    values = np.array(values, float)
    values[rows] = value
    return values


@pytest.mark.parametrize(
    ("rows", "value", "place"),
    [
        ([0], -999, "row 1"),
        ([39], 9999, "row 40"),
        ([5, 6, 7, 20], -99, "rows 6-8, 21"),
        ([30], 999, "row 31"),
        ([10], 5518, "row 11"),
        ([3, 30], [2e6, -1e30], "rows 4, 31"),
    ],
)
def test_an_outlier_among_measurements_is_named_and_kept(rows, value, place):
    x = changed(decay(), rows, value)
    found = load(study(x))[1]
    (note,) = outliers(found)
    assert note.startswith(f"data, {place}: `x` is")
    assert found.measured[:, 0].tolist() == x.tolist()


def test_an_outlier_in_an_input_is_named_in_new_data_too():
    fitted = study(decay(), np.sin(T))
    for u in (changed(np.sin(T), 7, 250), changed(T > 20, 7, -999)):
        (note,) = outliers(load_new(fitted, load(fitted)[0], {"t": T, "u": u}))
        assert note.startswith("data, row 8: `u` is")


def test_what_where_removes_is_no_outlier():
    assert not outliers(load(study(changed(decay(), 4, -999), where="x > 0"))[1])


def test_a_code_in_a_field_names_its_frame_and_a_masked_one_is_missing():
    u = np.random.default_rng(0).random((2, 6, 8, 8))
    u[1, 3, 2, 2] = -9999
    keys = {"equations": "du/dt = k*laplacian(u)", "parameters": {"k": (0, 1)}, "grid": {"spacing": [1, 1]}}
    (note,) = outliers(load(Study(data={"u": u, "t": T[:6]}, **keys))[1])
    assert note.startswith("data, series 2, frame 4: `u` is -9999")
    masked = load(Study(data={"u": np.ma.masked_less(u, 0), "t": T[:6]}, **keys))[1]
    assert np.argwhere(np.isnan(masked.measured)).tolist() == [[9, 0, 2, 2]]
    assert masked.where(9) == "data, series 2, frame 4"


ORDINARY = {
    "noise": lambda e: e,
    "decay over decades": lambda e: 1e6 * np.exp(-2 * T + 0.2 * e),
    "decay into noise": lambda e: 1000 * np.exp(-3 * T) + 0.01 * e,
    "growth": lambda e: np.exp(0.7 * T + 0.1 * e),
    "proportional noise": lambda e: np.exp(e),
    "log-spaced": lambda e: np.logspace(-9, 30, len(T)),
    "one dose": lambda e: 100.0 * (T == 3),
    "unequal doses": lambda e: changed(0 * T, [0, 10, 20, 30], [1000, 10, 10, 20]),
    "pulse on noise": lambda e: 100.0 * (abs(T - 20) < 2) + 0.1 * e,
    "late step": lambda e: (T > 37) + 0.01 * e,
    "bolus": lambda e: np.exp(-1.5 * np.abs(T - 20)) * (T >= 20) + 0.001 * e,
    "counts": lambda e: np.floor(np.exp(e)),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_data_have_no_outlier(kind):
    for seed in range(5):
        values = ORDINARY[kind](np.random.default_rng(seed).normal(size=len(T)))
        assert not outliers(load(study(values, values))[1])
