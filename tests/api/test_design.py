"""Designing an experiment, against the textbook's optimum and against doing it."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import greyscape as gs


def test_a_line_is_measured_at_its_ends():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.9, 1.1, 20)
    data = {"x": x, "y": 1 + 2 * x + rng.normal(0, 0.1, 20)}
    study = gs.Study(
        equations="y = a + b*x", parameters={"a": (-9, 9), "b": (-9, 9)}, data=data, fit={"nets": False}
    )
    plan = gs.analyse(gs.fit(study)).design({"x": (0, 2)}, "b", rows=10)
    assert set(plan.table.x) == {0, 2} and plan.table.y.isna().all()
    half = 1.7 * 0.1 / np.std(np.r_[x, plan.table.x]) / np.sqrt(30)
    assert plan.to_dict()["parameters"]["b"]["half_width"] == pytest.approx(half, rel=0.3)


def measured(plan, rng):
    """Logistic growth."""
    t = plan.t.to_numpy()
    n = solve_ivp(lambda _, n: 0.6 * n * (1 - n / 10), t[[0, -1]], plan.n[:1], t_eval=t, rtol=1e-9).y[0]
    return plan.assign(n=n + rng.normal(0, 0.03, len(t)))


@pytest.fixture(scope="module")
def weak():
    first = measured(
        pd.DataFrame({"run": 1, "t": np.linspace(0, 1.5, 30), "n": 2.0}), np.random.default_rng(0)
    )
    study = gs.Study(equations="dn/dt = r*n", parameters={"r": (0.05, 2)}, data=first, time="t", series="run")
    return first, study, gs.analyse(gs.fit(study))


@pytest.mark.slow
def test_a_round_of_design_narrows_the_range(weak, tmp_path):
    first, study, result = weak
    before = result.to_dict()["parameters"]["r"]
    assert "greyscape design" in before["next_step"]
    plan = result.design({"n": (0.2, 9), "t": (0, 12)})
    plan.save(tmp_path / "plan.csv")
    table = pd.read_csv(tmp_path / "plan.csv")
    assert (
        list(table) == ["run", "t", "n"]
        and set(table.run) == {2}
        and table.n.notna().tolist() == [True] + [False] * 29
    )
    assert 0.2 <= table.n[0] <= 9 and table.t.between(0, 12).all()
    both = pd.concat([first, filled := measured(table, np.random.default_rng(1))])
    after = gs.analyse(gs.fit(study.replace(data=both))).to_dict()["parameters"]["r"]
    gain = np.ptp(np.log(before["likely"])) / np.ptp(np.log(after["likely"]))
    assert gain > 2 and after["likely"][0] < 0.6 < after["likely"][1]
    expected = plan.to_dict()["parameters"]["r"]
    assert expected["gain"] > expected["gain_at_random"]
    filled.to_csv(tmp_path / "plan.csv", index=False)
    with pytest.raises(gs.StudyError, match="in the way"):
        plan.save(tmp_path / "plan.csv")


@pytest.mark.slow
def test_the_allowed_range_can_be_narrowed_too(weak):
    found = weak[2].design({"n": (0.2, 9)}, of="allowed").to_dict()
    assert (
        found["range"] == "allowed"
        and found["parameters"]["r"]["gain"] > found["parameters"]["r"]["gain_at_random"]
    )


def test_twins_call_for_another_measured_name():
    t = np.linspace(0, 10, 30)
    y = 4 * (np.exp(-0.3 * t) - np.exp(-1.2 * t)) + np.random.default_rng(0).normal(0, 0.02, 30)
    study = gs.Study(
        equations="dgut/dt = -ka*gut\ndblood/dt = ka*gut - ke*blood\ny = blood/V",
        parameters={"ka": (0.1, 3), "ke": (0.1, 3), "V": (0.01, 5)},
        initial={"gut": "dose", "blood": 0},
        data={"t": t, "y": y, "dose": 1 + 0 * t},
        time="t",
        fit={"nets": False},
    )
    plan = gs.analyse(gs.fit(study)).design({"dose": (0.5, 3), "t": (0, 20)}, "ka")
    found = plan.to_dict()
    assert found["parameters"]["ka"]["out_of_reach"] and found["also_measure"]["name"] in ("gut", "blood")
    assert "Measure `" in " ".join(str(plan).split()) and plan.table.dose.between(0.5, 3).all()


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({}, "say what the experiment may change"),
        ({"N": (0, 1)}, "Did you mean `n`"),
        ({"n": (2, 1)}, "in that order"),
    ],
)
def test_faulty_limits_are_refused(weak, vary, message):
    with pytest.raises(gs.StudyError, match=message):
        weak[2].design(vary)
