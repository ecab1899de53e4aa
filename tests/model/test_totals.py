"""Totals since the last measured row, against a cumulative state solved by SciPy."""

import numpy as np
import pytest
from scipy import integrate, stats

import greyscape as gs

DAYS = np.arange(7.0, 141, 7)
SIR = "dS/dt = -beta*S*I/1e5\ndI/dt = beta*S*I/1e5 - gamma*I\ncases = total(0.5*gamma*I)"


def cumulative(beta, days, waning=0.0):
    def rates(_, y):
        infections = beta * y[0] * y[1] / 1e5 / (1 + waning * y[1])
        return [-infections, infections - 0.2 * y[1], 0.1 * y[1]]

    return integrate.solve_ivp(rates, (0, days[-1]), [1e5, 20, 0], t_eval=days, rtol=1e-10, atol=1e-8).y[2]


def epidemic(cases, **keys):
    keys = {"start": 0, "parameters": {"beta": (0.1, 1), "gamma": 0.2}} | keys
    return gs.Study(
        equations=SIR,
        data={"t": DAYS, "cases": cases},
        time="t",
        initial={"S": 1e5, "I": 20},
        noise={"cases": "poisson"},
        **keys,
    )


def test_a_total_runs_on_through_a_row_with_no_measurement():
    kept = np.arange(len(DAYS)) != 5
    means = np.diff(cumulative(0.33, DAYS[kept]), prepend=0)
    cases = np.full(len(DAYS), np.nan)
    cases[kept] = np.random.default_rng(0).poisson(means)
    expected = stats.poisson.logpmf(cases[kept], means).sum()
    assert gs.log_likelihood(epidemic(cases), {"beta": 0.33}) == pytest.approx(expected, abs=0.01)


def test_a_total_in_the_first_row_is_left_out_with_a_note():
    means = np.diff(cumulative(0.33, DAYS - 7))
    cases = np.r_[500, np.random.default_rng(0).poisson(means)]
    study = epidemic(cases, start=None, fit={"nets": False})
    assert gs.log_likelihood(study, {"beta": 0.33}) == pytest.approx(
        stats.poisson.logpmf(cases[1:], means).sum(), abs=0.01
    )
    assert any("unknown time" in note for note in gs.analyse(gs.fit(study)).to_dict()["warnings"])


@pytest.mark.slow
def test_totals_are_explained_and_forecast_week_by_week():
    means = np.diff(cumulative(0.36, DAYS, waning=3e-5), prepend=0)
    fit = gs.fit(epidemic(np.random.default_rng(1).poisson(means)))
    found = gs.analyse(fit).to_dict()
    assert found["explanations"][0]["adequate"] and found["explanations"][0]["kinds"]
    assert found["parameters"]["beta"]["likely"][0] < 0.36 < found["parameters"]["beta"]["likely"][1]
    assert any("cases = total(" in line for line in found["explanations"][0]["equations"])
    table = fit.predict({"t": DAYS}, "explanation").table
    assert table["cases"].to_numpy() == pytest.approx(means, rel=0.2)
    assert np.all((table["cases_low"] < means) & (means < table["cases_high"]))
