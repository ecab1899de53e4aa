"""The studies that a run writes into `explanations/`, which are there to be read, run and edited.

The first line of each holds a checksum of its name and its text. A file that no longer matches is the user's.
"""

import contextlib
import glob
import hashlib
import itertools
import os
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from greyscape.report.study_text import toml_text
from greyscape.store.studies import relative
from greyscape.study import limits
from greyscape.study.keys import plain
from greyscape.study.study import Study

_IN_MEMORY = (
    "# The data were given in Python. Run it with gs.Study.read(path).replace(data=frame),\n"
    '# or save the data and add file = "..." under [data].\n'
)


def _signed(name: str, text: bytes) -> bytes:
    checksum = hashlib.sha256(os.fsencode(name) + text).hexdigest()[:16]
    return (
        f"# Written by greyscape ({checksum}). The next run replaces it, unless you edit it.\n".encode()
        + text
    )


def is_untouched(path: Path) -> bool:
    """Whether greyscape wrote this file, under this name, as it is now."""
    with contextlib.suppress(OSError):
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= limits.STUDY_BYTES:
            content = path.read_bytes()
            return content == _signed(path.name, content.partition(b"\n")[2])
    return False


def _seen_from(folder: Path, pattern: str, home: Path) -> str:
    """A path or a glob that is relative to `home`, as one relative to `folder`."""
    path = Path(pattern.replace("\\", "/")).expanduser()
    if (home / path).is_file():
        return str(PurePosixPath(relative((home / path).parent, folder), path.name))
    fixed = list(itertools.takewhile(lambda part: glob.escape(part) == part, path.parts[:-1]))
    base = glob.escape(relative(home.joinpath(*fixed), folder))
    return str(PurePosixPath(base, *path.parts[len(fixed) :]))


def study_file(study: Study, source: Study, path: Path) -> bytes:
    """The content of a file at `path` that runs `study` on the data of `source`."""
    files = [_seen_from(path.parent, pattern, source.folder) for pattern in source.spec.data.file]
    text = _IN_MEMORY * (not files) + toml_text(plain(study.replace(file=files).spec)) + "\n"
    return _signed(path.name, text.encode(errors="replace"))


def replaceable(folder: Path, running: Study) -> set[Path]:
    """An earlier run's files, but never the study that is being run."""
    kept = (running.folder / running.origin).resolve()
    return {path for path in folder.glob("*.toml") if is_untouched(path) and path.resolve() != kept}


def place_for(number: int, folder: Path, earlier: Collection[Path]) -> Path:
    """`1.toml`; or if that is the user's, `1-2.toml`, and so on."""
    names = itertools.chain([f"{number}.toml"], (f"{number}-{k}.toml" for k in itertools.count(2)))
    return next(path for name in names if (path := folder / name) in earlier or not os.path.lexists(path))


def remove(stale: Collection[Path]) -> None:
    """And their folder, if nothing else is in it. A file that is in use stays until the next run."""
    for path in stale:
        with contextlib.suppress(OSError):
            path.unlink()
            path.parent.rmdir()
