"""Saved fits of format 3, as those of format 4, which adds readouts, codes, reactions and the waterfall."""

from typing import Any

import numpy as np

from greyscape.study.statements import read_statements


def converted(tree: dict[str, Any]) -> dict[str, Any]:
    """The start of a state that a net owns was estimated, and so it stays."""
    keys = tree["study"]["keys"]
    if equations := keys.get("equations"):
        owned = read_statements(equations, keys["parameters"], "the saved study").owned
        starts = {key: ["-inf", "inf"] for key in owned if key not in dict(tree["study"]["links"])}
        keys = keys | {"initial": starts | keys.get("initial", {})}
    parts = {key: part | {"auxiliary": None} for key, part in tree["parts"].items()}
    fit = tree["fit"] | {"waterfall": np.zeros(0), "reactions": []}
    plan = (tree["plan"] or {}) | {"predicted_share": 1.0}  # Its predictions stay as they were.
    return tree | {
        "plan": plan,
        "parts": parts,
        "fit": fit,
        "study": tree["study"] | {"keys": keys, "suspects": []},
    }
