"""Saved fits of format 2, as those of format 3, which adds censoring, more noise, strides and populations."""

from typing import Any


def converted(tree: dict[str, Any]) -> dict[str, Any]:
    """Its data need no change, since a `Dataset` has no censored value unless it is told of one."""
    parts = {
        key: part
        | {
            "noise_shapes": None,
            "shakes": None,
            "effects": None,
            "segments": part["segments"] | {"stride": 1},
        }
        for key, part in tree["parts"].items()
    }
    return tree | {
        "parts": parts,
        "explanations": tree["explanations"] | {"amended": False, "population": {}},
    }
