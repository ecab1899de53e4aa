"""The order in which a study's fits are made."""

from __future__ import annotations

from typing import Any

import numpy as np

from greyscape.fitting import corrections, hybrid, learned
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit, equation_weights
from greyscape.fitting.forecast import clearly_better, rmse
from greyscape.fitting.groundwork import Groundwork
from greyscape.fitting.problem import Fitted
from greyscape.model import parts
from greyscape.model.absorption import absorbed
from greyscape.study.regularizers import parse_regularizer


def _adaptation(context: Context) -> str:
    options, system = context.spec.fit, context.system
    if options.adapt != "auto":
        return options.adapt
    if context.encodes or options.penalty:
        return "learned"
    return "exact" if all(absorbed(system, parts.hybrid(system))) else "refit"


def _reader(ground: Groundwork, trained: Fitted) -> dict[str, Any] | None:
    context = ground.context
    if all(parameter.per != "window" for parameter in context.system.parameters):
        return None
    formula = parse_regularizer(context.spec.analysis.estimate_with, context.system)
    weights = equation_weights(context, trained.problem.model, ground.scales)
    return ground.trainer.read_parameters(trained, formula, weights)


def _notes(ground: Groundwork, fitted: dict[str, Fitted]) -> tuple[str, ...]:
    notes, total = [], ground.pieces.counts().sum()
    subjects = {
        "theory": "The theory-only fit rests",
        "hybrid": "The hybrid's second-order fit, which gives the intervals, rests",
    }
    for key, subject in subjects.items():
        if key in fitted and (count := fitted[key].problem.pieces.counts().sum()) < total:
            notes.append(f"{subject} on a random {count / total:.2%} of the data, to bound time and memory.")
    if "hybrid" in fitted and not ground.large and len(fitted["hybrid"].problem.pieces) > len(ground.pieces):
        length = int(np.median(fitted["hybrid"].problem.pieces.counts()))
        notes.append(
            "No hybrid could follow a whole series from one start, "
            f"so it was fitted to pieces of about {length} rows."
        )
    if ground.held.any() and (count := ground.scored.sum()) < ground.held.sum():
        notes.append(f"The validation errors are those of {count:,} of the held-out rows, to bound time.")
    return tuple(notes)


def fit_study(ground: Groundwork, *, may_train: bool = True) -> Fit:
    """`may_train` allows a deep network where the study does not ask for one."""
    context, monitor = ground.context, ground.monitor
    adapt = _adaptation(context)
    trains = adapt in ("learned", "none")
    monitor.step("fitting the theory alone")
    fitted, tested = {"theory": ground.theory.fitted}, {"theory": ground.tested_theory}
    checks = {"optimiser": fitted["theory"].solution.converged, "solver": ground.theory.accurate}
    spread, reader, directions = None, None, np.eye(len(context.labels))
    if not context.encodes:
        monitor.step("fitting the hybrid")
        tested["hybrid"], fitted["forecast"], tuned = monitor.stage(
            "hybrids", lambda: corrections.fit_hybrids(ground, may_train=may_train and not trains)
        )
        fitted["hybrid"] = fitted["forecast"]
        if tuned:
            fitted["hybrid"], directions, accurate = monitor.stage("loosened", lambda: hybrid.loosen(tuned))
            checks["solver"] &= accurate
        checks["optimiser"] &= fitted["hybrid"].solution.converged
    if trains:
        tested["hybrid"], whole, spread, checks["adaptation"] = learned.train(
            ground, adapt, fitted.get("hybrid"), directions
        )
        fitted["forecast"] = fitted["trained"] = whole
        reader = _reader(ground, whole)
    monitor.step("scoring the held-out rows")
    errors = {key: ground.errors(part) for key, part in tested.items()}
    better = clearly_better(ground.relative(errors["hybrid"]), ground.relative(errors["theory"]))
    return Fit(
        context=context,
        seed=ground.seed,
        adapt=adapt,
        scales=ground.scales,
        held=ground.held,
        parts=fitted,
        directions=directions,
        rivals=ground.theory.rivals,
        validation={key: rmse(context, *own) for key, own in errors.items()},
        predict_with="hybrid" if better and not context.encodes else "theory",
        checks={key: bool(passed) for key, passed in checks.items()},
        notes=_notes(ground, fitted),
        spread=spread,
        reader=reader,
    )
