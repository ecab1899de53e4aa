"""Estimates, likelihoods and intervals against statsmodels and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import greyscape as gs

X = np.linspace(0, 2, 40)
LINE = {"equations": "y = a*x + b", "parameters": {"a": (-9, 9), "b": (-9, 9)}}


def plain(**keys):
    return gs.analyse(gs.fit(gs.Study(fit={"nets": False}, **keys))).to_dict()


def test_counts_match_a_generalised_linear_model():
    import statsmodels.api as sm

    y = np.random.default_rng(0).poisson(np.exp(1.5 * X - 0.7))
    glm = sm.GLM(y, np.c_[X, 1 + 0 * X], sm.families.Poisson()).fit()
    keys = LINE | {"equations": "y = exp(a*x + b)", "data": {"x": X, "y": y}, "noise": {"y": "poisson"}}
    found = plain(**keys)
    fits = [entry["theory_only"] for entry in found["parameters"].values()]
    assert (y == 0).any()
    assert [fit["estimate"] for fit in fits] == pytest.approx(glm.params, rel=1e-6)
    assert [fit["stderr"] for fit in fits] == pytest.approx(glm.bse, rel=1e-4)
    assert [found["statistics"]["theory"][key] for key in ("log_likelihood", "aic")] == pytest.approx(
        [glm.llf, glm.aic]
    )
    with_nets = gs.analyse(gs.fit(gs.Study(**keys))).to_dict()
    assert with_nets["parameters"]["a"]["allowed"][0] < 1.5 < with_nets["parameters"]["a"]["allowed"][1]


def test_what_is_no_count_is_refused():
    with pytest.raises(gs.StudyError, match="whole number"):
        plain(**LINE, data={"x": X, "y": X}, noise={"y": "poisson"})


@pytest.mark.quick
@pytest.mark.parametrize("family", ["level", "log", "known"])
def test_the_log_likelihood_has_every_constant(family):
    y, mean = (2 * X + 1) * np.exp(np.random.default_rng(0).normal(0, 0.1, 40)), 1.9 * X + 1.1
    expected = {
        "level": stats.norm(mean, np.sqrt(np.mean((y - mean) ** 2))),
        "log": stats.lognorm(np.sqrt(np.mean(np.log(y / mean) ** 2)), scale=mean),
        "known": stats.norm(mean, 0.1 + X),
    }[family]
    noise = {"level": {}, "log": {"y": "log"}, "known": {"y": {"sd": "s"}}}[family]
    ranges = {"a": {"range": (-9, 9), "guess": 5}, "b": {"range": (-9, 9), "guess": 1.1}}
    study = gs.Study(**LINE | {"parameters": ranges}, data={"x": X, "y": y, "s": 0.1 + X}, noise=noise)
    assert gs.log_likelihood(study, {"a": 1.9}) == pytest.approx(expected.logpdf(y).sum())


def test_the_log_likelihood_fits_the_starts_and_needs_every_value():
    y = 3 * np.exp(-2 * X) + np.random.default_rng(0).normal(0, 0.05, 40)
    shape = np.exp(-1.8 * X)
    left = y - shape * (shape @ y) / (shape @ shape)
    study = gs.Study(equations="dy/dt = -k*y", parameters={"k": (0.1, 9)}, data={"t": X, "y": y}, time="t")
    expected = stats.norm(0, np.sqrt(np.mean(left**2))).logpdf(left).sum()
    assert gs.log_likelihood(study, {"k": 1.8}) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(gs.StudyError, match="no value for k"):
        gs.log_likelihood(study)


def test_the_statistics_of_a_line():
    y = 2 * X + 1 + np.random.default_rng(0).normal(0, 0.1, 40)
    sd = np.sqrt(np.mean((y - np.polyval(np.polyfit(X, y, 1), X)) ** 2))
    deviance = 40 * (np.log(2 * np.pi * sd**2) + 1)
    found = gs.analyse(gs.fit(gs.Study(**LINE, data={"x": X, "y": y}))).to_dict()["statistics"]
    theory, hybrid = found["theory"], found["hybrid"]
    assert (theory["unknowns"], theory["noise"]["y"]["sd"]) == (3, pytest.approx(sd))
    assert (theory["aic"], theory["bic"]) == pytest.approx((deviance + 6, deviance + 3 * np.log(40)))
    assert hybrid["log_likelihood"] > theory["log_likelihood"]
    assert 3 < hybrid["unknowns"] < 15


@pytest.mark.parametrize(("declared", "scatter"), [(2.0, 0.05), (0.1, 0.1), (0.01, 0.1)])
def test_a_declared_sd_sets_the_interval_unless_the_scatter_exceeds_it(declared, scatter):
    x = np.linspace(0, 2, 200)
    data = {"x": x, "y": 2 * x + np.random.default_rng(1).normal(0, scatter, 200)}
    study = gs.Study(equations="y = a*x", parameters={"a": (-9, 9)}, data=data, noise={"y": declared})
    entry = gs.analyse(gs.fit(study)).to_dict()["parameters"]["a"]
    for found in (entry, entry["theory_only"]):
        assert np.diff(found["interval"])[0] / 2 == pytest.approx(
            1.645 * max(declared, scatter) / np.sqrt(x @ x), rel=0.2
        )


def test_an_interval_is_the_profile_s_where_it_is_lopsided():
    x = np.linspace(0.2, 2, 12)
    y = 3 * x / (2 + x) + 0.07 * (-1) ** np.arange(12)  # Nothing speaks for correlated noise.

    def profile(k):
        shape = x / (k + x)
        return (y @ y - (shape @ y) ** 2 / (shape @ shape)) / 0.08**2

    best = optimize.minimize_scalar(profile, bounds=(0, 50))
    ranges = {"V": (0, 200), "K": (0, 50)}
    found = plain(
        equations="y = V*x/(K + x)", parameters=ranges, data=pd.DataFrame({"x": x, "y": y}), noise={"y": 0.08}
    )
    low, high = found["parameters"]["K"]["interval"]
    assert high - best.x > 1.4 * (best.x - low)
    assert profile(low) == pytest.approx(profile(high), abs=0.15)
    assert profile(low) - best.fun == pytest.approx(stats.chi2.ppf(0.9, 1), rel=0.2)
