"""The tutorial, followed as a reader would. The simulation behind its data is the oracle."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from greyscape.cli.commands import app

TUTORIAL = Path(__file__).parent.parent / "docs" / "tutorial.md"
W2 = (2 * np.pi / 6) ** 2
NUMBER = r"(?<![\w.])-?\d+\.?\d*(?:e-?\d+)?"


def assert_printed(shown, printed):
    """Each line that the tutorial shows was printed, with about the same numbers."""
    for line in filter(None, shown.splitlines()):
        pattern = f"({NUMBER})".join(map(re.escape, re.split(NUMBER, " ".join(line.split()))))
        found = re.search(pattern, " ".join(printed.split()))
        assert found, f"{line!r} is not in\n{printed}"
        numbers = [float(number) for number in re.findall(NUMBER, line)]
        assert list(map(float, found.groups())) == pytest.approx(numbers, rel=0.1, abs=0.01), line


def test_the_tutorial_runs_and_reaches_the_truth(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    printed, names = "", {}
    for before, language, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.S):
        if language == "toml":
            Path(re.findall(r"`(\S+\.toml)`", before)[-1]).write_text(block)
        elif language == "sh":
            for line in block.splitlines():
                app(shlex.split(line)[1:], standalone_mode=False)
            printed = capsys.readouterr().out
        elif language == "text":
            assert_printed(block, printed)
        else:
            exec(block, names)
    assert names["w2"].verdict == "explained"
    assert names["w2"].estimate == pytest.approx(W2, abs=0.003)
    assert max(names["forecast"].rmse.values()) < 0.05
    results = names["result"].to_dict()
    factor, variable = results["missing"]["terms"]["v"][0]["formula"].split("*")
    assert (float(factor), variable) == (pytest.approx(-0.2, abs=0.003), "v")
    explored, confirmed = results["explored"]
    assert explored["parameters"]["w2"]["estimate"] == pytest.approx(W2, abs=0.015)
    assert confirmed["independent"]
    assert confirmed["parameters"]["w2"]["estimate"] == pytest.approx(W2, abs=0.005)
