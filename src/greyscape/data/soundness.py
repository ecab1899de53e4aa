"""Checks that the data can bear the study."""

import numpy as np

from greyscape.data.dataset import Dataset
from greyscape.data.rows import Rows
from greyscape.data.steady import STEADY
from greyscape.study.errors import StudyError, counted, listed, quoted
from greyscape.study.expressions import number
from greyscape.study.noise import trained_by
from greyscape.study.schema import COUNTS
from greyscape.study.study import Study
from greyscape.study.system import System

LEAST_GROUPS = 3
"""With two, a spread is known to a factor of thirty."""


def check_measured(rows: Rows, study: Study, system: System) -> None:
    """Each measured name has values, and `where` keeps some."""
    names = system.equations.measured
    empty = [name for name in names if np.isnan(rows.values[name]).all()]
    if len(empty) == len(names):
        doses = "there are doses, but " if any(np.nan_to_num(v).any() for v in rows.jumps.values()) else ""
        raise StudyError(
            f"{rows.place}: {doses}there is no measurement: every cell of {listed(names)} is empty.\n"
            "Fill them in, or link the names to other columns."
        )
    for name in names:
        if name in empty:
            raise StudyError(
                f"{rows.place}: the column of `{name}` is empty.\n"
                f'If it was not measured, add hidden = ["{name}"] to [data].'
            )
        if rows.kept is not None and np.isnan(rows.values[name][rows.kept]).all():
            raise StudyError(
                f"{study.origin}, data.where: {quoted(study.spec.data.where)} keeps no measurement of "
                f"`{name}`.\nLoosen it. It says which to keep, not which to leave out."
            )


def check_usable(dataset: Dataset, rows: Rows, study: Study, system: System) -> None:
    """The model can be run and scored on every series."""
    equations, first, series = system.equations, dataset.offsets[:-1], dataset.series

    def faulty(mask: np.ndarray, among: np.ndarray | None = None) -> list[str]:
        """The place of the first row in which `mask` holds, if there is one."""
        found = np.flatnonzero(mask.reshape(len(mask), -1).any(axis=1))[:1]
        return [
            rows.at(dataset.source[row])
            if dataset.source[row] >= 0
            else f"{rows.place}, series {dataset.labels[series[row]]}, at `start`"
            for row in (found if among is None else among[found])
        ]

    for index, name in enumerate(equations.inputs):
        values = dataset.inputs[:, index]
        for place in faulty(np.isnan(values)):
            raise StudyError(f"{place}: the input `{name}` has no value in this whole series. Give it one.")
        if equations.states and not study.spec.data.course(name):
            for place in faulty(values != values[first][series]):
                raise StudyError(
                    f"{place}: the input `{name}` varies, and the study does not say how it goes between "
                    f'rows.\nAdd hold = ["{name}"] to [data] if it is set in steps, or linear = ["{name}"] '
                    "if it runs straight from row to row; or `smooth`, for a sampled wave. A wrong "
                    "guess would bias the rates."
                )
    for index, name in enumerate(equations.measured):
        family = system.noise[index].family
        if family == "log":
            for place in faulty(dataset.measured[:, index] <= 0):
                raise StudyError(
                    f'{place}: `{name}` is not above 0, so its noise cannot be "log".\n'
                    "Remove it from [noise], or censor such values there with `below`."
                )
        if family in COUNTS:
            for place in faulty((dataset.measured[:, index] < 0) | (dataset.measured[:, index] % 1 > 0)):
                raise StudyError(
                    f'{place}: `{name}` is not a whole number from 0, so its noise cannot be "{family}".\n'
                    "Give the counts themselves, not rates or averages, or remove it from [noise]."
                )
        hindrances = [f'"{family}" noise'] * (family in COUNTS) + ["process noise"] * bool(equations.process)
        if dataset.censored.size and (hindrances := hindrances + trained_by(study)):
            for place in faulty(dataset.censored[:, index] != 0):
                raise StudyError(
                    f"{place}: `{name}` is beyond a limit, which does not go with {listed(hindrances)}.\n"
                    "Empty such cells, or do without that."
                )
        for key in dict(equations.spreads).get(index, number(0)).names() & dataset.extras.keys() - {"t"}:
            for place in faulty(np.isnan(dataset.extras[key]) & ~np.isnan(dataset.measured[:, index])):
                raise StudyError(f"{place}: the sd of `{name}` needs `{key}`, which is missing. Fill it in.")
        for place in faulty(~(dataset.sd[:, index] > 0)):
            raise StudyError(
                f"{place}: the sd of `{name}` is missing or not above 0. Give each measurement one."
            )
    settling = dataset.extras.get(STEADY, 0 * dataset.time) < 0
    for place in faulty(
        settling & ~np.isnan(dataset.measured).all(axis=tuple(range(1, dataset.measured.ndim)))
    ):
        raise StudyError(
            f"{place}: nothing can be measured at the time -inf. Move it to the series' first time."
        )
    if settling.any() and (
        unknown := [key for key, own in zip(equations.states, system.initial, strict=True) if not own.formula]
    ):
        raise StudyError(
            f"{study.origin}, initial: the series settle before they begin, and from where is not known for "
            f"{listed(unknown)}.\nGive each a number or a formula. Only the sums that are conserved matter."
        )
    if STEADY in dataset.extras and (
        hindrances := trained_by(study)
        + ["[process]"] * bool(equations.process)
        + ["[windows]"] * bool(study.spec.windows)
    ):
        raise StudyError(
            f"{study.origin}: steady states do not go with {listed(hindrances)}. Remove one or the other."
        )
    for name, values in dataset.extras.items():
        for place in faulty(np.isnan(values[first]), first):
            raise StudyError(f"{place}: the study needs `{name}` in the series' first row. Fill it in.")
    for state, start in zip(equations.states, system.initial, strict=True):
        if start.kind == "measured" or (equations.grid and start.kind == "estimated"):
            for place in faulty(np.isnan(dataset.measured[first, equations.measured.index(state)]), first):
                remedy = (
                    "Fill in the first frame"
                    if equations.grid
                    else "Leave it out of [initial] to estimate it"
                )
                raise StudyError(
                    f"{place}: `{state}` starts from this measurement, which is missing (NaN) or left out by "
                    f"`where`.\n{remedy}, or set `start` to a time at which it is measured."
                )


