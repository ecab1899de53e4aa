"""A parameter's verdict, with what to do next in plain words."""

from typing import NamedTuple

from greyscape.analysis.advice import DESIGN

TRUSTED = ("stable", "explained")
"""The verdicts of a parameter that can be used."""


class Evidence(NamedTuple):
    """All that one verdict is drawn from."""

    failed: tuple[str, ...]
    """The checks that the fit failed."""
    unidentifiable: str | None
    at_bound: bool
    detected: bool
    undescribed: str | None
    """If no fitted model describes the data, the sentence that says so."""
    allowance_alone: float
    """How far from the estimate `allowed` would reach with no noise."""
    reach: float
    """How far from the estimate `allowed` reaches; NaN if it has no estimate or no interval."""
    tolerance: float
    negligible: bool
    rests_on: str
    advice: str
    """What to do if it depends on what is missing."""
    likely_reach: float
    """How far from the estimate `likely` reaches; NaN if no explanation is adequate."""
    condition: str | None
    """That of the best explanation."""
    disagreement: str | None
    """If rivals differ by more than the tolerance: their values, and what would tell them apart."""


_REMEDIES = {
    "optimiser": "the optimiser did not settle. Narrow the ranges, or try another --seed",
    "search": "the search is not sure of the best fit. Narrow the ranges, or give each parameter a `guess`",
    "solver": "the solver's answer changed as its steps shrank. Look for a jump or a blow-up",
    "steady_state": "the doses that lead up to an SS record do not reach a steady state. Raise "
    "`steady_doses` under [data]",
    "adaptation": 'the network did not adapt across the ranges. Narrow them, or set adapt = "refit"',
    "hybrid": "it is the theory's alone. The hybrid failed, so nothing says what a missing term does to "
    "it. Write nets where you suspect the theory, or set nets = false under [fit] if you trust it",
}


def judge(evidence: Evidence) -> tuple[str, str]:
    """The first verdict that applies, and the next step."""
    lead = f"{evidence.undescribed} " if evidence.undescribed else ""
    if evidence.failed:
        return "unreliable", f"{lead}Do not use this number: {_REMEDIES[evidence.failed[0]]}."
    if evidence.unidentifiable:
        return "not_identifiable", (
            f"{lead}These data cannot tell it, whatever is missing: {evidence.unidentifiable}. "
            f"Fix a parameter that you know, narrow a range, or measure more of the states. {DESIGN}"
        )
    if evidence.at_bound:
        return "at_bound", (
            f"{lead}The estimate is at the edge of its range. Widen the range, or look for what is missing."
        )
    use = "You can use it."
    if evidence.negligible:
        use = (
            f"It is negligible: zero is within its tolerance, ±{evidence.tolerance:.2g}, so its own "
            "digits may mean nothing. To ask for them, set a smaller `tolerance`."
        )
    wide = not evidence.reach <= evidence.tolerance
    if wide and evidence.likely_reach <= evidence.tolerance:
        return "explained", f"{use} This holds if {evidence.condition}."
    if evidence.disagreement:
        return "depends_on_missing", evidence.disagreement
    if (evidence.detected and evidence.allowance_alone > evidence.tolerance) or (wide and lead):
        return "depends_on_missing", lead + evidence.advice
    if wide:
        return "too_little_data", (
            "These data cannot pin it down while something may be missing. Measure more, over a wider range "
            f"of conditions, or say more of what may be missing. {DESIGN}"
        )
    if evidence.negligible:
        return "stable", f"{use} This holds provided that {evidence.rests_on}."
    return "stable", f"You can use it, provided that {evidence.rests_on}."
