"""Wall time and peak memory of whole processes.

A child's peak memory starts from its parent's. So the benchmarks that use this module import nothing
large, and leave even the making of their data to a child.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

GREYSCAPE = Path(sysconfig.get_path("scripts")) / "greyscape"
_ROOT = Path(__file__).parent.parent


class Process(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    @property
    def result(self):
        return json.loads(self.output)


def megabytes(usage):
    return round(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def module(name, *arguments):
    return [sys.executable, "-m", f"benchmarks.{name}", *arguments]


def measure(command, cache=None, limit=None):
    """Run a command, with greyscape's compile cache in the folder `cache`, for at most `limit` seconds."""
    environment = os.environ | ({"GREYSCAPE_CACHE": str(cache)} if cache else {})
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=errors, env=environment, cwd=_ROOT)
        watchdog = threading.Timer(limit, child.kill)
        watchdog.daemon = True
        watchdog.start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = perf_counter() - start
        watchdog.cancel()
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            raise RuntimeError(f"status {child.returncode} after {seconds:.0f} s: {errors.read()[-400:]}")
        return Process(seconds, megabytes(usage), output.read())


def cold_and_warm(command, limit=None):
    """Run `command(scratch)` with an empty compile cache, then again with the cache that it left.

    Each run gets an empty scratch folder, so that neither can resume from the other's output.
    """
    with tempfile.TemporaryDirectory() as temporary:
        cache, *scratch = (Path(tempfile.mkdtemp(dir=temporary)) for _ in range(3))
        return [measure(command(folder), cache, limit) for folder in scratch]
