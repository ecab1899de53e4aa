"""Every command on a fit of the theory alone, whether the study asks for that or the hybrid failed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import greyscape as gs


def fail(*_, **__):
    raise FloatingPointError("overflow")


@pytest.mark.parametrize(
    "broken",
    [None, "greyscape.fitting.stages._first_hybrid", "greyscape.analysis.findings._of_the_hybrid"],
    ids=["asked", "fit failed", "analysis failed"],
)
def test_the_commands_agree_that_there_are_no_nets(project, command, monkeypatch, broken):
    with monkeypatch.context() as patch:
        if broken:
            patch.setattr(broken, fail)
        ran = command("run", "line.toml", "--out", "out", "--set", f"fit.nets={str(bool(broken)).lower()}")
    assert ran.status == 0
    assert "  y = a*x\n" in ran.out
    assert ("the hybrid failed" if broken else "nets = false") in ran.out.partition("Equations")[0]
    assert ("overflow" in ran.err) == bool(broken)
    results = json.loads(Path("out/results.json").read_text())
    assert results["equations"] == ["y = a*x"]
    assert set(gs.load_result("out").figures) == {"estimate/a", "data/y", "waterfall"}

    assert "with the theory alone" in command("predict", "out", "data/line.csv", "--out", "p.csv").out
    table = pd.read_csv("p.csv")
    np.testing.assert_allclose(table.y, results["parameters"]["a"]["estimate"] * table.x)
    for refused in ("explore out --regularizer norm", "predict out data/line.csv --with hybrid"):
        outcome = command(*refused.split())
        assert (outcome.status, "this fit has none" in outcome.err) == (2, True)
    assert command("confirm", "out").out.startswith("Confirming the theory alone")


def test_with_nets_a_confirm_needs_its_belief_unless_the_estimates_are_an_explanations(project, command):
    assert command("confirm", "line.out").out.startswith("Confirming the best explanation")
    assert command("run", "line.toml", "--set", "analysis.estimate_with=norm").status == 0
    assert command("confirm", "line.out", "--with", "explanation").status == 0
    outcome = command("confirm", "line.out")
    assert (outcome.status, "name the one belief" in outcome.err) == (2, True)
