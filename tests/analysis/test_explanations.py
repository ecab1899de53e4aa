"""Explanations of data that were simulated by SciPy, with a known term left out of the theory."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import greyscape as gs


def simulated(rates, start, time, noise, seed=0):
    path = solve_ivp(rates, (0, time[-1]), start, t_eval=time, rtol=1e-9, atol=1e-11).y
    return path + np.random.default_rng(seed).normal(0, noise, path.shape)


def results(**keys):
    return gs.analyse(gs.fit(gs.Study(**keys))).to_dict()


def holds(ends, value):
    return ends[0] <= value <= ends[1]


def spring(length=1.0, second=1.0, **keys):
    """With dry friction, in units of this many to the metre and to the second."""
    time = np.linspace(0, 12, 240)
    x, v = simulated(lambda _, s: [s[1], -2 * s[0] - 0.15 * np.tanh(s[1] / 1e-3)], [2, 0], time, 0.01)
    data = pd.DataFrame({"t": time * second, "x": x * length, "v": v * length / second})
    ranges = {"k": [0.5 / second**2, 6 / second**2]}
    return results(equations="dx/dt = v\ndv/dt = -k*x", parameters=ranges, data=data, time="t", **keys)


@pytest.mark.parametrize(("length", "second"), [(1, 1), (1000, 1 / 60)])
def test_dry_friction_is_found_in_any_units(length, second):
    found = spring(length, second)
    best, k = found["explanations"][0], found["parameters"]["k"]
    assert "dry friction" in best["says"]
    assert best["parameters"]["a1"]["estimate"] * second**2 / length == pytest.approx(-0.15, rel=0.03)
    assert k["verdict"] in ("stable", "explained")
    assert holds(k["likely"], 2 / second**2)


@pytest.mark.slow
def test_a_twin_that_disagrees_is_never_hidden():
    """A store that follows the state, and one that follows the input, have one transfer function."""
    time = np.linspace(0, 30, 200)

    def drive(t):
        return 1 + np.sin(t / 2) + np.sin(1.3 * t)

    def rates(t, s):
        return [drive(t) - 0.4 * s[0] + 0.5 * (s[1] - s[0]), (s[0] - s[1]) / 5]

    data = pd.DataFrame({"t": time, "u": drive(time), "x": simulated(rates, [0, 4], time, 0.01)[0]})
    keys = {"data": data, "time": "t", "linear": ["u"], "initial": {"x": 0.0}}
    fit = gs.fit(gs.Study(equations="dx/dt = u - k*x", parameters={"k": [0.05, 2]}, **keys))
    found = gs.analyse(fit).to_dict()
    fast_pole = -np.linalg.eigvals([[-0.9, 0.5], [0.2, -0.2]]).min()
    rates_of_rivals = sorted(own["at"]["k"] for own in found["explanations"][:3])
    assert rates_of_rivals == pytest.approx([0.4, 0.9, fast_pole], rel=0.02)
    assert found["parameters"]["k"]["verdict"] == "depends_on_missing"
    assert len(fit.predict(data[["t", "u"]]).table) == len(data), "the inputs alone are still enough"


def curve(formula, equations, noise=0.02, **keys):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 3, 300)
    data = pd.DataFrame({"x": x, "y": formula(x) + rng.normal(0, noise, len(x))})
    return results(equations=equations, parameters={"k": [0.1, 5]}, data=data, **keys)


def test_nothing_is_missing_is_an_explanation():
    found = curve(lambda x: 2 * x, "y = k*x")
    assert (found["explanations"][0]["says"], found["explanations"][0]["kinds"]) == (
        "Nothing is missing.",
        [],
    )
    assert holds(found["parameters"]["k"]["likely"], 2)


@pytest.mark.slow
def test_six_rows_support_no_edit(reference_study):
    found = gs.analyse(gs.fit(reference_study("boxbod"))).to_dict()
    assert found["explanations"][0]["kinds"] == []
    assert found["parameters"]["b1"]["estimate"] == pytest.approx(213.81, rel=1e-3)  # as NIST certifies


@pytest.mark.slow
def test_a_net_that_scales_a_term_is_explained_by_a_factor():
    best = curve(lambda x: x * (1 + 0.3 * x), "y = k*x*exp(net(x))")["explanations"][0]
    assert (best["kinds"], best["at"]["k"]) == (["factor"], pytest.approx(1, rel=0.02))


def test_a_candidate_of_the_user_is_fitted_with_its_own_numbers():
    def bump(x):
        return 2 * x + 1.5 * np.exp(-8 * (x - 1.2) ** 2)

    found = curve(bump, "y = k*x", analysis={"candidates": ["exp(-b*(x - m)^2)"]})
    own = {key: entry["estimate"] for key, entry in found["explanations"][0]["parameters"].items()}
    assert own == pytest.approx({"k": 2, "a1": 1.5, "b": 8, "m": 1.2}, rel=0.03)
    assert found["parameters"]["k"]["verdict"] in ("stable", "explained")
