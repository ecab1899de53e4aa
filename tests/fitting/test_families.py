"""Each kind of noise against the optimum of SciPy's own density, or statsmodels."""

import numpy as np
import pytest
from scipy import optimize, stats

import greyscape as gs

X = np.linspace(0, 4, 150)
TRUTH = 10 * np.exp(-0.8 * X)
DECAY = {"a": (1, 50), "k": (0.05, 5)}


def plain(**keys):
    return gs.analyse(gs.fit(gs.Study(fit={"nets": False}, split={"validation": 0}, **keys))).to_dict()


def decay(y, noise, more=None, **data):
    parameters = DECAY | (more or {})
    return plain(
        equations="y = a*exp(-k*x)", parameters=parameters, data={"x": X, "y": y, **data}, noise={"y": noise}
    )


def best(log_density, *start):
    """Over the logarithms of a, k and the noise's own numbers."""

    def loss(logs):
        a, k, *rest = np.exp(logs)
        return -np.sum(log_density(a * np.exp(-k * X), *rest))

    logs = np.log([10, 0.8, *start])
    for _ in range(3):
        logs = optimize.minimize(loss, logs, method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-9}).x
    return np.exp(logs), -loss(logs)


def agrees(found, oracle, names=("a", "k"), rel=1e-3):
    values, log_likelihood = oracle
    assert [found["parameters"][key]["estimate"] for key in names] == pytest.approx(
        values[: len(names)], rel=rel
    )
    assert found["statistics"]["theory"]["log_likelihood"] == pytest.approx(log_likelihood, abs=0.005)
    assert found["statistics"]["theory"]["unknowns"] == len(values)
    assert all(found["checks"].values())
    return found["statistics"]["theory"]["noise"].get("y")


def test_student_noise_fits_its_scale_and_degrees_of_freedom():
    y = TRUTH + 0.2 * np.random.default_rng(0).standard_t(3, len(X))
    oracle = best(lambda mean, scale, df: stats.t.logpdf(y, df, mean, scale), 0.2, 3)
    assert list(agrees(decay(y, "student"), oracle).values()) == pytest.approx(oracle[0][2:], rel=1e-2)


def test_student_noise_keeps_a_declared_scale():
    y = TRUTH + 0.2 * np.random.default_rng(0).standard_t(3, len(X))
    oracle = best(lambda mean, df: stats.t.logpdf(y, df, mean, 0.2), 3)
    assert list(agrees(decay(y, {"family": "student", "sd": 0.2}), oracle)) == ["df"]


def test_laplace_noise_gives_least_absolute_deviations():
    y = TRUTH + np.random.default_rng(1).laplace(0, 0.2, len(X))
    agrees(decay(y, "laplace"), best(lambda mean, scale: stats.laplace.logpdf(y, mean, scale), 0.2))


def test_overdispersed_counts_match_statsmodels():
    import statsmodels.api as sm

    y = np.random.default_rng(2).negative_binomial(4, 4 / (4 + 4 * TRUTH))
    oracle = sm.NegativeBinomial(y, np.c_[1 + 0 * X, -X]).fit(disp=0, gtol=1e-6, maxiter=200)
    found = decay(y, "negative_binomial", {"a": (1, 500)})
    noise = agrees(found, ([np.exp(oracle.params[0]), *oracle.params[1:]], oracle.llf))
    assert noise["dispersion"] == pytest.approx(1 / oracle.params[2], rel=1e-3)
    assert found["parameters"]["k"]["theory_only"]["stderr"] == pytest.approx(oracle.bse[1], rel=0.05)


def test_an_sd_formula_and_the_combined_family_reach_the_same_optimum():
    y = TRUTH + np.random.default_rng(3).normal(0, np.hypot(0.1, 0.08 * TRUTH))
    oracle = best(lambda mean, s, b: stats.norm.logpdf(y, mean, np.hypot(s, b * mean)), 0.1, 0.1)
    found = decay(y, {"sd": "sqrt(s^2 + (b*y)^2)"}, {"s": (0.001, 1), "b": (0.001, 1)})
    agrees(found, oracle, ("a", "k", "s", "b"))
    low, high = found["parameters"]["b"]["interval"]
    assert low < 0.08 < high < 2 * low
    assert list(agrees(decay(y, "combined"), oracle).values()) == pytest.approx(oracle[0][2:], rel=2e-3)


