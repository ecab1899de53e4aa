"""What `run`, `explore`, `predict` and `confirm` print, and what they do to the folder of a run."""

import io
import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

import greyscape as gs
from tests.store.kinds import line


def results(project):
    return json.loads((project / "line.out/results.json").read_text())


def sealed(project):
    data = pd.read_csv(project / "data/line.csv")
    fitted = gs.load(project / "line.out").core.context.data.inputs
    return data[~np.isclose(data.x.to_numpy(), fitted, rtol=1e-12).any(axis=0)]


def slope(rows):
    return rows.x @ rows.y / (rows.x @ rows.x)


@pytest.mark.quick
def test_the_same_seed_gives_the_same_files_and_json_is_all_that_is_printed(project, command, contents):
    before = contents(project / "line.out")
    assert {name for name in before if name[0] != "."} == {
        "fit.npz",
        "results.json",
        "report.html",
        "parameters.csv",
        *(entry["study"] for entry in results(project)["explanations"]),
    }
    status, out, _ = command("run", "line.toml", "--json")
    assert status == 0
    assert out.encode() == before["results.json"]
    assert contents(project / "line.out")["fit.npz"] == before["fit.npz"]
    fitted = pd.read_csv("data/line.csv").drop(sealed(project).index)
    assert json.loads(out)["parameters"]["a"]["theory_only"]["estimate"] == pytest.approx(slope(fitted))


@pytest.mark.parametrize(
    "name", ["fit.npz", "results.json", "report.html", "parameters.csv", "checkpoint.npz"]
)
def test_a_run_never_replaces_another_file(project, command, contents, name):
    (project / "line.out" / name).write_text('{"mine": "about greyscape"}')
    before = contents(project / "line.out")
    status, _, err = command("run", "line.toml")
    assert status == 2
    assert f"{name} is in the way" in err
    assert command("explore", "line.out", "--regularizer", "corr").status == 2
    assert contents(project / "line.out") == before


@pytest.mark.parametrize("name", ["sweep.csv", "sweep.html", "jobs"])
def test_nor_does_a_sweep(project, command, name):
    (project / name).write_text("mine")
    assert command("sweep", "line.toml", "--out", ".").status == 2
    assert (project / name).read_text() == "mine"


def test_results_of_another_fit_are_refused(project, command):
    gs.fit("line.toml", seed=1).save("line.out")
    status, _, err = command("explore", "line.out", "--regularizer", "corr")
    assert status == 2
    assert "another fit" in err


def test_a_landscape_on_a_file_needs_no_outputs(project, command):
    x = np.linspace(0.1, 0.9, 30)
    pd.DataFrame({"x": x}).to_csv("right.csv")
    status, out, _ = command("explore", "line.out", "--regularizer", "norm", "--on", "right.csv", "--json")
    assert status == 0
    # The truth is 2x + x²/2, and `norm` is lowest at its projection on x.
    found = json.loads(out)["explored"][-1]["parameters"]["a"]["estimate"]
    assert found == pytest.approx(2 + 0.5 * (x**3).sum() / (x**2).sum(), abs=0.05)
    assert results(project)["regularizers"]["norm"].get("on") is None


def test_predict_prints_a_table_or_writes_it(project, command):
    line(seed=1).to_csv("new.csv")
    status, out, err = command("predict", "line.out", "new.csv", "--with", "theory", "--at", "a=3")
    assert status == 0
    assert pd.read_csv(io.StringIO(out)).y.to_numpy() == pytest.approx(3 * line(seed=1).x)
    assert "theory" in err
    for _ in range(2):
        assert (
            command("predict", "line.out", "new.csv", "--with=theory", "--at=a=3", "--out=p.csv").status == 0
        )
        assert command("predict", "line.out", "new.csv", "--out=p.npz").status == 0
    assert (project / "p.csv").read_text() == out
    assert command("predict", "line.out", "new.csv", "--out", "data/line.csv").status == 2


def test_the_sealed_rows_are_nowhere(project, command, contents):
    rows = sealed(project)
    assert len(rows) == 18
    assert "18 more rows" in command("check", "line.toml").out
    explored = command("explore", "line.out", "--regularizer", "r=norm", "--on", "data/line.csv", "--json")
    assert results(project)["regularizers"]["r"]["minima"][0]["at"] == pytest.approx(
        results(project)["regularizers"]["norm"]["minima"][0]["at"]
    )
    predicted = command("predict", "line.out", "data/line.csv")
    assert len(pd.read_csv(io.StringIO(predicted.out))) == 42
    files = contents(project / "line.out")
    assert all(member.compress_type == 0 for member in zipfile.ZipFile("line.out/fit.npz").infolist())
    everything = b"".join([*files.values(), explored.out.encode(), predicted.out.encode()])
    for value in rows.to_numpy().ravel():
        assert value.tobytes() not in everything
        assert repr(float(value))[:12].encode() not in everything


def test_other_sealed_rows_change_nothing_but_the_hash(project, command):
    before, data = results(project), pd.read_csv("data/line.csv", converters={"x": float, "y": float})
    data.loc[sealed(project).index, "y"] += 100
    data.to_csv("data/line.csv", index=False)
    status, _, err = command("confirm", "line.out", "--regularizer", "norm")
    assert status == 2
    assert "have changed" in err
    after = json.loads(command("run", "line.toml", "--json").out)
    assert after["run"]["data_sha256"] != before["run"]["data_sha256"]
    assert after | {"run": None} == before | {"run": None}


def test_only_the_first_confirm_is_independent(project, command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # The project was copied here after its run, and this is not its folder.
    status, out, _ = command("confirm", "project/line.out", "--regularizer", "norm", "--json")
    assert status == 0
    first = json.loads(out)["explored"][-1]
    assert (first["independent"], first["rows"]) == (True, 18)
    found, explored = (
        first["parameters"]["a"],
        results(project)["parameters"]["a"]["by_regularizer"]["norm"]["estimate"],
    )
    assert found["estimate"] == pytest.approx(slope(sealed(project)), abs=0.01)
    assert found["difference"] == pytest.approx(found["estimate"] - explored)
    shutil.move(project / "data/line.csv", "moved.csv")
    assert command("confirm", "project/line.out", "--regularizer", "norm").status == 2
    assert command("confirm", "project/line.out", "--regularizer", "norm", "--data", "moved.csv").status == 0
    assert results(project)["explored"][-1] == first | {"independent": False}
    shutil.move("moved.csv", project / "data/line.csv")
    assert command("run", project / "line.toml").status == 0
    assert command("confirm", "project/line.out", "--regularizer", "norm").status == 0
    assert [entry["independent"] for entry in results(project)["explored"]] == [True, False, False]
