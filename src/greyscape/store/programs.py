"""The cache of compiled programs on disk. JAX reads and writes it, and this keeps it sound and small.

JAX never rewrites an entry that exists, so one cut short by a kill would be compiled anew for ever. Its own
limit on the size is of no use here: under it, one entry that was written without a limit stops every write.
"""

import atexit
import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

MOST_BYTES = 200_000_000
"""Room for some hundreds of small studies, and few enough files to look through at each start."""
_ENTRIES = "jit_*-cache"
"""As JAX names them. Other files in the folder are left alone."""
_CHECKED = ".greyscape-checked"
"""Entries that last changed before this file's time are known to be whole."""
_CLOCK_STEP = 2.0
"""Seconds: the coarsest step of a file system's times, that of FAT."""


def keep_programs(folder: Path) -> None:
    """Keep compiled programs on disk for later processes. This is a setting of the whole process."""
    trim(folder)
    remove_damaged(folder)
    atexit.register(trim, folder)
    if jax.config.jax_compilation_cache_dir != str(folder):  # type: ignore[attr-defined]
        compilation_cache.reset_cache()
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def _entries(folder: Path) -> dict[Path, os.stat_result]:
    found = {}
    for path in folder.glob(_ENTRIES):
        with contextlib.suppress(OSError):  # Another process may be removing it.
            found[path] = path.stat()
    return found


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def trim(folder: Path, most_bytes: int = MOST_BYTES) -> None:
    """Keep the most recently used entries that fit."""
    entries, total = _entries(folder), 0
    for path, status in sorted(entries.items(), key=lambda item: -max(item[1].st_atime, item[1].st_mtime)):
        total += status.st_size
        if total > most_bytes:
            _remove(path)


def remove_damaged(folder: Path) -> None:
    """JAX writes a removed entry again when it next needs it. Only those that have changed are read."""
    try:  # JAX picks the codec by what is installed, and has no public way to read an entry.
        from jax._src.compilation_cache import decompress_executable
    except ImportError:
        return
    began, marker = time.time() - _CLOCK_STEP, folder / _CHECKED
    checked = marker.stat().st_mtime if marker.exists() else 0.0
    for path, status in _entries(folder).items():
        if max(status.st_mtime, status.st_ctime) >= checked and not _is_whole(path, decompress_executable):
            _remove(path)
    with contextlib.suppress(OSError):
        marker.touch()
        os.utime(marker, (began, began))


def _is_whole(path: Path, decompress: Callable[[bytes], bytes]) -> bool:
    try:
        return bool(decompress(path.read_bytes()))
    except Exception:  # Each codec has errors of its own.
        return False
