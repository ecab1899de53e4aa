"""A parameter's verdict, with what to do next in plain words."""

from __future__ import annotations

from typing import NamedTuple


class Evidence(NamedTuple):
    """All that one verdict is drawn from."""

    failed: tuple[str, ...]
    """The checks that the fit failed."""
    unidentifiable: str | None
    at_bound: bool
    detected: bool
    allowance_alone: float
    """How far from the estimate the allowance alone reaches."""
    reach: float
    """How far from the estimate `allowed` reaches; NaN if it has no estimate or no interval."""
    tolerance: float
    rests_on: str
    advice: str
    """What to do if it depends on what is missing."""


_REMEDIES = {
    "optimiser": "the optimiser did not settle. Narrow the ranges, or try another --seed",
    "solver": "the solver's answer changed as its steps shrank. Look for a jump or a blow-up",
    "adaptation": 'the network did not adapt across the ranges. Narrow them, or set adapt = "refit"',
}


def judge(evidence: Evidence) -> tuple[str, str]:
    """The first verdict that applies, and the next step."""
    if evidence.failed:
        return "unreliable", f"Do not use this number: {_REMEDIES[evidence.failed[0]]}."
    if evidence.unidentifiable:
        return "not_identifiable", (
            f"Even the theory alone cannot tell: {evidence.unidentifiable}. "
            "Fix a parameter that you know, narrow a range, or measure more of the states."
        )
    if evidence.at_bound:
        return (
            "at_bound",
            "The estimate is at the edge of its range. Widen the range, or look for what is missing.",
        )
    if evidence.detected and evidence.allowance_alone > evidence.tolerance:
        return "depends_on_missing", evidence.advice
    if not evidence.reach <= evidence.tolerance:
        return "too_little_data", (
            "These data cannot pin it down while something may be missing. Measure more, over a wider range "
            "of conditions, or list what the net may see."
        )
    return "stable", f"You can use it, provided that {evidence.rests_on}."
