"""What the results say, in words that the terminal, the page and notebooks share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from greyscape.report import rounding
from greyscape.study.errors import counted, listed

Results = dict[str, Any]

VERDICTS = {
    "unreliable": "unreliable",
    "not_identifiable": "not identifiable",
    "at_bound": "at the edge of its range",
    "depends_on_missing": "depends on what is missing",
    "too_little_data": "too little data",
    "stable": "stable",
}
BELIEFS = {
    "norm": "the correction is as small as it can be",
    "corr": "the correction is uncorrelated with the theory",
    "normdif": "the theory and the correction are equally large",
    "spatial": "the correction is local: it does not depend on the neighbouring cells",
}
MODELS = {"theory": "theory alone", "hybrid": "hybrid", "network": "network alone"}
CLOSE = "near"
CLOSE_MEANS = (
    f"`{CLOSE}`: the difference is within the tolerance, or could be chance among this many parameters."
)
MOST_NAMED = 40
"""Names in one sentence, after which the rest are counted."""
_EARLIER_DATA = {
    "same": "",
    "edited": ", before the data were edited",
    "remeasured": ", on other measurements",
    "replaced": ", on other data",
}
CHECKS = {
    "optimiser": "The optimiser settled",
    "solver": "Shorter solver steps give the same answer",
    "adaptation": "The network adapts across the parameters' ranges",
}


@dataclass(frozen=True)
class Family:
    """A parameter, with its one entry or one for each series or group."""

    name: str
    entries: dict[str, dict[str, Any]]
    """By label, which is empty if there is only the one."""

    @property
    def first(self) -> dict[str, Any]:
        return next(iter(self.entries.values()))

    @property
    def single(self) -> bool:
        return list(self.entries) == [""]

    @property
    def verdicts(self) -> dict[tuple[str, str], list[str]]:
        """The labels that have each verdict and next step, the gravest first."""
        found: dict[tuple[str, str], list[str]] = {}
        for label, entry in self.entries.items():
            found.setdefault((entry["verdict"], entry["next_step"]), []).append(label)
        return dict(sorted(found.items(), key=lambda item: list(VERDICTS).index(item[0][0])))

    @property
    def extent(self) -> str:
        """From the least estimate to the greatest."""
        values = [entry["estimate"] for entry in self.entries.values() if entry["estimate"] is not None]
        return f"{rounding.plain(min(values))} to {rounding.plain(max(values))}" if values else rounding.NONE


def families(entries: dict[str, dict[str, Any]]) -> list[Family]:
    found: dict[str, dict[str, Any]] = {}
    for key, entry in entries.items():
        name, bracket, label = key.partition("[")
        found.setdefault(name, {})[label[:-1] if bracket else ""] = entry
    return [Family(name, own) for name, own in found.items()]


def advice(parameters: list[Family]) -> list[tuple[str, str, str]]:
    """Each verdict and next step once, with whom it is for. The gravest come first."""
    whom: dict[tuple[str, str], list[str]] = {}
    for family in parameters:
        for key, labels in family.verdicts.items():
            if len(labels) == len(family.entries):
                name = family.name
            elif len(labels) <= 3:
                name = f"{family.name}[{listed(labels)}]"
            else:
                name = f"{family.name} ({len(labels):,} of {len(family.entries):,})"
            whom.setdefault(key, []).append(name)
    ranked = sorted(whom, key=lambda key: list(VERDICTS).index(key[0]))
    return [(verdict, step, listed(whom[verdict, step], 8)) for verdict, step in ranked]


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def size(results: Results) -> str:
    data = results["data"]
    return counted(data["rows"], "row") + f" in {data['series']:,} series" * (data["series"] > 1)


def missing(results: Results) -> tuple[str, str]:
    """Is something missing? A short answer, and the reason for it."""
    found, test = results["missing"], results["missing"]["restriction"]
    if test and test["contradicted"]:
        return "Yes", (
            f"The nets, as written, cannot supply all of it ({rounding.p_value(test['p_value'])})."
        )
    p = rounding.p_value(found["p_value"])
    if not found["detected"] and differing(results["parameters"]):
        return (
            "Probably",
            f"Nothing was detected in the fitted rows ({p}), but the sealed rows disagree with them.",
        )
    if not found["detected"]:
        return "Nothing was detected", (
            f"A correction explains no more than noise or rounding would ({p}). That does not prove the "
            "theory complete: weak data detect nothing."
        )
    unnamed = "" if found["terms"] else " No short formula describes it."
    return "Yes", f"A correction explains more than noise would ({p}).{unnamed}"


def fitted_with(term: dict[str, Any]) -> str:
    """The parameters that a suggested formula goes with."""
    return listed((f"{key} = {rounding.plain(value)}" for key, value in term["parameters"].items()), 6)


def equation(results: Results, name: str) -> str:
    roles = {entry["name"]: entry["role"] for entry in results.get("names", [])}
    return f"d{name}/dt" if roles.get(name, "").endswith("state") else name


def validated(results: Results) -> bool:
    return any(v is not None for errors in results["validation_rmse"].values() for v in errors.values())


def forecasting(results: Results) -> tuple[str, str]:
    """Which model to forecast with, and why."""
    rows = counted(results["data"]["validation_rows"], "held-out row")
    if results["predict_with"] == "hybrid":
        return "The hybrid", f"It forecast the {rows} clearly better than the theory alone."
    if results["validation_kind"] == "reconstruction":
        return (
            "The theory alone",
            "The hybrid's encoder sees the measurements, so it reconstructs and cannot forecast.",
        )
    if not validated(results):
        return "The theory alone", "No held-out rows were scored, so nothing speaks for the hybrid."
    return "The theory alone", f"The hybrid did not forecast the {rows} clearly better."


def errors(results: Results, most: int) -> tuple[list[str], dict[str, list[str]]]:
    """The first measured names, and each model's validation errors of them."""
    table = results["validation_rmse"]
    names = list(table["theory"])[:most]
    return names, {
        key: [rounding.plain(own[name]) for name in names]
        for key, own in table.items()
        if key != "network" or any(value is not None for value in own.values())
    }


