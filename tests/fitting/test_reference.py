"""Real studies against fits made with SciPy, and NIST's certified values."""

import json
from pathlib import Path

import pytest

import greyscape as gs

REFERENCE = json.loads((Path(__file__).parents[1] / "studies" / "reference.json").read_text())
NIST = ("misra1a", "boxbod")


@pytest.mark.parametrize("name", REFERENCE)
@pytest.mark.slow
def test_the_theory_alone_matches_whatever_the_seed(reference_study, name):
    one_sided = ("k_exp_hetero", "k_imp_homo")
    expected = {key: value for key, value in REFERENCE[name]["estimates"].items() if key not in one_sided}
    for seed in range(1 if name == "stat5" else 3):
        found = gs.fit_theory(reference_study(name), seed)
        if name == "theophylline_flip":
            found["ke"], found["ka"] = sorted([found["ka"], found["ke"]])
        assert {key: found[key] for key in expected} == pytest.approx(
            expected, rel=1e-6 if name in NIST else 1e-3
        )


@pytest.fixture(scope="module")
def parameters(reference_study):
    def of(name, *overrides):
        study = reference_study(name, "analysis.explain=false", *overrides)
        return gs.analyse(gs.fit(study)).to_dict()["parameters"]

    return of


@pytest.mark.parametrize("name", ["lynx_hare", "theophylline_one", *NIST])
@pytest.mark.slow
def test_standard_errors_are_the_textbook_ones(parameters, name):
    found = {key: entry["theory_only"]["stderr"] for key, entry in parameters(name).items()}
    assert found == pytest.approx(REFERENCE[name]["stderr"], rel=0.02)


def test_rates_that_can_swap_are_not_identifiable(parameters):
    flagged = {
        key
        for key, entry in parameters("theophylline_flip").items()
        if entry["verdict"] == "not_identifiable"
    }
    assert flagged == {"ka", "ke"}


@pytest.mark.slow
def test_correlated_residuals_widen_the_intervals(parameters):
    for key, entry in parameters("building").items():
        low, high = entry["theory_only"]["interval"]
        assert high - low > 4 * (2 * 1.645 * REFERENCE["building"]["stderr"][key])


def test_a_start_taken_as_measured(reference_study):
    found = gs.fit_theory(reference_study("building", "initial.Ti=measured"))
    assert found == pytest.approx({"R": 0.63658, "C": 447.33}, rel=1e-3)


def test_a_parameter_for_each_sheet(reference_study):
    found = gs.fit_theory(reference_study("ball_all", "parameters.g.per=sheet"))
    expected = {"g[Baseball]": 9.4934, "g[Bowling Ball]": 9.8545, "g[Yellow Whiffle Ball]": 3.3943}
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-3)


def test_leaving_out_measurements_keeps_the_inputs(reference_study):
    found = gs.fit_theory(reference_study("tanks", "data.where=lower < 10"))
    assert found == pytest.approx({"kp": 0.066858, "k1": 0.050966, "k2": 0.080742}, rel=2e-3)


@pytest.mark.slow
def test_rates_bounded_on_one_side_are_not_identifiable(parameters):
    found = parameters("stat5")
    assert {found[key]["verdict"] for key in ("k_exp_hetero", "k_imp_homo")} == {"not_identifiable"}
