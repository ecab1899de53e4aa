"""Local processes that die, and that are left behind."""

import os
import signal
from functools import partial

import pytest

from greyscape.workers import on_processes, usable_cores

DIE_ONCE = "import os, pathlib\nif not (mark := pathlib.Path({!r})).exists(): mark.touch(); os._exit(9)"


def test_a_job_whose_process_dies_is_tried_again_and_harms_no_other(tmp_path):
    unlucky = f"exec({DIE_ONCE.format(str(tmp_path / 'mark'))!r}) or 'done'"
    calls = {"fatal": partial(os._exit, 9), "unlucky": partial(eval, unlucky)}
    calls |= {n: partial(pow, n, 2) for n in range(3)}
    assert dict(on_processes(calls, 2)) == {"fatal": None, "unlucky": "done", 0: 0, 1: 1, 2: 4}


@pytest.mark.skipif(not hasattr(signal, "pause"), reason="needs a job that never ends")
def test_an_error_does_not_wait_for_the_other_jobs():
    with pytest.raises(ZeroDivisionError):
        dict(on_processes({"endless": signal.pause, "wrong": partial(divmod, 1, 0)}, 2))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_only_the_cores_that_may_be_used_are_counted():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, cores)
