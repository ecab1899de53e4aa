"""What the results say, in words that the terminal, the page and notebooks share."""

import math
from dataclasses import dataclass
from typing import Any

from greyscape.analysis.entries import judged
from greyscape.analysis.verdicts import TRUSTED
from greyscape.fitting.thresholds import MISFIT_RATIO
from greyscape.report import rounding
from greyscape.study.errors import counted, listed

Results = dict[str, Any]

VERDICTS = {
    "unreliable": "unreliable",
    "not_identifiable": "not identifiable",
    "at_bound": "at the edge of its range",
    "depends_on_missing": "depends on what is missing",
    "too_little_data": "too little data",
    "explained": "explained",
    "stable": "stable",
}
BELIEFS = {
    "norm": "the correction is as small as it can be",
    "corr": "the correction is uncorrelated with the theory",
    "normdif": "the theory and the correction are equally large",
    "spatial": "the correction is local: it does not depend on the neighbouring cells",
}
MODELS = {
    "theory": "theory alone",
    "hybrid": "hybrid",
    "network": "network alone",
    "explanation": "best explanation",
}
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
    "search": "The search is sure of the best fit",
    "hybrid": "The hybrid was fitted and analysed",
    "solver": "Shorter solver steps give the same answer",
    "adaptation": "The network adapts across the parameters' ranges",
}
NEGLIGIBLE = "negligible"
MOST_MISFITS = 3
"""Measured names whose misfit is given in one sentence."""
PLAN = {
    "numbers": "measured numbers",
    "effort": "share of its steps that the hybrid's fit takes",
    "may_train": "a deep network may be trained",
    "layers": "widths of a trained network's layers",
    "training_steps": "steps of a training",
    "batch_points": "points in a minibatch",
    "theory_sample": "most numbers in the theory's fit",
    "profiled_entries": "most intervals that may be lopsided",
    "pilot_sample": "most numbers in the hybrid's first fit",
    "search_sample": "most numbers in the search for the best fit",
    "scored_sample": "most held-out numbers that are scored",
    "tested_sample": "most numbers in a test for a missing term",
    "named_sample": "most numbers that a suggested formula is fitted to",
    "surveyed_points": "most points that a network's inputs are scaled on",
    "landscape_points": "most points in a landscape",
    "refitted_points": "the same, where each value takes a simulation",
    "predicted_share": "share of a name's spread that the solver may move a prediction by",
    "checked_sample": "most numbers that a prediction's solver is chosen on",
}


def usable(entry: dict[str, Any]) -> bool:
    """Whether a parameter may be shown first by its estimate. Any other leads with its allowed range."""
    return entry["verdict"] in TRUSTED and not entry["negligible"]


def vanishes(entry: dict[str, Any]) -> bool:
    """Whether all that can be said of a parameter is that it is too small to matter."""
    return bool(entry.get("verdict") in TRUSTED and entry["negligible"])


def estimate(entry: dict[str, Any]) -> str:
    return NEGLIGIBLE if vanishes(entry) else rounding.estimate(entry["estimate"], entry["interval"])


def tolerance(entry: dict[str, Any]) -> str:
    size = entry.get("tolerance")
    return rounding.NONE if size is None or math.isnan(size) else f"±{rounding.plain(size, 2)}"


def negligible(entries: dict[str, dict[str, Any]]) -> str:
    names = [name for name, entry in entries.items() if entry.get("negligible")]
    return f"The estimate is negligible, with zero within its tolerance, for {listed(names, 8)}." * bool(
        names
    )


def columns(results: Results, entries: dict[str, dict[str, Any]]) -> dict[str, list[str]]:
    """A table of these parameters or derived values, by the titles of its columns."""
    own = list(entries.values())
    table = {
        "estimate": list(map(estimate, own)),
        f"{percent(results['run']['level'])} interval": [rounding.span(e["interval"]) for e in own],
    }
    if all("allowed" in entry for entry in own):
        allowed = {"allowed": [rounding.span(entry["allowed"]) for entry in own]}
        likely = {"likely": [rounding.span(entry.get("likely")) for entry in own]}
        likely = likely if any(entry.get("likely") for entry in own) else {}
        settled = all(map(usable, judged(results).values()))
        table = table | likely | allowed if settled else allowed | likely | table
    if any("tolerance" in entry for entry in own):
        table["tolerance"] = list(map(tolerance, own))
    if results["run"]["adapt"]:
        table["theory alone"] = [estimate(entry["theory_only"]) for entry in own]
    return table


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

    @property
    def usable(self) -> bool:
        return all(map(usable, self.entries.values()))

    @property
    def trusted(self) -> bool:
        """Negligible entries count too."""
        return all(entry["verdict"] in TRUSTED for entry in self.entries.values())

    @property
    def allowed(self) -> list[float] | None:
        """The range that holds every entry's."""
        ends = [end for entry in self.entries.values() for end in entry["allowed"] or ()]
        return [min(ends), max(ends)] if ends else None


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


def _misses(ratios: dict[str, float | None]) -> str:
    """The names that a model misfits, the worst first; empty if none."""
    large = {name: ratio for name, ratio in ratios.items() if ratio and ratio >= MISFIT_RATIO}
    worst = sorted(large, key=large.__getitem__, reverse=True)
    sizes = (f"`{name}` by {rounding.plain(large[name], 2)} times its noise" for name in worst)
    return listed(sizes, MOST_MISFITS) if worst else ""


