"""A folder remembers what was tried in it, and which rows its runs have fitted."""

import errno
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import greyscape as gs
from greyscape.api.admission import admit
from greyscape.api.history import inherit, sealed_data
from greyscape.data.fingerprints import fingerprints, moved_under_seal
from greyscape.data.splits import take
from greyscape.store import ledger
from greyscape.store.folder import LEDGER, Folder
from tests.cli.test_process import start
from tests.store.kinds import line

FIXTURES = Path(__file__).parent.parent / "store/fixtures/format1"


def results():
    return json.loads(Path("line.out/results.json").read_text())


@pytest.mark.slow
def test_one_row_fewer_keeps_the_log_and_ends_independence(project, command):
    command("explore", "line.out", "--regularizer=tried=corr")
    pd.read_csv("data/line.csv").iloc[1:].to_csv("data/line.csv", index=False)
    assert "no independent check" in " ".join(command("run", "line.toml").err.split())
    assert command("run", "line.toml").status == 0  # Now only the ledger knows of the first run.
    assert "not independent" in " ".join(command("confirm", "line.out", "--regularizer=norm").out.split())
    explored, confirmed = results()["explored"]
    assert (explored["name"], explored["data_since"], confirmed["independent"]) == ("tried", "edited", False)


def test_wholly_other_data_keep_the_log_and_can_be_confirmed(project, command):
    command("confirm", "line.out", "--regularizer=norm")
    line(seed=1, rows=60).to_csv("data/line.csv", index=False)
    assert json.loads(command("run", "line.toml", "--json").out)["parameters"]["a"]["confirmed"] is None
    command("confirm", "line.out", "--regularizer=norm")
    assert [entry["independent"] for entry in results()["explored"]] == [True, True]


@pytest.mark.parametrize("lost", [[LEDGER], [LEDGER, "fit.npz"]])
def test_a_folder_with_no_ledger_is_not_taken_for_new(project, lost):
    for name in lost:
        (project / "line.out" / name).unlink()

    def seen(share):
        study = gs.Study.read("line.toml", [f"split.confirm={share}"])
        fitted = admit(study).data
        now = results() | {"data": {"rows": len(fitted.time)}}
        return inherit(now, fitted, sealed_data(study), Folder(Path("line.out")))[0]["data"]

    assert "sealed_rows_seen" not in seen(0.3)
    assert seen(0.5)["sealed_rows_seen"] >= 12


@pytest.mark.parametrize("kind", ["regression", "ode", "field"])
def test_a_fit_of_the_last_release_tells_its_rows(kind):
    data = gs.load(FIXTURES / f"{kind}.npz").core.context.data
    assert ledger.record_in_fit(FIXTURES / f"{kind}.npz").same_as(ledger.record_of(data))


def test_the_seal_is_the_one_that_saved_fits_were_made_with():
    """No file lists the sealed rows, so `confirm` draws them again: by NumPy, from the sorted rows."""
    table = line(rows=60)
    wanted = table.sort_values("x").y.to_numpy()[np.random.default_rng(0).permutation(60)[:18]]
    assert set(sealed_data(study_of(table, 0.3)).measured.ravel()) == set(wanted)


def study_of(table, share):
    keys = {"time": "t", "series": "run"} if "t" in table else {}
    equations = "dy/dt = -a*y" if keys else "y = a*x"
    return gs.Study(
        equations=equations, parameters={"a": (0, 4)}, data=table, split={"confirm": share}, **keys
    )


def decays(runs):
    t = np.tile(np.arange(20.0), runs)
    y = np.exp(-0.1 * t) + np.random.default_rng(0).normal(0, 0.01, t.size)
    return pd.DataFrame({"run": np.repeat(np.arange(runs), 20), "t": t, "y": y})


def shifted(table):
    return table.iloc[:-5].assign(**{key: table[key] + 100 for key in ("x", "t", "run") if key in table})


TABLES = {"regression": line(rows=60), "two series": decays(2), "ten series": decays(10)}
EDITS = {
    "none": lambda table: table,
    "first row gone": lambda table: table.iloc[1:],
    "last rows gone": lambda table: table.iloc[:-5],
    "first series gone": lambda table: table.iloc[20:],
    "a row more": lambda table: pd.concat(
        [table, table.iloc[-1:].add(0.5).astype(table.dtypes).set_axis([999])]
    ),
    "a value edited": lambda table: table.assign(y=table.y.where(table.index != 3, 0.123)),
    "reordered": lambda table: table.iloc[::-1],
    "another unit": lambda table: table.iloc[:-5].assign(y=1000 * table.y),
    "moved and renamed": shifted,
}


@pytest.mark.parametrize("shares", [(0.3, 0.3), (0.3, 0.5), (0.5, 0.3), (0, 0.3)])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("kind", TABLES)
def test_rows_are_recognised_through_any_edit(kind, edit, shares):
    """The oracle is the frame's index, which follows each row through the edit."""
    old, new = TABLES[kind], EDITS[edit](TABLES[kind])
    before, after = study_of(old, shares[0]), study_of(new, shares[1])
    earlier, sealed = admit(before).data, sealed_data(after)
    found = moved_under_seal(*map(fingerprints, (earlier, admit(after).data, sealed)))
    assert found.tolist() == new.index[sealed.source].isin(old.index[earlier.source]).tolist()


def test_a_twin_of_a_fitted_row_is_not_taken_for_it():
    x = np.repeat([1.0, 2.0, 3.0], 20)
    study = study_of(pd.DataFrame({"x": x, "y": np.random.default_rng(0).poisson(x)}), 0.3)
    fitted, sealed = fingerprints(admit(study).data), fingerprints(sealed_data(study))
    assert not moved_under_seal(fitted, fitted, sealed).any()
    everything = fingerprints(admit(study.replace({"split.confirm": 0})).data)
    assert moved_under_seal(everything, fitted, sealed).all()


def test_frames_of_a_field_are_recognised():
    data = gs.load(FIXTURES / "field.npz").core.context.data
    rows = np.arange(len(data.time))
    later = replace(data, origin=data.origin + 100)
    fitted, sealed = (fingerprints(take(later, own)) for own in (rows[:-2], rows[-2:]))
    assert moved_under_seal(fingerprints(take(data, rows[:-1])), fitted, sealed).tolist() == [True, False]


@pytest.mark.quick
@pytest.mark.slow
def test_two_explores_at_once_both_reach_the_log(project):
    with Folder(project / "line.out").locked():
        processes = [start("explore", "line.out", f"--regularizer={name}=corr") for name in ("one", "two")]
        for process in processes:
            assert "waiting for another command" in process.stderr.readline()
    for process in processes:
        process.communicate()
        assert process.returncode == 0
    assert sorted(entry["name"] for entry in results()["explored"]) == ["one", "two"]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [("run line.toml --seed=1", "parameters.csv"), ("explore line.out --regularizer=r=corr", "results.json")],
)
def test_a_file_that_is_open_elsewhere_leaves_the_folder_as_it_was(
    project, command, contents, monkeypatch, arguments, name
):
    def refuse(source, target, move=Path.replace):
        if target.name == name:
            raise PermissionError(errno.EACCES, "Permission denied")
        return move(source, target)

    before = contents(project / "line.out")
    monkeypatch.setattr(Path, "replace", refuse)
    message = command(*arguments.split()).status
    assert f"{name}: Permission denied. If it is open" in message
    assert message.endswith("Earlier results are unchanged.")
    after = contents(project / "line.out")
    after.pop("checkpoint.npz", None)
    assert after == before
