"""Files are replaced whole or not at all, and an interrupted fit resumes."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import greyscape as gs
from greyscape.store import checkpoints
from greyscape.store.files import write_atomically, write_together
from tests.store import kinds

KILLED = """
import os, sys
from greyscape.store.files import write_atomically
write_atomically(sys.argv[1], lambda file: (file.write(b"half"), file.flush(), os._exit(9)))
"""


@pytest.mark.quick
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_no_file_is_replaced_until_all_are_written(tmp_path, error):
    def fail(file):
        file.write(b"half")
        raise error

    write_together({tmp_path / "a": "old", tmp_path / "b": "old"})
    with pytest.raises(type(error)):
        write_together({tmp_path / "a": "new", tmp_path / "b": fail})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]


def refuse_moves(monkeypatch, *numbers, error=None):
    """These of the coming moves fail, counted from 0."""
    count, move = iter(range(100)), Path.replace

    def replace(source, target):
        if next(count) in numbers:
            raise error or PermissionError(errno.EACCES, "Permission denied")
        return move(source, target)

    monkeypatch.setattr(Path, "replace", replace)


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("error", [None, KeyboardInterrupt()])
@pytest.mark.parametrize("failing", range(3))
def test_a_move_that_fails_undoes_those_before_it(tmp_path, monkeypatch, failing, error, links):
    def no_link(*_, **__):
        raise PermissionError

    write_together({tmp_path / "a": "old", tmp_path / "c": "old"})
    refuse_moves(monkeypatch, failing, error=error)
    monkeypatch.setattr(os, "link", os.link if links else no_link)
    with pytest.raises((PermissionError, KeyboardInterrupt)):
        write_together({tmp_path / name: "new" for name in "abc"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old", "c": "old"}


def test_a_file_that_cannot_be_put_back_is_named(tmp_path, monkeypatch):
    write_together({tmp_path / "a": "old", tmp_path / "b": "old"})
    refuse_moves(monkeypatch, 1, 2)
    with pytest.raises(PermissionError) as raised:
        write_together({tmp_path / "a": "new", tmp_path / "b": "new"})
    assert "could not be put back: a." in raised.value.__notes__[-1]
    assert "unchanged" not in str(raised.value.__notes__)


def test_what_a_killed_process_left_is_removed_once_it_is_stale(tmp_path):
    write_atomically(file := tmp_path / "a", "old")
    subprocess.run([sys.executable, "-c", KILLED, file], check=False)
    assert file.read_text() == "old"
    (tmp_path / ".mine.part").touch()
    write_atomically(file, "new")
    assert len(list(tmp_path.iterdir())) == 3
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    write_atomically(file, "new")
    assert {path.name for path in tmp_path.iterdir()} == {"a", ".mine.part"}


def test_an_interrupted_fit_resumes_and_ends_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0.0)
    study = kinds.study("learned", fit=kinds.BRIEF | {"adapt": "learned", "epochs": 4000})

    def steps(seed=0, stop=None, **options):
        """The fit's file, and the shares of training that it reported."""
        shares = []

        def progress(stage, share):
            shares.extend([share] * (share is not None))
            if len(shares) == stop:
                raise KeyboardInterrupt

        gs.fit(study, seed, progress=progress, **options).save(tmp_path / "fit.npz")
        return (tmp_path / "fit.npz").read_bytes(), shares

    whole, shares = steps()
    checkpoint = tmp_path / "checkpoint"
    for stop in (3, len(shares) - 5):
        checkpoint.unlink(missing_ok=True)
        with pytest.raises(KeyboardInterrupt):
            steps(stop=stop, checkpoint=checkpoint)
        assert steps(checkpoint=checkpoint) == (whole, shares[stop - 1 :])
    assert len(steps(seed=1, checkpoint=checkpoint)[1]) >= len(shares) - 5
    with pytest.raises(gs.StudyError, match="in the way"):
        steps(checkpoint=tmp_path / "fit.npz")
