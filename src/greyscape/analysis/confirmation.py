"""What the log's `confirm`s mean for each parameter: its flag `confirmed`, and its verdict."""

import copy
from statistics import NormalDist
from typing import Any

from greyscape.analysis.entries import judged

Results = dict[str, Any]

FALSE_ALARMS = 0.05
"""The chance that noise alone fails any parameter of one `confirm`. Bonferroni's rule shares it out."""
_GRAVER = ("unreliable", "not_identifiable", "at_bound")
"""These verdicts come before `depends_on_missing`, so a failed `confirm` leaves them as they are."""
_OVERRULED = ("verdict", "next_step", "allowed")
_NEXT_STEP = (
    "`confirm` found another value on the sealed rows, so no one value describes all the data. Look for what "
    "differs there, such as a drift or another regime. Put it into the equations, run, and confirm again."
)


def with_confirmations(results: Results) -> Results:
    """A copy in which every `confirm` of the log has had its say. Doing it twice changes nothing more."""
    results = copy.deepcopy(results)
    confirms = [entry for entry in results["explored"] if entry["command"] == "confirm"]
    for entry in confirms:
        _judge(entry, results)
    for name, parameter in judged(results).items():
        parameter |= parameter.pop("before_confirm", {})
        parameter["confirmed"], failures = _standing(name, confirms, results["equations"])
        if failures:
            _overrule(parameter, failures)
    return results


def is_independent(results: Results) -> bool:
    """Whether the next `confirm` is the first fit of any of the sealed rows."""
    spent = any(
        entry["command"] == "confirm" and entry.get("data_since") != "replaced"
        for entry in results["explored"]
    )
    return not spent and not results["data"].get("sealed_rows_seen")


def _judge(entry: dict[str, Any], results: Results) -> None:
    """Give each parameter of one `confirm` its own `confirmed`, unless an earlier run has."""
    tested = sum(found["difference_interval"] is not None for found in entry["parameters"].values())
    quantile = NormalDist().inv_cdf
    widening = quantile(1 - FALSE_ALARMS / (2 * max(tested, 1))) / quantile((1 + results["run"]["level"]) / 2)
    for name, found in entry["parameters"].items():
        if "confirmed" not in found:
            tolerance = results["parameters"].get(name, {}).get("tolerance")
            found["confirmed"] = _passes(found, tolerance or 0.0, widening)


def _passes(found: dict[str, Any], tolerance: float, widening: float) -> bool | None:
    """False for a difference past the tolerance whose interval, so widened, still leaves out zero."""
    difference, interval = found["difference"], found["difference_interval"]
    if difference is None or interval is None:
        return None
    towards_zero = difference - interval[0] if difference > 0 else interval[1] - difference
    return bool(abs(difference) <= max(tolerance, widening * towards_zero))


def _standing(
    name: str, confirms: list[dict[str, Any]], equations: list[str]
) -> tuple[bool | None, list[dict[str, Any]]]:
    """One parameter's flag, and its findings in the `confirm`s that count against it.

    Trying again or editing the data undoes no failure. Only other equations do, once they have passed.
    """
    passed = False
    failed_now: list[dict[str, Any]] = []
    failed_before: list[dict[str, Any]] = []
    for entry in confirms:
        found, since = entry["parameters"].get(name), entry.get("data_since", "same")
        if found is None or since not in ("same", "edited"):
            continue
        same_model = entry.get("equations", equations) == equations
        if found["confirmed"] is False:
            (failed_now if same_model else failed_before).append(found)
        elif found["confirmed"] and same_model and since == "same":
            passed = True
    failures = failed_now if passed else failed_now + failed_before
    return (False if failures else passed or None), failures


def _overrule(parameter: dict[str, Any], failures: list[dict[str, Any]]) -> None:
    parameter["before_confirm"] = {key: parameter[key] for key in _OVERRULED}
    if parameter["verdict"] not in _GRAVER:
        parameter |= {"verdict": "depends_on_missing", "next_step": _NEXT_STEP}
    if parameter["allowed"]:
        sealed = [end for found in failures for end in found["interval"] or [found["estimate"]]]
        parameter["allowed"] = [extreme(*parameter["allowed"], *sealed) for extreme in (min, max)]
