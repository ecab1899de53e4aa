"""Theories of the same data side by side: fitted alone, and scored on the same held-out measurements."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from greyscape.analysis.diagnosis import Diagnosis
from greyscape.analysis.regularizers import plain
from greyscape.analysis.statistics import statistics
from greyscape.analysis.theory_only import TheoryOnly
from greyscape.data.splits import hold_out
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit
from greyscape.fitting.forecast import HeldOut, rmse
from greyscape.fitting.stages import VALIDATION, Job, fit_study
from greyscape.model.runtime import in_parallel
from greyscape.study.errors import StudyError, counted


class Order(NamedTuple):
    """Of a study's measured rows and names, by their values. It pairs them with those of another study."""

    rows: Int[np.ndarray, " used"]
    names: Int[np.ndarray, " measured"]

    @classmethod
    def of(cls, context: Context) -> Order:
        rows = np.flatnonzero(context.used)
        values = np.nan_to_num(context.data.measured[rows].reshape(len(rows), -1, context.cells), nan=np.inf)
        names = np.array(
            sorted(range(values.shape[1]), key=lambda k: np.sort(values[:, k], axis=None).tobytes())
        )
        return cls(rows[np.lexsort([context.data.source[rows], *values[:, names, 0].T])], names)

    def taken(self, array: np.ndarray) -> np.ndarray:
        return array[self.rows][:, self.names]


def _check_same(names: Sequence[str], contexts: Sequence[Context], orders: Sequence[Order]) -> None:
    first, *others = (order.taken(own.data.measured) for own, order in zip(contexts, orders, strict=True))
    for name, other in zip(names[1:], others, strict=True):
        if not np.array_equal(first, other, equal_nan=True):
            counts = [counted(int(np.isfinite(own).sum()), "measurement") for own in (first, other)]
            detail = (
                f"they fit {counts[0]} and {counts[1]}" if len(set(counts)) > 1 else "their values differ"
            )
            raise StudyError(
                f"{names[0]} and {name} are of different data: {detail}.\nGive both the same file, measured "
                "columns, `where`, `start` and `split.confirm`."
            )


def _held_out(
    contexts: Sequence[Context], orders: Sequence[Order], job: Job
) -> list[Bool[np.ndarray, " rows"]]:
    """As a run would hold them out, but that each group of every study keeps some rows."""
    lead = max(range(len(contexts)), key=lambda k: contexts[k].dynamic)
    context, rows, groups = contexts[lead], orders[lead].rows, {}
    for k, (own, order) in enumerate(zip(contexts, orders, strict=True)):
        for key, (labels, group) in own.data.groups.items():
            groups[f"{key} {k}"] = (labels, np.zeros(len(context.series), int))
            groups[f"{key} {k}"][1][rows] = group[order.rows]
    share = max(own.spec.split.validation for own in contexts)
    held = hold_out(
        replace(context.data, groups=groups),
        context.used,
        share,
        dynamic=context.dynamic,
        rng=job.rng(VALIDATION),
    )
    return [
        np.isin(np.arange(len(own.series)), order.rows[held[rows]])
        for own, order in zip(contexts, orders, strict=True)
    ]


def _errors(fit: Fit) -> Float[np.ndarray, "rows measured *grid"]:
    """NaN where a measurement is not scored, and infinite where the forecast blew up."""
    found = np.full(fit.context.data.measured.shape, np.nan)
    if ahead := HeldOut(fit.context, fit.held).forecast(fit.tested_theory):
        observations = ahead.fitted.objective.observations
        cells = observations.place[ahead.scored] % fit.context.width
        found.reshape(len(found), -1)[observations.row[ahead.scored], cells] = np.nan_to_num(
            ahead.errors()[0], nan=np.inf, posinf=np.inf, neginf=np.inf
        )
    return found


def _entry(name: str, fit: Fit, errors: np.ndarray, order: Order) -> dict[str, Any]:
    theory, space = TheoryOnly(fit), fit.context.space
    found, diagnosis = theory.found.natural(space).within(space), Diagnosis(theory)
    scored, undecided = ~np.isnan(errors), diagnosis.unidentifiable()
    figures = statistics(theory.posterior.curvature)
    return (
        {"study": name, "title": fit.context.spec.title}
        | {key: figures[key] for key in ("log_likelihood", "unknowns", "measurements", "aic", "bic")}
        | {
            "validation_rmse": rmse(fit.context, errors[scored], order.names[np.nonzero(scored)[1]]),
            "misfits": diagnosis.detected,
            "reliable": all(fit.checks.values()),
            "parameters": {
                key: found.entry(k) | {"identifiable": k not in undecided}
                for k, key in enumerate(space.names)
            },
        }
    )


def _shared(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """For each parameter of several theories: how far each puts it from the best theory that has it."""
    found: dict[str, Any] = {}
    for key in dict.fromkeys(key for entry in entries for key in entry["parameters"]):
        owners = {entry["study"]: entry["parameters"][key] for entry in entries if key in entry["parameters"]}
        best, *others = owners.values()
        if others:
            found[key] = {
                name: own | {"change": np.divide(own["estimate"] - best["estimate"], abs(best["estimate"]))}
                for name, own in owners.items()
            }
    return found


def compared(names: Sequence[str], contexts: Sequence[Context], job: Job) -> dict[str, Any]:
    """Best first, by AIC."""
    orders = list(map(Order.of, contexts))
    _check_same(names, contexts, orders)
    pairs = zip(contexts, _held_out(contexts, orders, job), strict=True)
    fits = in_parallel(lambda pair: fit_study(pair[0], job, pair[1]), pairs)
    errors = np.array([order.taken(_errors(fit)) for fit, order in zip(fits, orders, strict=True)])
    # A theory with more hidden states takes more rows to warm up on, and those are scored for none.
    errors[:, np.isnan(errors).any(axis=0)] = np.nan
    entries = in_parallel(lambda own: _entry(*own), zip(names, fits, errors, orders, strict=True))
    for entry in (own for own in entries if own["measurements"] != entries[0]["measurements"]):
        raise StudyError(
            f"The likelihoods of {names[0]} and {entry['study']} are of {entries[0]['measurements']:,} and "
            f"{entry['measurements']:,} measurements, so they cannot be compared.\nGive both the same "
            '[windows], and the same starts that are "measured".'
        )
    entries.sort(key=lambda entry: entry["aic"])
    for entry in entries:
        entry["aic_behind"] = entry["aic"] - entries[0]["aic"]
    return plain(
        {
            "studies": entries,
            "shared": _shared(entries),
            "validation_measurements": np.sum(~np.isnan(errors[0])),
        }
    )
