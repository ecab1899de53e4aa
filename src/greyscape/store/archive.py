"""A tree of JSON values and arrays as one file: a zip of `fit.json`, named `.npy` arrays and a checksum."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from greyscape.study import limits
from greyscape.study.errors import StudyError

FORMAT = 1
_INDEX, _CHECKSUM = "fit.json", "sha256"


def write(file: IO[bytes], tree: dict[str, Any]) -> None:
    """An array, or a number that is not finite, stands in the JSON as {"$array": its name}."""
    digest = hashlib.sha256()
    with zipfile.ZipFile(file, "w") as archive:

        def add(name: str, content: bytes | memoryview) -> None:
            digest.update(content)
            archive.writestr(zipfile.ZipInfo(name), content)

        def visit(value: Any, name: str) -> Any:
            value = value.item() if isinstance(value, np.generic) else value
            if isinstance(value, dict):
                return {key: visit(item, f"{name}/{key}") for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [visit(item, f"{name}/{index}") for index, item in enumerate(value)]
            if isinstance(value, np.ndarray) or (isinstance(value, float) and not np.isfinite(value)):
                np.save(buffer := io.BytesIO(), value, allow_pickle=False)
                add(f"{name[1:]}.npy", buffer.getbuffer())
                return {"$array": f"{name[1:]}.npy"}
            return value

        add(_INDEX, json.dumps({"format": FORMAT} | visit(tree, ""), indent=1).encode())
        archive.writestr(zipfile.ZipInfo(_CHECKSUM), digest.hexdigest())


def is_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {_INDEX, _CHECKSUM} <= set(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def damaged(path: Path, cause: object) -> StudyError:
    return StudyError(
        f"{path}: this is not a saved fit, or it is damaged ({str(cause)[:200]}).\n"
        "Restore the file from a copy, or run the study again."
    )


def _members(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > 2 * limits.ARRAY_BYTES:
            raise ValueError("it unpacks to more than any fit holds")
        return {name: archive.read(name) for name in archive.namelist()}


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise StudyError(f"{path}: there is no saved fit here. Give the folder that `greyscape run` wrote.")
    try:
        members = _members(path)
        newer = (version := json.loads(members[_INDEX])["format"]) > FORMAT
        if not newer:
            expected, digest = members.pop(_CHECKSUM).decode(), hashlib.sha256()
            for content in members.values():
                digest.update(content)
            if digest.hexdigest() != expected:
                raise ValueError("its checksum does not match")

            def resolve(value: dict[str, Any]) -> Any:
                if value.keys() != {"$array"}:
                    return value
                return np.load(io.BytesIO(members.pop(value["$array"])), allow_pickle=False)[()]

            return json.loads(members.pop(_INDEX), object_hook=resolve)
    except Exception as error:  # zipfile alone fails in a dozen ways on damaged bytes
        raise damaged(path, error) from error
    raise StudyError(
        f"{path}: this fit is in format {version}, and this greyscape reads formats up to {FORMAT}.\n"
        "Upgrade greyscape to open it."
    )
