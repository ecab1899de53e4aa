"""The model to predict with, at the parameter values that the user sets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

import numpy as np

from greyscape.analysis.quantities import entry_names
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit, second_order
from greyscape.fitting.marquardt import Marquardt
from greyscape.fitting.problem import Fitted
from greyscape.fitting.variants import network_alone
from greyscape.study.errors import StudyError, guess, listed, quoted

_PARTS = {"hybrid": "forecast", "theory": "theory"}


def part(fit: Fit, using: str) -> Fitted:
    """The theory, the hybrid or the network alone."""
    if using == "network":
        return network_alone(fit).fitted
    if using not in _PARTS:
        raise StudyError(
            f"There is no {quoted(using)} model to predict with. Choose hybrid, theory or network."
        )
    return fit.parts[_PARTS[using]]


def chosen(fit: Fit, using: str, at: Mapping[str, float]) -> Fitted:
    """That part with the parameters of `at` set. The hybrid's correction adapts to them."""
    problem, solution = fitted = part(fit, using)
    if not at:
        return fitted
    unit = _entries_at(fit.context, solution.unit, at)
    if using != "hybrid" or "trained" in fit.parts:
        return Fitted(problem, replace(solution, unit=unit))
    # Along an exact parameter the correction makes up for any change. Along the others it is refitted.
    adaptation = second_order(fitted)
    unit = np.where(adaptation.shifted[fit.context.owner], solution.unit, unit)
    if np.array_equal(unit, solution.unit):
        return fitted
    start = replace(adaptation.solution(fit.context.mean @ unit), unit=unit)
    return Fitted(problem, problem.solve(start, Marquardt(5 * adaptation.steps + 2, 0.05, parameters=False)))


def _entries_at(context: Context, unit: np.ndarray, at: Mapping[str, float]) -> np.ndarray:
    unit, names = unit.copy(), entry_names(context)
    parameters = np.array(context.system.equations.parameters)[context.owner]
    for key, value in sorted(at.items(), key=lambda item: item[0] in names):  # `k[a]` prevails over `k`.
        entries = np.flatnonzero((np.array(names) == key) | (parameters == key))
        if not len(entries):
            raise StudyError(
                f"at: {quoted(key)} is not a fitted parameter.{guess(key, names)} Those are {listed(names)}."
            )
        if not (isinstance(value, Real) and np.isfinite(value)):
            raise StudyError(f"at: {quoted(key)} is set to {quoted(value)}. Give a finite number.")
        which = context.owner[entries[0]]
        parameter = context.system.parameters[which]
        if not (parameter.periodic or parameter.low <= value <= parameter.high):
            raise StudyError(
                f"at: {key} = {value:g} is outside its range, {parameter.low:g} to {parameter.high:g}, "
                "and the fit knows nothing there. Widen the range, and fit again."
            )
        unit[entries] = context.units(np.array(float(value)), which)
    return np.where(context.periodic[context.owner], unit % 1, unit)
