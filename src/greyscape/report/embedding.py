"""The data inside a page: written so that nothing in them is markup, and read back by a later report."""

import hashlib
import json
import re
from collections import Counter
from typing import Any

from greyscape.analysis.entries import judged
from greyscape.report.wording import Results

LAYOUT = 1
"""Raise it when the exhibits change their form, so that those of earlier pages are computed anew."""
_ELEMENT = re.compile(r'<script id="data" type="application/json" data-digest="(\w+)">([^<]*)</script>')


def _nested(value: Any) -> bool:
    """Whether it can hold other lists or dicts. Long lists are of one kind throughout."""
    return isinstance(value, dict) or any(isinstance(item, list | dict) for item in value[:8])


def pack(tree: dict[str, Any]) -> str:
    """JSON in which a list or dict that recurs is written once, and `{"$": k}` stands for it."""
    uses: Counter[int] = Counter()
    places: dict[int, int] = {}
    shared: list[Any] = []

    def count(value: Any) -> None:
        if isinstance(value, list | dict):
            uses[id(value)] += 1
            if uses[id(value)] == 1 and _nested(value):
                for item in value.values() if isinstance(value, dict) else value:
                    count(item)

    def written(value: Any) -> Any:
        if not isinstance(value, list | dict):
            return value
        if id(value) not in places:
            if isinstance(value, dict):
                own: Any = {key: written(item) for key, item in value.items()}
            else:
                own = list(map(written, value)) if _nested(value) else value
            if uses[id(value)] == 1:
                return own
            places[id(value)] = len(shared)
            shared.append(own)
        return {"$": places[id(value)]}

    count(tree)
    text = json.dumps([written(tree), shared], separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")


def unpack(text: str) -> Any:
    tree, shared = json.loads(text)

    def read(value: Any) -> Any:
        if isinstance(value, dict):
            return (
                shared[value["$"]]
                if list(value) == ["$"]
                else {key: read(item) for key, item in value.items()}
            )
        return list(map(read, value)) if isinstance(value, list) and _nested(value) else value

    for k, item in enumerate(shared):
        shared[k] = read(item)
    return read(tree)


def digest(results: Results, text: str) -> str:
    """Ties the data to one fit and one version, and shows whether they were changed."""
    estimates = [(e["estimate"], e["theory_only"]["estimate"]) for e in judged(results).values()]
    implied = ("plan", "belief")  # They follow from the rest.
    run = {key: value for key, value in results["run"].items() if key not in implied}
    identity = json.dumps([LAYOUT, run, results["equations"], estimates], sort_keys=True)
    return hashlib.sha256((identity + text).encode()).hexdigest()


def exhibits_in(page: str, results: Results) -> dict[str, Any]:
    """Those of an earlier page of the same fit. Any other page has none."""
    found = _ELEMENT.search(page)
    return unpack(found[2])["exhibits"] if found and found[1] == digest(results, found[2]) else {}
