"""Rounding, and the text of the terminal."""

import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from greyscape.report import captions, page, rounding, terminal


def words(text):
    return " ".join(text.split())


def assert_clean(text):
    assert all(len(line) <= 80 and line.isprintable() for line in text.split("\n"))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("value", "interval", "estimate", "span"),
    [
        (9.81234, (9.7801, 9.8449), "9.812", "9.780 to 9.845"),
        (8.6432, (6.94, 10.36), "8.6", "6.9 to 10.4"),
        (12345.6, (11111.0, 13579.0), "12300", "11100 to 13600"),
        (-0.0004, (-0.31, 0.31), "0", "-0.31 to 0.31"),
        (5.5016e-7, (5.3e-7, 5.7e-7), "5.50e-7", "5.30e-7 to 5.70e-7"),
        (0.02, (0.0012, 300.0), "0.020", "0.0012 to 300"),
        (3.14159, None, "3.14", "-"),
        (None, None, "-", "-"),
    ],
)
def test_a_number_has_the_digits_that_its_interval_supports(value, interval, estimate, span):
    assert (rounding.estimate(value, interval), rounding.span(interval)) == (estimate, span)


@given(st.floats(-1e3, 1e3).map(lambda x: round(x, 6)), st.floats(1e-2, 1e3), st.integers(-20, 20))
def test_a_rounded_range_holds_the_true_one_and_little_more(centre, half, power):
    low, high, half = np.array([centre - half, centre + half, half]) * 10.0**power
    shown_low, shown_high = map(float, rounding.span([low, high]).split(" to "))
    assert -1e-5 <= (low - shown_low) / half <= 0.11
    assert -1e-5 <= (shown_high - high) / half <= 0.11


def test_the_summary_has_the_model_the_verdict_and_the_missing_term(pendulum):
    text, results = str(pendulum.result), pendulum.results
    assert_clean(text)
    assert "  dv/dt = -w2*sin(x) + net()\n" in text
    assert 'measured state: x (column "x"), v (column "v")' in text
    entry = results["parameters"]["w2"]
    row = [cell for line in text.split("\n") if line.startswith("  w2 (1/s^2)") for cell in line.split()[2:]]
    wanted = [entry["estimate"], *entry["interval"], *entry["likely"], *entry["allowed"], entry["tolerance"]]
    shown = [float(cell.lstrip("±")) for cell in row if cell != "to"]
    np.testing.assert_allclose(shown, [*wanted, entry["theory_only"]["estimate"]], atol=0.011)
    aic = [f"{results['statistics'][model]['aic']:.1f}" for model in ("theory", "hybrid")]
    assert " ".join(["AIC", *aic]) in words(text)
    assert f"w2: explained {entry['next_step']}" in words(text)
    formula = results["missing"]["terms"]["v"][0]["formula"]
    answer = f"w2 = 1.097 1/s^2, if what is missing is as simple as {formula} in dv/dt."
    assert answer in words(text).partition("Equations")[0]
    assert answer in pendulum.result._repr_html_().partition("<table")[0]
    assert "Which model to forecast with? The best explanation." in text


def test_rivals_come_with_their_values_and_an_unsettled_parameter_with_none(pendulum):
    results = copy.deepcopy(pendulum.results)
    best = results["explanations"][0]
    rival = best | {"says": "<b>Other</b>.", "score": 2.5, "at": {"w2": 1.5}}
    results["explanations"] = [best, *[rival] * 5]
    results["parameters"]["w2"]["verdict"] = "depends_on_missing"
    lead, _, rivals = words(terminal.summary(results)).partition("and rivals that fit about as well")
    assert "These data do not settle w2." in lead
    assert "w2 =" not in lead
    assert "4. <b>Other</b>. Then w2 = 1.500. It scores 2.5 worse. ... and 2 more" in rivals
    assert page.notebook_summary(results).count("&lt;b&gt;Other") == 5


def test_the_users_text_stays_text(subjects):
    text = str(subjects.result)
    assert_clean(text)
    assert "[red]r[/red] \\x1b[2J" in words(text)
    assert subjects.column in text


