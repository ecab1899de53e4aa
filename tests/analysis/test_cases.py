"""Small studies whose first line gives the right result."""

import functools
from pathlib import Path

import numpy as np
import pytest

import greyscape as gs

CASES = Path(__file__).parent / "cases"


@functools.cache
def results(name):
    return gs.analyse(gs.fit(CASES / f"{name}.toml")).to_dict()


def holds(ends, value):
    return ends[0] <= value <= ends[1]


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("no_spring", {"c": 0.1}),
        ("logistic", {"r": 0.5}),
        ("two_compartments", {"V": 70, "CL": 4}),
        ("seir_shared", {"sigma": 0.25, "gamma": 0.15}),
        ("eight_outputs", {"a": 2}),
        ("load_cell", {"B0": 0.0007, "B1": 7.3e-7}),
    ],
)
@pytest.mark.slow
def test_what_is_missing_is_detected_and_no_answer_is_wrong(name, truth):
    found = results(name)
    assert found["missing"]["detected"]
    assert found["missing"]["p_value"] <= 0.05
    for key, value in truth.items():
        entry = found["parameters"][key]
        assert entry["verdict"] in ("stable", "explained", "depends_on_missing")
        assert holds(entry["allowed"], value) or entry["estimate"] == pytest.approx(value, rel=0.02)
        assert (
            entry["verdict"] == "depends_on_missing" or abs(entry["estimate"] - value) <= entry["tolerance"]
        )


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("logistic", ["x^2"]),
        ("no_spring", ["in proportion to x"]),
        ("load_cell", ["x^2"]),
        ("eight_outputs", ["y8 has a wave in x, of period 2.09"]),
        ("two_compartments", ["hidden store"]),
        ("whole_equation", ["*a)", "*a^2)", "*a*b)"]),
    ],
)
@pytest.mark.slow
def test_what_is_missing_is_among_the_rivals(name, terms):
    rivals = [own["says"] for own in results(name)["explanations"] if own["adequate"]]
    assert any(all(term in says for term in terms) for says in rivals)


@pytest.mark.slow
def test_a_restricted_net_decides_what_the_theory_alone_cannot():
    entry = results("no_spring")["parameters"]["c"]
    assert (entry["estimate"], entry["verdict"]) == (pytest.approx(0.1, rel=0.01), "stable")


@pytest.mark.slow
def test_the_name_that_misfits_stands_out():
    ratios = results("eight_outputs")["missing"]["misfit"]["theory"]
    assert ratios.pop("y8") > 20
    assert max(ratios.values()) < 1.5


@pytest.mark.slow
def test_a_useless_theory_is_called_so():
    found = results("useless_theory")
    assert any("does not describe the data" in warning for warning in found["warnings"])
    assert "of period 6.99" in found["explanations"][0]["says"]
    for entry in found["parameters"].values():
        assert entry["verdict"] in ("not_identifiable", "depends_on_missing")


@pytest.mark.slow
def test_a_value_within_its_tolerance_of_zero_is_negligible():
    offset, slope = results("load_cell")["parameters"].values()
    assert (offset["negligible"], slope["negligible"]) == (True, False)
    assert "You can use it" not in offset["next_step"]


@pytest.mark.slow
def test_a_shared_net_is_not_said_to_break_a_sum():
    assert not any("conserves" in warning for warning in results("seir_shared")["warnings"])


@pytest.mark.quick
def test_replicates_are_not_taken_for_correlated_noise():
    plain = results("replicates")["parameters"]["a"]["theory_only"]
    assert np.diff(plain["interval"])[0] / 2 == pytest.approx(1.66 * plain["stderr"], rel=0.25)
