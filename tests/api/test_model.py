"""The fitted model as functions, against SciPy and the equations themselves."""

import jax
import numpy as np
import pandas as pd
import pytest

import greyscape as gs
from benchmarks.trust.systems import SYSTEMS
from tests.store import kinds


@pytest.fixture(scope="module")
def fit():
    return gs.fit(SYSTEMS["pendulum"].study(analysis={"estimate_with": "norm"}))


@pytest.mark.parametrize("using", ["theory", "hybrid"])
def test_its_rates_reproduce_a_prediction(fit, using):
    t, gaps = np.linspace(0, 5, 21), [np.nan] * 20
    table = fit.predict(pd.DataFrame({"t": t, "x": [1.0, *gaps], "v": [0.2, *gaps]}), using).table
    assert kinds.solved(fit.model(using).rates, [1.0, 0.2], t) == pytest.approx(
        table[["x", "v"]].T.to_numpy(), abs=2e-3
    )


def test_it_splits_at_the_estimate(fit):
    model, w2 = fit.model("hybrid"), fit.landscape("norm").estimate["w2"]
    theory, correction = model.split(0.0, [0.5, 1.0])
    assert model.PARAMETERS["w2"] == pytest.approx(w2)
    assert theory["v"] == pytest.approx(-w2 * np.sin(0.5))
    assert theory["v"] + correction["v"] == pytest.approx(-1.0966 * np.sin(0.5) - 0.2, abs=0.02)


def test_it_is_a_jax_function_too(fit):
    model = fit.model("theory")
    expected = np.array([[0, 1], [-model.PARAMETERS["w2"] * np.cos(0.5), 0]])
    assert model.jacobian(0.0, [0.5, 1.0]) == pytest.approx(expected)
    assert np.asarray(jax.jacfwd(model.rates, 1)(0.0, np.array([0.5, 1.0]))) == pytest.approx(
        expected, rel=1e-5
    )
    with pytest.raises(ValueError, match="x must hold"):
        model.rates(0.0, [0.5])


def test_a_function_whose_closure_changed_gives_its_new_landscape(fit):
    wanted = {"w2": 1.0}

    def distance(terms):
        return (terms.parameters["w2"] - wanted["w2"]) ** 2

    for wanted["w2"] in (1.0, 1.5):
        assert fit.landscape(distance).estimate == pytest.approx(wanted, abs=1e-3)


def test_saving_replaces_a_fit_and_no_other_file(fit, tmp_path):
    np.savez(tmp_path / "mine.npz", x=np.arange(3))
    with pytest.raises(gs.StudyError, match="in the way"):
        fit.save(tmp_path / "mine.npz")
    assert np.load(tmp_path / "mine.npz")["x"].tolist() == [0, 1, 2]
    for _ in range(2):
        fit.save(tmp_path / "fit.npz")
    assert gs.load(tmp_path / "fit.npz").adapt == fit.adapt