def test_thousands_of_entries_take_no_more_lines_than_a_dozen(subjects):
    results = copy.deepcopy(subjects.results)
    entry = results["parameters"]["k[s5]"]
    results["parameters"] |= {f"k[more {n}]": entry for n in range(5000)}
    text = terminal.summary(results)
    assert text.count("\n") <= str(subjects.result).count("\n") + 1
    assert "k: 5,012 values" in text
    assert words(text).count(entry["next_step"]) == 1


def test_nulls_and_long_numbers_fit(pendulum):
    results = copy.deepcopy(pendulum.results)
    entry, ends = results["parameters"]["w2"], [-1.2345678e-105, -1.2345671e-105]
    results["parameters"] = {
        "w" * 90: entry | {"estimate": ends[0], "interval": ends, "allowed": ends, "likely": None},
        "open": entry
        | {
            "estimate": None,
            "interval": None,
            "allowed": None,
            "likely": None,
            "verdict": "not_identifiable",
        },
    }
    results["validation_rmse"] = {model: {"x": None} for model in results["validation_rmse"]}
    text = terminal.summary(results)
    assert_clean(text)
    assert words(text).count("-1.234568e-105 to -1.234567e-105") == 2
    assert "open (1/s^2) - -" in words(text)


def test_a_negligible_value_never_reads_as_a_number_to_use(pendulum):
    results = copy.deepcopy(pendulum.results)
    stable = results["parameters"]["w2"] | {"verdict": "stable", "likely": None}
    small = {"estimate": 0.0063, "interval": [0.0062, 0.0064], "allowed": [-0.01, 0.02], "negligible": True}
    results["parameters"] = {"gain": stable, "offset": stable | small}
    assert captions.headline(results) == "offset is negligible. gain is stable."
    assert "-0.010 to 0.020 negligible" in words(terminal.summary(results))
    assert "<td>negligible</td>" in page.notebook_summary(results)


def test_a_misfit_of_every_model_comes_before_the_numbers(pendulum):
    results = copy.deepcopy(pendulum.results)
    misfit = {"theory": {"x": 1.1, "v": 40.0}, "hybrid": {"x": 1.0, "v": 16.0}}
    results["missing"] |= {"described": False, "misfit": misfit, "p_value": 1e-200}
    text = words(terminal.summary(results))
    assert (
        "No fitted model describes the data. The theory alone misses `v` by 40 times its noise. "
        "The hybrid misses `v` by 16 times its noise."
    ) in text.partition("Equations")[0]
    assert "(p < 0.0001)" in text
    assert "No fitted model" in page.notebook_summary(results).partition("<table")[0]


def test_an_exploration_says_what_it_leaves_open(regression):
    text = terminal.logged(regression.result.explore("again", "2*corr").to_dict())
    assert_clean(text)
    assert text.startswith("Exploring again = 2*corr")
    assert text.count("not decided") == 2
    assert "along a valley" in text


def test_a_sweep_gives_the_median_the_spread_and_the_failures():
    table = pd.DataFrame({"fit.width": 8, "seed": range(4), "parameter": ["g", "g", "g", None]})
    table = table.assign(estimate=[9.0, 9.5, 12.0, np.nan], low=8.0, high=12.0)
    table = table.assign(verdict=["stable", "at_bound", "stable", None], error=[None] * 3 + ["no\x1b luck"])
    table = table.assign(allowed_low=7.0, allowed_high=[13, 15, 14, np.nan], tolerance=0.95, negligible=False)
    table = table.assign(described=[True, False, True, None], likely_low=8.5, likely_high=12.5)
    text = terminal.swept(table, ["fit.width"])
    assert_clean(text)
    assert text.startswith("fit.width = 8")
    assert "g 7.0 to 15.0 8.5 to 12.5 9.5 9.0 to 12.0 ±0.95" in words(text)
    assert "g stable (2 of 3)" in words(text)
    assert "describes the data, on 1 seed. seed 3 failed: no\\x1b luck" in words(text)
