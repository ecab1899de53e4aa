"""Saved fits: fresh ones, those of earlier releases, and damaged ones."""

import contextlib
import json
import random
import zipfile

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import greyscape as gs
from greyscape.store import archive
from tests.store import kinds
from tests.store.make_fixtures import FOLDER, observed

REGRESSION = FOLDER / "format1/regression.npz"
SLOW = ("shaken", "encoder", "field", "population", "reactions")


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, marks=[pytest.mark.slow] * (kind in SLOW))
        for kind in kinds.KINDS
        if kind != "python"
    ],
)
def test_a_fit_comes_back_as_it_was(kind, tmp_path):
    """tests/test_docs.py does the same with functions, and with a network of the user's."""
    (fit := gs.fit(kinds.study(kind))).save(tmp_path / "first")
    again = gs.load(tmp_path / "first")
    assert observed(again, kind) == observed(fit, kind)
    again.save(tmp_path / "second")
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()


@pytest.mark.parametrize(
    "path",
    [pytest.param(p, marks=[pytest.mark.quick] * (p == REGRESSION)) for p in sorted(FOLDER.glob("*/*.npz"))],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_an_earlier_release_s_fit_predicts_the_same(path):
    fit = gs.load(path, kinds.study("python") if path.stem == "python" else None)
    # By default, format 1's release read a measured state's start off the first row.
    found = observed(fit, path.stem, 1 if path.match("format1/python.npz") else None)
    for key, expected in json.loads(path.with_suffix(".json").read_text()).items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-4, atol=1e-5, err_msg=key)


def test_every_kind_has_a_fixture_in_this_format():
    assert {path.stem for path in FOLDER.glob(f"format{archive.FORMAT}/*.npz")} == set(kinds.KINDS)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"theory": lambda x, theta: {"x": -theta["k"] * jnp.sin(x["x"])}}, "other predictions"),
        ({"network": kinds.own_network(activation=jnp.sin)}, "other predictions"),
        ({"network": kinds.own_network(depth=2)}, "do not take the saved weights"),
        ({"network": None}, "only one of the two has a network"),
        ({"parameters": {"k": (0.5, 3)}}, "differ in `parameters`"),
    ],
)
def test_another_study_is_refused(changes, cause):
    with pytest.raises(gs.StudyError, match=cause):
        gs.load(FOLDER / "format1/python.npz", kinds.study("python", **changes))


def test_a_study_is_needed_for_code_alone():
    with pytest.raises(gs.StudyError, match="study=study"):
        gs.load(FOLDER / "format1/python.npz")
    with pytest.raises(gs.StudyError, match="differ in `equations`"):
        gs.load(REGRESSION, kinds.study("regression", equations="y = a*x^3"))
    assert gs.load(REGRESSION, kinds.study("regression", title="Renamed")).study.frame is not None


def test_the_way_to_the_data_is_relative(tmp_path):
    kinds.line().to_csv(tmp_path / "line.csv")
    gs.fit(kinds.study("regression", data=tmp_path / "line.csv")).save(tmp_path / "out/fit.npz")
    assert tmp_path.name.encode() not in (tmp_path / "out/fit.npz").read_bytes()
    study = gs.load(tmp_path / "out").study
    assert (study.folder / study.spec.data.file[0]).samefile(tmp_path / "line.csv")


def test_any_label_survives(tmp_path):
    label = "../a\\b/ü $array"
    data = pd.concat([kinds.line(rows=20).assign(**{label: name}) for name in (label, "b")])
    fit = gs.fit(kinds.study("regression", data=data, parameters={"a": {"range": (0, 4), "per": label}}))
    fit.save(tmp_path / "fit")
    assert gs.load(tmp_path / "fit").core.context.space.labels == fit.core.context.space.labels


def rewritten(tree, path):
    with path.open("wb") as file:
        archive.write(file, tree)
    return path


@pytest.mark.quick
def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(gs.StudyError, match=r"(?s)format 99.*Upgrade"):
        gs.load(rewritten({"format": 99}, tmp_path / "fit"))


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", x=np.arange(3))
    (tmp_path / "empty").touch()
    with zipfile.ZipFile(tmp_path / "bomb", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("fit.json", bytes(10**7))
    for name, cause in {"arrays.npz": "lacks", "empty": "not a zip", "bomb": "unpacks to more"}.items():
        with pytest.raises(gs.StudyError, match=f"not a saved fit.*{cause}"):
            gs.load(tmp_path / name)


@pytest.mark.quick
def test_damaged_bytes_are_refused_or_did_not_matter(tmp_path):
    rng, path = random.Random(0), tmp_path / "fit"
    whole = rewritten(archive.read(REGRESSION), path).read_bytes()
    for _ in range(400):
        raw = bytearray(whole)
        at = rng.randrange(len(raw))
        raw[at : at + rng.choice([0, 1, 1, 4, 300, len(raw)])] = rng.randbytes(rng.choice([0, 1, 1, 4]))
        path.write_bytes(raw)
        with contextlib.suppress(gs.StudyError):
            assert rewritten(archive.read(path), path).read_bytes() == whole


def test_a_wrong_tree_with_a_right_checksum_opens_or_is_refused(tmp_path):
    rng = random.Random(0)
    for _ in range(150):
        tree = node = archive.read(FOLDER / "format1/ode.npz")
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.8):
                break
            node = node[key]
        node[key] = rng.choice([None, -1, 1e300, "x", [], {}, [["x"]], np.zeros(0), np.ones((2, 2))])
        with contextlib.suppress(gs.StudyError):
            gs.load(rewritten(tree, tmp_path / "fit"))
