"""Everything that `results.json` says about a fit."""

import dataclasses
import importlib.metadata
import platform
from typing import Any

import numpy as np

from greyscape.analysis import quantities
from greyscape.analysis.diagnosis import Diagnosis, HybridDiagnosis
from greyscape.analysis.misfit import wild_rows
from greyscape.analysis.missing import smaller
from greyscape.analysis.parameters import derived_values, initial_states, parameters
from greyscape.analysis.regularizers import edge_warnings, plain, regularizer_findings
from greyscape.analysis.statistics import statistics
from greyscape.analysis.theory_only import TheoryOnly
from greyscape.fitting import thresholds
from greyscape.fitting.explanations import Explanation
from greyscape.fitting.fit import FAILURES, Fit
from greyscape.fitting.forecast import HeldOut
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.solution import Status
from greyscape.fitting.stages import network_alone
from greyscape.model.runtime import together
from greyscape.study.errors import StudyError

FORMAT = 2


def _network_errors(fit: Fit) -> dict[str, float | None]:
    held = HeldOut(fit.context, fit.held)
    if fit.context.encodes or not fit.held.any():
        return dict.fromkeys(fit.context.system.equations.measured)
    return held.rmse(held.errors(network_alone(fit)))


def _network_wins(errors: dict[str, dict[str, float | None]]) -> list[str]:
    """In every measured name, by a fifth of the squared error."""
    others = np.array([list(errors[key].values()) for key in ("theory", "hybrid")], float)
    own = np.array(list(errors["network"].values()), float)
    wins = np.all(own**2 < thresholds.CLEARLY_BETTER * np.nan_to_num(others, nan=np.inf) ** 2)
    return [
        "The network alone forecasts the held-out rows better than the theory and the hybrid do. The "
        "theory's form may be more hindrance than help. To predict without it, choose `network`."
    ] * bool(wins)


def _economies(fit: Fit) -> list[str]:
    """Where the plan sampled, or cut steps short."""
    context, notes = fit.context, []
    segments, plan = context.segments(context.used), context.plan
    total = segments.counts().sum()
    for fitted, subject in (
        (fit.theory, "The theory-only fit rests"),
        (fit.hybrid, "The hybrid's second-order fit, which gives the intervals, rests"),
    ):
        if fitted and (count := fitted.objective.segments.counts().sum()) < total:
            notes.append(
                f"{subject} on a sample of {count / total:.2%} of the data, to bound time and memory."
            )
    own = (fit.hybrid or fit.theory).objective.segments
    if own.counts().sum() >= total and len(own) > len(fit.theory.objective.segments):
        notes.append(
            "No hybrid could follow a whole series from one start, "
            f"so it was fitted to segments of about {int(np.median(own.counts()))} rows."
        )
    if len(theory := fit.theory.objective.segments) > len(segments):
        notes.append(
            f"A long series is fitted as segments of about {int(np.median(theory.counts())):,} rows, "
            "each with a start of its own."
        )
    if rows := plan.chaotic_window:
        notes.append(
            "The theory is chaotic, so no series can be followed from one start. It was fitted and validated "
            f"on windows of {rows} rows."
        )
    if fit.hybrid and plan.effort < 1:
        notes.append(
            f"The data are large, so each round of the hybrid's fit takes {plan.effort:.0%} of its steps."
        )
    if fit.hybrid and not fit.local.shifted.all() and not fit.local.steps:
        notes.append("To bound time, the landscapes follow the hybrid to first order, and do not refit it.")
    if fit.held.any() and (count := HeldOut(context, fit.held).scored.sum()) < fit.held.sum():
        notes.append(f"The validation errors are those of {count:,} of the held-out rows, to bound time.")
    if len(context.space.owner) > plan.profiled_entries:
        notes.append(f"Only the {plan.profiled_entries} widest intervals may be lopsided, to bound time.")
    return notes


def _warnings(diagnosis: Diagnosis) -> list[str]:
    fit, context = diagnosis.fit, diagnosis.fit.context
    warnings = [*context.system.notes * bool(fit.adapt), *context.data.notes, *wild_rows(diagnosis.best)]
    for name, fitted in (("theory", fit.theory), ("hybrid", fit.hybrid)):
        if fitted and not fit.checks["optimiser"] and (status := fitted.status()) is not Status.CONVERGED:
            warnings.append(f"The optimiser of the {name} did not converge: {status.value}.")
    if fit.failure:
        warnings.append(f"These results are of the theory alone, since the hybrid failed: {fit.failure}.")
    if diagnosis.explanations.listed:
        whole, most = fit.theory.objective, context.plan.named_sample
        if smaller(whole, most).segments.counts().sum() < whole.segments.counts().sum():
            warnings.append(
                f"The explanations were compared on a sample of about {most:,} numbers, to bound time."
            )
    if context.encodes and fit.adapt:
        warnings.append(
            "An encoder sees each window's measurements. Errors are of reconstruction, and there are "
            "no intervals."
        )
    return [*warnings, *diagnosis.warnings(), *_economies(fit)]


