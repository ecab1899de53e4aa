"""Misfits against the noise that the data were made with, and what the verdicts then say."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import greyscape as gs
from benchmarks.trust.systems import SYSTEMS

X = np.linspace(0, 2, 60)


def judged(y, x=X, equations="y = a*x", parameters=None, **keys):
    study = gs.Study(
        equations=equations, parameters=parameters or {"a": (0.1, 9)}, data={"x": x, "y": y}, **keys
    )
    return gs.analyse(gs.fit(study)).to_dict()


def plain(y, **keys):
    return judged(y, fit={"nets": False}, **keys)


def noise(seed, correlation=0.0, size=X.size):
    white = np.random.default_rng(seed).normal(size=size + 100)
    return 0.05 * lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white)[100:]


@pytest.mark.parametrize(
    "shape", [X**2, np.sin(9 * X), np.sin(40 * X), X > 1.2], ids=["bend", "wave", "ripple", "step"]
)
@pytest.mark.slow
def test_three_times_the_noise_is_detected_whatever_its_shape(shape):
    shape = shape - X * (shape @ X) / (X @ X)
    for seed in range(3):
        assert judged(2 * X + 0.15 * shape / np.sqrt(np.mean(shape**2)) + noise(seed))["missing"]["detected"]


@pytest.mark.parametrize("correlation", [0.0, 0.7])
@pytest.mark.slow
def test_noise_is_seldom_called_a_misfit(correlation):
    assert sum(plain(2 * X + noise(seed, correlation))["missing"]["detected"] for seed in range(40)) <= 2


def test_replicates_show_a_misfit_that_has_no_shape():
    x = np.repeat(np.arange(1.0, 7), 3)
    offsets = np.repeat([0.4, -0.5, 0.3, 0.5, -0.4, 0.0], 3)
    found = plain(2 * x + offsets + noise(0, size=18), x=x)["missing"]
    assert found["detected"]
    assert found["misfit"]["theory"]["y"] == pytest.approx(np.sqrt(np.mean(offsets**2)) / 0.05, rel=0.4)


def test_a_wild_value_is_named_by_its_row():
    y = 2 * X + noise(0)
    y[20] += 1.5
    assert any("far further from the fit" in text and "row 21" in text for text in plain(y)["warnings"])
    assert not plain(2 * X + noise(0) * (0.1 + 3 * X))["warnings"]


@pytest.mark.slow
def test_allowed_holds_an_equal_optimum():
    found = judged(4 * X + noise(0), equations="y = a^2*x", parameters={"a": (-3, 3)})["parameters"]["a"]
    assert found["verdict"] == "not_identifiable"
    assert found["allowed"][0] < -2 < 2 < found["allowed"][1]


@pytest.mark.slow
def test_a_product_of_positive_values_stays_positive():
    equations, ranges = "y = a*x + b*x^2\nratio = a/b", {"a": (0.01, 9), "b": (0.01, 9)}
    found = judged(
        2 * X + 0.2 * X**2 + 0.3 * np.sin(5 * X) + noise(0), equations=equations, parameters=ranges
    )
    assert 0 < found["derived"]["ratio"]["allowed"][0] < 10 < found["derived"]["ratio"]["allowed"][1]


@pytest.mark.parametrize(("high", "verdict"), [(600, "at_bound"), (700, "stable")])
def test_an_estimate_next_to_its_bound(high, verdict):
    assert plain(599.1 * X + noise(0), parameters={"a": (100, high)})["parameters"]["a"]["verdict"] == verdict


@pytest.mark.slow
def test_advice_does_not_ask_for_what_the_study_has():
    study = SYSTEMS["pendulum"].study(equations="dx/dt = v\ndv/dt = -w2*sin(x) + x*net(x, v) + v*net(x, v)")
    entry = gs.analyse(gs.fit(study.replace({"analysis.estimate_with": "norm"}))).to_dict()["parameters"][
        "w2"
    ]
    assert "*net(" not in entry["next_step"]


@pytest.mark.slow
def test_no_restriction_is_blamed_where_none_is_written():
    t = np.linspace(0, 12, 80)
    data = pd.DataFrame({"t": t, "y": np.exp(-0.2 * t) * (1 - np.exp(-(t**2) / 3)) + noise(0, size=80) / 10})
    equations, ranges = "dx/dt = -a*x\ndy/dt = a*x - b*y", {"a": (0.3, 5), "b": (0.01, 0.3)}
    study = gs.Study(equations=equations, parameters=ranges, initial={"x": 1, "y": 0}, data=data, time="t")
    found = gs.analyse(gs.fit(study)).to_dict()
    assert found["missing"]["detected"]
    assert found["missing"]["restriction"] is None
    said = [*found["warnings"], *(entry["next_step"] for entry in found["parameters"].values())]
    assert not any("what the study says" in text or "restriction" in text for text in said)
