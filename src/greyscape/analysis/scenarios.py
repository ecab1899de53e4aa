"""What a user chooses for a simulation: its times, inputs, starts and known parameters."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from greyscape.data.planned import NEW, planned
from greyscape.data.steady import STEADY
from greyscape.fitting.context import Context
from greyscape.fitting.objective import Fitted
from greyscape.study import limits
from greyscape.study.errors import StudyError, at, guess, listed, quoted
from greyscape.study.expressions import evaluate, functions, name
from greyscape.study.formulas import parse
from greyscape.study.system import Initial

CHOSEN = "{} at the start"
"""A name that no user can have, since it holds a space."""
ROWS = 200
"""Steps of a grid whose `step` is not given."""


def finite(value: Any, place: str) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and math.isfinite(value)):
        raise StudyError(f"{place}: {quoted(value)} is not a finite number. Give one.")
    return float(value)


def among(keys: Collection[str], allowed: Collection[str], place: str, role: str) -> None:
    for key in (key for key in keys if key not in allowed):
        choice = f"Those are {listed(allowed)}." if allowed else "This model has none."
        raise StudyError(f"{place}: {quoted(key)} is not {role}.{guess(key, allowed)} {choice}")


def first_states(fitted: Fitted) -> tuple[int, np.ndarray]:
    """The first row that a fit simulated, after any settling, and its states there."""
    objective, solution = fitted
    slot = int(np.argmax(objective.context.times[objective.layout.rows[0]] > -np.inf))
    return int(objective.layout.rows[0, slot]), objective.simulate(solution).points.states[0, slot]


def starting_at(context: Context, start: Mapping[str, Any]) -> Context:
    """Every series starts with these states at these values, whatever `[initial]` and the data say."""
    if not start:
        return context
    system, data = context.system, context.data
    among(start, system.equations.states, "start", "a state")
    shape = (len(data.time), *data.grid)
    values = {key: np.full(shape, finite(value, f"start, {key}")) for key, value in start.items()}
    # Another state's start may be a formula of this one's column.
    extras = {key: values.get(key, column) for key, column in data.extras.items()}
    extras |= {CHOSEN.format(key): column for key, column in values.items()}
    initial = tuple(
        Initial("formula", name(CHOSEN.format(key))) if key in start else own
        for key, own in zip(system.equations.states, system.initial, strict=True)
    )
    return replace(context, system=replace(system, initial=initial), data=replace(data, extras=extras))


def with_constants(context: Context, values: Mapping[str, Any]) -> Context:
    """With those of `values` that are of known parameters."""
    system = context.system
    pairs = zip(system.equations.constants, system.constants, strict=True)
    constants = tuple(finite(values.get(key, own), f"at, {key}") for key, own in pairs)
    return (
        context
        if constants == system.constants
        else replace(context, system=replace(system, constants=constants))
    )


def _times(begin: float, until: Any, step: Any) -> np.ndarray:
    if np.ndim(until):
        times = np.asarray(until, float)
        if times.ndim > 1 or not (times.size and np.isfinite(times).all() and (np.diff(times) > 0).all()):
            raise StudyError("until: a list of times must be finite, and rise.")
        return times
    if (length := finite(until, "until") - begin) <= 0:
        raise StudyError(f"until: the simulation begins at t = {begin:g}. Give a later time.")
    step = length / ROWS if step is None else finite(step, "step")
    if not length / limits.ROWS <= step <= length:
        raise StudyError(f"step: give one from {length / limits.ROWS:g} to {length:g}, the whole time.")
    return begin + step * np.arange(int(length / step * (1 + 1e-12)) + 1)


def _course(key: str, given: Any, times: np.ndarray) -> np.ndarray:
    """From a number, a formula of the time, or a value for each time."""
    with at(f"input, {key}"):
        if isinstance(given, str):
            formula = parse(given, forms=())
            among(formula.names(), ["t"], "the formula", "the time")
            given = evaluate(formula, {"t": times}, functions(np))
        values = np.asarray(given, float)
        if values.shape not in ((), times.shape) or not np.isfinite(values).all():
            raise StudyError("give a finite number, a formula of t, or a number for each time.")
    return np.broadcast_to(values, times.shape)


def on_a_grid(
    fitted: Fitted, until: Any, step: Any, inputs: Mapping[str, Any], start: Mapping[str, Any]
) -> Context:
    """One new series. A start that is neither chosen nor a formula is that of the fit's first series."""
    context = fitted.objective.context
    data, eq = context.data, context.system.equations
    if data.grid:
        raise StudyError("until: a field starts from a whole frame. Give a file that has one, and its times.")
    columns = [key for key in data.extras if key not in ("t", STEADY, *eq.inputs, *eq.measured)]
    among(inputs, [*eq.inputs, *columns], "input", "an input")
    if lacking := [key for key in eq.inputs if key not in inputs]:
        raise StudyError(
            f"The model needs the input {listed(lacking)}.\nGive a number or a formula of t, as in "
            f"--input {lacking[0]}=1; or a file of times and inputs."
        )
    row, states = first_states(fitted) if eq.states else (0, np.zeros(0))
    rules, settled = dict(zip(eq.states, context.system.initial, strict=True)), context.times[0] == -np.inf
    taken = {
        key: float(own)
        for key, own in zip(eq.states, states, strict=True)
        if key not in start and (settled or not rules[key].formula)
    }
    begin = float(data.origin[context.series[row]] + data.time[row] * bool(taken))
    if start.keys() >= set(eq.states) and abs(begin) <= data.time.max():
        begin = 0.0
    times = _times(begin, until, step)
    courses = {key: _course(key, given, times) for key, given in inputs.items()}
    rows = np.reshape([courses[key] for key in eq.inputs], (-1, len(times))).T
    new = planned(
        data, [NEW], times[None], rows[None], {k: own[:1] for k, own in courses.items() if k in data.extras}
    )
    label, notes = quoted(data.labels[context.series[row]]), []
    if taken:
        values = listed(f"{key} = {value:.4g}" for key, value in taken.items())
        notes.append(f"These start as the fit's series {label} did: {values}. To choose them, set `start`.")
    if kept := [key for key in new.extras if key not in ("t", *inputs, *start)]:
        notes.append(f"These keep their first values in the fit's data: {listed(kept)}.")
    if data.jumps.any() or data.infusions.any():
        notes.append("There is no dose. To give some, predict a file that lists them.")
    return starting_at(replace(context, data=replace(new, notes=tuple(notes)), only=None), taken)
