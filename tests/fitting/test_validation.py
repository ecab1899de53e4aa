"""A validation fit has seen nothing of the rows that it forecasts, and no result jumps with the data's
size."""

import numpy as np
import pandas as pd
import pytest

import greyscape as gs
from greyscape.fitting import forecast, plan
from tests.store import kinds


def regression(rows, **keys):
    return kinds.study("regression", data=kinds.line(rows=rows).sort_values("x", ignore_index=True), **keys)


def one_series():
    t = np.linspace(0, 12, 60)
    x = kinds.swing(2.0, [1.0, 0.0], t, 0.3) + np.random.default_rng(0).normal(0, 0.01, 60)
    data = pd.DataFrame({"t": t, "x": x})
    return gs.Study(equations="dx/dt = v\ndv/dt = -w2*x", parameters={"w2": (1, 8)}, data=data, time="t")


STUDIES = {
    "regression": (lambda: regression(40), "y"),
    "the end of a series": (one_series, "x"),
    "learned": (lambda: regression(40, fit=kinds.BRIEF | {"adapt": "learned"}), "y"),
    "a choice of network": (lambda: regression(plan.TRAINABLE + 100), "y"),
}


@pytest.mark.parametrize("kind", STUDIES)
@pytest.mark.slow
def test_changing_the_held_out_values_leaves_their_forecast_as_it_was(kind, monkeypatch):
    study, name = STUDIES[kind][0](), STUDIES[kind][1]
    errors, forecasts = forecast.HeldOut.errors, []

    def watched(held, fitted):
        if (
            held.context.used.all() and held.rows.any()
        ):  # An inner split is of data that already lack the held-out rows.
            objective, solution = held.forecast(fitted).fitted
            forecasts.append(objective.means(solution))
        return errors(held, fitted)

    def run(study):
        forecasts.clear()
        gs.analyse(fit := gs.fit(study))
        return fit.core, sorted(map(list, forecasts))

    monkeypatch.setattr(forecast.HeldOut, "errors", watched)
    core, before = run(study)
    frame = study.frame.copy()
    frame.loc[core.context.data.source[core.held], name] += 3
    changed, after = run(study.replace(data=frame))
    assert changed.validation["theory"][name] > core.validation["theory"][name] + 2
    assert len(before) >= 3
    assert after == before


@pytest.mark.parametrize("size", [plan.FULL_EFFORT, 12_000, plan.TRAINABLE])
@pytest.mark.slow
def test_one_more_row_moves_no_result(size):
    rows = kinds.line(rows=size + 1)
    below, above = (
        gs.analyse(gs.fit(kinds.study("regression", data=rows[:count]))).to_dict()["parameters"]["a"]
        for count in (size, size + 1)
    )
    width = np.diff(below["interval"])[0]
    assert above["estimate"] == pytest.approx(below["estimate"], abs=width / 4)
    assert np.diff(above["interval"])[0] == pytest.approx(width, rel=0.1)
    assert above["allowed"] == pytest.approx(below["allowed"], rel=0.005)
