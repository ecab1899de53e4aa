"""y = sin x + cos x, fitted with a·sin(x + c): every term has a closed form."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import greyscape as gs
from benchmarks.trust.oracle import norm_minimum
from benchmarks.trust.systems import SYSTEMS

pytestmark = pytest.mark.quick


def toy(rows):
    x = np.linspace(-np.pi, np.pi, rows, endpoint=False)
    data = pd.DataFrame({"x": x, "y": np.sin(x) + np.cos(x) + np.random.default_rng(0).normal(0, 1e-3, rows)})
    parameters = {"a": (0, 2), "c": {"range": (-np.pi, np.pi), "periodic": True}}
    return gs.fit(
        gs.Study(
            equations="y = a*sin(x + c)", parameters=parameters, analysis={"weights": {"y": 1}}, data=data
        )
    )


@pytest.fixture(scope="module", params=[100, 4000], ids=["searched itself", "searched through a table"])
def fit(request):
    return toy(request.param)


def places(landscape):
    return np.array(sorted([round(m["at"]["c"], 2), m["at"]["a"]] for m in landscape.minima))


def test_norm(fit):
    landscape = fit.landscape("norm")
    a, c = landscape.values.a, landscape.values.c
    assert np.abs(landscape.values - (1 + a**2 / 2 - a * (np.cos(c) + np.sin(c)))).max() < 2e-3
    assert landscape.estimate == pytest.approx({"a": np.sqrt(2), "c": np.pi / 4}, abs=1e-3)
    assert float(landscape.loss.max()) < 1e-5


def test_two_equal_minima_decide_only_what_they_share(fit):
    landscape = fit.landscape("corr + normdif")
    assert places(landscape) == pytest.approx(np.array([[0, 1], [np.pi / 2, 1]]), abs=0.01)
    assert all(minimum["isolated"] for minimum in landscape.minima)
    assert landscape.estimate == {"a": pytest.approx(1, abs=2e-3), "c": None}


def test_a_further_belief_leaves_one(fit):
    assert fit.landscape("corr + normdif + c^2").estimate == pytest.approx({"a": 1, "c": 0}, abs=2e-3)


def test_corr_is_a_valley(fit):
    landscape = fit.landscape("corr")
    assert not landscape.minima[0]["isolated"]
    assert landscape.estimate == {"a": None, "c": None}


def test_a_python_function(fit):
    landscape = fit.landscape(lambda terms: (terms.correction["y"] - jnp.cos(terms.inputs["x"])) ** 2)
    assert landscape.estimate == pytest.approx({"a": 1, "c": 0}, abs=2e-3)


def test_weights(fit):
    landscape = fit.landscape("norm")
    expected = np.exp(-3 * landscape.values)
    assert np.allclose(landscape.weights(3), expected / expected.sum())


def test_slices_of_many_parameters():
    x, truth = np.linspace(0, 2 * np.pi, 200, endpoint=False), {f"a{k}": 1 / k for k in range(1, 6)}
    y = sum(value * np.sin(k * x) for k, value in enumerate(truth.values(), 1))
    study = gs.Study(
        equations="y = " + " + ".join(f"a{k}*sin({k}*x)" for k in range(1, 6)),
        parameters=dict.fromkeys(truth, (-2, 2)),
        analysis={"weights": {"y": 1}},
        data=pd.DataFrame({"x": x, "y": y + np.random.default_rng(0).normal(0, 1e-3, 200)}),
    )
    landscape = gs.fit(study).landscape("norm")
    pair = landscape.values["a2, a5"]
    assert len(landscape.values) == 10
    assert np.abs(pair - ((pair.a2 - 1 / 2) ** 2 + (pair.a5 - 1 / 5) ** 2) / 2).max() < 2e-3


@pytest.mark.slow
def test_a_row_counts_once_however_many_windows_hold_it():
    system = SYSTEMS["pendulum"]
    study = system.study(
        windows={"length": 12, "stride": 1},
        initial={"x": "measured", "v": "measured"},
        data=system.data(noise=None),
    )
    assert gs.fit(study).landscape().estimate == pytest.approx(norm_minimum(system), rel=2e-3)
