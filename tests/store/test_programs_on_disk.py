"""The compile cache stays small, and mends itself."""

import os
import subprocess
import sys

import pytest

from greyscape.store import programs

COMPILE = """
import jax
from greyscape.api.numerics import computing
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
with computing():
    assert jax.jit(lambda x: 2 * x)(1.5).item() == 3
print(events.count("/jax/compilation_cache/cache_hits"))
"""


def hits(folder):
    variables = os.environ | {"GREYSCAPE_CACHE": str(folder)}
    return int(
        subprocess.check_output([sys.executable, "-W", "error::UserWarning", "-c", COMPILE], env=variables)
    )


@pytest.mark.quick
def test_a_truncated_entry_is_written_again(tmp_path):
    assert hits(tmp_path) == 0
    (entry,) = tmp_path.glob("*-cache")
    programs.remove_damaged(tmp_path)
    entry.write_bytes(entry.read_bytes()[:-20])
    with (tmp_path / "jit_old-0-cache").open("wb") as file:
        file.truncate(programs.MOST_BYTES + 1)
    assert (hits(tmp_path), hits(tmp_path)) == (0, 1)
    assert list(tmp_path.glob("*-cache")) == [entry]


def test_the_least_recently_used_go_first_and_other_files_stay(tmp_path):
    times = {
        "jit_read-0-cache": (9, 1),
        "jit_stale-0-cache": (2, 2),
        "jit_new-0-cache": (0, 8),
        "my-cache": (0, 0),
    }
    for name, (read, written) in times.items():
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (read, written))
    programs.trim(tmp_path, 250)
    assert {path.name for path in tmp_path.iterdir()} == times.keys() - {"jit_stale-0-cache"}
    programs.remove_damaged(tmp_path)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["my-cache"]
