"""Explanations that change the noise, an input or the nets, on simulated data whose truth is known."""

import numpy as np
import pytest
from scipy import integrate, optimize, signal

import greyscape as gs

T = np.linspace(0, 20, 300)


def results(**keys):
    fit = gs.fit(gs.Study(**keys))
    return fit, gs.analyse(fit).to_dict()


def decay(x):
    return results(equations="dx/dt = -k*x", parameters={"k": (0.01, 2)}, data={"t": T, "x": x}, time="t")


def test_outliers_are_named_and_do_not_move_the_estimate():
    clean = 5 * np.exp(-0.25 * T) + np.random.default_rng(0).normal(0, 0.05, len(T))
    wild, rows = clean.copy(), [3, 20, 47, 130, 250]
    wild[rows] += [4, -3, 5, 2, -6]
    (_, k), covariance = optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), T, clean, [5, 0.2])
    fit, found = decay(wild)
    best = found["explanations"][0]
    assert best["kinds"] == ["noise"]
    assert best["says"] == "The measurement of x has 5 outliers (data, rows 4, 21, 48, 131, 251)."
    assert found["parameters"]["k"]["estimate"] == pytest.approx(k, abs=1.645 * np.sqrt(covariance[1, 1]))
    assert found["parameters"]["k"]["verdict"] in ("stable", "explained")
    assert fit.predict().table["x"].to_numpy() == pytest.approx(5 * np.exp(-0.25 * T), abs=0.05)


def test_noise_that_grows_is_told_from_outliers():
    truth = 5 * np.exp(-0.25 * T)
    _, found = decay(truth + np.random.default_rng(1).normal(0, np.hypot(0.02, 0.1 * truth)))
    assert found["explanations"][0]["says"] == "The noise of x grows with its size."
    assert found["parameters"]["k"]["likely"][0] < 0.25 < found["parameters"]["k"]["likely"][1]
    assert not found["missing"]["detected"]


def heater(drive, rows, **keys):
    """A first-order lag, simulated on a grid fifty times finer than its rows."""
    fine = np.linspace(0, rows[-1], 50 * (len(rows) - 1) + 1)
    x = signal.lsim(([2.0], [1, 0.5]), drive(fine), fine)[1][::50]
    data = {"t": rows, "x": x + np.random.default_rng(2).normal(0, 0.003 * x.std(), len(rows))}
    return {
        "equations": "dx/dt = g*u - k*x",
        "parameters": {"g": (0.1, 20), "k": (0.05, 5)},
        "time": "t",
    } | keys, data


def waves(t):
    return np.sin(0.7 * t) + np.sin(2.3 * t + 1) + np.sin(5.1 * t + 2) + np.sin(6.4 * t)


@pytest.mark.slow
def test_a_dead_time_is_found():
    rows = np.arange(400) * 0.1
    keys, data = heater(lambda t: np.interp(t - 0.83, rows, waves(rows)), rows, linear=["u"])
    fit, found = results(**keys, data=data | {"u": waves(rows)})
    best = found["explanations"][0]
    assert best["kinds"] == ["sensor"] and "dead time" in best["says"]
    assert best["parameters"]["lag_u"]["estimate"] == pytest.approx(0.83, abs=0.01)
    assert [own["estimate"] for own in found["parameters"].values()] == pytest.approx([2, 0.5], rel=0.01)
    assert fit.predict(using="explanation").rmse["x"] < 0.01 * data["x"].std()


@pytest.mark.parametrize("course", ["hold", "linear"])
@pytest.mark.slow
def test_a_badly_interpolated_input_is_found(course):
    rows = np.arange(300) * 0.2
    keys, data = heater(waves, rows, **{course: ["u"]})
    _, found = results(**keys, data=data | {"u": waves(rows)})
    assert found["explanations"][0]["says"] == "The input u runs smoothly between rows."
    assert [own["estimate"] for own in found["parameters"].values()] == pytest.approx([2, 0.5], rel=0.005)


@pytest.mark.slow
def test_a_net_of_one_variable_stands_in_where_no_formula_fits():
    def rates(_, y):
        return [
            y[1],
            -2 * y[0] - 0.2 * y[1] - 0.4 * np.sin(5 * y[1] + 0.5) * np.exp(-y[1] / 3),
        ]

    rng, t = np.random.default_rng(3), T[:120]
    paths = np.array(
        [
            integrate.solve_ivp(rates, t[[0, -1]], start, t_eval=t, rtol=1e-9, atol=1e-9).y
            for start in rng.uniform(-1.2, 1.2, (5, 2))
        ]
    )
    data = {"t": t, "x": paths[:, 0] + rng.normal(0, 0.01, (5, 120))}
    fit, found = results(
        equations="dx/dt = v\ndv/dt = -k*x", parameters={"k": (0.2, 10)}, data=data, time="t"
    )
    best = found["explanations"][0]
    assert (best["kinds"], best["equations"][1]) == (["net"], "dv/dt = -k*x + net(v)")
    assert found["parameters"]["k"]["estimate"] == pytest.approx(2, rel=0.01)
    assert fit.predict(using="explanation").rmse["x"] < 0.04
