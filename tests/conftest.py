import os
import signal
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))  # The simulated systems of `benchmarks/` serve as oracles here too.
# A shell's background job ignores Ctrl-C, and so would the commands that the tests must interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("GREYSCAPE_DATA")
    if not folder:
        reason = "set GREYSCAPE_DATA to the folder of public data sets (see docs/contributing.md)"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def reference_study(public_data):
    """A study of `tests/studies`, whose files are named relative to the public data."""
    from greyscape.study.study import Study

    def read(name, *overrides):
        path = ROOT / "tests" / "studies" / f"{name}.toml"
        file = public_data / Study.read(path).spec.data.file[0]
        return Study.read(path, [f"data.file={file}", *overrides])

    return read
