"""From a file's text, Python values and overrides to a `Spec`."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import charset_normalizer
from pydantic import BaseModel, ValidationError

from greyscape.study import limits
from greyscape.study.errors import StudyError, guess, quoted
from greyscape.study.schema import Spec

_EXPECTED = {
    "float_type": "a number, with no quotes",
    "finite_number": "a finite number",
    "int_type": "a whole number, with no quotes",
    "string_type": "text in quotes",
    "bool_type": "true or false",
    "dict_type": "a table, such as { name = ... }",
    "model_type": "a table, such as { key = ... }",
}
_TEXT_KEYS = ("title", "equations", "data.file", "data.sheet", "data.where", "analysis.estimate_with")


def decode(raw: bytes, place: str) -> str:
    """The text of a file, with every kind of line end as a newline."""
    matches = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"])
    # A short text with Greek letters scores better as Windows-1252, but is never valid UTF-8 by chance.
    found = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if found is None:
        raise StudyError(f"{place}: this is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return re.sub("\r+\n?", "\n", str(found).removeprefix("\ufeff"))


def read_keys(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(limits.STUDY_BYTES + 1)
    except (OSError, ValueError) as error:
        near = guess(path.name, [other.name for other in path.parent.glob("*.toml")])
        reason = getattr(error, "strerror", error)
        raise StudyError(f"{path}: cannot read the study ({reason}).{near} Give a .toml file.") from None
    if len(raw) > limits.STUDY_BYTES:
        raise StudyError(f"{path.name}: a study is at most {limits.STUDY_BYTES:,} bytes. Give a .toml file.")
    text = decode(raw, path.name)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise StudyError(
            f"{path.name}: this is not valid TOML: {error}.\nUse straight quotes and plain spaces, 0.5 "
            'and not .5 or 0,5, forward slashes in a path, and quotes round a key such as "β".'
        ) from None


def override(text: str) -> tuple[str, Any]:
    """The key and value of "fit.adapt=learned". A value that is not TOML is text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise StudyError(f"{quoted(text)} sets nothing. Write KEY=VALUE, such as fit.adapt=learned.")
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
    except ValueError, RecursionError:
        return key, value
    return key, value if key in _TEXT_KEYS and not isinstance(parsed, str | list) else parsed


def put(keys: dict[str, Any], path: str, value: Any) -> None:
    """Set a dotted key. None removes it."""
    *tables, last = [part.strip().strip("\"'") for part in path.split(".")]
    for table in tables:
        inner = keys.get(table)
        if tables[0] == "parameters" and isinstance(inner, list):
            inner = {"range": inner}
        keys[table] = dict(inner) if isinstance(inner, dict) else {}
        keys = keys[table]
    if value is None:
        keys.pop(last, None)
    else:
        keys[last] = value
    if tables == ["data"] and last in ("time", "step") and value is not None:
        keys.pop("step" if last == "time" else "time", None)


def plain(value: Any, depth: int = 0) -> Any:
    """`value` in the types that TOML has."""
    if depth > 8:
        return None
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_defaults=True)
    if isinstance(value, Mapping):
        return {key: plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def validate(keys: Mapping[str, Any], origin: str) -> Spec:
    try:
        return Spec.model_validate(plain(keys))
    except ValidationError as failure:
        error = failure.errors()[0]
    path = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        cause = "this key is missing. Add it."
    elif error["type"] in ("too_long", "string_too_long"):
        cause = f"this is too long: the limit is {error['ctx']['max_length']:,}."
    elif error["type"] == "too_short":
        cause = "this is empty. Give a value."
    else:
        expected = _EXPECTED.get(error["type"], error["msg"].removeprefix("Input should be "))
        if path.startswith("parameters.") and path.endswith(".value"):
            path, expected = path.removesuffix(".value"), "a range such as [0.1, 2], or a known number"
        near = guess(error["input"], re.findall(r"'(\w+)'", expected))
        cause = f"{quoted(error['input'])} is not allowed here.{near} It must be {expected}."
    raise StudyError(f"{origin}{', ' if path else ''}{path}: {cause}")
