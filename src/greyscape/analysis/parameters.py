"""What the results say of each parameter and derived value: estimate, allowed range and verdict."""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis import advice, quantities
from greyscape.analysis.allowance import allowance_factor, tolerances
from greyscape.analysis.diagnosis import Diagnosis, Reading
from greyscape.analysis.quantities import Range
from greyscape.analysis.verdicts import Evidence, judge
from greyscape.analysis.windows import window_values
from greyscape.fitting import thresholds
from greyscape.fitting.space import Space

AT_ONCE = 256
"""Entries whose reach is found in one go."""


def _at_bound(space: Space, found: Range) -> Bool[np.ndarray, " entries"]:
    """Near an edge for its range, and also for its own size or for its interval.

    `found` is in scaled values.
    """
    edge = np.round(found.estimate)
    value, bound = (space.values(place, space.owner) for place in (found.estimate, edge))
    touches = (
        (np.abs(value - bound) <= thresholds.AT_BOUND * np.abs(bound)) | (found.low <= 0) | (found.high >= 1)
    )
    near = np.abs(found.estimate - edge)
    return ~space.periodic[space.owner] & (near <= thresholds.AT_BOUND_OF_RANGE) & (touches | (near == 0))


def parameters(diagnosis: Diagnosis) -> dict[str, dict[str, Any]]:
    if not diagnosis.fit.context.space.count:
        return {}
    fit, theory, reading, centred = (
        diagnosis.fit,
        diagnosis.theory,
        diagnosis.reading,
        diagnosis.centre_reading,
    )
    space, factor, axes = fit.context.space, allowance_factor(fit.context), np.eye(len(reading.scaled))
    explanations, scaled = (
        diagnosis.explanations,
        np.where(diagnosis.explained, diagnosis.found.estimate, reading.scaled),
    )
    point, found = space.values(scaled, space.owner), diagnosis.found.natural(space)
    ends = np.full((2, len(axes)), np.nan) if explanations.likely is None else explanations.likely
    likely = Range(scaled, *ends).natural(space).within(space)
    rivals = np.reshape([own.scaled[0] for own in explanations.listed if own.rival], (-1, len(axes)))
    rivals = space.values(rivals, space.owner)
    centre = Range(
        *(np.where(np.isnan(end), diagnosis.centre.estimate, end) for end in diagnosis.centre)
    ).natural(space)
    reach = np.concatenate([diagnosis.reach(axes[:, k : k + AT_ONCE]) for k in range(0, len(axes), AT_ONCE)])
    step = reach * space.slopes(centred.scaled)
    # Another fit is as unsure as this one.
    others, margin = (
        space.values(diagnosis.alternatives, space.owner),
        np.nan_to_num(found.high - found.low) / 2,
    )

    def allowed(factor: float, others: np.ndarray) -> Range:
        low = np.fmin.reduce([centre.low - factor * step, found.low, *(others - margin)])
        high = np.fmax.reduce([centre.high + factor * step, found.high, *(others + margin)])
        return Range(
            found.estimate, *np.where(centred.undecided | diagnosis.unsettled, space.ranges, [low, high])
        )

    def distance(ends: Range) -> Float[np.ndarray, " entries"]:
        return np.maximum(point - ends.low, ends.high - point) + 0 * found.low

    tolerance = tolerances(fit, diagnosis.trace(), scaled)
    alone = np.fmax.reduce(
        [factor * step + np.nan_to_num(np.abs(centre.estimate - point)), *np.abs(others - point)]
    )
    alone = np.where(centred.undecided | diagnosis.unsettled, np.inf, alone)
    room = np.maximum(tolerance - distance(allowed(0.0, others[:0])), 0)
    breakdown = np.hypot(1, room / np.where(reach > 1e-9, step, np.nan))
    negligible, at_bound = np.abs(found.estimate) <= tolerance, _at_bound(space, diagnosis.found)
    widest, unidentifiable, stderr = allowed(factor, others), diagnosis.unidentifiable(), theory.stderr()
    widest = Range(found.estimate, np.fmin(widest.low, likely.low), np.fmax(widest.high, likely.high))
    shown, plain_fit, reaches = (
        found.within(space),
        theory.found.natural(space).within(space),
        distance(widest),
    )
    likely_reach = distance(likely)
    entries, widest, decided_by = {}, widest.within(space), diagnosis.decided_by
    for k, key in enumerate(space.names):
        parameter = space.system.parameters[space.owner[k]]
        verdict, next_step = judge(
            Evidence(
                failed=diagnosis.failed(k),
                unidentifiable=unidentifiable.get(k),
                at_bound=at_bound[k],
                detected=diagnosis.detected,
                undescribed=diagnosis.undescribed,
                allowance_alone=alone[k],
                reach=reaches[k],
                tolerance=tolerance[k],
                negligible=negligible[k],
                rests_on=diagnosis.rests_on(decided_by[k]),
                advice=diagnosis.advice,
                likely_reach=likely_reach[k],
                condition=explanations.best.condition if explanations.best else None,
                disagreement=advice.disagreement(
                    parameter.name, explanations.listed, rivals[:, k], point[k], tolerance[k]
                ),
            )
        )
        entries[key] = shown.entry(k) | {
            "decided_by": decided_by[k],
            "likely": likely.pair(k),
            "allowed": widest.pair(k),
            "tolerance": tolerance[k],
            "negligible": negligible[k],
            "breakdown": breakdown[k],
            "verdict": verdict,
            "next_step": next_step,
            "unit": parameter.unit,
            "range": [parameter.low, parameter.high],
            "theory_only": plain_fit.entry(k) | {"stderr": stderr[k]},
            "by_regularizer": {},
        }
    for key, values in window_values(fit).items():
        low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
        entries[key]["per_window"] = {"low": low, "median": median, "high": high}
    return entries


