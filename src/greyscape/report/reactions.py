"""What the screen of a study's reactions found, in words."""

from greyscape.fitting import thresholds
from greyscape.fitting.reactions import contenders
from greyscape.report import rounding
from greyscape.report.wording import Results
from greyscape.study.errors import listed

MOST_LISTED = 4


def culprits(results: Results) -> list[str]:
    """The reaction that does not fit, and then those that the data cannot tell from it."""
    ranked = results["missing"].get("reactions", ())
    if not ranked or ranked[0]["p_value"] > thresholds.DETECTED:
        return []
    return contenders(ranked)


def finding(results: Results) -> str:
    """Empty if no reaction stands out."""
    if not (names := culprits(results)):
        return ""
    unseen = [own["name"] for own in results["missing"]["reactions"] if not own["tested"]]
    if not names[1:] + unseen:
        return f"Of the reactions, {names[0]} is the one that does not fit."
    said = f"Of the reactions, a change in {names[0]} would help most."
    said += f" One in {listed(names[1:], MOST_LISTED)} would do about as well." * bool(names[1:])
    blind = f" The fault may also be in {listed(unseen, MOST_LISTED)}, which these data cannot test."
    return said + blind * bool(unseen)


def rows(results: Results) -> list[list[str]]:
    """A table with its header; empty if there was no screen."""
    found = [
        [own["name"], f"{max(own['gain'], 0) / 2:.1f}", rounding.p_value(own["p_value"])]
        for own in results["missing"].get("reactions", ())[:MOST_LISTED]
    ]
    return [["reaction", "log-likelihood gained by a free law", ""], *found] * bool(found)
