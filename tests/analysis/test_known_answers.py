"""Systems whose truth is known. A verdict must come up for three seeds in four."""

import numpy as np
import pytest

import greyscape as gs
from benchmarks import problems
from benchmarks.trust.oracle import norm_minimum
from benchmarks.trust.systems import SYSTEMS


def runs(name, seeds=4):
    return [gs.analyse(gs.fit(SYSTEMS[name].study(seed), seed)).to_dict() for seed in range(seeds)]


def mostly(values):
    return sum(values) >= 3


@pytest.mark.parametrize(
    ("name", "parameter", "estimate", "verdict", "decided_by", "term"),
    [
        ("pendulum", "w2", 1.0966, "explained", "explanation", "*v)"),
        ("pendulum_restricted", "w2", 1.0966, "stable", "data", "*v)"),
        ("pendulum_undamped", "w2", 1.0966, "stable", "explanation", None),
        ("ball_vanishing", "g", 9.81, "stable", "data", "*abs(v))"),
        ("ball_at_rest", "g", 9.81, "stable", "belief", "*v*abs(v))"),
        ("line", "b", 0.0, "stable", "explanation", None),
        ("lotka_volterra", "alpha", 1.0, "explained", "explanation", "*x^2)"),
    ],
)
@pytest.mark.slow
def test_the_verdict(name, parameter, estimate, verdict, decided_by, term):
    system, results = SYSTEMS[name], runs(name)
    found = [result["parameters"][parameter] for result in results]
    precision = 0.006 if name.startswith("pendulum") else 0.03  # The pendulum's bias under `norm` is 2.3%.
    assert mostly(
        p["estimate"] == pytest.approx(estimate, rel=precision, abs=0.02 * (not estimate)) for p in found
    )
    assert mostly((p["verdict"], p["decided_by"]) == (verdict, decided_by) for p in found)
    if verdict != "stable":
        assert all(p["allowed"][0] <= system.truth[parameter] <= p["allowed"][1] for p in found)
    assert mostly(result["missing"]["detected"] == bool(term) for result in results)
    if term:
        assert mostly(any(term in own["says"] for own in result["explanations"]) for result in results)


@pytest.mark.parametrize(
    ("name", "parameter"), [("pendulum", "w2"), ("cubic", "a"), ("lotka_volterra", "alpha")]
)
@pytest.mark.slow
def test_without_explanations_the_estimate_is_the_smallest_correction(name, parameter):
    system = SYSTEMS[name]
    found = gs.analyse(gs.fit(system.study(analysis={"explain": False}))).to_dict()["parameters"][parameter]
    assert found["estimate"] == pytest.approx(norm_minimum(system)[parameter], rel=0.02)
    assert (found["verdict"], found["decided_by"]) == ("depends_on_missing", "norm")
    assert found["allowed"][0] <= system.truth[parameter] <= found["allowed"][1]


@pytest.mark.quick
def test_allowed_is_the_closed_form():
    """For 2x + x³/2 on ±1, the smallest correction is (x³ − 3x/5)/2, and B is x."""
    reach = np.sqrt(15) * 0.5 * np.sqrt(4 / 175) / np.sqrt(1 / 3)
    found = gs.analyse(
        gs.fit(SYSTEMS["cubic"].study(noise=None, analysis={"estimate_with": "norm"}))
    ).to_dict()["parameters"]["a"]
    assert found["allowed"] == pytest.approx([2.3 - reach, 2.3 + reach], abs=0.02)
    assert found["breakdown"] == pytest.approx(np.hypot(1, 0.23 * np.sqrt(15) / reach), rel=0.02)


@pytest.mark.slow
def test_a_wrong_restriction_is_contradicted():
    for result in runs("pendulum_wrongly_restricted", seeds=2):
        assert result["missing"]["restriction"]["contradicted"]
        assert result["parameters"]["w2"]["verdict"] != "stable"


@pytest.mark.parametrize("name", ["cubic_few_rows", "cubic_noisy"])
@pytest.mark.slow
def test_weak_data_are_never_stable(name):
    assert all(result["parameters"]["a"]["verdict"] != "stable" for result in runs(name))


@pytest.mark.slow
def test_a_product_of_parameters_is_not_identifiable():
    assert {p["verdict"] for result in runs("product") for p in result["parameters"].values()} == {
        "not_identifiable"
    }


def test_the_blind_spot_is_named():
    """Half a sine is nearly a line, so the slope takes it, and nothing can show that."""
    found = [result["parameters"]["a"] for result in runs("sine")]
    assert mostly(p["verdict"] == "stable" and p["estimate"] == pytest.approx(2.45, rel=0.03) for p in found)
    assert all("shaped nearly like the theory" in p["next_step"] for p in found if p["verdict"] == "stable")


def test_an_estimate_at_its_bound():
    found = gs.analyse(gs.fit(SYSTEMS["cubic"].study(parameters={"a": [0.5, 1.5]}))).to_dict()["parameters"][
        "a"
    ]
    assert (found["estimate"], found["verdict"]) == (pytest.approx(1.5), "at_bound")


@pytest.mark.slow
def test_the_scale_of_a_hidden_state_is_not_decided_by_the_data():
    """A net on the battery's voltage sees the hidden drop U, so it can make up for any scale of U."""
    study, truth = problems.study("battery", informed=False)
    study = study.replace(analysis={"explain": False})
    for key, found in gs.analyse(gs.fit(study)).to_dict()["parameters"].items():
        assert found["verdict"] != "stable"
        assert found["allowed"][0] <= truth[key] <= found["allowed"][1]


@pytest.mark.slow
def test_a_valley_does_not_blur_the_parameter_that_is_not_in_it():
    found = gs.analyse(gs.fit(SYSTEMS["decay_redundant"].study())).to_dict()["parameters"]["k"]
    assert np.diff(found["interval"]) == pytest.approx(np.diff(found["theory_only"]["interval"]), rel=0.3)
