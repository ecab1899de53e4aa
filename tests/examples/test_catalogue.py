"""Listing the examples, and writing one."""

import subprocess
import sys
import tomllib

import pytest

from greyscape import examples
from greyscape.data.load import load
from greyscape.study.errors import StudyError
from greyscape.study.study import Study

pytestmark = pytest.mark.quick

SMALL = {"series": 5, "test_series": 1, "size": 8, "frames": 3}
SIMULATED = {
    "toy": {},
    "epidemic": {},
    "shifted_pendulums": {"series": 4, "test_series": 2},
    "damped_pendulum": {},
    "reaction_diffusion": SMALL,
    "damped_wave": SMALL,
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", examples.names())
def test_each_example_loads_without_its_test_rows(name, tmp_path, request):
    if name not in SIMULATED:
        request.getfixturevalue("public_data")
    path = examples.write(name, tmp_path / "new" / "folder", **SIMULATED.get(name, {}))
    for held_out in [*path.parent.glob("test*"), *path.parent.glob("truth*")]:
        held_out.unlink()
    assert set(contents(path.parent)) == {
        "study.toml",
        tomllib.loads(path.read_text("utf-8"))["data"]["file"],
    }
    _, dataset = load(Study.read(path))
    assert len(dataset.time) >= 15


@pytest.mark.parametrize("name", ["toy", "reaction_diffusion"])
def test_writing_again_is_harmless_but_another_seed_is_refused(name, tmp_path):
    examples.write(name, tmp_path, **SIMULATED[name])
    before = contents(tmp_path)
    examples.write(name, tmp_path, **SIMULATED[name])
    with pytest.raises(StudyError, match=r"data\.\w+ already exists"):
        examples.write(name, tmp_path, seed=1, **SIMULATED[name])
    assert contents(tmp_path) == before


def test_nothing_is_written_beside_a_file_of_the_users(tmp_path):
    (tmp_path / "test.csv").write_text("mine")
    with pytest.raises(StudyError, match="another folder"):
        examples.write("toy", tmp_path)
    assert contents(tmp_path) == {"test.csv": b"mine"}


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(StudyError, match=r"Cannot write .*taken"):
        examples.write("toy", tmp_path / "taken")


def test_an_unknown_name_lists_the_known_ones(tmp_path):
    with pytest.raises(StudyError, match=r"`pendulm`.*damped_pendulum"):
        examples.write("pendulm", tmp_path)


def test_listing_imports_nothing_heavy():
    script = "import sys, greyscape.examples as e; e.names(); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"jax", "pandas", "scipy", "pooch"} & set(imported.stdout.split())
