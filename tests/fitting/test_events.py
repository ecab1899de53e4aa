"""Events, steady states and parameters that a column picks, against closed forms."""

import numpy as np
import pandas as pd
import pytest

import greyscape as gs


def bouncing(t, g, e):
    """A ball that is dropped from a height of 1."""
    speed = np.sqrt(2 * g)
    height, begin = 1 - g * t**2 / 2, speed / g
    for _ in range(20):
        speed *= e
        height = np.where(t > begin, speed * (t - begin) - g * (t - begin) ** 2 / 2, height)
        begin += 2 * speed / g
    return height


def ball(t, h, **keys):
    return gs.Study(
        equations="dh/dt = v\ndv/dt = -g",
        parameters={"g": (5, 15), "e": (0.5, 0.95)},
        initial={"h": 1, "v": 0},
        events=[{"when": "h < 0", "set": {"h": 0, "v": "-e*v"}}],
        data={"t": t, "h": h},
        time="t",
        **keys,
    )


def test_an_event_is_found_between_rows():
    t = np.linspace(0, 2, 21)
    simulated = gs.simulate(ball(t, np.cos(t), noise={"h": 0.01}), {"g": 9.81, "e": 0.8})
    np.testing.assert_allclose(simulated.h, bouncing(t, 9.81, 0.8), atol=1e-4)


@pytest.mark.slow
def test_a_run_finds_a_parameter_that_only_an_event_uses():
    t = np.linspace(0, 2, 60)
    study = ball(t, np.random.default_rng(0).normal(bouncing(t, 9.81, 0.8), 0.003))
    found = gs.analyse(gs.fit(study)).parameters
    assert found.estimate.to_dict() == pytest.approx({"g": 9.81, "e": 0.8}, rel=0.01)
    assert set(found.verdict) <= {"stable", "explained"}


@pytest.mark.parametrize(
    ("event", "message"),
    [({"when": "h < 0", "set": {"V": 0}}, "Did you mean `v`"), ({"when": "h < 0", "set": {}}, "set")],
)
def test_a_faulty_event_is_refused(event, message):
    with pytest.raises(gs.StudyError, match=message):
        gs.simulate(ball(np.arange(9.0), np.arange(9.0)).replace(events=[event]), {"g": 9, "e": 0.8})


def tank(frame, **keys):
    return gs.Study(
        equations="dx/dt = a*u - k*x",
        parameters={"a": (0.1, 10), "k": (0.01, 10)},
        initial={"x": 0},
        data=frame,
        time="t",
        hold=["u"],
        **keys,
    )


def test_a_series_settles_before_it_begins_and_after_it_ends():
    t = np.r_[-np.inf, np.linspace(0, 4, 9), np.inf]
    x = np.r_[np.nan, 12 - 8 * np.exp(-0.5 * t[1:])]
    study = tank(pd.DataFrame({"t": t, "u": np.where(t < 0, 1, 3), "x": x}))
    np.testing.assert_allclose(gs.simulate(study, {"a": 2, "k": 0.5}).x[1:], x[1:], rtol=1e-5)
    assert gs.fit_theory(study) == pytest.approx({"a": 2, "k": 0.5}, rel=1e-3)


def test_settle_starts_at_the_steady_state_of_the_first_inputs():
    t = np.linspace(0, 4, 9)
    x = 12 - 8 * np.exp(-0.5 * np.maximum(t - 1, 0))
    study = tank(pd.DataFrame({"t": t, "u": np.where(t < 1, 1, 3), "x": x}), settle=True)
    np.testing.assert_allclose(gs.simulate(study, {"a": 2, "k": 0.5}).x, x, rtol=1e-5)


def test_a_column_picks_the_parameter():
    x, gel = np.arange(1.0, 13), np.arange(12) % 2 + 1
    data = {"x": x, "gel": gel, "y": np.where(gel == 1, 2, 5) * x}
    study = gs.Study(equations="y = pick(gel, a, b)*x", parameters={"a": (0, 9), "b": (0, 9)}, data=data)
    assert gs.fit_theory(study) == pytest.approx({"a": 2, "b": 5})
    with pytest.raises(gs.StudyError):
        gs.fit_theory(study.replace(data=data | {"gel": gel + 1}))
