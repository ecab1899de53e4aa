"""Inputs, doses, delays, gaps and stiffness: exact data must give the true parameters back."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import greyscape as gs
from benchmarks import workloads

TIMES = np.cumsum(np.r_[0, np.random.default_rng(0).uniform(0.3, 1.2, 30)])
INPUT = np.random.default_rng(1).uniform(0, 2, len(TIMES))


def solve(rate, start, method="DOP853", step=0.02):
    return solve_ivp(rate, TIMES[[0, -1]], start, method, TIMES, rtol=1e-9, atol=1e-11, max_step=step).y


def held(t):
    return INPUT[max(np.searchsorted(TIMES, t, "right") - 1, 0)]


@pytest.mark.parametrize(("kind", "lag"), [("hold", 0), ("linear", 0), ("hold", 1.3), ("linear", 1.3)])
@pytest.mark.slow
def test_inputs(kind, lag):
    u = held if kind == "hold" else lambda t: np.interp(t, TIMES, INPUT)
    (x,) = solve(lambda t, x: 2 * u(t - lag) - 0.5 * x, [1.0])
    x[[4, 9, 10]] = np.nan
    study = gs.Study(
        equations=f"dx/dt = gain*{'delay(u, lag)' if lag else 'u'} - k*x",
        parameters={"gain": (0.1, 10), "k": (0.05, 5), "lag": (0, 3) if lag else 0.0},
        data=pd.DataFrame({"t": TIMES, "u": INPUT, "x": x}),
        time="t",
        **{kind: ["u"]},
    )
    assert gs.fit_theory(study) == pytest.approx(
        {"gain": 2, "k": 0.5} | ({"lag": lag} if lag else {}), rel=3e-3
    )


@pytest.mark.quick
def test_repeated_doses_into_a_hidden_compartment():
    dose = np.where(np.arange(len(TIMES)) % 9 == 0, 100.0, np.nan)
    since = np.maximum(TIMES[:, None] - TIMES[::9], 0)
    conc = np.sum(100 / 20 * 1.5 / (1.5 - 0.2) * (np.exp(-0.2 * since) - np.exp(-1.5 * since)), axis=1)
    study = gs.Study(
        equations="dgut/dt = -ka*gut\ndbody/dt = ka*gut - ke*body\nconc = body/V",
        parameters={"ka": (0.5, 5), "ke": (0.01, 0.5), "V": (1, 100)},
        initial={"gut": 0, "body": 0},
        data=pd.DataFrame({"t": TIMES, "dose": dose, "conc": conc}).sample(frac=1, random_state=0),
        time="t",
        jumps={"gut": "dose"},
    )
    assert gs.fit_theory(study) == pytest.approx({"ka": 1.5, "ke": 0.2, "V": 20}, rel=1e-4)


@pytest.mark.parametrize(("fast", "solver"), [(1e5, "auto"), (3.0, "adaptive")])
@pytest.mark.slow
def test_fast_and_slow_rates(fast, solver):
    x, y = solve(lambda t, s: [-0.3 * s[1], fast * (s[0] ** 2 - s[1])], [2.0, 0.0], "Radau", np.inf)
    study = gs.Study(
        equations="dx/dt = -k*y\ndy/dt = fast*(x^2 - y)",
        parameters={"k": (0.01, 3), "fast": fast},
        initial={"y": 0},
        data=pd.DataFrame({"t": TIMES, "x": x, "y": y}),
        time="t",
        fit={"solver": solver},
    )
    assert gs.fit_theory(study)["k"] == pytest.approx(0.3, rel=1e-4)


def test_many_ragged_series_with_their_own_rates():
    rng = np.random.default_rng(0)
    rates, series = rng.uniform(0.2, 1, 300), np.repeat(np.arange(300), rng.integers(4, 9, 300))
    t = rng.uniform(0, 4, len(series))
    data = pd.DataFrame({"id": series, "t": t, "x": (1 + series / 100) * np.exp(-rates[series] * t)})
    study = gs.Study(
        equations="dx/dt = -k*x",
        parameters={"k": {"range": (0.05, 3), "per": "series"}},
        data=data,
        time="t",
        series="id",
    )
    assert gs.fit_theory(study) == pytest.approx({f"k[{k}]": rate for k, rate in enumerate(rates)}, rel=1e-3)


def test_a_narrow_peak_in_a_wide_range():
    x = np.linspace(0, 100, 400)
    data = pd.DataFrame(
        {"x": x, "y": 3 * np.exp(-((x - 71.3) ** 2)) + np.random.default_rng(0).normal(0, 0.05, 400)}
    )
    study = gs.Study(equations="y = a*exp(-(x - c)^2)", parameters={"a": (0.1, 10), "c": (0, 100)}, data=data)
    for seed in range(5):
        assert gs.fit_theory(study, seed) == pytest.approx({"a": 3, "c": 71.3}, abs=0.1)


@pytest.mark.slow
def test_large_data_validate_each_series_with_its_own_parameter():
    system = workloads.series(250)
    validation = gs.fit(system.study()).core.validation
    assert validation["hybrid"]["x"] < 2 * system.sd["x"] < validation["theory"]["x"]


def test_a_delay_reads_the_input_from_before_the_first_measurement():
    (x,) = solve(lambda t, x: 2 * np.interp(t - 2.3, TIMES, INPUT) - 3 * x, [1.0])
    data = pd.DataFrame({"t": TIMES, "u": INPUT, "x": np.where(TIMES > 6, x, np.nan)})
    ranges = {"gain": (0.1, 10), "k": (0.05, 5)}
    study = gs.Study(
        equations="dx/dt = gain*delay(u, 2.3) - k*x", parameters=ranges, data=data, time="t", linear=["u"]
    )
    assert gs.fit_theory(study) == pytest.approx({"gain": 2, "k": 3}, rel=1e-3)
