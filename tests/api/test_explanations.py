"""Explanations as studies and as models. Each case is simulated here with one known thing left out."""

import functools
import os

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import greyscape as gs
from greyscape.analysis import diagnosis
from greyscape.analysis.explained import explanations_of

SD = 0.01


def regression(truth, seed):
    x = np.random.default_rng(seed).uniform(0.1, 3, 80)
    return pd.DataFrame({"x": x, "u": np.cos(40 * x), "y": truth(x)})


def forced(rates, seed, measured=0):
    """Two states from rest, driven by a held input that changes every ten rows."""
    t, u = 0.25 * np.arange(100), np.repeat(np.random.default_rng(seed).uniform(0, 2, 10), 10)
    states = [np.zeros(2)]
    for k in range(len(t) - 1):
        step = solve_ivp(
            lambda t, s, u=u[k]: rates(t, *s, u), t[k : k + 2], states[-1], rtol=1e-9, atol=1e-11
        )
        states.append(step.y[:, -1])
    return pd.DataFrame({"t": t, "u": u, "y": np.array(states)[:, measured]})


LINE = 'equations = "y = k*x"\nparameters.k = [0.2, 5]\n'
TANK = 'equations = "dy/dt = u - k*y"\nparameters.k = [0.2, 5]\ndata.time = "t"\ndata.hold = "u"\n'
CASES = {
    "term": (LINE, functools.partial(regression, lambda x: x + 0.3 * x**2)),
    "factor": (LINE, functools.partial(regression, lambda x: x * np.exp(-0.9 * x))),
    "net": (
        LINE.replace("k*x", "k*x*exp(net(x, u))") + 'data.columns.u = "u"\n',
        functools.partial(regression, lambda x: x * np.exp(-0.2 * x**2)),
    ),
    "candidate": (
        LINE + 'analysis.candidates = ["exp(-c*(x - 2)^2)"]\n',
        functools.partial(regression, lambda x: x + 0.5 * np.exp(-4 * (x - 2) ** 2)),
    ),
    "time": (TANK, functools.partial(forced, lambda t, y, z, u: [u - y + 0.4 * np.sin(2 * t + 1), 0])),
    "state": (TANK, functools.partial(forced, lambda t, y, z, u: [u - y + 0.8 * (z - y), (y - z) / 3])),
    "sensor": (
        TANK + "initial.y = 0\n",
        functools.partial(forced, lambda t, y, z, u: [u - y, (y - z) / 0.4], measured=1),
    ),
}


def noisy(table):
    return table.assign(y=table.y + np.random.default_rng(1).normal(0, SD, len(table)))


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    @functools.cache
    def run(case):
        (text, simulate), folder = CASES[case], tmp_path_factory.mktemp(case)
        noisy(simulate(0)).to_csv(folder / "data.csv", index=False)
        (folder / "study.toml").write_text(text + 'data.file = "data.csv"\n')
        return gs.run(folder / "study.toml", folder / "out"), folder

    return run


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_a_written_study_has_its_explanations_likelihood_and_estimates(ran, case):
    result, folder = ran(case)
    entries, y = result.to_dict()["explanations"], pd.read_csv(folder / "data.csv").y
    kind = {"net": "term", "candidate": "term"}.get(case, case)
    pairs = zip(entries, explanations_of(result.fit.core).listed, strict=True)
    of_this_kind = [(entry, own.error) for entry, own in pairs if kind in entry["kinds"]]
    assert of_this_kind
    for entry, error in of_this_kind[:2]:
        path = folder / "out" / entry["study"]
        gaussian = -len(y) / 2 * (np.log(2 * np.pi * error * y.var(ddof=0)) + 1)
        assert gs.log_likelihood(path) == pytest.approx(gaussian, abs=0.5)
        for name, estimate in gs.fit_theory(path).items():
            own = entry["parameters"][name]
            assert estimate == pytest.approx(own["estimate"], abs=np.ptp(own["interval"]) / 5), name


@pytest.mark.parametrize(
    "case", [pytest.param(own, marks=[pytest.mark.slow] * (own in ("sensor", "time"))) for own in CASES]
)
def test_a_saved_explanation_predicts_new_data_to_within_the_noise(ran, case, monkeypatch):
    fit, new = gs.load(ran(case)[1] / "out"), CASES[case][1](5)
    monkeypatch.setattr(diagnosis, "explain", None)  # The saved fit needs no search.
    prediction = fit.predict(noisy(new))
    table = prediction.table
    assert prediction.using == fit.predict_with == "explanation"
    assert np.sqrt(np.mean((table.y - new.y) ** 2)) < SD
    assert noisy(new).y.between(table.y_low, table.y_high).mean() > 0.8


