"""The study inside a saved fit, and the check that one given in Python is the same."""

import os
from pathlib import Path
from typing import Any

from greyscape.study.errors import StudyError
from greyscape.study.keys import plain
from greyscape.study.study import Study

_CODE = {"callables": "Python functions", "network": "a network of your own"}


def relative(path: Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
    except ValueError:  # They are on different drives.
        return path.as_posix()


def _keys(study: Study) -> dict[str, Any]:
    """All that decides a fit, which the place of the data does not."""
    keys = study.spec.model_dump(mode="json", exclude={"title": True, "data": {"file"}})
    return keys | {key: getattr(study, key) is not None for key in _CODE}


def study_to_tree(study: Study, path: Path) -> dict[str, Any]:
    """`path` is where it will be saved. The way from there to the data is kept, for `confirm`."""
    keys, files = plain(study.spec), [Path(file) for file in study.spec.data.file]
    folder = path.parent if all(file.is_absolute() for file in files) else study.folder
    if any(file.is_absolute() for file in files):
        keys["data"]["file"] = [relative(folder / file, folder) for file in files]
    return {
        "keys": keys,
        "origin": study.origin,
        "folder": relative(folder, path.parent),
        "python": [key for key in _CODE if getattr(study, key) is not None],
    }


def study_from_tree(tree: dict[str, Any], path: Path, given: Study | None) -> Study:
    if given is None:
        if tree["python"]:
            raise StudyError(
                f"{path}: this fit was made with {' and '.join(_CODE[key] for key in tree['python'])}, and "
                "no file holds code.\nOpen it in Python, with the same study: gs.load(path, study=study)."
            )
        study = Study(**tree["keys"])
        study.origin, study.folder = tree["origin"], path.parent.resolve() / tree["folder"]
        return study
    for key in _CODE:
        if (key in tree["python"]) != (getattr(given, key) is not None):
            raise other_study(path, f"only one of the two has {_CODE[key]}")
    saved = _keys(given.replace(**dict.fromkeys(plain(given.spec)) | tree["keys"]))
    for key, value in _keys(given).items():
        if value != saved[key]:
            raise other_study(path, f"they differ in `{key}`")
    return given


def other_study(path: Path, cause: str) -> StudyError:
    return StudyError(
        f"{path}: the study given is not the one that was fitted: {cause}.\n"
        "Give the study as it was, or fit the new one."
    )