def _explanation(own: Explanation) -> dict[str, Any]:
    """`run` fills in `study`, as it writes that file."""
    keys = ("says", "condition", "kinds", "equations", "adequate", "score", "parameters")
    return {key: getattr(own, key) for key in keys} | {"at": own.common, "study": None}


def _common(diagnosis: Diagnosis) -> dict[str, Any]:
    fit, context, posterior = diagnosis.fit, diagnosis.fit.context, diagnosis.theory.posterior
    versions = {package: importlib.metadata.version(package) for package in ("greyscape", "jax", "numpy")}
    return {
        "format": FORMAT,
        "title": context.spec.title,
        "run": {
            "seed": fit.seed,
            "adapt": fit.adapt,
            "solver": fit.forecast.objective.predictor.method if context.dynamic else None,
            "estimate_with": context.spec.analysis.estimate_with if fit.adapt else None,
            "belief": context.spec.belief if fit.adapt else None,
            "level": context.spec.analysis.level,
            "allowance": context.spec.analysis.allowance,
            "plan": dataclasses.asdict(context.plan),
            "versions": versions | {"python": platform.python_version()},
            "data_sha256": context.data.sha256,
        },
        "data": {
            "series": len(context.data.labels),
            "rows": context.used.sum(),
            "validation_rows": fit.held.sum(),
        },
        "equations": context.system.lines,
        "parameters": parameters(diagnosis) | diagnosis.population.get("values", {}),
        "population": diagnosis.population.get("spreads", {}),
        "correlations": {},
        "initial": initial_states(diagnosis),
        "derived": derived_values(diagnosis),
        "explanations": [_explanation(own) for own in diagnosis.explanations.listed],
        "statistics": {"theory": statistics(posterior.curvature), "hybrid": None},
        "explored": [],
        "regularizers": {},
        "validation_rmse": fit.validation,
        "validation_kind": "reconstruction" if context.encodes and fit.adapt else "forecast",
        "validation_loss_range": fit.spread,
        "predict_with": diagnosis.predict_with,
        "missing": diagnosis.summary(),
        "search": {
            "starts": len(fit.waterfall),
            "reached_best": np.sum(fit.waterfall < thresholds.SAME_LOSS),
            "waterfall": fit.waterfall / 2,
        },
        "checks": fit.checks,
        "warnings": _warnings(diagnosis),
    }


def _of_the_theory(theory: TheoryOnly) -> dict[str, Any]:
    fit, posterior = theory.fit, theory.posterior
    correlations = quantities.correlations(
        posterior, posterior.curvature.by_entries(fit.context.space.mean.T)
    )
    return _common(Diagnosis(theory)) | {"correlations": correlations}


def _of_the_hybrid(theory: TheoryOnly, monitor: Monitor) -> dict[str, Any]:
    fit, diagnosis = theory.fit, HybridDiagnosis(theory)
    monitor.step("finding the minima, and what is missing")
    # XLA compiles on both cores. What the two threads share is computed once, by whichever asks first.
    _, (_, network_errors, _) = together(
        lambda: diagnosis.explanations,
        lambda: (diagnosis.estimate.found, _network_errors(fit), theory.unidentifiable()),
    )
    monitor.step("judging the parameters")
    results, estimate = _common(diagnosis), diagnosis.estimate
    results["validation_rmse"] = fit.validation | {"network": network_errors}
    results["warnings"] += _network_wins(results["validation_rmse"])
    for key, text, tree in fit.context.system.regularizers if fit.context.space.count else ():
        try:
            entry, estimates = regularizer_findings(
                fit, text, tree, estimate if key == diagnosis.belief else None
            )
        except StudyError as error:
            results["warnings"].append(f"The landscape `{key}` is left out. {' '.join(str(error).split())}")
            continue
        results["regularizers"][key] = entry
        results["warnings"] += edge_warnings(fit, tree)
        for name, value in estimates.items():
            results["parameters"][name]["by_regularizer"][key] = value
    if fit.hybrid:
        results["statistics"]["hybrid"] = statistics(fit.local.curvature)
        if diagnosis.explained.any():
            results["correlations"] = diagnosis.explanations.correlations
        elif not estimate.undecided.any():
            common = estimate.gradients(estimate.chart.curvature.by_entries(fit.context.space.mean.T))
            results["correlations"] = quantities.correlations(estimate.posterior, common)
    return results


def findings(fit: Fit, monitor: Monitor) -> dict[str, Any]:
    """If the analysis of the hybrid fails, they are those of the theory alone, and say so."""
    results = None
    if fit.adapt:
        try:
            results = _of_the_hybrid(TheoryOnly(fit), monitor)
        except FAILURES as error:
            fit = fit.without_nets(error)
    results = results or _of_the_theory(TheoryOnly(fit))
    return plain(results | {"warnings": list(dict.fromkeys(results["warnings"]))})
