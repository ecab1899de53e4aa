"""Telling greyscape's own files from other people's, which it never replaces."""

import json
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from greyscape.store import format1
from greyscape.study.errors import StudyError

Recogniser = Callable[[Path], object]


def results_in(path: Path) -> dict[str, Any] | None:
    """A results.json in the present format, or None if the file is absent, damaged or something else."""
    try:
        results = json.loads(path.read_bytes())
        if not (results["run"]["versions"]["greyscape"] and isinstance(results["parameters"], dict)):
            return None
        return format1.converted_results(results) if results["format"] == 1 else results
    except OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return None


def text_with(mark: str) -> Recogniser:
    def recognise(path: Path) -> bool:
        with path.open("rb") as file:
            return mark.encode() in file.read(4096)

    return recognise


def table_with(*columns: str) -> Recogniser:
    def recognise(path: Path) -> bool:
        with path.open(encoding="utf-8", errors="replace") as file:
            return set(columns) <= {name.rstrip("_") for name in file.readline(100_000).strip().split(",")}

    return recognise


def zip_with(*members: str) -> Recogniser:
    def recognise(path: Path) -> bool:
        try:
            with zipfile.ZipFile(path) as archive:
                return set(members) <= set(archive.namelist())
        except zipfile.BadZipFile, NotImplementedError, ValueError:
            return False

    return recognise


is_page = text_with('<meta name="generator" content="greyscape')


def claim_folder(path: Path) -> None:
    """Refuse a folder that can neither be written to nor made."""
    folder = next(own for own in (path.absolute(), *path.absolute().parents) if os.path.lexists(own))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise StudyError(f"{folder} is not a folder that can be written to. Choose another place.")


def claim(files: Mapping[Path, Recogniser]) -> None:
    """Refuse, before any work is done, to write where that would fail or replace someone else's file."""
    for path, is_own in files.items():
        claim_folder(path.absolute().parent)
        if os.path.lexists(path) and not (path.is_file() and (not path.stat().st_size or is_own(path))):
            raise StudyError(
                f"{path} is in the way: greyscape did not write it, or it is damaged.\n"
                "Move it away, or choose another place."
            )
