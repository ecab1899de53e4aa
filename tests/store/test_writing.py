"""Files are replaced whole or not at all, and an interrupted fit resumes."""

import errno
import os
import subprocess
import sys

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