def test_the_explanation_takes_set_parameters_and_is_a_function(ran):
    fit, x = ran("term")[0].fit, pd.DataFrame({"x": [1.0, 2.0]})
    assert fit.predict(x, "explanation", {"k": 2}).table.y.tolist() == pytest.approx([2.3, 5.2], abs=0.03)
    assert list(fit.model("explanation").PARAMETERS.values()) == pytest.approx([1, 0.3], abs=0.01)


def test_a_named_model_needs_no_search_and_a_missing_explanation_is_refused(ran, monkeypatch):
    study = ran("term")[0].fit.study
    monkeypatch.setattr(diagnosis, "explain", None)
    assert gs.fit(study).predict(using="hybrid").rmse["y"] < 2 * SD
    with pytest.raises(gs.StudyError, match=r"adequate explanation.*explain = false"):
        gs.fit(study.replace({"analysis.explain": False})).predict(using="explanation")


def test_with_no_adequate_explanation_it_says_so(ran):
    study = ran("term")[0].fit.study.replace(data=noisy(regression(lambda x: x + np.sin(3 * x**2), 0)))
    result = gs.analyse(gs.fit(study))
    for text in (" ".join(str(result).split()), result._repr_html_()):
        assert "No explanation is adequate" in text
    with pytest.raises(gs.StudyError, match="describes the data"):
        result.fit.model("explanation")


def test_a_run_replaces_only_its_own_untouched_studies(ran, tmp_path):
    study, folder = ran("term")[0].fit.study, tmp_path / "explanations"
    gs.run(study, tmp_path)
    first = folder / "1.toml"
    (folder / "9.toml").write_bytes(first.read_bytes())
    first.write_text(first.read_text().replace("0.2", "0.1"))
    mine = {path: path.read_bytes() for path in (first, folder / "9.toml")}
    again = gs.run(study, tmp_path).to_dict()["explanations"][0]["study"]
    assert again == "explanations/1-2.toml"
    assert gs.Study.read(tmp_path / again).spec.parameters["k"].range == (0.2, 5)
    gs.run(study.replace({"analysis.explain": False}), tmp_path)
    assert {path: path.read_bytes() for path in folder.iterdir()} == mine


@pytest.mark.slow
def test_globs_and_odd_text_survive_and_no_absolute_path_does(ran, tmp_path, monkeypatch):
    (home := tmp_path / "runs [1]").mkdir()
    (table := noisy(CASES["term"][1](0))).to_csv(home / "a.csv", index=False)
    monkeypatch.chdir(home)
    unit = "'''\n\x1b\x7f\"\\"
    study = gs.Study(equations="y = k*x", parameters={"k": {"range": (0.2, 5), "unit": unit}}, data="*.csv")
    gs.run(study, tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    written = gs.Study.read("out/explanations/1.toml")
    assert written.spec.parameters["k"].unit == unit
    assert gs.fit_theory(written)["k"] == pytest.approx(1, abs=0.01)
    gs.run(study.replace(data=home / "a.csv"), "out")
    for name in ("fit.npz", "explanations/1.toml"):
        assert os.fsencode(tmp_path) not in (tmp_path / "out" / name).read_bytes()
    gs.run(study.replace(data=table), "out")
    in_memory = gs.Study.read("out/explanations/1.toml")
    assert not in_memory.spec.data.file
    assert gs.fit_theory(in_memory.replace(data=table))["k"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("slope", [1.0, 1.5])
@pytest.mark.slow
def test_confirm_refits_the_explanation_to_the_sealed_rows(ran, slope):
    table = noisy(CASES["term"][1](0))
    study = ran("term")[0].fit.study.replace({"split.confirm": 0.3}, data=table)
    sealed = ~table.index.isin(gs.fit(study).core.context.data.source)
    result = gs.analyse(gs.fit(study.replace(data=table.assign(y=table.y + (slope - 1) * table.x * sealed))))
    assert result.parameters.verdict["k"] == "explained"
    confirmed = result.confirm()
    (entry,) = confirmed.to_dict()["explored"]
    assert entry["parameters"]["k"]["estimate"] == pytest.approx(slope, abs=0.02)
    assert confirmed.parameters.verdict["k"] == ("explained" if slope == 1 else "depends_on_missing")
    assert ("These data do not settle k." in str(confirmed)) == (slope != 1)
    with pytest.raises(gs.StudyError, match="Confirm one thing"):
        result.confirm("norm", using="explanation")


@pytest.mark.parametrize("case", ["term", "factor", "net", "candidate"])
def test_the_panel_draws_the_best_formula_over_the_correction(ran, case):
    figures = ran(case)[0].figures
    lines = figures["correction/y/x"].data
    place = [line.name for line in lines].index("correction")
    correction, formula = (np.array(line.y) for line in lines[place : place + 2])
    assert formula == pytest.approx(correction, abs=3 * SD)
