"""Writing files so that a kill, a full disk or a file in use leaves the earlier ones whole."""

import contextlib
import os
import secrets
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

Content = bytes | str | Callable[[IO[bytes]], object]

_DRAFT = ".greyscape-draft"
_ABANDONED = 3600
"""Seconds after which a draft is taken to be that of a process that was killed."""


def write_together(contents: Mapping[Path, Content]) -> None:
    """Replace all of these files or none. An `OSError` has a note that says what became of them.

    Each is written under a new name, and moved into place only once all are on disk. If a move fails, as
    it does on Windows for a file that is open, the earlier moves are undone.
    """
    drafts, spares = ({path: _draft_beside(path) for path in contents} for _ in range(2))
    for folder in {path.parent for path in contents}:
        _remove_abandoned(folder)
    begun: list[Path] = []
    try:
        for path, content in contents.items():
            _write(drafts[path], content)
            if len(contents) > 1 and os.path.lexists(path):
                _duplicate(path, spares[path])
        for path, draft in drafts.items():
            begun.append(path)
            draft.replace(path)
    except BaseException as error:
        moved = [own for own in begun if not drafts[own].exists()] if len(contents) > 1 else []
        stuck = [own for own in moved if not _restore(own, spares[own])]
        if not isinstance(error, OSError):
            raise
        failure = OSError(error.errno, error.strerror or str(error), str(path))
        if begun and isinstance(error, PermissionError):
            failure.add_note("If it is open in another program, close it and try again.")
        failure.add_note(_outcome(stuck))
        raise failure from error
    finally:
        for draft in (*drafts.values(), *spares.values()):
            with contextlib.suppress(OSError):
                draft.unlink()


def write_atomically(path: str | os.PathLike[str], content: Content) -> None:
    write_together({Path(path): content})


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(8)}{_DRAFT}")


def _write(path: Path, content: Content) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        if callable(content):
            content(file)
        else:
            file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def _duplicate(path: Path, spare: Path) -> None:
    """A second name costs no space, but not every file system has hard links."""
    try:
        os.link(path, spare, follow_symlinks=False)
    except OSError, NotImplementedError:
        shutil.copy2(path, spare, follow_symlinks=False)


def _restore(path: Path, spare: Path) -> bool:
    """Put back what was at `path`, which without a spare is nothing. False if that fails."""
    try:
        if os.path.lexists(spare):
            spare.replace(path)
        else:
            path.unlink()
    except OSError:
        return False
    return True


def _outcome(stuck: list[Path]) -> str:
    if not stuck:
        return "Earlier results are unchanged."
    names = ", ".join(path.name for path in stuck)
    return f"Only some files are new, and could not be put back: {names}. Run the study again."


def _remove_abandoned(folder: Path) -> None:
    for draft in folder.glob(f".*{_DRAFT}"):
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED:
                draft.unlink()