def test_an_sd_formula_reads_a_column_and_a_header_stays_a_header():
    weight = np.linspace(1, 3, len(X))
    y = TRUTH + np.random.default_rng(4).normal(0, 0.1 * weight)
    oracle = best(lambda mean, s: stats.norm.logpdf(y, mean, s * weight), 0.1)
    agrees(decay(y, {"sd": "s*w"}, {"s": (0.001, 1)}, w=weight), oracle, ("a", "k", "s"))
    known = best(lambda mean: stats.norm.logpdf(y, mean, 0.1 * weight))
    agrees(decay(y, {"sd": "y-err"}, **{"y-err": 0.1 * weight}), known)
    with pytest.raises(gs.StudyError, match="`s` is not a parameter"):
        decay(y, {"sd": "s*y"})


@pytest.mark.parametrize("family", ["normal", "log"])
def test_censored_values_count_by_the_chance_beyond_their_limit(family):
    scale = np.log if family == "log" else np.asarray
    errors = np.random.default_rng(5).normal(0, 0.3, len(X))
    y = TRUTH * np.exp(errors) if family == "log" else TRUTH + errors

    def log_density(mean, sd):
        own = stats.norm(scale(mean), sd)
        exact = own.logpdf(scale(y)) - (np.log(y) if family == "log" else 0)
        return np.where(y < 1, own.logcdf(scale(1)), np.where(y > 8, own.logsf(scale(8)), exact))

    oracle = best(log_density, 0.3)
    agrees(decay(y, {"family": family, "below": 1, "above": 8}), oracle)
    agrees(decay(np.where(y < 1, "<1", np.where(y > 8, "> 8", y.astype(str))), family), oracle)


@pytest.mark.parametrize("kind", ["normal", "lognormal"])
def test_a_prior_moves_the_estimate_and_not_the_likelihood(kind):
    y = TRUTH + np.random.default_rng(6).normal(0, 1.0, len(X))
    prior, z = {
        "normal": ([0.5, 0.02], lambda k: (k - 0.5) / 0.02),
        "lognormal": ([0.5, 1.05], lambda k: np.log(k / 0.5) / np.log(1.05)),
    }[kind]
    oracle = optimize.least_squares(
        lambda p: np.r_[p[0] * np.exp(-p[1] * X) - y, z(p[1])], [10, 0.8], xtol=1e-12
    )
    found = decay(y, 1.0, {"k": {"range": (0.05, 5), "prior": {kind: prior}}})
    a, k = oracle.x
    agrees(found, (oracle.x, stats.norm.logpdf(y, a * np.exp(-k * X)).sum()))
    stderr = np.sqrt(np.linalg.inv(oracle.jac.T @ oracle.jac)[1, 1])
    assert found["parameters"]["k"]["theory_only"]["stderr"] == pytest.approx(stderr, rel=0.01)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"noise": {"y": "studnet"}}, "Did you mean `student`"),
        ({"noise": {"y": {"family": "poisson", "below": 3}}}, "takes no `below`"),
        ({"noise": {"y": {"below": 3, "above": 2}}}, "less than `above`"),
        ({"noise": {"y": {"limit": 3}}}, "not a key here"),
        ({"noise": {"y": "student"}, "fit": {"adapt": "learned"}}, "minibatches"),
        ({"process": {"y": "estimate"}}, "not a state"),
        ({"parameters": DECAY | {"k": {"range": (-1, 1), "prior": {"lognormal": [1, 2]}}}}, "range above 0"),
        ({"parameters": DECAY | {"k": {"range": (0, 1), "prior": {"normal": [1, 0]}}}}, "sd above 0"),
        ({"equations": "y = total(a*exp(-k*x))"}, "no states"),
        ({"equations": "y = a*total(exp(-k*x))"}, "all of a measured name's formula"),
    ],
)
def test_what_has_no_meaning_is_refused(keys, message):
    with pytest.raises(gs.StudyError, match=message):
        gs.fit(
            gs.Study(
                **{"equations": "y = a*exp(-k*x)", "parameters": DECAY, "data": {"x": X, "y": TRUTH}} | keys
            )
        )
