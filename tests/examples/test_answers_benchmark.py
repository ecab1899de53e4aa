"""The answers benchmark's generator and oracles, against closed forms."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import norm

from benchmarks.answers import oracle
from benchmarks.answers.edits import Edit, Twin
from benchmarks.answers.generator import draw, outline
from benchmarks.answers.problem import Problem

pytestmark = pytest.mark.quick

X = np.linspace(-1, 1, 101)


def line_lacking(name, formula):
    edit = Edit(name, "y", formula, {"y": formula}, coefficients={"a1": 0.5})
    return Problem({"y": "k*x"}, {}, edit.added, {"k": 2.0}, {"k": [0.1, 9]}, X[None], {"y": 0.1}, edit=edit)


def test_a_seed_fixes_the_problem():
    first, again, other = draw(3), draw(3), draw(4)
    assert (first.values, first.tables, first.sd) == (again.values, again.tables, again.sd)
    assert np.array_equal(first.solution, again.solution)
    assert first.values != other.values


def test_most_missing_terms_are_outside_the_edits():
    groups = Counter(outline(seed)[1] for seed in range(1000))
    assert groups["nothing"] == pytest.approx(150, abs=35)  # three binomial standard deviations
    assert groups["outside"] >= groups["inside"] > 300


def test_the_ideal_interval_is_that_of_least_squares():
    design = np.stack([X, X**3], 1)
    expected = norm.ppf(0.95) * 0.1 * np.sqrt(np.linalg.inv(design.T @ design)[0, 0])
    assert oracle.ideal_half_widths(line_lacking("cube", "a1*x^3"))["k"] == pytest.approx(expected, rel=0.05)


def test_no_answer_is_due_if_the_theory_mimics_the_term():
    problem = line_lacking("linear", "a1*x")
    assert not oracle.facts(problem)["k"]["due"]
    assert oracle.is_true_explanation(problem, [], {})


def test_a_term_is_true_up_to_what_the_theory_mimics():
    problem = line_lacking("cube", "a1*x^3")
    assert oracle.is_true_explanation(problem, ["term"], {"y": "0.48*x^3 - 0.3*x"})
    assert not oracle.is_true_explanation(problem, ["term"], {"y": "0.5*x^2"})
    assert not oracle.is_true_explanation(problem, [], {})


def test_a_compartment_has_a_twin_with_a_faster_rate():
    edit = Edit(
        "compartment",
        "c",
        added={"c": "a1*(z1 - c)"},
        hidden_rate="(c - z1)/T1",
        coefficients={"a1": 0.1, "T1": 3.0},
        twin=Twin("state", "a1*z1"),
    )
    starts, t = np.array([[5.0]]), np.arange(20.0)
    problem = Problem({"c": "-k*c"}, {}, {}, {"k": 0.2}, {"k": [0.01, 1]}, starts, {"c": 1e-3}, t, edit=edit)
    found = oracle.facts(problem)["k"]
    assert found["twin"] == pytest.approx(0.2 + 0.1)
    assert found["ideal"] < 0.02 and not found["due"]
