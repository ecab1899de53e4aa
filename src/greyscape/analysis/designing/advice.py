"""The next experiment for a fit, with what it is expected to gain."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from greyscape.analysis.designing.choices import MOST_ROWS, Choices, Experiments, checked_limits
from greyscape.analysis.designing.forecasts import Allowed, Intervals, Likely, of_the_theory
from greyscape.analysis.designing.search import POOL, Plan, Search
from greyscape.analysis.diagnosis import HybridDiagnosis
from greyscape.analysis.hidden import hidden_values
from greyscape.analysis.regularizers import plain
from greyscape.analysis.scenarios import among
from greyscape.analysis.theory_only import TheoryOnly
from greyscape.analysis.verdicts import TRUSTED
from greyscape.fitting.fit import Fit
from greyscape.fitting.monitor import Monitor
from greyscape.study.errors import StudyError

USUAL_ROWS, MOST_NAMES = 20, 6
"""The most rows that a regression gets by default; and the most unmeasured names that are tried."""
WORTH_IT = 2.0
"""How many times narrower another measured name must make a range."""


def _refuse(fit: Fit) -> None:
    context = fit.context
    for lacks, what in (
        (context.data.grid, "a field"),
        (context.encodes, "an encoder"),
        (context.spec.data.layout, "dosing records"),
        (context.settles is not None, "steady states"),
        (not context.space.count, "no fitted parameter"),
    ):
        if lacks:
            raise StudyError(f"No experiment can be designed for a study with {what}.")


def _forecast(fit: Fit, choices: Choices, kind: str | None) -> tuple[Intervals, str]:
    if kind not in (None, "likely", "allowed"):
        raise StudyError("of: choose likely or allowed.")
    theory = TheoryOnly(fit)
    twins = fit.rivals[np.isfinite(theory.twins).any(axis=1), 1:]
    diagnosis = HybridDiagnosis(theory)
    if (
        fit.adapt
        and kind != "allowed"
        and diagnosis.explanations.best
        and (found := diagnosis.searched().found)
    ):
        return Likely.of(choices, found, twins), "likely"
    if kind == "likely":
        raise StudyError("of: there is no `likely`, since no formula explains the data. Choose allowed.")
    rivals = of_the_theory(fit, twins)
    plain_nets = fit.adapt and not fit.trained
    return Allowed.of(choices, fit, rivals) if plain_nets else Intervals(choices, rivals), "allowed"


def _other_name(fit: Fit, search: Search, plan: Plan, stuck: np.ndarray) -> dict[str, Any] | None:
    """The unmeasured name that would help most with the parameters that are `stuck`."""
    (objective, solution), count = fit.theory, fit.context.space.count
    values = hidden_values(fit.theory, objective.simulate(solution), np.zeros(count))
    sizes = {key: size for key, own in values.items() if (size := float(np.sqrt(np.nanmean(own**2)))) > 0}
    gains = {key: search.with_name(plan, key, size)[:count] for key, size in list(sizes.items())[:MOST_NAMES]}
    merits = {key: np.exp(np.log(own / plan.gains[:count])[stuck].mean()) for key, own in gains.items()}
    best = max((key for key in merits if merits[key] > WORTH_IT), key=merits.__getitem__, default=None)
    names = np.array(fit.context.system.equations.parameters)[stuck]
    return (
        {"name": best, "gains": dict(zip(names.tolist(), gains[best][stuck], strict=True))} if best else None
    )


def designed(
    fit: Fit,
    entries: Mapping[str, Any],
    vary: Mapping[str, Any],
    narrow: Sequence[str],
    kind: str | None,
    rows: int | None,
    monitor: Monitor,
) -> tuple[dict[str, Any], Experiments]:
    """`entries` are the parameters' in the results."""
    _refuse(fit)
    context, space = fit.context, fit.context.space
    most = MOST_ROWS if context.dynamic else POOL // 2
    if rows is not None and not (isinstance(rows, int | np.integer) and 1 + context.dynamic <= rows <= most):
        raise StudyError(f"rows: give a whole number from {1 + context.dynamic} to {most}.")
    names = [own.name for own in context.system.parameters if not own.per]
    among(narrow, names, "narrow", "a fitted parameter that all series share")
    if not (
        narrow := list(narrow) or [key for key in names if entries[key]["verdict"] not in TRUSTED] or names
    ):
        raise StudyError(
            "Each series has its own parameters, so a new one tells nothing of those that you have."
        )
    choices = Choices(context, checked_limits(context, vary), rows if context.dynamic else None)
    monitor.step("finding the rivals")
    forecast, kind = _forecast(fit, choices, kind)
    monitor.step("trying experiments")
    wanted = np.isin(forecast.rivals[0].fitted.objective.context.system.equations.parameters, narrow)
    count = 1 if context.dynamic else rows or min(int(context.used.sum()), USUAL_ROWS)
    ranges, now = {key: entries[key][kind] or entries[key]["range"] for key in narrow}, np.ones(len(wanted))
    for key, ends in ranges.items():
        index = context.system.equations.parameters.index(key)
        now[index] = np.ptp(space.scaled(np.array(ends), index))
    plan = (search := Search(forecast, wanted, now, count, fit.seed)).run()
    found, stuck = {}, np.zeros(space.count, bool)
    for k in np.flatnonzero(wanted).tolist():
        entry = entries[key := context.system.equations.parameters[k]]
        (low, high), width = ranges[key], now[k] * space.span[k]
        size = abs(entry["estimate"] or (low + high) / 2) if space.log[k] else 1.0
        after, at_best = (
            size * np.sinh(width / gain / 2) if space.log[k] else width / gain / 2
            for gain in (plan.gains[k], plan.best_gains[k])
        )
        stuck[k] = at_best > entry["tolerance"] and entry["verdict"] not in TRUSTED
        found[key] = {
            "now": [low, high],
            "gain": plan.gains[k],
            "gain_at_random": plan.usual_gains[k],
            "half_width": after,
            "tolerance": entry["tolerance"],
            "settled_already": entry["verdict"] in TRUSTED,
            "settles": after <= entry["tolerance"],
            "out_of_reach": stuck[k],
        }
    experiments = search.experiments(plan)
    results = {
        "range": kind,
        "parameters": found,
        "rows": experiments.time.size,
        "starts": {key: own[0] for key, own in experiments.starts.items()},
        "rivals": len(forecast.rivals),
        "also_measure": _other_name(fit, search, plan, stuck) if stuck.any() else None,
    }
    return plain(results), experiments
