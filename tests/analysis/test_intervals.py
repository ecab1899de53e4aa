"""Intervals against the scatter of the estimates themselves, and against closed forms."""

import numpy as np
import pytest

import greyscape as gs
from benchmarks.trust.simulator import NOISES
from benchmarks.trust.systems import SYSTEMS
from greyscape.analysis.estimates import NORM, Estimate

LINE = SYSTEMS["line"]


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.slow
def test_intervals_are_as_wide_as_the_noise_makes_them(noise):
    x, rng = LINE.design[0], np.random.default_rng(0)
    draws = np.array([np.polyfit(x, LINE.noise(noise, rng).ravel(), 1) for _ in range(2000)])
    fits = [gs.fit(LINE.study(seed, noise)).core for seed in range(12)]
    found = [Estimate(fit, NORM).found.natural(fit.context.space) for fit in fits]
    halves = np.mean([(each.high - each.low) / 2 for each in found], axis=0)
    assert halves == pytest.approx(np.quantile(np.abs(draws), 0.9, axis=0), rel=0.25)


def test_derived_values_and_correlations():
    data = LINE.data().eval("x = x + 1").eval("y = y + 2")
    study = LINE.study(equations="y = a*x + b\nmiddle = a + b", data=data)
    results = gs.analyse(gs.fit(study)).to_dict()
    middle = results["derived"]["middle"]
    assert middle["estimate"] == pytest.approx(data.y.mean(), abs=1e-3)
    assert np.diff(middle["interval"]) / 2 == pytest.approx(1.645 * 0.1 / np.sqrt(200), rel=0.25)
    assert results["correlations"]["a"]["b"] == pytest.approx(-np.sqrt(3) / 2, abs=0.05)


@pytest.mark.slow
def test_a_kink_does_not_narrow_the_interval():
    """`corr` is 0 where `norm` is least, so adding it changes neither the minimum nor its scatter."""
    rng = np.random.default_rng(1)
    x = rng.uniform(-np.pi, np.pi, 40)
    study = gs.Study(
        equations="y = a*sin(x + c)",
        parameters={"a": (0, 2), "c": {"range": (-np.pi, np.pi), "periodic": True}},
        regularizers={"mixed": "norm + corr"},
        data={"x": x, "y": np.sin(x) + np.cos(x) + rng.normal(0, 0.1, 40)},
    )
    for entry in gs.analyse(gs.fit(study)).to_dict()["parameters"].values():
        plain, mixed = (np.diff(entry["by_regularizer"][key]["interval"]) for key in ("norm", "mixed"))
        assert mixed == pytest.approx(plain, rel=0.03)