def check_informative(dataset: Dataset, place: str, system: System) -> None:
    """There is something to fit."""
    equations = system.equations
    count = int((~np.isnan(dataset.measured)).sum())
    values = equations.weights + sum(
        len(dataset.groups[p.per][0]) if p.per in dataset.groups else 1 for p in system.parameters
    )
    starts = (
        len(dataset.labels) * sum(start.kind != "formula" for start in system.initial) * (not equations.grid)
    )
    level = not any(noise.declared for noise in system.noise)
    if count < values + starts + level:
        unknowns = [counted(values, "parameter value"), *[counted(starts, "starting value")] * bool(starts)]
        unknowns += ["the noise level"] * level
        raise StudyError(
            f"{place}: there are fewer measurements than unknowns: {count:,} for {' and '.join(unknowns)}.\n"
            "Add data, or give known values in [parameters] or [initial]."
        )
    for own in system.drawn:
        if own.varies and (groups := len(dataset.groups[own.varies][0])) < LEAST_GROUPS:
            raise StudyError(
                f"{place}: `{own.name}` varies by {quoted(own.varies)}, and {counted(groups, 'group')} "
                f"cannot show a population.\nIt takes {LEAST_GROUPS}. Check `series` in [data], or use `per` "
                "instead."
            )
    if equations.states and not dataset.time.any():
        raise StudyError(
            f"{place}: no series has a measurement after its start, so nothing shows a rate.\n"
            "Check `time` and `series`, or say when the run began with `start`."
        )
    for index, name in enumerate(equations.measured):
        column = dataset.measured[:, index]
        low, high = np.fmin.reduce(column, axis=None), np.fmax.reduce(column, axis=None)
        if np.isnan(low) or (low == high and (~np.isnan(column)).sum() > 1):
            cause = "has no measurement left" if np.isnan(low) else f"is constant: {low:g} in every row"
            raise StudyError(
                f"{place}: `{name}` {cause}, so there is nothing to fit it to.\n"
                f'Check its column, or add hidden = ["{name}"] to [data].'
            )
        if max(-float(low), float(high)) > 1e100:
            raise StudyError(f"{place}: `{name}` reaches beyond 1e100. Empty such cells, or use other units.")
