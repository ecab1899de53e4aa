"""What only a process of its own can show."""

import json
import os
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import psutil
import pytest

from greyscape.study import limits
from tests.test_sweep import wait_until

GREYSCAPE = [sys.executable, "-m", "greyscape"]
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and resource limits")


def start(*arguments, limit=None, **variables):
    shell = ["sh", "-c", f'ulimit {limit}; exec "$@"', "sh"] if limit else []
    variables = {"GREYSCAPE_CACHE": ""} | dict(os.environ) | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [*shell, *GREYSCAPE, *arguments], env=variables, text=True, start_new_session=True, **pipes
    )


def test_explore_gives_what_run_would_have_even_with_no_cache(project, command):
    saved = (project / "line.out/fit.npz").read_bytes()
    formula = "corr + normdif + a^2"
    process = start(
        "explore", "line.out", "--regularizer", f"mix={formula}", "--json", GREYSCAPE_CACHE="line.toml/x"
    )
    out, err = process.communicate()
    assert process.returncode == 0
    assert "cache" not in err
    assert (project / "line.out/fit.npz").read_bytes() == saved
    explored = json.loads(out)
    ran = json.loads(
        command("run", "line.toml", "--out=o", f"--set=regularizers.mix={formula}", "--json").out
    )
    assert explored["regularizers"] == ran["regularizers"]
    assert explored["parameters"] == ran["parameters"]


def test_check_needs_no_jax_and_minds_no_closed_pipe(project):
    process = start("check", "line.toml", PYTHONPROFILEIMPORTTIME="1")
    process.stdout.close()
    lines = process.stderr.read().splitlines()
    assert process.wait() == 1
    assert all(line.startswith("import time:") and not line.endswith(" jax") for line in lines)


@posix
@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_stopped_run_leaves_the_earlier_one(project, contents, sent, status):
    before = contents(project / "line.out")
    process = start("run", "line.toml", "--set=fit.epochs=100000000")
    next(line for line in process.stderr if "fitting the hybrid" in line)
    process.send_signal(sent)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert before.items() <= contents(project / "line.out").items()


@posix
@pytest.mark.parametrize("after", ["greyscape.cli.main", "numpy", "jaxlib"])
def test_ctrl_c_during_imports_ends_quietly(project, after):
    process = start("run", "line.toml", "--set=fit.epochs=100000000", PYTHONPROFILEIMPORTTIME="1")
    names = (line.split()[-1] for line in process.stderr)
    assert after in names
    assert any(name.startswith(("typer", "jax")) for name in names)
    process.send_signal(signal.SIGINT)
    assert all(line.startswith("import time:") for line in process.stderr)
    assert process.wait() == 130


def workers_of(process, count):
    def found():
        return [c for c in psutil.Process(process.pid).children() if "spawn_main" in " ".join(c.cmdline())]

    wait_until(lambda: len(found()) == count)
    return found()


@posix
@pytest.mark.slow
def test_a_sweep_outlives_a_killed_worker(project):
    process = start("sweep", "line.toml")
    workers_of(process, 1)[0].kill()
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 0
    ran = pd.read_csv("line.out/parameters.csv")
    assert pd.read_csv("line.sweep/sweep.csv").estimate.tolist() == pytest.approx(ran.estimate.tolist())


@posix
@pytest.mark.parametrize(
    ("send", "sent", "status"),
    [("killpg", signal.SIGINT, 130), ("kill", signal.SIGTERM, 143), ("kill", signal.SIGKILL, -9)],
)
def test_a_stopped_sweep_leaves_no_worker(project, tmp_path, send, sent, status):
    endless = "--set=fit.epochs=100000000"
    process = start("sweep", "line.toml", "--seeds=3", "--jobs=2", endless, TMPDIR=str(tmp_path))
    workers = workers_of(process, 2)
    wait_until(lambda: all(worker.num_threads() > 1 for worker in workers))
    getattr(os, send)(process.pid, sent)
    try:
        err = process.communicate(timeout=120)[1]  # The workers hold this pipe open for as long as they live.
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert process.returncode == status
    assert sent == signal.SIGKILL or err == "0 of 3 fits done\n"


@posix
def test_a_write_that_fails_leaves_the_earlier_run(project, contents):
    before = contents(project / "line.out")
    process = start("run", "line.toml", "--seed=1", limit="-f 16")
    out, err = process.communicate()
    assert (process.returncode, out) == (1, "")
    assert err.endswith("File too large. Earlier results are unchanged.\n")
    assert contents(project / "line.out") == before


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def huge_array(path):
    """An .npz whose header promises far more than the limit."""
    with zipfile.ZipFile(path, "w") as archive:
        for name in "xy":
            with archive.open(f"{name}.npy", "w") as file:
                header = {"descr": "<f8", "fortran_order": False, "shape": (limits.ARRAY_BYTES,)}
                np.lib.format.write_array_header_1_0(file, header)


@posix
@pytest.mark.parametrize(
    ("name", "write", "limit"),
    [
        ("line.toml", lambda path: sparse(path, 10**10), limits.STUDY_BYTES),
        ("big.csv", lambda path: sparse(path, 10**10), limits.TABLE_BYTES),
        ("long.csv", lambda path: path.write_text("x,y\n" + "1,2\n" * (limits.ROWS + 1)), limits.ROWS),
        ("wide.csv", lambda path: path.write_text("x,y" + ",z" * 100_000 + "\n1,2\n" * 5000), limits.COLUMNS),
        ("full.csv", lambda path: path.write_text("x,y" + ",z" * 9000 + "\n1,2" * 90_000), limits.CELLS),
        ("big.npz", huge_array, limits.ARRAY_BYTES),
    ],
    ids=["study", "bytes", "rows", "columns", "cells", "arrays"],
)
def test_a_limit_is_refused_within_a_memory_cap(project, name, write, limit):
    write(project / name)
    process = start(
        "check", "line.toml", f"--set=data.file={name}", limit="-v 1500000", OPENBLAS_NUM_THREADS="1"
    )
    err = process.communicate()[1]
    (project / name).unlink()
    assert process.returncode == 2, err
    assert f"{limit:,}" in err
