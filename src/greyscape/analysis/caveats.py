"""What the user should know of a prediction."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool

from greyscape.analysis.prediction import Predicted
from greyscape.fitting.context import Context
from greyscape.fitting.newcomers import outsiders
from greyscape.study.errors import listed, quoted

NOISE_MULTIPLE = 3
"""An error of up to this many times the fit's own is no divergence, however little the data vary."""
RUNAWAY = 10
"""Widths of its fitted range by which a name may leave that range before it is said to run away."""


def notes_on(predicted: Predicted) -> list[str]:
    source, context = predicted.fit.context, predicted.context
    notes = list(context.data.notes)
    if context.data.sha256 != source.data.sha256:
        notes += [*_of_groups(predicted), *_of_starts(source, context)]
    if predicted.at and predicted.using == "hybrid" and predicted.fit.adapt != "none":
        notes.append(
            "The hybrid's correction makes up for a parameter that is set, as far as it can. To see what the "
            "parameter itself does, predict with the theory."
        )
    return [*notes, *_of_divergence(predicted), *_of_rows(predicted)]


def _of_groups(predicted: Predicted) -> Iterator[str]:
    source, fitted = predicted.fit.context, predicted.run.forecast.fitted
    context, effects = fitted.objective.context, fitted.solution.effects
    shared = (
        set(context.data.groups["series"][0]) & set(source.data.groups["series"][0])
        if "series" in source.data.groups.keys() & context.data.groups.keys()
        else set()
    )
    if effects and effects.widths is not None:
        names, new = np.array(context.population.names), effects.widths > 0
        fitted_now = effects.values != 0
        for chosen, what in (
            (new & fitted_now, "These values are inferred from the warm-up rows"),
            (new & ~fitted_now, "No warm-up row shows these values, so they take the common one"),
        ):
            if chosen.any():
                yield f"{what}: {listed(names[chosen], 6)}."
        if far := outsiders(fitted):
            yield (
                "These values lie far outside those of the fit's groups, where nothing was tested: "
                f"{listed(far, 6)}."
            )
        shared -= {key.partition("[")[2][:-1] for key in names[new]}
    if shared and any(own.group == "series" for own in source.system.parameters):
        yield (
            "These series take the parameters of the fit's series with the same label: "
            f"{listed(sorted(shared), 6)}."
        )


def _of_starts(source: Context, context: Context) -> Iterator[str]:
    """A start that `[initial]` gives is that of one time, which new data may not begin at."""
    usual, origins = source.data.origin, context.data.origin
    kept = zip(source.system.initial, context.system.initial, strict=True)
    if any(start.formula and start == now for start, now in kept) and not np.ptp(usual):
        for series in np.flatnonzero(origins != usual[0])[:1]:
            yield (
                f"In series {quoted(context.data.labels[series])}, [initial] applies at its first row, t = "
                f"{origins[series]:g}; in the fit it did at {usual[0]:g}. "
                f"To start there, set data.start={usual[0]:g}."
            )


def _of_divergence(predicted: Predicted) -> Iterator[str]:
    """Measurements are the better witness. Without them, only the size of the values can tell."""
    context = predicted.context
    if not context.dynamic:
        return
    names, lost = context.system.equations.measured, _lost(predicted)
    ran = np.asarray(_ran_away(predicted).reshape(*lost.shape, -1).any(axis=2))
    for flags, what in (
        (lost, "misses its measurements by more than they vary"),
        (ran & ~lost.any(axis=0), f"leaves its range in the fit by over {RUNAWAY} times that range"),
    ):
        for row, name in np.argwhere(flags)[:1]:
            series, labels = context.series[row], context.data.labels
            time = context.data.time[row] + context.data.origin[series]
            where = f" in series {quoted(labels[series])}" * (len(labels) > 1)
            others = len(np.unique(context.series[flags.any(axis=1)])) - 1
            yield (
                f"The simulation diverges: {quoted(names[name])} {what}, from t = {time:g}{where}."
                + f" So it does in {others:,} more series." * bool(others)
            )


def _lost(predicted: Predicted) -> Bool[np.ndarray, "rows measured"]:
    """The rows that are far off, in each series and name whose mean would have been the better forecast."""
    (objective, _), warm = predicted.run.forecast
    context, observations, source = objective.context, objective.observations, predicted.fitted
    limit = np.maximum.reduce(
        [context.scale, source.objective.context.scale, NOISE_MULTIPLE * source.solution.noise]
    )
    residuals = observations.misses(np.ravel(predicted.run.trajectory.predicted)[observations.place])
    scored = (observations.row >= warm.stop[observations.segment]) & ~np.isnan(residuals)
    row, name = observations.row[scored], observations.name[scored]
    excess = (residuals[scored] / limit[name]) ** 2 - 1
    group = context.series[row] * len(limit) + name
    far = (np.bincount(group, excess)[group] > 0) & (excess > 0)
    flags = np.zeros((len(context.series), len(limit)), bool)
    flags[row[far], name[far]] = True
    return flags


def _ran_away(predicted: Predicted) -> Bool[np.ndarray, "rows measured *grid"]:
    """Where nothing was measured to bear the value out."""
    seen = predicted.fit.context.data.measured
    axes = (0, *range(2, seen.ndim))
    low, high = (extreme.reduce(seen, axes, keepdims=True) for extreme in (np.fmin, np.fmax))
    margin = RUNAWAY * np.where(high > low, high - low, np.inf)
    beyond = (predicted.values < low - margin) | (predicted.values > high + margin)
    return beyond & np.isnan(predicted.context.data.measured)


def _of_rows(predicted: Predicted) -> Iterator[str]:
    rows = predicted.context.data.source >= 0
    failed = np.isnan(predicted.values).reshape(len(rows), -1).any(axis=1)
    for flags, what in (
        (failed, "have no prediction: the model blew up or is undefined there, or no window holds them"),
        (predicted.run.unsettled & ~failed, "are not accurate: the finest solver still moved them"),
        (predicted.outside & ~failed, "lie outside the states and inputs seen in the fit"),
    ):
        if count := np.sum(flags & rows):
            yield f"{count:,} of {rows.sum():,} rows {what}."