def differing_first(entries: dict[str, dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    """Those that failed a `confirm` lead, so that no cut of a long table hides them."""
    return sorted(entries.items(), key=lambda item: item[1].get("confirmed") is not False)


def differing(entries: dict[str, dict[str, Any]]) -> list[str]:
    return [name for name, entry in entries.items() if entry.get("confirmed") is False]


def confirmation(results: Results) -> str:
    """Which parameters a `confirm` has failed; empty if none."""
    names = differing(results["parameters"])
    return f"The sealed rows disagree on {listed(names, MOST_NAMED)}." * bool(names)


def _is_close(entry: dict[str, Any]) -> bool:
    return bool(entry["confirmed"] and not entry["agrees"])


def any_close(rows: list[tuple[str, dict[str, Any]]]) -> bool:
    """Whether a table of a `confirm` needs `CLOSE_MEANS` under it."""
    return any(_is_close(entry) for _, entry in rows)


def agreement(entry: dict[str, Any]) -> str:
    """Of one parameter in a `confirm`."""
    if _is_close(entry):
        return CLOSE
    return {True: "agrees", False: "differs", None: "cannot tell"}[entry["confirmed"]]


def independence(entry: dict[str, Any]) -> str:
    if entry["independent"]:
        return "No fit had seen these rows, so this is an independent check."
    if seen := entry.get("rows_seen"):
        return f"An earlier run may have fitted {seen:,} of them, so this check is not independent."
    return "The sealed rows were used before, so this check is no longer independent."


def origin(entry: dict[str, Any]) -> str:
    """Of an entry of the log; empty for one of the latest run."""
    return f"in an earlier run{_EARLIER_DATA[entry.get('data_since', 'same')]}" * ("earlier_run" in entry)
