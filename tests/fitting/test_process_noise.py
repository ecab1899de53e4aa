"""The filter against statsmodels' exact one, on a randomly shaken oscillator."""

import numpy as np
import pytest
from scipy import linalg, optimize

import greyscape as gs

STEP, SPRING, DAMPING, SHAKING, NOISE = 0.2, 2.0, 0.4, 0.3, 0.03


def discrete(k, c, q):
    """Van Loan's exact transition and covariance."""
    drift = np.array([[0, 1], [-k, -c]])
    block = linalg.expm(np.block([[-drift, np.diag([0, q**2])], [0 * drift, drift.T]]) * STEP)
    return block[2:, 2:].T, block[2:, 2:].T @ block[:2, 2:]


def shaken(seed, rows=500):
    rng, (transition, covariance), states = (
        np.random.default_rng(seed),
        discrete(SPRING, DAMPING, SHAKING),
        [[1, 0]],
    )
    for push in rng.multivariate_normal([0, 0], covariance, rows - 1):
        states.append(transition @ states[-1] + push)
    return {"t": STEP * np.arange(rows), "x": np.array(states)[:, 0] + rng.normal(0, NOISE, rows)}


def oscillator(data, **keys):
    return gs.Study(
        equations="dx/dt = v\ndv/dt = -k*x - c*v",
        parameters={"k": (0.2, 10), "c": (0.01, 3)},
        data=data,
        time="t",
        **keys,
    )


def exact(x, k, c, q, r):
    from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

    transition, covariance = discrete(k, c, q)
    model = KalmanFilter(
        1,
        2,
        design=[[1.0, 0]],
        obs_cov=[[r**2]],
        transition=transition,
        selection=np.eye(2),
        state_cov=covariance,
    )
    model.bind(x[None].copy(order="F"))
    model.initialize_known(np.array([1.0, 0]), np.zeros((2, 2)))
    return model.loglike()


def test_the_likelihood_is_the_exact_filters_also_across_gaps():
    data = shaken(0)
    data["x"][40:55] = np.nan
    study = oscillator(data, process={"v": SHAKING}, noise={"x": NOISE}, initial={"x": 1, "v": 0})
    assert gs.log_likelihood(study, {"k": 1.8, "c": 0.5}) == pytest.approx(
        exact(data["x"], 1.8, 0.5, SHAKING, NOISE), abs=0.01
    )


def test_the_estimates_are_the_exact_filters():
    data = shaken(1)
    oracle = optimize.minimize(
        lambda logs: -exact(data["x"], *np.exp(logs)), np.log([SPRING, DAMPING, SHAKING, NOISE])
    )
    study = oscillator(data, process={"v": "estimate"}, initial={"x": 1, "v": 0}, fit={"nets": False})
    found = gs.analyse(gs.fit(study)).to_dict()
    theory = found["statistics"]["theory"]
    values = [
        *(own["estimate"] for own in found["parameters"].values()),
        theory["process"]["v"]["estimate"],
        theory["noise"]["x"]["sd"],
    ]
    assert values == pytest.approx(np.exp(oracle.x), rel=2e-3)
    assert (theory["log_likelihood"], theory["unknowns"]) == (pytest.approx(-oracle.fun, abs=0.01), 4)
    stderr = np.sqrt(2 * values[1] / data["t"][-1])  # Of a damping, from a long record with no noise.
    assert np.ptp(found["parameters"]["c"]["interval"]) / 2 == pytest.approx(1.645 * stderr, rel=0.3)


@pytest.mark.slow
def test_it_is_found_with_no_key_set_and_widens_the_forecast(tmp_path):
    fit = gs.fit(oscillator(shaken(2)))
    found = gs.analyse(fit).to_dict()
    best, damping = found["explanations"][0], found["parameters"]["c"]
    assert (best["kinds"], best["adequate"], damping["decided_by"]) == (["noise"], True, "explanation")
    assert "process noise" in best["says"]
    assert 0.25 < damping["estimate"] < 0.6
    assert damping["likely"][0] < DAMPING < damping["likely"][1]
    fit.save(tmp_path / "fit.npz")
    new = shaken(3, 1500)
    table = gs.load(tmp_path / "fit.npz").predict(new, "explanation").table
    assert 0.8 < np.mean((table["x_low"] < new["x"]) & (new["x"] < table["x_high"])) < 0.97


@pytest.mark.slow
def test_a_misfit_of_the_theory_does_not_leave_the_measurements_taken_as_exact():
    t = np.linspace(0, 20, 150)
    data = {"t": t, "n": np.random.default_rng(1).normal(10 / (1 + 49 * np.exp(-0.6 * t)), 0.03)}
    study = gs.Study(
        equations="dn/dt = r*n", parameters={"r": (0.05, 2)}, data=data, time="t", process={"n": "estimate"}
    )
    found = gs.analyse(gs.fit(study)).to_dict()
    assert found["statistics"]["hybrid"]["noise"]["n"]["sd"] == pytest.approx(0.03, rel=0.25)
    assert found["parameters"]["r"]["verdict"] == "explained"
    assert found["parameters"]["r"]["estimate"] == pytest.approx(0.6, rel=0.01)
