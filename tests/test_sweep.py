"""Sweeps, on local processes and on a Dask cluster that loses a worker."""

import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

from greyscape.cli.commands import app
from greyscape.study.errors import StudyError
from greyscape.sweep import sweep

STUDY = """
equations = "y = a*x"
data.file = "../measured/*.csv"
data.series = "run"
parameters.a = { range = [0.5, 4], per = "series" }
"""
LABEL = "<img src=x onerror=alert(1)>"
VARY = {"analysis.level": ["0.5", 0.99]}


def write_study(folder, gain=1.0):
    """One line through the origin; returns the study's path and the slope by least squares."""
    x = np.linspace(-1, 1, 60)
    y = gain * (2 * x + np.random.default_rng(0).normal(0, 0.05, x.size))
    for part in ("measured", "asked"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"run": LABEL, "x": x, "y": y}).to_csv(folder / "measured/bench.csv", index=False)
    (folder / "asked/study.toml").write_text(STUDY)
    return folder / "asked/study.toml", x @ y / (x @ x)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    study, slope = write_study(folder)
    return sweep(study, 2, VARY, jobs=1, out=folder / "out"), folder, slope


def test_each_job_has_its_own_seed_and_setting(local):
    table, _, slope = local
    assert table[["analysis.level", "seed"]].values.tolist() == [[0.5, 0], [0.5, 1], [0.99, 0], [0.99, 1]]
    np.testing.assert_allclose(table.theory_only, slope, rtol=1e-6)
    widths = (table.high - table.low).to_numpy()
    assert (widths[2:] > 3 * widths[:2]).all()  # the normal quantiles are 2.58 and 0.67


def test_the_files_hold_the_table_and_keep_labels_as_text(local):
    table, folder, _ = local
    assert set(table.parameter) == {f"a[bench/{LABEL}]"}
    written = pd.read_csv(folder / "out/sweep.csv")
    pd.testing.assert_frame_equal(written[["parameter", "estimate"]], table[["parameter", "estimate"]])
    page = (folder / "out/sweep.html").read_text("utf-8")
    assert "&lt;img src=x" in page.replace(r"\u0026", "&")
    assert "<img src=x" not in page


def jobs_reused(study, seeds, vary, out):
    """How many jobs count as done before any starts."""

    def stop(done, _):
        raise InterruptedError(done)

    with pytest.raises(InterruptedError) as stopped:
        sweep(study, seeds, vary, out=out, progress=stop)
    return stopped.value.args[0]


def test_only_new_jobs_are_run(local, tmp_path):
    table, folder, _ = local
    out = shutil.copytree(folder / "out", tmp_path / "out")
    study, _ = write_study(tmp_path)
    pd.testing.assert_frame_equal(sweep(study, 2, VARY, out=out), table)
    assert jobs_reused(study, 3, VARY, out) == 4
    assert jobs_reused(study, 2, {"analysis.level": [0.5, 0.8]}, out) == 2
    assert jobs_reused(study, 2, {**VARY, "parameters.a.range": [[0.5, 5]]}, out) == 0
    next((out / "jobs").iterdir()).write_text("{ damaged")
    assert jobs_reused(study, 2, VARY, out) == 3
    write_study(tmp_path, gain=1.1)
    assert jobs_reused(study, 2, VARY, out) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"seeds": 0}, "at least one seed"),
        ({"jobs": 2, "scheduler": "unused"}, "one of them"),
        ({"vary": {"fit.adapt": []}}, "list of values"),
        ({"vary": {"fit.adapt": ["exact", "lerned"]}}, "lerned"),
    ],
)
def test_a_mistake_is_refused_before_any_fit(arguments, cause, tmp_path):
    with pytest.raises(StudyError, match=cause):
        sweep(write_study(tmp_path)[0], out=tmp_path / "out", **arguments)
    assert not list(tmp_path.glob("out/**/*.json"))


def test_a_job_that_kills_its_processes_gets_a_row_and_is_not_kept(local, tmp_path, monkeypatch):
    monkeypatch.setattr("greyscape.sweep.on_processes", lambda calls, _: dict.fromkeys(calls).items())
    study, out = write_study(tmp_path)[0], shutil.copytree(local[1] / "out", tmp_path / "out")
    table = sweep(study, 3, VARY, out=out)
    assert table.error.notna().tolist() == (table.seed == 2).tolist()
    assert jobs_reused(study, 3, VARY, out) == 4
    with pytest.raises(ChildProcessError, match="died"):
        sweep(study)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never got there"
        time.sleep(0.02)


def test_dask_gives_the_local_results_without_the_files_or_one_of_its_workers(local, tmp_path):
    distributed = pytest.importorskip("distributed")
    study, _ = write_study(tmp_path / "private")
    with ExitStack() as stack:
        background = stack.enter_context(ThreadPoolExecutor(1))
        cluster = distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        scheduler = stack.enter_context(cluster).scheduler
        table = background.submit(sweep, study, 2, VARY, scheduler=scheduler.address)
        wait_until(lambda: len(scheduler.tasks) == 4 or table.done())
        shutil.rmtree(tmp_path / "private")

        def start_worker(name):
            command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.address, "--name", name]
            options = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --nthreads 1 --no-nanny"
            worker = subprocess.Popen([*command, *options.split(), "--local-directory", tmp_path / name])
            stack.enter_context(worker)
            stack.callback(worker.kill)
            return worker

        doomed = start_worker("doomed")
        wait_until(lambda: any(worker.executing for worker in list(scheduler.workers.values())))
        doomed.send_signal(signal.SIGSTOP)  # so that it is still amid its job once the other has joined
        start_worker("survivor")
        wait_until(lambda: len(scheduler.workers) == 2)
        doomed.kill()
        assert not table.done()
        pd.testing.assert_frame_equal(table.result(timeout=300), local[0], rtol=1e-9)


def test_the_command_reuses_its_own_folder(local, tmp_path, capsys):
    out = shutil.copytree(local[1] / "out", tmp_path / "out")
    before = (out / "sweep.csv").read_text()
    arguments = ["sweep", str(write_study(tmp_path)[0]), "--seeds=2", "--vary=analysis.level=0.5,0.99"]
    app([*arguments, f"--out={out}"], standalone_mode=False)
    assert "4 of 4" in capsys.readouterr().err
    assert (out / "sweep.csv").read_text() == before
