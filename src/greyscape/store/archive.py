"""A tree of JSON values and arrays as one file: a zip of an index, named `.npy` arrays and a checksum."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from greyscape.store.ownership import zip_with
from greyscape.study.errors import StudyError

FORMAT = 4
FIT, CHECKPOINT = "fit.json", "checkpoint.json"
"""The index of each kind of archive."""
_CHECKSUM = "sha256"

is_fit, is_checkpoint = zip_with(FIT, _CHECKSUM), zip_with(CHECKPOINT, _CHECKSUM)


def write(file: IO[bytes], tree: dict[str, Any], index: str = FIT) -> None:
    """An array, or a number that is not finite, stands in the JSON as {"$array": its name}."""
    digest = hashlib.sha256()
    with zipfile.ZipFile(file, "w") as archive:

        def add(name: str, content: bytes | memoryview) -> str:
            digest.update(content)
            archive.writestr(member := zipfile.ZipInfo(name), content)
            return member.filename

        def visit(value: Any, name: str) -> Any:
            value = value.item() if isinstance(value, np.generic) else value
            if isinstance(value, dict):
                return {key: visit(item, f"{name}/{key}") for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [visit(item, f"{name}/{place}") for place, item in enumerate(value)]
            if hasattr(value, "__array__") or (isinstance(value, float) and not np.isfinite(value)):
                np.save(buffer := io.BytesIO(), value, allow_pickle=False)
                return {"$array": add(f"{name[1:]}.npy", buffer.getvalue())}
            return value

        add(index, json.dumps({"format": FORMAT} | visit(tree, ""), indent=1).encode())
        archive.writestr(zipfile.ZipInfo(_CHECKSUM), digest.hexdigest())


def read(path: Path, index: str = FIT) -> dict[str, Any]:
    if not path.is_file():
        raise StudyError(f"{path}: there is no saved fit here. Give the folder that `greyscape run` wrote.")
    try:
        members = _members(path)
        if (version := json.loads(members[index])["format"]) <= FORMAT:
            return _tree(members, index)
    except Exception as error:  # zipfile alone fails in a dozen ways on damaged bytes
        raise damaged(path, error) from error
    raise StudyError(
        f"{path}: this fit is in format {version}, and this greyscape reads formats up to {FORMAT}.\n"
        "Upgrade greyscape to open it."
    )


def damaged(path: Path, cause: Exception) -> StudyError:
    reason = f"it lacks {cause}" if isinstance(cause, KeyError) else str(cause).partition("\n")[0]
    return StudyError(
        f"{path}: this is not a saved fit, or it is damaged ({reason[:200]}).\n"
        "Restore the file from a copy, or remove it and run the study again."
    )


def _members(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        # Members are not compressed, so reading a file never takes much more memory than its size.
        if sum(member.file_size for member in archive.infolist()) > path.stat().st_size:
            raise ValueError("it unpacks to more than its own size")
        return {name: archive.read(name) for name in archive.namelist()}


def _tree(members: dict[str, bytes], index: str) -> dict[str, Any]:
    expected, digest = members.pop(_CHECKSUM).decode(), hashlib.sha256()
    for content in members.values():
        digest.update(content)
    if digest.hexdigest() != expected:
        raise ValueError("its checksum does not match")

    def resolve(value: dict[str, Any]) -> Any:
        if value.keys() != {"$array"}:
            return value
        return np.load(io.BytesIO(members.pop(value["$array"])), allow_pickle=False)[()]

    return json.loads(members.pop(index), object_hook=resolve)
