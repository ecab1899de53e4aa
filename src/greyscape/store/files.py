"""Writing files so that a kill or a full disk leaves the earlier ones whole."""

from __future__ import annotations

import contextlib
import os
import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

Content = bytes | str | Callable[[IO[bytes]], object]

_DRAFT = ".greyscape-draft"
_ABANDONED = 3600
"""Seconds after which a draft is taken to be that of a process that was killed."""


def write_together(contents: Mapping[Path, Content]) -> None:
    """Write every file under a new name, and move them into place only once all are on disk."""
    drafts = {path: path.with_name(f".{secrets.token_hex(8)}{_DRAFT}") for path in contents}
    for folder in {path.parent for path in contents}:
        _remove_abandoned(folder)
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafts[path].open("xb") as file:
                if callable(content):
                    content(file)
                else:
                    file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def write_atomically(path: str | os.PathLike[str], content: Content) -> None:
    write_together({Path(path): content})


def _remove_abandoned(folder: Path) -> None:
    for draft in folder.glob(f".*{_DRAFT}"):
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED:
                draft.unlink()
