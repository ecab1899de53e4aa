"""The measurements of some series, with what the theory alone and the hybrid make of them."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis.exhibits import titles
from greyscape.analysis.exhibits.lists import at_random, compact
from greyscape.analysis.missing import apart
from greyscape.data.segments import evenly
from greyscape.fitting.fit import Fit
from greyscape.fitting.forecast import forecast
from greyscape.fitting.objective import Fitted

MOST_SERIES, MOST_NAMES, MOST_POINTS, ALL_POINTS, LONGEST = 16, 6, 1200, 16_000, 20_000


def models(fit: Fit) -> dict[str, Fitted]:
    return {"theory": fit.theory} | ({"hybrid": fit.forecast} if fit.adapt else {})


def chosen_series(fit: Fit, most: int) -> np.ndarray:
    """Some of the series that have measurements. A quarter are held-out ones, if there are any."""
    series = fit.context.series
    held, every = np.unique(series[fit.held]), np.unique(series[fit.context.used])
    first = evenly(held, max(most // 4, 1))
    return np.union1d(first, evenly(np.setdiff1d(every, first), most - len(first))).astype(int)


def _simulated(fitted: Fitted, shown: Bool[np.ndarray, " rows"]) -> tuple[Float[np.ndarray, "rows _"], int]:
    """Predictions as the fit made them; and how many rows lie between restarts, or 0 if there are none."""
    objective, solution = fitted
    context, wanted = objective.context, shown & objective.context.used
    segments = objective.segments.select(shown[objective.segments.first])
    own = len(segments) and np.isin(np.flatnonzero(wanted), segments.rows()[0]).mean() > 0.7
    segments = apart(segments if own else context.segments(wanted))
    ends = np.flatnonzero(~np.r_[shown, False])
    segments = replace(segments, stop=np.minimum(segments.stop, ends[np.searchsorted(ends, segments.first)]))
    objective, solution = (
        Fitted(objective.on(segments), solution) if own else forecast(fitted, context, segments)[0]
    )
    layout, predicted = objective.layout, objective.simulate(solution).predicted
    values = np.full(context.data.measured.shape, np.nan)
    # Where one segment ends and the next starts from the data, the end is the honest one to show.
    for slots in (layout.begins, (layout.segment >= 0) & ~layout.begins):
        values[layout.rows[slots]] = predicted[slots]
    restarts = context.dynamic and len(segments) > len(np.unique(context.series[segments.first]))
    return values, int(np.median(segments.counts())) if restarts else 0


def _abscissa(fit: Fit) -> tuple[str | None, np.ndarray | None]:
    """The one variable that predictions follow within a series, if there is one."""
    context, data = fit.context, fit.context.data
    columns = dict(zip(context.system.equations.inputs, data.inputs.T, strict=True))
    columns["t"] = data.time + data.origin[context.series]
    varying = ["t"] if context.dynamic else [key for key, column in columns.items() if np.ptp(column)]
    if len(varying) > 1 and "t" in varying:
        varying = ["t"]
    return (varying[0], columns[varying[0]]) if len(varying) == 1 else (None, None)


def curves(fit: Fit) -> dict[str, Any]:
    context, data = fit.context, fit.context.data
    names = context.system.equations.measured[:MOST_NAMES]
    separate = context.dynamic or bool(data.groups) or data.time.any()
    chosen = chosen_series(fit, MOST_SERIES) if separate else np.zeros(1, int)
    most = min(MOST_POINTS, ALL_POINTS // len(chosen) // len(names))
    groups = [np.arange(*data.offsets[k : k + 2]) if separate else np.arange(len(data.time)) for k in chosen]
    total = sum(int(context.used[rows].sum()) for rows in groups)
    if context.dynamic:
        groups = [rows if len(rows) <= LONGEST else rows[:most] for rows in groups]
    else:
        groups = [at_random(rows[context.used[rows]], most) for rows in groups]
    shown = np.isin(np.arange(len(data.time)), np.concatenate(groups))
    simulated = {key: _simulated(part, shown) for key, part in models(fit).items()}
    key, x = _abscissa(fit)
    series, drawn = [], 0
    for k, rows in zip(chosen, groups, strict=True):
        rows = evenly(rows if x is None else rows[np.argsort(x[rows], kind="stable")], most)
        drawn += int(context.used[rows].sum())
        values = {"data": data.measured} | {model: found for model, (found, _) in simulated.items()}
        series.append(
            {
                "label": titles.series(context, k) if separate else "",
                "x": None if x is None else compact(x[rows]),
                "held": fit.held[rows].astype(int).tolist(),
                "names": {
                    name: {model: compact(array[rows, j], 6) for model, array in values.items()}
                    for j, name in enumerate(names)
                },
            }
        )
    return {
        "series": series,
        "of": len(data.labels) if separate else 1,
        "rows": [drawn, total],
        "x_title": key and titles.variable(context, key),
        "titles": {name: titles.variable(context, name) for name in names},
        "restarts": {model: rows for model, (_, rows) in simulated.items() if rows},
    }
