"""The folder of a run as the release of format 1 wrote it, less its page. Never remake it."""

import json
import shutil
from pathlib import Path

import greyscape as gs


def test_it_opens_explores_and_confirms(tmp_path, command):
    run = shutil.copytree(Path(__file__).parent / "cases/format1", tmp_path / "old") / "run"
    before = json.loads((run / "results.json").read_text())
    assert before["format"] == 1
    result = gs.load_result(run)
    assert result.parameters.negligible.to_dict() == {"a": False, "b": True}
    assert (result.to_dict()["explanations"], result.fit.predict_with) == ([], before["predict_with"])
    assert result.parameters.likely_low.isna().all()
    assert "Statistics" not in str(result)
    assert "zero within its tolerance, for b." in result._repr_html_()
    assert command("explore", run, "--regularizer", "twice=2*norm").status == 0
    assert command("confirm", run, "--regularizer", "twice").status == 0
    after = json.loads((run / "results.json").read_text())
    assert [entry["command"] for entry in after["explored"]] == ["explore", "confirm"]
    assert after["parameters"]["a"]["interval"] == before["parameters"]["a"]["interval"]
