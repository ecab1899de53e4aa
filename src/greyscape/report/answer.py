"""The answer that leads the terminal, the page and a notebook: the values, their condition, and the
rivals."""

from typing import Any, NamedTuple

from greyscape.analysis.entries import judged
from greyscape.report import reactions, rounding, wording
from greyscape.report.wording import Family, Results
from greyscape.study.errors import listed

MOST_VALUES = 6
"""Parameters in one sentence, after which the rest are counted."""


class Answer(NamedTuple):
    lead: str
    caveat: str
    """What it leaves open; empty if nothing."""
    step: str


class Row(NamedTuple):
    """One explanation, as it is listed."""

    number: int
    says: str
    values: str
    score: str
    study: str | None


def _value(family: Family) -> str:
    entry, unit = family.first, f" {family.first['unit']}" * bool(family.first["unit"])
    if not family.single:
        return f"{family.name} runs from {family.extent}{unit}"
    if entry["negligible"]:
        return f"{family.name} is {wording.NEGLIGIBLE}"
    return f"{family.name} = {rounding.brief(entry['estimate'], entry['likely'] or entry['allowed'])}{unit}"


def _is_conditional(entry: dict[str, Any]) -> bool:
    return bool(entry["verdict"] == "explained" or entry["decided_by"] == "explanation")


def _lead(best: dict[str, Any], settled: list[Family]) -> str:
    values = listed(map(_value, settled), MOST_VALUES)
    if not best["adequate"]:
        none = "No explanation is adequate: no simple change to the theory describes the data."
        return f"{none} Even so, {values}." if settled else none
    if any(_is_conditional(entry) for family in settled for entry in family.entries.values()):
        return f"{values}, if {best['condition']}."
    says = f"The best explanation is that {best['says'][0].lower()}{best['says'][1:]}"
    return f"{values}. {says}" if settled else says


def _step(best: dict[str, Any], unsettled: list[Family]) -> str:
    if not best["adequate"]:
        return "See where the fits miss the data. If you suspect a term, add it to `analysis.candidates`."
    if unsettled:
        return "The verdicts below say what would settle " + ("them." if unsettled[1:] else "it.")
    if not best["kinds"]:
        return "Use the theory as it is, within the conditions that these data cover."
    if best["study"]:
        return f"If that is plausible, run `{best['study']}` in the run's folder: the theory with it put in."
    return "If that is plausible, write it into the theory, and run again."


def answer(results: Results) -> Answer | None:
    """None if no explanations were sought. Only a parameter that can be used is given a value."""
    if not results["explanations"]:
        return None
    best, every = results["explanations"][0], wording.families(judged(results))
    settled, unsettled = ([family for family in every if family.trusted is own] for own in (True, False))
    names = listed((family.name for family in unsettled), MOST_VALUES)
    caveat = f"These data do not settle {names}." * bool(unsettled)
    lead = f"{reactions.finding(results)} {_lead(best, settled)}".strip()
    return Answer(lead, caveat, _step(best, unsettled))


def title(results: Results) -> str:
    """Of the list of explanations."""
    best, *rivals = results["explanations"]
    if not best["adequate"]:
        return "The closest explanations, which do not describe the data"
    return "The best explanation, and rivals that fit about as well" if rivals else "The best explanation"


def _values(own: dict[str, Any]) -> str:
    """A parameter with `per` has its common value."""
    intervals = {key: entry["interval"] for key, entry in own["parameters"].items()}
    values = (f"{key} = {rounding.brief(value, intervals.get(key))}" for key, value in own["at"].items())
    return listed(values, MOST_VALUES) if own["at"] else "no parameter of the theory is fitted"


def rows(results: Results) -> list[Row]:
    return [
        Row(number, own["says"], _values(own), f"{own['score']:.1f}", own["study"])
        for number, own in enumerate(results["explanations"], 1)
    ]
