"""Saved fits of format 3, as those of format 4, which adds readouts, codes and states that a net owns."""

from typing import Any

from greyscape.study.statements import read_statements


def converted(tree: dict[str, Any]) -> dict[str, Any]:
    """The start of a state that a net owns was estimated, and so it stays."""
    keys = tree["study"]["keys"]
    if equations := keys.get("equations"):
        owned = read_statements(equations, keys["parameters"], "the saved study").owned
        starts = {key: ["-inf", "inf"] for key in owned if key not in dict(tree["study"]["links"])}
        keys = keys | {"initial": starts | keys.get("initial", {})}
    parts = {key: part | {"auxiliary": None} for key, part in tree["parts"].items()}
    return tree | {"parts": parts, "study": tree["study"] | {"keys": keys}}
