"""What the user should know of a prediction."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from greyscape.analysis.bands import unseen_groups
from greyscape.analysis.prediction import Predicted
from greyscape.fitting.context import Context
from greyscape.study.errors import listed, quoted


def notes_on(predicted: Predicted) -> list[str]:
    source, context = predicted.fit.context, predicted.context
    notes = list(context.data.notes)
    if context.data.sha256 != source.data.sha256:
        notes += [*_of_groups(source, context), *_of_starts(source, context)]
    if predicted.at and predicted.using == "hybrid" and predicted.fit.adapt != "none":
        notes.append(
            "The hybrid's correction makes up for a parameter that is set, as far as it can. To see what the "
            "parameter itself does, predict with the theory."
        )
    return [*notes, *_of_rows(predicted)]


def _of_groups(source: Context, context: Context) -> Iterator[str]:
    if (unseen := unseen_groups(source, context)).any():
        names = listed(np.array(context.space.names)[unseen], 6)
        yield f"The fit has not seen these groups, so they take the common value: {names}."
    if "series" in source.data.groups and (shared := set(context.data.labels) & set(source.data.labels)):
        names = listed(sorted(shared), 6)
        yield f"These series take the parameters of the fit's series with the same label: {names}."


def _of_starts(source: Context, context: Context) -> Iterator[str]:
    """A start that `[initial]` gives is that of one time, which new data may not begin at."""
    usual, origins = source.data.origin, context.data.origin
    if any(start.formula for start in source.system.initial) and not np.ptp(usual):
        for series in np.flatnonzero(origins != usual[0])[:1]:
            yield (
                f"In series {quoted(context.data.labels[series])}, [initial] applies at its first row, t = "
                f"{origins[series]:g}; in the fit it did at {usual[0]:g}. "
                f"To start there, set data.start={usual[0]:g}."
            )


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
