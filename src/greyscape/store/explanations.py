"""The explanations of a fit as a tree of JSON values and arrays, and back."""

from typing import Any

from greyscape.fitting.explanations import Explanation, Explanations
from greyscape.store.parts import Tree, picked

_EACH = (
    "says",
    "condition",
    "kinds",
    "equations",
    "terms",
    "adequate",
    "rival",
    "score",
    "error",
    "parameters",
    "common",
    "scaled",
)
_ALL = ("likely", "at_noise", "amended", "initial", "derived", "correlations", "population", "unidentifiable")


def _without_paths(keys: dict[str, Any]) -> dict[str, Any]:
    """A fit is passed around, and its own study already says where the data are."""
    return keys | {"data": {key: value for key, value in keys["data"].items() if key != "file"}}


def explanations_to_tree(explanations: Explanations) -> Tree:
    listed = [picked(own, _EACH) | {"keys": _without_paths(own.keys)} for own in explanations.listed]
    return picked(explanations, _ALL) | {"listed": listed}


def explanations_from_tree(tree: Tree) -> Explanations:
    listed = [Explanation(**{key: own[key] for key in (*_EACH, "keys")}) for own in tree["listed"]]
    return Explanations(listed, **{key: tree[key] for key in _ALL})