def misfits(results: Results) -> str:
    """How far each model's residuals are above the noise. A ratio that no test bore out is not given."""
    if not results["missing"]["detected"]:
        return ""
    misses = {model: _misses(ratios) for model, ratios in results["missing"]["misfit"].items()}
    return " ".join(
        f"The {MODELS[model]} " + (f"misses {text}." if text else "comes near the noise.")
        for model, text in misses.items()
        if text or misses["theory"]
    )


def undescribed(results: Results) -> str:
    """Empty unless it is known that every fitted model misfits."""
    known = results["missing"]["described"] is False
    return f"No fitted model describes the data. {misfits(results)}".strip() * known


def no_hybrid(results: Results) -> str:
    """Why the results are of the theory alone; empty if they are not."""
    if results["run"]["adapt"]:
        return ""
    cause = "the study has `nets = false`" if results["checks"].get("hybrid", True) else "the hybrid failed"
    return f"These results are of the theory alone, since {cause}."


def is_explained(results: Results) -> bool:
    """Whether an explanation is adequate."""
    return any(own["adequate"] for own in results["explanations"][:1])


def missing(results: Results) -> tuple[str, str]:
    """Is something missing? A short answer, and the reason for it, whichever test gave that."""
    found, test, nets = results["missing"], results["missing"]["restriction"], results["run"]["adapt"]
    if test and test["contradicted"]:
        p = rounding.p_value(test["p_value"])
        return "Yes", f"The nets, as written, cannot supply all of it ({p}). {misfits(results)}".strip()
    p = rounding.p_value(found["p_value"])
    if found["detected"]:
        unnamed = "No short formula describes it." * bool(
            nets and not found["terms"] and not is_explained(results)
        )
        parts = f"The theory leaves more than noise would ({p}).", misfits(results), unnamed
        return "Yes", " ".join(filter(None, parts))
    if differing(judged(results)):
        return "Probably", "Nothing was detected in the fitted rows, but the sealed rows disagree with them."
    if not nets:
        return "Nothing was detected", "With no nets, only a gross misfit is looked for."
    return "Nothing was detected", (
        f"A correction explains no more than noise or rounding would ({p}). That does not prove the "
        "theory complete: weak data detect nothing."
    )


def searched(results: Results) -> str:
    """Empty if there was no search, or it was not kept."""
    found = results.get("search")
    if not (found and found["starts"] > 1):
        return ""
    return (
        f"{found['reached_best']:,} of the search's {found['starts']:,} starts reached the theory's best fit."
    )


def statistics(results: Results) -> list[list[str]]:
    """A table with its header, and last a row for each fitted noise level; empty if there are none."""
    models = {key: own for key, own in results["statistics"].items() if own}
    if not models:
        return []

    def row(title: str, key: str, digits: int) -> list[str]:
        values = (own[key] for own in models.values())
        return [title, *(rounding.NONE if v is None else f"{v:.{digits}f}" for v in values)]

    counts = row("unknowns", "unknowns", 1)
    return [
        ["", *(MODELS[key] for key in models)],
        row("log-likelihood", "log_likelihood", 2),
        row("AIC", "aic", 1),
        row("BIC", "bic", 1),
        [cell.removesuffix(".0") for cell in counts],
        *(
            [
                f"{'noise sd' if key == 'sd' else key.replace('_', ' ')} of {name}",
                *(rounding.plain(own["noise"][name][key]) for own in models.values()),
            ]
            for name, described in models["theory"]["noise"].items()
            for key in described
        ),
        *(
            [
                f"process noise of {name}",
                *(rounding.plain(own["process"][name]["estimate"]) for own in models.values()),
            ]
            for name in models["theory"].get("process", ())
        ),
    ]


def incomparable(results: Results) -> str:
    """Empty unless the models' likelihoods are of different measurements."""
    counts = [f"{own['measurements']:,}" for own in results["statistics"].values() if own]
    return f"They are of {' and '.join(counts)} measurements, so do not compare them." * (
        len(set(counts)) > 1
    )


def plan(results: Results) -> list[tuple[str, str]]:
    def shown(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return (
            ", ".join(map(shown, value))
            if isinstance(value, list | tuple)
            else f"{round(value, 2) or value:,}"
        )

    return [(PLAN.get(key, key), shown(value)) for key, value in results["run"]["plan"].items()]


def unlisted_terms(results: Results) -> dict[str, list[dict[str, Any]]]:
    """The suggested formulas, unless the list of explanations shows them already."""
    return {} if results["explanations"] else results["missing"]["terms"]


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
    answer, reason = _better_forecast(results)
    doubt = " No model describes the data, so doubt any forecast." * bool(undescribed(results))
    return answer, reason + doubt


def _better_forecast(results: Results) -> tuple[str, str]:
    rows = counted(results["data"]["validation_rows"], "held-out row")
    if not results["run"]["adapt"]:
        return "The theory alone", "This fit has no hybrid."
    if results["predict_with"] == "explanation":
        return (
            "The best explanation",
            "It leaves only noise, and a formula holds further from the data than a net.",
        )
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
    names = differing(judged(results))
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
