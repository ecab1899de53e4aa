import os
import shutil
import sys
from typing import NamedTuple

import pytest

from greyscape.cli import main
from tests.store.kinds import line

STUDY = """
equations = "y = a*x"
data.file = "data/line.csv"
parameters.a = [0, 4]
split.confirm = 0.3
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def call(*arguments):
    """The exit status of a command, run in this process."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as end:
        patch.setenv("GREYSCAPE_CACHE", os.environ.get("GREYSCAPE_CACHE", ""))
        patch.setattr(sys, "argv", ["greyscape", *map(str, arguments)])
        main()
    return end.value.code


@pytest.fixture
def command(capsys):
    return lambda *arguments: Outcome(call(*arguments), *capsys.readouterr())


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    (folder / "data").mkdir()
    line(rows=60).to_csv(folder / "data/line.csv", index=False)
    (folder / "line.toml").write_text(STUDY)
    assert call("run", folder / "line.toml") == 0
    return folder


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    """A copy of a folder with line.toml, its data and its run in line.out, as the working directory."""
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "project"))
    return tmp_path / "project"


@pytest.fixture
def contents():
    return lambda folder: {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }
