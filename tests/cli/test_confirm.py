"""A `confirm` that disagrees changes the verdict, wherever it is shown and whatever is done next."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import norm

import greyscape as gs
from greyscape.analysis.confirmation import with_confirmations
from greyscape.report import page, terminal
from tests.cli.conftest import call

CASES = Path(__file__).parent / "cases"


def words(html):
    return " ".join(re.sub(r"<[^>]*>", " ", re.sub(r"(?s)<(script|style).*?</\1>", "", html)).split())


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = shutil.copytree(CASES, tmp_path_factory.mktemp("confirm") / "cases")
    assert call("run", folder / "drift.toml") == 0
    return folder


@pytest.fixture
def cases(ran, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ran, tmp_path / "cases"))


def stiffness():
    return json.loads(Path("drift.out/results.json").read_text())["parameters"]["k"]


def assert_failed_everywhere():
    assert (stiffness()["verdict"], stiffness()["confirmed"]) == ("depends_on_missing", False)
    row = pd.read_csv("drift.out/parameters.csv").iloc[0]
    assert (row.verdict, row.confirmed) == ("depends_on_missing", False)
    assert row.allowed_low < 1.05 < 1.9 < row.allowed_high
    result = gs.load_result("drift.out")
    for text in (Path("drift.out/report.html").read_text("utf-8"), result._repr_html_(), str(result)):
        assert "The sealed rows disagree on k." in words(text)
        assert "depends on what is missing" in words(text)
        assert "stable" not in words(text)


@pytest.mark.slow
def test_a_spring_that_stiffens_is_never_stable_again(cases, command):
    assert (stiffness()["verdict"], stiffness()["confirmed"]) == ("stable", None)
    assert "k: depends on what is missing" in command("confirm", "drift.out", "--regularizer=norm").out
    assert_failed_everywhere()
    for later in (
        "explore drift.out --regularizer=corr",
        "confirm drift.out --regularizer=corr",
        "run drift.toml",
    ):
        assert command(*later.split()).status == 0
        assert_failed_everywhere()
    pd.read_csv("drift.csv").iloc[:-1].to_csv("drift.csv", index=False)
    assert command("run", "drift.toml").status == 0
    assert_failed_everywhere()


def test_a_failure_in_a_folder_of_the_last_release_counts(cases):
    results = gs.load_result("drift.out").confirm("norm").to_dict()
    entry, parameter = results["explored"][0], results["parameters"]["k"]
    parameter |= parameter.pop("before_confirm")
    del parameter["confirmed"], entry["parameters"]["k"]["confirmed"], entry["rows_seen"]
    Path("drift.out/results.json").write_text(json.dumps(results))
    assert gs.load_result("drift.out").parameters.verdict["k"] == "depends_on_missing"


@pytest.mark.slow
def test_three_of_twelve_patients_differ_and_are_shown_first():
    result = gs.analyse(gs.fit(CASES / "twelve_patients.toml")).confirm("norm")
    table, differ = result.parameters, ["k[P10]", "k[P11]", "k[P12]"]
    assert table.confirmed.to_dict() == {name: name not in differ for name in table.index}
    assert set(table.verdict[differ]) == {"depends_on_missing"}
    in_report = re.search(r'(?s)<ol id="explored">.*?</ol>', result.to_html())[0]
    for text in (in_report, terminal.logged(result.to_dict())):
        names = re.findall(r"k\[P\d+\]", text)[:12]
        assert (names[:3], set(names)) == (differ, set(table.index))
        assert len(re.findall(r"differs(?! there)", text)) == 3
    many = result.to_dict()
    many["parameters"] = {f"k[{n}]": many["parameters"]["k[P1]"] for n in range(300)} | many["parameters"]
    rows = re.findall(r"<th>(k\[\w+\])", page.notebook_summary(many))
    assert rows[:3] == differ


def confirm_of(differences, error, **keys):
    """An entry of the log, with differences from 1 that have this standard error."""
    half = norm.ppf(0.95) * error
    found = {
        f"p{k}": {
            "estimate": 1 + d,
            "interval": None,
            "difference": d,
            "difference_interval": [d - half, d + half],
        }
        for k, d in enumerate(differences)
    }
    return {"command": "confirm", "parameters": found, **keys}


def judged(*log, verdict="stable"):
    """The flag and the verdict of the first parameter, whose tolerance is 0.1."""
    parameter = {"verdict": verdict, "next_step": "", "allowed": [0.99, 1.01], "tolerance": 0.1}
    results = {"run": {"level": 0.9}, "equations": ["now"], "explored": []}
    results["parameters"] = {name: dict(parameter) for name in log[0]["parameters"]}
    for entry in log:
        results = with_confirmations(results | {"explored": [*results["explored"], entry]})
    assert with_confirmations(results) == results
    return results["parameters"]["p0"]["confirmed"], results["parameters"]["p0"]["verdict"]


PASSED, FAILED = (True, "stable"), (False, "depends_on_missing")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("count", [1, 12, 500])
def test_a_failure_is_past_the_tolerance_and_significant_among_all_parameters(count, sign):
    cut, others = norm.isf(0.025 / count), [0.0] * (count - 1)
    assert judged(confirm_of([sign * 1.01 * cut, *others], 1.0)) == FAILED
    assert judged(confirm_of([sign * 0.99 * cut, *others], 1.0)) == PASSED
    assert judged(confirm_of([sign * 0.101, *others], 1e-6)) == FAILED
    assert judged(confirm_of([sign * 0.099, *others], 1e-6)) == PASSED


def test_only_other_equations_that_pass_or_other_data_undo_a_failure():
    def bad(**keys):
        return confirm_of([1.0], 0.01, **keys)

    good = confirm_of([0.0], 0.01)
    assert judged(bad(), good) == judged(good, bad()) == judged(bad(data_since="edited"), good) == FAILED
    assert judged(bad(equations=["before"])) == FAILED
    assert judged(bad(equations=["before"]), good) == PASSED
    assert judged(bad(data_since="replaced")) == judged(good | {"equations": ["before"]}) == (None, "stable")


def test_a_graver_verdict_stays_and_no_interval_decides_nothing():
    entry = confirm_of([1.0], 0.01)
    assert judged(entry, verdict="unreliable") == (False, "unreliable")
    assert judged(entry, verdict="too_little_data") == judged(entry, verdict="explained") == FAILED
    entry["parameters"]["p0"]["difference_interval"] = None
    assert judged(entry) == (None, "stable")
