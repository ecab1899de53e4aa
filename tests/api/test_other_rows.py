"""Landscapes on part of the data, and estimates afresh on sealed rows."""

import numpy as np
import pandas as pd
import pytest

import greyscape as gs
from greyscape.analysis.confirm import confirm
from greyscape.data.load import load
from greyscape.fitting.monitor import Monitor
from greyscape.study.expressions import name
from tests.store import kinds


def decays(rates, rows=9, seed=0):
    """`rates` has a value for each series, or a pair: before and after t = 1.2."""
    rng, times = np.random.default_rng(seed), np.linspace(0, 2, rows)
    frames = []
    for run, (early, late) in enumerate(np.broadcast_to(np.c_[rates], (len(rates), 2))):
        x = rng.uniform(1, 2) * np.exp(-early * np.minimum(times, 1.2) - late * np.maximum(times - 1.2, 0))
        frames.append(pd.DataFrame({"run": run, "t": times, "x": x + rng.normal(0, 0.002, rows)}))
    return pd.concat(frames, ignore_index=True)


def study(data, k=(0.5, 2), **keys):
    return gs.Study(equations="dx/dt = -k*x", parameters={"k": k}, data=data, time="t", series="run", **keys)


def projection(x):
    """The k at which -k*x is nearest to the true rate -x - 0.2*x², over these states."""
    return 1 + 0.2 * (x**3).sum() / (x**2).sum()


@pytest.mark.slow
def test_a_landscape_on_a_series_a_window_or_other_starts():
    data = kinds.cooling()
    fit, x = gs.fit(study(data, windows={"length": 4})), data.x.to_numpy().reshape(-1, 9)
    for on, states in [(None, x), ("2", x[2]), (2, x[2]), ("window:1", x[0, :5]), ("window:4", x[1, 4:])]:
        assert fit.landscape("norm", on).estimate["k"] == pytest.approx(projection(states), abs=0.02), on
    times = np.linspace(0, 0.5, 9)
    start = pd.DataFrame({"t": times, "x": [1.0, *[np.nan] * 8]})
    states = kinds.solved(lambda t, x: -x - 0.2 * x**2, [1.0], times)
    assert fit.landscape("norm", start).estimate["k"] == pytest.approx(projection(states), abs=0.02)


def confirmed(data, **keys):
    fit = gs.fit(study(data, split={"confirm": 0.4}, **keys))
    return fit, confirm(fit.core, load(fit.study)[1], name("norm"), Monitor())


@pytest.mark.slow
def test_whole_series_are_sealed_if_there_are_enough():
    fit, found = confirmed(decays([1.0] * 6))
    assert (len(fit.core.context.data.labels), found["rows"]) == (4, 18)
    assert found["parameters"]["k"]["estimate"] == pytest.approx(1.0, abs=0.01)
    assert len(fit.predict(fit.study.frame).table) == 36


@pytest.mark.slow
def test_the_sealed_ends_of_a_few_series_speak_for_themselves():
    data = decays([(1.0, 1.0), (1.5, 0.8)], rows=21)
    found = confirmed(data, k={"range": (0.5, 2), "per": "series"})[1]["parameters"]
    assert found["k[1]"]["estimate"] - found["k[0]"]["estimate"] == pytest.approx(-0.2, abs=0.05)
    assert found["k[1]"]["difference"] == pytest.approx(-0.7, abs=0.1)
    assert found["k[1]"]["agrees"] is False


def test_part_of_the_study_s_own_files_cannot_be_explored(tmp_path):
    for file in "ab":
        kinds.line(ord(file), 30).to_csv(tmp_path / f"{file}.csv")
    fit = gs.fit(kinds.study("regression", data=tmp_path / "*.csv", split={"confirm": 0.3}))
    with pytest.raises(gs.StudyError, match="sealed"):
        fit.landscape("norm", tmp_path / "a.csv")
    assert len(fit.predict([tmp_path / "a.csv", tmp_path / "b.csv"]).table) == 42
