"""Readouts, codes, states that a net owns, and studies with no fitted parameter."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import greyscape as gs


def test_a_readout_is_the_least_squares_mixture(tmp_path):
    rng, t = np.random.default_rng(0), np.linspace(0, 6, 40)
    x = np.exp(-0.7 * t)
    data = {"t": t, "a": rng.normal(1 + 2 * x, 0.01), "b": rng.normal(-3 * x, 0.01)}
    study = gs.Study(
        equations="dx/dt = -k*x\na, b = readout(x)",
        parameters={"k": (0.1, 3)},
        initial={"x": 1},
        data=data,
        time="t",
        fit={"nets": False},
    )
    gs.fit(study).save(tmp_path / "fit.npz")
    fit = gs.load(tmp_path / "fit.npz")
    (k,), table = fit.model().PARAMETERS.values(), fit.predict().table
    assert k == pytest.approx(0.7, rel=0.01)
    for name in "ab":
        line = np.polyfit(np.exp(-k * t), data[name], 1)
        np.testing.assert_allclose(table[name], np.polyval(line, np.exp(-k * t)), atol=1e-3)


@pytest.mark.slow
def test_a_study_with_no_fitted_parameter_finds_what_is_missing():
    t = np.linspace(0, 8, 60)
    n = np.random.default_rng(0).normal(10 / (1 + 19 * np.exp(-0.6 * t)), 0.03)
    study = gs.Study(equations="dn/dt = r*n", parameters={"r": 0.6}, data={"t": t, "n": n}, time="t")
    result = gs.analyse(fit := gs.fit(study))
    assert result.to_dict()["missing"]["detected"] and result.parameters.empty and "Answer" in str(result)
    assert fit.model("explanation").rates(0, [5])[0] == pytest.approx(0.6 * 5 - 0.06 * 25, rel=0.02)


def decays(rng, count):
    """Each series has a quadratic loss of its own size."""
    t, runs = np.linspace(0, 3, 20), []
    for loss, start in rng.uniform([0, 1], [1, 2], (count, 2)):
        x = 1 / ((1 / start + loss / 0.5) * np.exp(0.5 * t) - loss / 0.5)
        runs.append(pd.DataFrame({"t": t, "x": rng.normal(x, 0.002)}))
    return runs


@pytest.mark.slow
def test_a_code_lets_a_new_series_have_its_own_missing_term():
    rng = np.random.default_rng(0)
    keys = {"parameters": {"k": 0.5}, "data": decays(rng, 12), "time": "t", "analysis": {"explain": False}}
    coded = gs.Study(equations="dx/dt = -k*x + net(x) + z*net(x)", population={"codes": ["z"]}, **keys)
    shared, new = gs.Study(equations="dx/dt = -k*x + net(x)", **keys), decays(rng, 8)
    errors = [gs.fit(own).predict(new, "hybrid", warmup=8).rmse["x"] for own in (coded, shared)]
    assert errors[0] < 0.008 < 0.02 < errors[1]


@pytest.mark.slow
def test_an_owned_state_remembers_what_the_theory_cannot():
    rng, t = np.random.default_rng(0), np.linspace(0, 8, 40)

    def run(start):
        x = solve_ivp(
            lambda _, y: [-0.5 * y[0] - y[1], y[0] - 0.4 * y[1]], (0, 8), [start, 0], t_eval=t, rtol=1e-8
        )
        return pd.DataFrame({"t": t, "x": rng.normal(x.y[0], 0.005)})

    study = gs.Study(
        equations="dx/dt = -k*x + net(m)\ndm/dt = net(x, m)",
        parameters={"k": (0.1, 2)},
        data=list(map(run, (-2, -1, 0.5, 1, 2))),
        time="t",
        analysis={"explain": False},
    )
    fit, new = gs.fit(study), run(1.5)
    assert fit.predict(new, "hybrid").rmse["x"] < 0.02 < 0.1 < fit.predict(new, "theory").rmse["x"]
