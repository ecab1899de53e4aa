"""A comparison of theories in the terminal."""

from typing import Any

from greyscape.report import rounding
from greyscape.report.text import joined, table_of, wrap
from greyscape.study.errors import counted, listed

CLEAR = 10.0
"""A lead in AIC from which the other theory has essentially no support (Burnham and Anderson)."""


def _lead(studies: list[dict[str, Any]]) -> str:
    best, *others = studies
    near = [own["study"] for own in others if not (own["aic_behind"] or 0) >= CLEAR]
    said = f"{best['study']} describes the data best"
    said += f", but {listed(near)} cannot be ruled out." if near else ", and clearly."
    if best["misfits"]:
        said += " Even it leaves more than noise: `run` it to learn what is missing."
    if failed := [own["study"] for own in studies if not own["reliable"]]:
        said += f" The fit of {listed(failed)} failed a check, so it may be better than it looks."
    return said


def _value(entry: dict[str, Any], *, first: bool) -> str:
    if not entry["identifiable"]:
        return "not identifiable"
    change = f" ({entry['change']:+.0%})" if entry["change"] is not None and not first else ""
    return rounding.estimate(entry["estimate"], entry["interval"]) + change


def summary(results: dict[str, Any]) -> str:
    studies = results["studies"]
    places = [f"{k}." for k in range(1, len(studies) + 1)]
    names = [
        line for k, own in zip(places, studies, strict=True) for line in wrap(f"{k} {own['study']}", 2, 3)
    ]
    figures = [["", "log-likelihood", "unknowns", "AIC", "behind", "BIC", "misfits"]]
    for place, own in zip(places, studies, strict=True):
        numbers = (own[key] for key in ("log_likelihood", "unknowns", "aic", "aic_behind", "bic"))
        cells = [rounding.NONE if value is None else f"{round(value, 1):,}" for value in numbers]
        figures.append([place, *cells, "yes" if own["misfits"] else "no"])
    errors = [
        [
            place,
            listed(f"{key} {rounding.plain(value)}" for key, value in own["validation_rmse"].items()),
        ]
        for place, own in zip(places, studies, strict=True)
    ]
    scored = counted(results["validation_measurements"], "held-out measurement")
    moves = [["", *places]]
    for key, owners in results["shared"].items():
        cells = {name: _value(own, first=not k) for k, (name, own) in enumerate(owners.items())}
        moves.append([key, *(cells.get(own["study"], rounding.NONE) for own in studies)])
    return joined(
        [
            wrap(_lead(studies)),
            ["Each theory alone, best first", *names],
            table_of(figures),
            [f"Forecast RMSE on the same {scored}", *table_of(errors)]
            * bool(results["validation_measurements"]),
            ["Shared parameters, and how far they move from the best theory's", *table_of(moves)]
            * bool(moves[1:]),
        ]
    )
