"""The adaptations agree with the minimum of `norm` that the true equations give."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import greyscape as gs
from benchmarks.trust.systems import SYSTEMS

PENDULUM = SYSTEMS["pendulum"]


@pytest.fixture(scope="module")
def smallest_correction():
    """The part of the damping that looks like sin(x) goes into w2."""
    x, v = PENDULUM.states
    return PENDULUM.truth["w2"] + 0.2 * np.sum(v * np.sin(x)) / np.sum(np.sin(x) ** 2)


@pytest.mark.parametrize("adapt", ["exact", "refit", "learned"])
@pytest.mark.slow
def test_the_minimum_of_norm(adapt, smallest_correction):
    fit = gs.fit(PENDULUM.study(fit={"adapt": adapt}, analysis={"explain": False}))
    results = gs.analyse(fit).to_dict()
    found = results["parameters"]["w2"]
    assert (fit.adapt, found["verdict"]) == (adapt, "depends_on_missing")
    assert found["estimate"] == pytest.approx(smallest_correction, rel=0.005)
    assert 0 < np.diff(found["interval"]) < 0.02
    if adapt == "refit":
        return
    errors = [fit.predict(PENDULUM.data(seed=9), using="hybrid", at={"w2": w2}).mse for w2 in (0.6, 1.1, 1.9)]
    assert max(errors) < min(1.25 * min(errors), 0.04**2)


def test_exact_is_refused_where_it_is_not_valid():
    with pytest.raises(gs.StudyError, match="cannot for `w2`"):
        gs.fit(SYSTEMS["pendulum_restricted"].study(fit={"adapt": "exact"}))


@pytest.mark.parametrize("transductive", [False, True])
@pytest.mark.slow
def test_the_classical_fit_follows_its_penalty(transductive):
    """The loss is flat in `a`, so the penalty alone decides it."""
    penalty = {"regularizer": "(a - 3)^2", "weight": 0.1, "transductive": transductive}
    fit = gs.fit(SYSTEMS["cubic"].study(fit={"adapt": "none", "penalty": penalty}))
    found = gs.analyse(fit).to_dict()["parameters"]["a"]
    assert (found["estimate"], found["decided_by"]) == (pytest.approx(3, abs=0.05), "penalty")
    assert found["verdict"] != "stable"


@pytest.mark.slow
def test_an_encoder_reads_each_windows_rate():
    rng, t = np.random.default_rng(0), np.linspace(0, 2, 9)
    rates, starts = rng.uniform(0.3, 1.5, 150), rng.uniform(1, 2, 150)
    x = solve_ivp(lambda _, x: -rates * x, (0, 2), starts, t_eval=t, rtol=1e-9, atol=1e-9).y
    study = gs.Study(
        equations="dx/dt = -k*x",
        parameters={"k": {"range": (0.1, 2), "per": "window"}},
        initial={"x": "measured"},
        data=pd.DataFrame({"id": np.repeat(np.arange(150), 9), "t": np.tile(t, 150), "x": x.ravel()}),
        time="t",
        series="id",
        fit={"latent": 2, "epochs": 250, "width": 16},
    )
    fit = gs.fit(study)
    results = gs.analyse(fit).to_dict()
    assert (results["validation_kind"], results["predict_with"]) == ("reconstruction", "theory")
    assert results["validation_rmse"]["hybrid"]["x"] < 0.2 * results["validation_rmse"]["theory"]["x"]
    assert list(results["parameters"]["k"]["per_window"].values()) == pytest.approx(
        np.quantile(rates, [0.05, 0.5, 0.95]), abs=0.1
    )
    assert fit.landscape("norm", on="7").estimate["k"] == pytest.approx(rates[7], abs=0.1)
