"""Each check can fail, and what did finish is still reported."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import greyscape as gs
from greyscape.analysis import findings, minima
from greyscape.fitting import hybrid, learned
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.solution import Status
from greyscape.model import runtime
from tests.store import kinds

X = np.linspace(0.1, 2, 40)
DATA = {"x": X, "y": 2 * X + np.random.default_rng(0).normal(0, 0.01, 40)}


def with_slope(slope):
    """y = a·x, but with this derivative by a."""

    @jax.custom_jvp
    def same(a):
        return a

    same.defjvps(lambda change, *_: slope * change)
    keys = {"inputs": ["x"], "outputs": ["y"], "parameters": {"a": (0.1, 9)}, "fit": {"nets": False}}
    return gs.Study(theory=lambda x, theta: {"y": same(theta["a"]) * x["x"]}, data=DATA, **keys)


@pytest.mark.parametrize(("slope", "status"), [(-1.0, Status.STALLED), (jnp.nan, Status.NOT_FINITE)])
def test_an_optimiser_that_cannot_move_has_not_converged(slope, status):
    found = gs.analyse(gs.fit(with_slope(slope))).to_dict()
    assert (found["checks"]["optimiser"], found["parameters"]["a"]["verdict"]) == (False, "unreliable")
    assert any(status.value in warning for warning in found["warnings"])


def test_no_steps_or_too_few_are_not_convergence():
    study = gs.Study(equations="y = x*exp(a)", parameters={"a": (-9, 9)}, data=DATA, fit={"nets": False})
    objective, best = gs.fit(study).core.theory
    far = replace(best, scaled=np.array([0.95]))
    found = [Marquardt(steps)(objective, far).status for steps in (0, 2, 100)]
    assert found == [Status.NOT_RUN, Status.MAX_STEPS, Status.CONVERGED]


@pytest.mark.slow
def test_a_network_whose_loss_is_infinite_has_not_adapted(monkeypatch):
    monkeypatch.setattr(learned, "_spread", lambda *_: (np.inf, np.inf))
    found = gs.analyse(gs.fit(kinds.study("learned"))).to_dict()
    assert (found["checks"]["adaptation"], found["parameters"]["a"]["verdict"]) == (False, "unreliable")


@pytest.mark.parametrize(("module", "name"), [(hybrid, "relax"), (findings, "regularizer_findings")])
def test_the_plain_fit_survives_a_failure_after_it(monkeypatch, module, name):
    def fail(*_, **__):
        raise np.linalg.LinAlgError("Eigenvalues did not converge")

    monkeypatch.setattr(module, name, fail)
    study = gs.Study(equations="y = a*x", parameters={"a": (0.1, 9)}, data=DATA)
    found = gs.analyse(gs.fit(study)).to_dict()
    entry = found["parameters"]["a"]
    assert entry["theory_only"]["estimate"] == pytest.approx(X @ DATA["y"] / (X @ X))
    assert (found["checks"]["hybrid"], entry["verdict"]) == (False, "unreliable")
    assert any("Eigenvalues did not converge" in warning for warning in found["warnings"])


def test_a_regularizer_with_no_value_costs_only_its_own_landscape():
    study = gs.Study(
        equations="y = a*x", parameters={"a": (0.1, 9)}, data=DATA, regularizers={"bad": "log(-a)"}
    )
    found = gs.analyse(gs.fit(study)).to_dict()
    assert (list(found["regularizers"]), found["parameters"]["a"]["verdict"]) == (["norm", "corr"], "stable")
    assert any("`bad` is left out" in warning for warning in found["warnings"])


def test_refits_that_all_blow_up_leave_a_parameter_undecided(monkeypatch):
    monkeypatch.setattr(minima, "_refined", lambda *_: None)
    keys = {"fit": {"adapt": "refit"}, "analysis": {"explain": False}}
    found = gs.analyse(gs.fit(kinds.study("regression", **keys))).to_dict()["parameters"]["a"]
    assert (found["verdict"], found["allowed"]) == ("depends_on_missing", [0, 4])
    assert found["theory_only"]["estimate"] == pytest.approx(2, abs=0.2)


@pytest.mark.slow
def test_programs_that_are_dropped_from_memory_come_back(monkeypatch):
    monkeypatch.setattr(runtime, "MOST_PROGRAMS", 1)
    study = gs.Study(equations="y = a*x + 0*x^7", parameters={"a": (0.1, 9)}, data=DATA)
    assert gs.fit_theory(study)["a"] == pytest.approx(X @ DATA["y"] / (X @ X))
    assert len(runtime._traced) <= 2
