"""A fit's adaptation on part of its data, or on other data, for a landscape of those alone."""

import re
from dataclasses import replace

import numpy as np

from greyscape.data.dataset import Dataset
from greyscape.data.segments import Segments
from greyscape.fitting import shooting
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.fit import Fit
from greyscape.fitting.forecast import forecast
from greyscape.fitting.objective import Fitted
from greyscape.fitting.solution import Solution
from greyscape.study.errors import StudyError, guess, listed, quoted


def names_a_part(fit: Fit, label: str) -> bool:
    return label in fit.context.data.labels or bool(re.fullmatch(r"window:\d+", label))


def unknown_part(fit: Fit, label: str) -> StudyError:
    labels = fit.context.data.labels
    windows = ", a window such as window:1" * bool(fit.context.spec.windows)
    return StudyError(
        f"on: {quoted(label)} is not a series{windows} or a file.{guess(label, labels)}\n"
        f"The series are {listed(labels) or 'not labelled'}."
    )


def _segments(fit: Fit, label: str) -> Segments:
    context = fit.context
    if label in context.data.labels:
        own = context.series == context.data.labels.index(label)
        fitted = fit.adaptation.fitted.objective.segments
        segments = fitted.select(own[fitted.first])
        return segments if len(segments) else context.segments(context.used & own)
    windows, number = context.segments(context.used), int(label.removeprefix("window:"))
    if not context.spec.windows or not 1 <= number <= len(windows):
        have = f"those from 1 to {len(windows)}" if context.spec.windows else "none, as it has no [windows]"
        raise StudyError(f"on: there is no window {number}. The study has {have}.")
    return windows.select(np.array([number - 1]))


def on_part(fit: Fit, label: str) -> Adaptation:
    """On the series with this label, or on the study's N-th window for "window:N"."""
    segments = _segments(fit, label)
    if not len(segments):
        raise StudyError(f"on: the series {quoted(label)} has no measurements to draw a landscape of.")
    segments = shooting.within(
        fit.context, segments, fit.context.plan.refitted_points, np.random.default_rng(0)
    )
    objective = fit.adaptation.fitted.objective.on(segments)
    return replace(fit.adaptation, place=lambda solution: Fitted(objective, solution))


def on_data(fit: Fit, data: Dataset) -> Adaptation:
    """On other rows. They need no measurements, but for those that the series start from."""
    context, fitted = replace(fit.context, data=data), fit.adaptation.fitted.objective
    segments = context.kind.to_predict(windows=bool(context.spec.windows))
    if not context.dynamic or context.spec.windows or context.data.grid:
        segments = shooting.within(context, segments, context.plan.refitted_points, np.random.default_rng(0))
    objective = fitted.on(replace(segments, used=np.ones(len(data.time), bool)), context)

    def place(solution: Solution) -> Fitted:
        return Fitted(objective, forecast(Fitted(fitted, solution), context, segments).fitted.solution)

    return replace(fit.adaptation, place=place)