def derived_values(diagnosis: Diagnosis) -> dict[str, dict[str, Any]]:
    context = diagnosis.fit.context
    if not (context.system.derived and context.space.count):
        return {}

    def ranged(reading: Reading, factor: float = 0.0) -> Range:
        derived = quantities.derived(context, reading.scaled)
        half = reading.half_widths(reading.posterior.curvature.by_entries(derived.slopes))
        half += factor * diagnosis.reach(derived.slopes) if factor else 0
        return Range(
            *np.where(np.abs(derived.slopes.T) @ reading.undecided > 0, np.nan, derived.around(half))
        )

    reading = diagnosis.reading
    found, plain_fit = ranged(reading), ranged(diagnosis.plain_reading)
    centre = ranged(diagnosis.centre_reading, allowance_factor(context))
    others = [
        quantities.derived(context, np.where(np.isnan(other), reading.scaled, other)).values
        for other in diagnosis.alternatives
    ]
    names, explanations = quantities.derived(context, reading.scaled).names, diagnosis.explanations
    if diagnosis.explained.any():
        own = [explanations.derived.get(key, {}) for key in names]
        found = Range(
            *np.array([[e.get("estimate"), *(e.get("interval") or [None] * 2)] for e in own], float).T
        )
    if explanations.likely is not None:
        # Each parameter goes to the end of its `likely` that moves the value furthest.
        slopes = quantities.derived(context, explanations.likely.mean(axis=0)).slopes
        ends = explanations.likely.clip(*context.space.bounds)
        for k, side in itertools.product(range(len(names)), (1, -1)):
            corner = quantities.derived(context, np.where(side * slopes[:, k] > 0, *ends)).values
            others.append(np.where(np.arange(len(names)) == k, corner, found.estimate))
    allowed = Range(
        found.estimate,
        np.minimum.reduce([found.low, centre.low, *others]),
        np.maximum.reduce([found.high, centre.high, *others]),
    )
    return {
        key: found.entry(k) | {"allowed": allowed.pair(k), "theory_only": plain_fit.entry(k)}
        for k, key in enumerate(names)
    }


def initial_states(diagnosis: Diagnosis) -> dict[str, dict[str, Any]]:
    found, plain_fit = (
        quantities.starts(own.posterior.curvature, own.half_widths)
        for own in (diagnosis.reading, diagnosis.plain_reading)
    )
    found = diagnosis.explanations.initial if diagnosis.explained.any() else found
    unknown = {"estimate": None, "interval": None}
    return {key: found.get(key, unknown) | {"theory_only": entry} for key, entry in plain_fit.items()}
