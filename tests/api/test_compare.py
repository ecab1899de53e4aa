"""Comparing theories, against least squares."""

import numpy as np
import pandas as pd
import pytest

import greyscape as gs


def frame(seed=0, rows=50):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 2, (2, rows))
    return pd.DataFrame({"x": x, "z": z, "y": 2 * x + x * z + rng.normal(0, 0.1, rows)})


def studies(data):
    line = gs.Study(title="line", equations="y = a*x", parameters={"a": (0, 9)}, data=data)
    both = {"title": "both", "equations": "out = b*z*x + a*x", "parameters": {"a": (0, 9), "b": (-5, 5)}}
    return line, gs.Study(**both, data=data[::-1], columns={"out": "y"})


def test_the_figures_are_those_of_least_squares():
    data = frame()
    found = gs.compare(studies(data))
    results = found.to_dict()
    assert list(found.table.index) == ["both", "line"] and "both describes the data best, and clearly" in str(
        found
    )
    slopes = []
    for entry, design in zip(
        results["studies"], (np.c_[data.x, data.x * data.z], np.c_[data.x]), strict=True
    ):
        (slope, *_), (squares,) = np.linalg.lstsq(design, data.y)[:2]
        deviance, count = 50 * (np.log(2 * np.pi * squares / 50) + 1), design.shape[1] + 1
        assert (entry["aic"], entry["bic"]) == pytest.approx(
            (deviance + 2 * count, deviance + np.log(50) * count)
        )
        slopes.append(slope)
    assert results["shared"]["a"]["line"]["change"] == pytest.approx(slopes[1] / slopes[0] - 1)
    assert results["validation_measurements"] == 10


def test_one_theory_written_in_two_ways_is_scored_on_the_same_rows():
    _, both = studies(data := frame(1))
    again = both.replace(equations="out = a*x + b*x*z", title="again", data=data)
    first, second = (own["validation_rmse"]["out"] for own in gs.compare([both, again]).to_dict()["studies"])
    assert first == pytest.approx(second, rel=1e-6)


@pytest.mark.parametrize(
    ("other", "cause"), [(frame(1), "their values differ"), (frame()[1:], "50 measurements and 49")]
)
def test_other_data_are_refused(other, cause):
    with pytest.raises(gs.StudyError, match=cause):
        gs.compare([studies(frame())[0], studies(other)[1]])
