"""A study's keys, written out as TOML."""

import json
import re
from pathlib import PurePath
from typing import Any

from greyscape.study.schema import Spec

_NOT_LITERAL = re.compile(r"'''|[\x00-\x08\x0b-\x1f\x7f]")
"""What TOML's text of several lines cannot hold without escapes."""


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items() if v is not None) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str) and "\n" in value and not _NOT_LITERAL.search(value):
        return f"'''\n{value}'''"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def study_text(spec: Spec) -> str:
    """Without the defaults. A report is passed around, so an absolute path keeps only its last part."""
    keys = spec.model_dump(mode="json", exclude_defaults=True)
    if paths := keys.get("data", {}).get("file"):
        keys["data"]["file"] = [PurePath(p).name if PurePath(p).is_absolute() else p for p in paths]
    return toml_text(keys)


def toml_text(keys: dict[str, Any]) -> str:
    lines = [f"{key} = {_value(value)}" for key, value in keys.items() if not isinstance(value, dict | list)]
    tables = [(f"[{name}]", own) for name, own in keys.items() if isinstance(own, dict) and own]
    tables += [(f"[[{name}]]", own) for name, each in keys.items() if isinstance(each, list) for own in each]
    for header, table in tables:
        lines += ["", header, *(f"{_key(k)} = {_value(v)}" for k, v in table.items() if v is not None)]
    return "\n".join(lines)
