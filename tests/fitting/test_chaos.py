"""A chaotic theory is fitted on windows, and no other is."""

from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import greyscape as gs
from greyscape.api.admission import admit
from greyscape.fitting.context import Context
from greyscape.fitting.search import fit_theory

LORENZ = Path(__file__).parent / "cases" / "lorenz.toml"


@pytest.fixture(scope="module")
def lorenz():
    return gs.fit(LORENZ)


@pytest.mark.slow
def test_the_lorenz_equations_are_identified_and_complete(lorenz):
    found = gs.analyse(lorenz).to_dict()
    estimates = {key: entry["estimate"] for key, entry in found["parameters"].items()}
    assert estimates == pytest.approx({"s": 10, "r": 28, "b": 8 / 3}, rel=0.02)
    assert {entry["verdict"] for entry in found["parameters"].values()} <= {"stable", "explained"}
    assert not found["missing"]["detected"]
    # The noise is about 0.2. A forecast that had lost the attractor's phase would be 10 off.
    assert max(found["validation_rmse"]["theory"].values()) < 0.5


def test_a_saved_fit_keeps_its_windows(lorenz, tmp_path):
    lorenz.save(tmp_path / "fit.npz")
    before, after = (gs.analyse(fit).to_dict() for fit in (lorenz, gs.load(tmp_path / "fit.npz")))
    assert after["warnings"] == before["warnings"]
    assert after["missing"]["p_value"] == pytest.approx(before["missing"]["p_value"])


def swing(t):
    rates = lambda _, y: [y[1], -2 * np.sin(y[0])]  # noqa: E731
    return solve_ivp(rates, (0, t[-1]), [2.8, 0], t_eval=t, rtol=1e-9, atol=1e-9).y[0]


@pytest.mark.parametrize(
    ("equations", "path"),
    [
        ("dx/dt = k*x", lambda t: np.exp(0.3 * t)),
        ("dx/dt = k*x*(1 - x)", lambda t: 1 / (1 + np.exp(12 - 0.3 * t))),
        ("dx/dt = v\ndv/dt = -k*sin(x)", swing),
        ("dx/dt = v\ndv/dt = -k*x", lambda t: np.sin(0.02 * t**2)),
    ],
    ids=["growth", "logistic", "pendulum near the top", "misfit"],
)
@pytest.mark.slow
def test_other_ways_of_amplifying_errors_keep_the_whole_series(equations, path):
    t = np.linspace(0, 60, 200)
    x = path(t) * np.random.default_rng(0).normal(1, 0.01, t.shape)
    study = gs.Study(equations=equations, data={"t": t, "x": x}, time="t", parameters={"k": [0.05, 5]})
    system, data, _ = admit(study)
    with np.errstate(all="ignore"):
        theory = fit_theory(Context.of(study.spec, system, data), np.random.default_rng(0))
    assert len(theory.fitted.objective.segments) == 1
