"""With no key set: a parameter that differs between the series, and a column that it follows."""

import numpy as np
import pandas as pd
import pytest

import greyscape as gs
from greyscape.analysis.missing import anything_missing
from greyscape.api.numerics import computing


def decays(seed, count=30, power=0.0):
    rng, t = np.random.default_rng(seed), np.array([0.5, 1, 2, 3, 5, 8])
    weight = np.round(70 * rng.lognormal(0, 0.4, count))
    k = 0.3 * (weight / 70) ** power * rng.lognormal(0, 0.15, count)
    who = np.repeat(np.arange(count), len(t))
    y = 10 * np.exp(-np.outer(k, t)).ravel() + rng.normal(0, 0.05, len(who))
    private = rng.integers(1e6, size=count)[who]
    return pd.DataFrame(
        {"who": who, "t": np.tile(t, count), "y": y, "weight": weight[who], "record": private}
    ), k


def study(frame):
    return gs.Study(
        equations="y = a*exp(-k*t)",
        parameters={"a": (1, 50), "k": (0.02, 3)},
        data=frame,
        time="t",
        series="who",
    )


def test_series_that_differ_are_the_explanation():
    frame, k = decays(0)
    results = gs.analyse(gs.fit(study(frame))).to_dict()
    assert results["explanations"][0]["says"] == "The series differ in k."
    assert results["parameters"]["k"]["estimate"] == pytest.approx(np.exp(np.log(k).mean()), rel=0.01)
    assert results["population"]["k"]["spread"]["estimate"] == pytest.approx(np.log(k).std(), rel=0.05)


def test_a_covariate_is_found_and_predicts_and_other_columns_are_not_saved(tmp_path):
    frame, _ = decays(1, power=0.75)
    result = gs.analyse(fit := gs.fit(study(frame)))
    best = result.to_dict()["explanations"][0]
    assert "k rises with weight" in best["says"]
    assert best["parameters"]["k_weight"]["estimate"] == pytest.approx(0.75, abs=0.15)
    assert {"population/k", "predictive/y"} <= set(result.figures) and 'id="population"' in result.to_html()
    fit.save(tmp_path / "fit.npz")
    again = gs.load(tmp_path / "fit.npz")
    assert list(again.core.context.data.covariates) == ["weight"]
    new = pd.DataFrame({"who": "heavy", "t": [1.0, 3.0], "weight": 140})
    expected = 10 * np.exp(-0.3 * 2**0.75 * new.t)
    assert again.predict(new, "explanation").table.y.to_numpy() == pytest.approx(expected, rel=0.15)


def test_a_complete_theory_of_a_population_is_seldom_said_to_miss_something():
    def p_value(seed):
        keys = {"parameters.k.varies": "series", "noise.y": "log", "fit.nets": False, "split.validation": 0}
        frame, k = decays(seed, 60)
        noise = np.random.default_rng([seed, 1]).lognormal(0, 0.15, len(frame))
        fit = gs.fit(study(frame.assign(y=10 * np.exp(-k[frame.who] * frame.t) * noise)).replace(keys))
        with computing():
            return anything_missing(fit.core).p_value

    assert sum(p_value(seed) <= 0.04 for seed in range(8)) <= 2
