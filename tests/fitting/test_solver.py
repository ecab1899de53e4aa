"""The solver's choice and its check, through whole fits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import greyscape as gs
from greyscape.analysis.refinement import refined
from greyscape.api.admission import admit
from greyscape.fitting import accuracy
from greyscape.fitting.context import Context
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.search import POLISH
from greyscape.fitting.solution import Solution
from greyscape.model.predictors import Simulation
from greyscape.model.structure import theory_alone

CASES = Path(__file__).parent / "cases"


def unfitted(study, level):
    """The theory in the middle of its ranges, with RK4."""
    context = Context.of(study.spec, *admit(study)[:2])
    solver = Simulation("rk4", level, context.step)
    objective = Objective.of(context, theory_alone(context.system), context.segments(context.used), solver)
    return Fitted(objective, Solution(np.full(context.space.count, 0.5), context.scale))


@pytest.mark.parametrize("case", ["pulse", "pulse_smooth"])
@pytest.mark.slow
def test_a_feed_between_the_rows_is_counted(case):
    assert gs.fit_theory(CASES / f"{case}.toml") == pytest.approx({"b": 1, "k": 0.15}, rel=0.01)


def test_a_pulse_in_a_state_that_counts_the_time_is_counted():
    t = np.arange(10.0)
    added = 30 * 0.02 * np.sqrt(np.pi) * np.exp(-0.3 * (t - 4.37)) * (t > 4.37)
    study = gs.Study(
        equations="dage/dt = 1\ndy/dt = b - k*y + 30*exp(-((age - 4.37)/0.02)^2)",
        parameters={"b": (0.1, 10), "k": (0.05, 2)},
        data=pd.DataFrame({"t": t, "y": (1 - np.exp(-0.3 * t)) / 0.3 + added}),
        time="t",
        initial={"age": 0},
    )
    assert gs.fit_theory(study) == pytest.approx({"b": 1, "k": 0.3}, rel=1e-3)


@pytest.mark.slow
def test_a_switch_time_is_identified():
    fit = gs.fit(CASES / "switch_time.toml")
    results = gs.analyse(fit).to_dict()
    on = results["parameters"]["on"]
    assert on["verdict"] == "stable"
    assert 6.28 < on["interval"][0] < 6.3 < on["interval"][1] < 6.32
    assert not results["missing"]["detected"]

    t = np.array([0.0, 9, 14])
    exact = 2 / 0.3 * (1 - np.exp(-0.3 * np.maximum(t - 6.3, 0)))
    ahead = fit.predict(pd.DataFrame({"t": t, "y": [0, np.nan, np.nan]}), using="hybrid")
    assert ahead.table["y"].to_numpy() == pytest.approx(exact, abs=0.05)


def test_a_pulses_width_and_period_are_fitted():
    t, begins = np.arange(0, 15, 0.5), 3.7 * np.arange(5)
    since = np.maximum(t[:, None] - begins, 0)
    y = 10 / 0.4 * (np.exp(-0.4 * np.maximum(since - 0.13, 0)) - np.exp(-0.4 * since)).sum(1)
    study = gs.Study(
        equations="dy/dt = 10*(mod(t, period) < width) - k*y",
        parameters={"period": (3, 5), "width": (0.01, 1), "k": (0.05, 2)},
        data=pd.DataFrame({"t": t, "y": y}),
        time="t",
    )
    assert gs.fit_theory(study) == pytest.approx({"period": 3.7, "width": 0.13, "k": 0.4}, rel=1e-4)


@pytest.mark.slow
def test_more_switches_than_can_be_followed_make_the_fit_unreliable():
    t = np.arange(12.0)
    y = 2 * (1 - np.exp(-t / 2)) + np.random.default_rng(0).normal(0, 0.01, len(t))
    study = gs.Study(
        equations="dy/dt = b + 4*(0.3 < mod(4096*t, 1) < 0.4) - k*y",
        parameters={"b": (0.1, 10), "k": (0.05, 2)},
        data=pd.DataFrame({"t": t, "y": y}),
        time="t",
        fit={"nets": False},
    )
    fit = gs.fit(study)
    results = gs.analyse(fit).to_dict()
    assert not results["checks"]["solver"]
    assert {parameter["verdict"] for parameter in results["parameters"].values()} == {"unreliable"}
    assert any("not accurate" in note for note in fit.predict().notes)


def test_a_large_prediction_keeps_the_doubt_of_its_sample():
    """A rotation of 5,000 radians between rows is beyond every solver that a prediction tries."""
    t = np.arange(4.0)
    study = gs.Study(
        equations="dx/dt = w*y\ndy/dt = -w*x",
        parameters={"w": (4999, 5001)},
        data=pd.concat(pd.DataFrame({"run": k, "t": t, "x": np.cos(5000 * t)}) for k in range(6)),
        time="t",
        series="run",
        initial={"x": 1, "y": 0},
    )
    fitted = unfitted(study, 0)
    context = fitted.objective.context
    context = replace(context, plan=replace(context.plan, checked_sample=2 * len(t)))
    fitted = Fitted(fitted.objective.on(fitted.objective.segments, context), fitted.solution)
    unsettled = refined(fitted, context, fitted.objective.segments, None).unsettled
    assert unsettled[context.data.time > 0].all()


@pytest.mark.parametrize("level", [0, 6])
@np.errstate(all="ignore")
@pytest.mark.slow
def test_a_fit_that_presses_against_rk4s_stability_ends_with_the_stiff_solver(level):
    t, rates = np.arange(0, 21.0, 2), np.array([[-800, 0], [800, -0.2]])
    a, b = np.transpose([np.linalg.solve(rates, (expm(rates * time) - np.eye(2))[:, 0]) for time in t])
    study = gs.Study(
        equations="da/dt = s - f*a\ndb/dt = f*a - k*b",
        parameters={"s": (0.1, 10), "f": (1e-4, 1e3), "k": (0.01, 1)},
        data=pd.DataFrame({"t": t, "a": a, "b": b}),
        time="t",
        initial={"a": 0, "b": 0},
    )
    objective, start = unfitted(study, level)
    fenced = Fitted(objective, objective.solve(start, POLISH))
    (objective, solution), accurate = accuracy.checked(fenced, 1e-3, lambda o, s: o.solve(s, POLISH))
    space = objective.context.space
    assert accurate
    assert objective.predictor.method == "stiff"
    assert space.values(solution.scaled, space.owner) == pytest.approx([1, 800, 0.2], rel=1e-3)
