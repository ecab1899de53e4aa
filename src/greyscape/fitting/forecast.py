"""Simulating rows that a fit has not seen, and scoring the result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from greyscape.data.pieces import Pieces, single_rows
from greyscape.fitting.context import Context
from greyscape.fitting.marquardt import Marquardt
from greyscape.fitting.problem import Fitted, Problem, Solution
from greyscape.study.errors import StudyError


class Forecast(NamedTuple):
    fitted: Fitted
    warm: Pieces
    """The first rows of each piece, from which its start was taken. They are never scored."""

    def errors(self, predicted: Any = None) -> tuple[Float[np.ndarray, " scored"], np.ndarray]:
        """Prediction less measurement, in the data's units, and which measured name each is of."""
        problem, solution = self.fitted
        residuals, context = problem.residuals, problem.context
        measured = context.data.measured[problem.layout.rows]
        predicted = problem.simulate(solution).predicted if predicted is None else predicted
        error = (predicted - measured).ravel()[residuals.place]
        scored = residuals.row >= self.warm.stop[residuals.piece]
        return error[scored], residuals.name[scored]


def rmse(context: Context, error: np.ndarray, name: np.ndarray) -> dict[str, float | None]:
    """By measured name; None where nothing was scored, or the simulation blew up."""
    values = [
        np.sqrt(np.mean(error[name == k] ** 2)) if (name == k).any() else np.nan
        for k in range(len(context.scale))
    ]
    return {
        key: float(v) if np.isfinite(v) else None
        for key, v in zip(context.system.equations.measured, values, strict=True)
    }


def carried(solution: Solution, source: Context, target: Context) -> Solution:
    """The solution for other data. A group that the fit has not seen takes the common value."""
    common = source.mean @ solution.unit
    unit = []
    for index, labels in enumerate(target.labels):
        known = dict(zip(source.labels[index], solution.unit[source.owner == index], strict=False))
        unit += [known.get(label, common[index]) for label in labels or [""]]
    return replace(solution, unit=np.array(unit), states=None)


def _warm_rows(problem: Problem, warmup: int | None) -> Pieces:
    """By default: the first row if it shows every state; else enough rows to estimate the hidden ones."""
    context, pieces = problem.context, problem.pieces
    unknown = ~problem.layout.given[:, : problem.count]
    shown = np.zeros_like(unknown)
    for state, column in context.state_columns.items() if problem.count else ():
        shown[:, state] = np.isfinite(context.data.measured[pieces.first, column])
    hidden, counts = (unknown & ~shown).sum(axis=1), pieces.counts()
    wanted = np.where(hidden > 0, np.minimum(np.clip(counts // 10, 2 * hidden + 2, 50), (counts + 1) // 2), 1)
    wanted = np.minimum(wanted if warmup is None else warmup, counts) * unknown.any(axis=1)
    if (blind := np.flatnonzero(unknown.any(axis=1) & (wanted == 0))).size:
        label = context.data.labels[context.series[pieces.first[blind[0]]]]
        state = problem.model.equations.states[unknown[blind[0]].argmax()]
        raise StudyError(
            f"Series `{label}` has no measurement to start "
            f"`{state}` from.\nGive its first rows' measurements, with a warm-up of at least one row."
        )
    used = np.flatnonzero(pieces.used)
    last = (
        used[np.clip(np.searchsorted(used, pieces.first) + wanted - 1, 0, len(used) - 1)] if len(used) else 0
    )
    return replace(pieces, stop=np.where(wanted > 0, last + 1, pieces.first))


def to_predict(context: Context, *, windows: bool = False, apart: bool = False) -> Pieces:
    """Pieces that cover new data, measured or not: whole series, or else the study's windows if any fit."""
    data, window = context.data, context.spec.windows
    if not context.dynamic:
        return replace(single_rows(np.ones(len(data.time), bool)), used=context.used)
    if windows and window and context.used.any():
        stride = window.length if apart else window.stride or window.length
        if len(pieces := context.windows(context.used, window.length, stride)):
            return pieces
    return Pieces(data.offsets[:-1], data.offsets[1:], np.ones(len(data.labels), bool), context.used)


def forecast(fitted: Fitted, context: Context, pieces: Pieces, warmup: int | None = None) -> Forecast:
    """Simulate these pieces, each from `[initial]` and its first rows."""
    problem = fitted.problem.on(pieces, context)
    solution, warm = carried(fitted.solution, fitted.problem.context, context), _warm_rows(problem, warmup)
    if warm.lengths.max() > 1:
        typical = fitted.problem.starts(fitted.solution)
        states = np.where(np.isfinite(context.guess), context.guess, np.median(typical, axis=0))
        warming = problem.on(warm.select(warm.lengths > 0))
        solution = Marquardt(50, 1e-4, parameters=False, heads=False)(
            warming, replace(solution, states=states)
        )
    return Forecast(Fitted(problem, solution), warm)


def held_out(fitted: Fitted, held: Bool[np.ndarray, " rows"]) -> Forecast | None:
    """Forecast the held-out rows: series from their starts, and a series' end from where the fit is."""
    context, solution = fitted.problem.context, fitted.solution
    if not context.dynamic:
        return forecast(fitted, context, single_rows(held))
    trained = np.flatnonzero(context.used & ~held)
    pieces = context.pieces(held) if not context.spec.windows else None
    if pieces is None:
        window = context.spec.windows
        assert window
        pieces = context.windows(held, window.length, window.stride or window.length)
        return forecast(fitted, context, pieces) if len(pieces) else None
    if pieces.opens.any():
        return forecast(fitted, context, pieces)
    first = trained[np.searchsorted(trained, pieces.first) - 1]
    if context.data.grid and not all(context.read_off):
        first = context.data.offsets[context.series[first]]
    elif fitted.problem.count and (solution.states is None or not np.isfinite(solution.states[first]).all()):
        return forecast(fitted, context, pieces)
    pieces = replace(pieces, first=first, opens=first == context.data.offsets[context.series[first]])
    return Forecast(Fitted(fitted.problem.on(pieces), solution), replace(pieces, stop=first))


def clearly_better(errors: np.ndarray, others: np.ndarray) -> bool:
    """Whether the first squared errors are a fifth lower, and lower across stretches of the data too."""
    errors, others = (np.nan_to_num(e**2, nan=1e100, posinf=1e100) for e in (errors, others))
    if len(errors) < 4 or errors.mean() > 0.8 * others.mean():
        return False
    gains = np.array(
        [
            np.log((b.sum() + 1e-300) / (a.sum() + 1e-300))
            for a, b in zip(*(np.array_split(e, min(len(e), 10)) for e in (errors, others)), strict=True)
        ]
    )
    return bool(gains.mean() > 2 * gains.std(ddof=1) / np.sqrt(len(gains)))
