"""What the page says about each figure: how to read it, and what was left out of it."""

import math
from typing import Any

from greyscape.analysis.entries import judged
from greyscape.report import rounding, wording
from greyscape.report.wording import Results
from greyscape.study.errors import listed


def headline(results: Results) -> str:
    """A parameter that is stable only as a negligible one is named apart from those that can be used."""
    every = wording.families(judged(results))
    if not every:
        return "The study fits no parameter, so it only asks what is missing."
    small = [family.name for family in every if all(map(wording.vanishes, family.entries.values()))]
    others = [family for family in every if family.name not in small]
    if not small:
        return _trusted(others)
    lead = f"{listed(small, 6)} {'are' if small[1:] else 'is'} negligible."
    return f"{lead} {'Of the others: ' * (len(others) > 1)}{_trusted(others)}" if others else lead


def _trusted(families: list[wording.Family]) -> str:
    counts: dict[str, list[str]] = {}
    for family in families:
        counts.setdefault(next(iter(family.verdicts))[0], []).append(family.name)
    usable = [family.name for family in families if family.trusted]
    total, kind = len(families), " or ".join(verdict for verdict in wording.TRUSTED if verdict in counts)
    entries = [entry for family in families for entry in family.entries.values()]
    stable = sum(entry["verdict"] in wording.TRUSTED for entry in entries)
    if stable and not usable:
        return f"{stable:,} of the {len(entries):,} estimates, by series or group, can be trusted."
    if total == 1:
        verdict, (name,) = next(iter(counts.items()))
        return f"{name} is {kind}." if usable else f"{name} cannot be trusted yet: {_reason(verdict)}."
    if len(usable) == total:
        return f"Both parameters are {kind}." if total == 2 else f"All {total} parameters are {kind}."
    if not usable:
        return (
            f"{'Neither parameter' if total == 2 else f'None of the {total} parameters'} can be trusted yet."
        )
    verb = "are" if usable[1:] else "is"
    return f"{len(usable)} of the {total} parameters {verb} {kind}: {listed(usable, 6)}."


def outlook(results: Results) -> str:
    """The other two answers, which many parameters would push off the first screen."""
    missing = {
        "Yes": "The theory lacks something",
        "Probably": "The theory probably lacks something",
    }.get(wording.missing(results)[0], "Nothing missing was detected")
    return f"{missing}. Forecast with the {wording.MODELS[results['predict_with']]}."


def _reason(verdict: str) -> str:
    return {
        "unreliable": "the fit failed a check",
        "not_identifiable": "these data cannot tell it",
        "at_bound": "it is at the edge of its range",
        "depends_on_missing": "it depends on what is missing",
        "too_little_data": "there is too little data",
    }[verdict]


def chosen_belief(results: Results) -> str:
    name = results["run"]["belief"]
    deciders = {entry["decided_by"] for entry in judged(results).values()}
    if "explanation" in deciders:
        return "This study's is that the missing part is simple: the estimates are the best explanation's."
    if deciders <= {"data", "penalty"}:
        return ""
    formula = results["regularizers"][name]["formula"]
    return f"This study's is `{name}`: {wording.BELIEFS.get(formula, f'that `{formula}` is small')}."


def decider(entry: dict[str, Any]) -> str:
    """What gives a parameter's estimate."""
    plain = {"data": "the data", "penalty": "the penalty", "explanation": "the best explanation"}
    return plain.get(entry["decided_by"], f"`{entry['decided_by']}`")


def dissent(entry: dict[str, Any]) -> str:
    """Of the beliefs whose estimates lie outside the allowed range."""
    low, high = entry["allowed"] or (-math.inf, math.inf)
    others = {key: own["estimate"] for key, own in entry["by_regularizer"].items()}
    outside = [f"`{key}`" for key, value in others.items() if value is not None and not low <= value <= high]
    verb = "miss" if outside[1:] else "misses"
    return (
        f"{' and '.join(outside) if len(outside) < 3 else listed(outside, 4)} {verb} the allowed range."
        * bool(outside)
    )


def belief(found: dict[str, Any]) -> str:
    meaning = wording.BELIEFS.get(found["formula"])
    text = f"Low where {meaning}." if meaning else f"Low where {found['formula']} is small."
    text += f" Drawn on {found['on']} alone." * bool(found["on"])
    valley = not found["minima"][0]["isolated"]
    return text + " Its lowest points form a valley, so it gives no single answer." * valley


def sheet(results: Results, atlas: dict[str, Any], own: dict[str, Any]) -> str:
    names = " and ".join(own["names"])
    text = {
        "belief": f"The network makes up for any {names}, so the data cannot choose. The belief does: its "
        "estimate is at the lowest point.",
        "belief nearby": f"The network makes up for moderate changes of {names}, so among those the data "
        "cannot choose. The belief does.",
        "data": f"The data decide {names}, and no belief does. Read the error: a low place in the landscape "
        "is no estimate.",
        "both": f"The network makes up for only some changes of {names}. The belief chooses only among those "
        "that fit equally well, so the landscape's lowest place may be no estimate.",
    }[own["decides"]]
    if own["worse"]:
        text += (
            " Far from the estimate the network had only a little refitting, so the error may be overstated."
        )
    if results["run"]["adapt"] == "none":
        text = (
            "This is a classical fit: its estimate is where training ended. The landscape only holds the "
            "hybrid fixed and moves the theory's share of it."
        )
    others = [
        f"{key} = {rounding.plain(value)}" for key, value in atlas["at"].items() if key not in own["names"]
    ]
    if others:
        text += f" This slice holds {listed(others, 6)}. A minimum that is marked may lie off it."
    return text


def slices(atlas: dict[str, Any]) -> str:
    drawn, total = len(atlas["sheets"]), atlas["slices"]
    if drawn == total:
        return ""
    return (
        f"{drawn} of the {total} pairs {'is' if drawn == 1 else 'are'} drawn, which bounds time and size. "
        "In Python, fit.landscape().plot draws any pair."
    )


def split(found: dict[str, Any]) -> str:
    where = f" of series {found['series']}" * bool(found["series"])
    when = f", at t = {found['time']:g}" if "time" in found else ""
    return f"At the fitted points{where}{when}."


def curves(results: Results, found: dict[str, Any]) -> str:
    parts = []
    if results["validation_kind"] == "reconstruction":
        parts.append("The hybrid's encoder saw these measurements, so its curves are reconstructions.")
    if results["data"]["validation_rows"]:
        parts.append(
            "The validation errors come from fits that had not seen the held-out rows. These curves are "
            "of the final fits, which have, and which forecasts use."
        )
    for model, rows in found["restarts"].items():
        parts.append(
            f"The {wording.MODELS[model]} starts afresh about every {rows:,} rows, as it did in the fit."
        )
    if len(found["series"]) < found["of"]:
        parts.append(f"{len(found['series'])} of the {found['of']:,} series are shown.")
    drawn, total = found["rows"]
    return " ".join(parts + [f"{drawn:,} of their {total:,} rows are drawn."] * (drawn < total))


def frames(found: dict[str, Any]) -> str:
    series = f"Series {found['series']}" if found["series"] else "The series"
    held = ", which the validation held out," * found["held"]
    plane = " This is the middle plane of the grid." * (found["dimensions"] == 3)
    residual = " The residual is the hybrid's." * any("hybrid" in own for own in found["fields"].values())
    return f"{series}{held} as each final fit simulates it from its first frame.{plane}{residual}"
