"""The published method, in which the network sees θ; and the classical penalised fit, for comparison."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from greyscape.data.pieces import Pieces, cut
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.fit import equation_weights
from greyscape.fitting.groundwork import PILOT, Groundwork
from greyscape.fitting.minibatch import Penalty
from greyscape.fitting.problem import Fitted, Solution
from greyscape.fitting.training import HORIZON
from greyscape.model import parts
from greyscape.model.absorption import absorbed
from greyscape.model.parts import Model
from greyscape.model.runtime import spread_points
from greyscape.study.regularizers import parse_regularizer


class Trained(NamedTuple):
    tested: Fitted
    """Without the held-out rows."""
    whole: Fitted
    spread: tuple[float, float] | None = None
    adapts: bool = True


def _penalty(ground: Groundwork, model: Model) -> Penalty | None:
    if not (penalty := ground.context.spec.fit.penalty):
        return None
    formula = parse_regularizer(penalty.regularizer, ground.context.system, "fit.penalty")
    return Penalty(formula, penalty.weight, equation_weights(ground.context, model, ground.scales))


def _spread(ground: Groundwork, learned: Fitted, directions: np.ndarray) -> tuple[float, float]:
    """The least and greatest validation loss along the directions that the nets absorb."""
    forecast = ground.forecast(learned)
    adaptation = Adaptation(forecast.fitted if forecast else learned, np.ones(len(directions), bool))
    targets = 0.05 + 0.9 * spread_points(6, len(directions), 0.0)
    moves = np.r_[(targets - adaptation.centre) @ directions @ directions.T, 0 * targets[:1]]
    losses = adaptation.loss(ground.context.inside(adaptation.centre + moves), frozen=True)
    return float(losses.min()), float(losses.max())


def train(ground: Groundwork, adapt: str, pilot: Fitted | None, directions: np.ndarray) -> Trained:
    """`pilot` is the second-order hybrid. A network that fails to adapt is trained again, for longer."""
    context, system, options = ground.context, ground.context.system, ground.context.spec.fit
    cancels = absorbed(system, parts.hybrid(system)) if adapt == "learned" else None
    model, start, trainer = (
        ground.deep(cancels=cancels, latent=options.latent),
        ground.piecewise,
        ground.trainer,
    )
    if pilot and cancels is not None:
        unit = np.where(np.array(cancels)[context.owner], start.unit, pilot.solution.unit)
        start = replace(start, unit=unit, states=start.states if ground.large else pilot.solution.states)
    solver = pilot.problem.solver if pilot and not ground.large else ground.solver
    solver = solver._replace(level=min(solver.level, 1)) if context.encodes else solver
    pieces, penalty = ground.training, _penalty(ground, model)
    if options.penalty and options.penalty.transductive:
        pieces = replace(ground.pieces, used=ground.training.used)
    fresh = trainer.fresh(model, start, ground.training)

    def on(pieces: Pieces, solution: Solution) -> Fitted:
        problem = replace(ground.problem(model, pieces, 4 * PILOT), solver=solver)
        if problem.count and not context.encodes and not context.spec.windows:
            problem = problem.on(cut(problem.pieces, context.data, HORIZON))
        return Fitted(problem, solution)

    for effort, name in ((1.0, "training the network"), (3.0, "training the network for longer")):
        solution = trainer.train(name, model, pieces, solver, fresh, penalty, effort=effort)
        tested = on(ground.training, solution)
        if adapt == "none":
            return Trained(tested, tested)
        low, high = _spread(ground, tested, directions)
        if adapts := high <= 4 * low + 0.01:
            break
    if ground.held.any():
        solution = trainer.train(
            "training it on all rows",
            model,
            ground.pieces,
            solver,
            solution,
            penalty,
            effort=0.15 * effort,
            warm=True,
        )
    return Trained(tested, on(ground.pieces, solution), (low, high), adapts)
