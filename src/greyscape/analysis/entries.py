"""The entries under `parameters` in the results."""

from typing import Any


def judged(results: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Those with a verdict. A group's own value in a population has none."""
    return {key: entry for key, entry in results["parameters"].items() if "verdict" in entry}


def own_values(results: dict[str, Any], name: str) -> dict[str, dict[str, Any]]:
    """Of a parameter that varies, by label."""
    start = f"{name}["
    return {key[len(start) : -1]: own for key, own in results["parameters"].items() if key.startswith(start)}
