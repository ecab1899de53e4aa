"""Mixed effects against statsmodels, exact normal densities, NONMEM and nlme."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import greyscape as gs
from greyscape.study.errors import StudyError

VARYING = {key: {"range": (-10, 10), "varies": "series"} for key in "ab"}


def lines(seed=0, count=25):
    rng = np.random.default_rng(seed)
    own = rng.multivariate_normal([1, 2], [[0.5, 0.2], [0.2, 0.3]], count)
    who = np.repeat(np.arange(count), rng.integers(2, 7, count))
    x = rng.uniform(-1, 2, len(who))
    return pd.DataFrame({"who": who, "x": x, "y": own[who, 0] + own[who, 1] * x + rng.normal(0, 0.4, len(x))})


def line_study(frame, parameters=VARYING, **keys):
    keys = {"fit": {"nets": False}, "series": "who"} | keys
    return gs.Study(equations="y = a + b*x", parameters=parameters, data=frame, **keys)


def results_of(study):
    return gs.analyse(gs.fit(study)).to_dict()


def test_correlated_effects_match_statsmodels():
    import statsmodels.formula.api as smf

    frame = lines()
    exact = smf.mixedlm("y ~ x", frame, groups=frame.who, re_formula="~x").fit(reml=False, gtol=1e-9)
    results = results_of(line_study(frame, population={"correlated": ["a", "b"]}))
    found, population, sds = results["parameters"], results["population"], np.sqrt(np.diag(exact.cov_re))
    assert results["statistics"]["theory"]["log_likelihood"] == pytest.approx(exact.llf, abs=0.005)
    assert results["statistics"]["theory"]["unknowns"] == 6
    assert [found[key]["estimate"] for key in "ab"] == pytest.approx(exact.fe_params, abs=0.002)
    assert [population[key]["spread"]["estimate"] for key in "ab"] == pytest.approx(sds, rel=0.01)
    assert population["a"]["correlations"]["b"] == pytest.approx(
        exact.cov_re.iloc[0, 1] / sds.prod(), abs=0.01
    )
    for who, effects in exact.random_effects.items():
        own = [found[f"{key}[{who}]"]["estimate"] for key in "ab"]
        assert own == pytest.approx(exact.fe_params.to_numpy() + effects.to_numpy(), abs=0.01)


@pytest.mark.quick
def test_balanced_groups_have_the_textbook_intervals():
    rng, count, rows = np.random.default_rng(1), 8, 6
    y = 3 + rng.normal(0, 1, (count, 1)) + rng.normal(0, 0.1, (count, rows))
    x = np.tile(np.linspace(-1, 1, rows), count)
    frame = pd.DataFrame({"who": np.repeat(np.arange(count), rows), "x": x, "y": y.ravel() + x})
    results, means = results_of(line_study(frame, VARYING | {"b": (-10, 10)})), y.mean(axis=1)
    expected = stats.t.interval(0.9, count - 1, means.mean(), stats.sem(means))
    assert results["parameters"]["a"]["interval"] == pytest.approx(expected, abs=0.05 * np.ptp(expected))
    ends = np.sqrt(count * means.var() / stats.chi2.ppf([0.95, 0.05], count - 1))
    assert results["population"]["a"]["spread"]["interval"] == pytest.approx(ends, rel=0.01)


def test_crossed_groups_match_the_exact_density():
    frame, rng = lines(2, 12), np.random.default_rng(2)
    frame["batch"] = rng.integers(5, size=len(frame))
    frame["y"] += rng.normal(0, 0.8, 5)[frame.batch] * frame.x
    who, batch, x, y = (frame[key].to_numpy() for key in ("who", "batch", "x", "y"))

    def loss(values):
        a, b, (one, other, noise) = *values[:2], np.exp(2 * values[2:])
        covariance = one * (who == who[:, None]) + other * (batch == batch[:, None]) * np.outer(x, x)
        return -stats.multivariate_normal.logpdf(y, a + b * x, covariance + noise * np.eye(len(x)))

    exact = optimize.minimize(loss, [1, 2, 0, 0, 0])
    results = results_of(line_study(frame, VARYING | {"b": {"range": (-10, 10), "varies": "batch"}}))
    assert results["statistics"]["theory"]["log_likelihood"] == pytest.approx(-exact.fun, abs=0.005)
    spreads = [results["population"][key]["spread"]["estimate"] for key in "ab"]
    assert spreads == pytest.approx(np.exp(exact.x[2:4]), rel=0.01)


def test_series_that_are_alike_have_no_spread_and_the_plain_fit():
    frame = lines(3)
    noise = np.random.default_rng(3).normal(0, 0.4, len(frame))
    frame["y"] = 1 + 2 * frame.x + noise - pd.Series(noise).groupby(frame.who).transform("mean")
    results, plain = (
        results_of(line_study(frame, VARYING | {"b": (-10, 10)})),
        stats.linregress(frame.x, frame.y),
    )
    assert results["population"]["a"]["spread"]["interval"][0] == 0
    assert results["parameters"]["b"]["estimate"] == pytest.approx(plain.slope, abs=plain.stderr / 10)


def test_units_and_the_order_of_rows_change_nothing():
    frame = lines(4)
    one = results_of(line_study(frame))
    wide = {key: own | {"range": (-1e4, 1e4)} for key, own in VARYING.items()}
    other = results_of(line_study(frame.assign(y=1000 * frame.y).sample(frac=1, random_state=0), wide))
    for key in "ab":
        spreads = [own["population"][key]["spread"]["estimate"] for own in (one, other)]
        assert 1000 * spreads[0] == pytest.approx(spreads[1], rel=1e-3)


@pytest.mark.parametrize("key", ["varies", "per"])
def test_a_new_series_is_inferred_from_its_first_rows_and_its_band_holds(key, tmp_path):
    parameters = {name: {"range": (-10, 10), key: "series"} for name in "ab"}
    frame = lines(5, 300).groupby("who").filter(lambda own: len(own) > 3)
    gs.fit(line_study(frame, parameters)).save(tmp_path / "fit.npz")
    fit, new = gs.load(tmp_path / "fit.npz"), lines(6, 400)
    new["who"] += 1000
    table = fit.predict(new, warmup=2).table
    later = ~table.warmup
    assert table.warmup.tolist() == (new.groupby("who").cumcount() < 2).tolist()
    assert np.mean(((table.y_low < new.y) & (new.y < table.y_high))[later]) == pytest.approx(0.9, abs=0.05)
    typical = fit.predict(new.drop(columns="y")).table
    assert np.mean((typical.y_low < new.y) & (new.y < typical.y_high)) == pytest.approx(0.9, abs=0.05)
    assert np.std((table.y - new.y)[later]) < 0.6 * np.std(typical.y - new.y)


def test_draws_of_a_new_series_scatter_as_the_population_does():
    fit = gs.fit(line_study(lines(5, 1500), population={"correlated": ["a", "b"]}))
    draws = fit.predict(pd.DataFrame({"x": [0.0, 1.0]}), draws=500).table.filter(like="y_draw").to_numpy()
    assert np.cov(draws[0], draws[1] - draws[0]) == pytest.approx(
        np.array([[0.5, 0.2], [0.2, 0.3]]), abs=0.12
    )


def test_a_series_outside_the_population_is_fitted_and_flagged():
    x = np.linspace(-1, 2, 12)
    new = pd.DataFrame({"who": 1, "x": x, "y": -7 + 2 * x})
    prediction = gs.fit(line_study(lines())).predict(new, warmup=6)
    assert prediction.table.y.to_numpy() == pytest.approx(new.y, abs=0.1)
    assert any("far outside" in note and "a[1]" in note for note in prediction.notes)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"parameters.a.per": "series"}, "Keep one"),
        ({"parameters.a.varies": "window"}, "no population"),
        ({"population.correlated": ["a", "c"]}, "not a parameter that varies"),
        ({"population.correlated": ["a"]}, "two or more"),
        ({"fit.nets": True, "fit.adapt": "learned"}, "does not go with"),
        ({"data.series": None}, "cannot show a population"),
    ],
)
def test_what_cannot_be_a_population_is_refused(keys, message):
    with pytest.raises(StudyError, match=message):
        gs.fit(line_study(lines()).replace(keys))


def test_theophylline_agrees_with_nlme(public_data):
    """nlme 3.1, with SSfol and pdDiag(lKa + lCl ~ 1). It linearises otherwise, which moves the typical
    values."""
    parameters = {
        key: {"range": own, "varies": "series"} for key, own in (("ka", (0.3, 30)), ("Cl", (0.002, 0.5)))
    }
    study = gs.Study(
        equations="conc = Dose*ke*ka/(Cl*(ka - ke))*(exp(-ke*t) - exp(-ka*t))",
        parameters={"ke": (0.005, 0.25)} | parameters,
        data={"file": public_data / "theophylline/Theoph.csv", "time": "Time", "series": "Subject"},
        fit={"nets": False},
    )
    results = results_of(study)
    for key, (log, error) in {
        "ke": (-2.4547, 0.0525),
        "ka": (0.4657, 0.1986),
        "Cl": (-3.2272, 0.0600),
    }.items():
        assert np.log(results["parameters"][key]["estimate"]) == pytest.approx(log, abs=error / 3)
    spreads = [own["spread"]["estimate"] for own in results["population"].values()]
    assert spreads == pytest.approx([0.6436, 0.1669], rel=0.01)
    assert results["statistics"]["theory"]["log_likelihood"] == pytest.approx(-177.02, abs=0.05)


def test_phenobarbital_matches_nonmem(public_data, tmp_path):
    from greyscape import examples

    table = pd.read_csv(public_data / "phenobarbital/pheno.ext", sep=r"\s+", skiprows=1, index_col=0)
    nonmem, errors = table.loc[-1000000000].to_numpy(), table.loc[-1000000001].to_numpy()
    results = results_of(gs.Study.read(examples.write("phenobarbital", tmp_path), ["fit.nets=false"]))
    found = results["parameters"]
    for k, key in enumerate(("CL", "V", "asphyxia")):
        assert found[key]["estimate"] == pytest.approx(nonmem[k], abs=errors[k] / 50)
    variances = [results["population"][key]["spread"]["estimate"] ** 2 for key in ("CL", "V")]
    assert [found["b"]["estimate"] ** 2, *variances] == pytest.approx(nonmem[[3, 4, 6]], rel=0.02)
    deviance = -2 * results["statistics"]["theory"]["log_likelihood"] - 155 * np.log(2 * np.pi)
    assert deviance == pytest.approx(nonmem[-1], abs=0.01)
    etas = pd.read_csv(public_data / "phenobarbital/pheno.phi", sep=r"\s+", skiprows=1)
    own = [np.log(found[f"CL[{who}]"]["estimate"] / found["CL"]["estimate"]) for who in etas.ID]
    assert own == pytest.approx(etas["ETA(1)"], abs=0.005)
