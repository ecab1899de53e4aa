"""The published method, in which the network sees θ; and the classical penalised fit, for comparison."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from greyscape.data.segments import cut
from greyscape.fitting import hybrid, thresholds
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.directions import absorbed_directions
from greyscape.fitting.fit import equation_weights
from greyscape.fitting.forecast import HeldOut
from greyscape.fitting.kinds import HORIZON
from greyscape.fitting.minibatch import Penalty
from greyscape.fitting.objective import Fitted
from greyscape.fitting.solution import Solution
from greyscape.fitting.training import Trainer
from greyscape.model import structure
from greyscape.model.absorption import absorbed
from greyscape.model.runtime import spread_points
from greyscape.study.regularizers import parse_regularizer

EFFORTS = {"training the network": 1.0, "training the network for longer": 3.0}
WARM_EFFORT = 0.15
"""Of a training's steps, that are added once the held-out rows are."""
PROBES, PROBE_MARGIN = 6, 0.05
"""Places at which the adaptation is checked, and how far inside the ranges they stay."""
LANDSCAPE_SAMPLES = 4
"""A trained network needs no Jacobian, so its loss is taken on this many times a pilot's rows."""


class Trained(NamedTuple):
    tested: Fitted
    """Without the held-out rows."""
    whole: Fitted
    spread: tuple[float, float] | None
    sound: bool


def _spread(learned: Fitted, directions: np.ndarray) -> tuple[float, float]:
    """The least and greatest loss along the directions that the nets absorb."""
    adaptation = Adaptation(learned, np.ones(len(directions), bool))
    targets = PROBE_MARGIN + (1 - 2 * PROBE_MARGIN) * spread_points(PROBES, len(directions), 0.0)
    moves = np.r_[(targets - adaptation.centre) @ directions @ directions.T, 0 * targets[:1]]
    losses = adaptation.loss(adaptation.context.space.inside(adaptation.centre + moves), frozen=True)
    return float(losses.min()), float(losses.max())


def _adapted(least: float, greatest: float) -> bool:
    return bool(
        np.isfinite(greatest) and greatest <= thresholds.ADAPTS_FACTOR * least + thresholds.ADAPTS_SLACK
    )


def train(blind: Trainer, trainer: Trainer, held: HeldOut, pilot: Fitted | None, *, adapts: bool) -> Trained:
    """`blind` and the second-order `pilot` lack the held-out rows. With `adapts`, the nets see θ.

    A network that fails to adapt is trained again, for longer.
    """
    base, context = blind.base, blind.base.context
    system, options = context.system, context.spec.fit
    cancels = absorbed(system, structure.hybrid(system)) if adapts else None
    model = structure.hybrid(system, "trained", cancels=cancels, latent=options.latent)
    start, predictor, directions = blind.piecewise, base.predictor, np.eye(context.space.count)
    if pilot and cancels is not None:
        scaled = np.where(np.array(cancels)[context.space.owner], start.scaled, pilot.solution.scaled)
        start = replace(start, scaled=scaled)
        directions = absorbed_directions(
            Fitted(pilot.objective, replace(pilot.solution, ridge=hybrid.RELAXED))
        )
    if pilot and context.plan.numbers <= context.plan.pilot_sample:
        start, predictor = replace(start, states=pilot.solution.states), pilot.objective.predictor
    if context.encodes:
        predictor = predictor._replace(level=min(predictor.level, 1))
    fresh, learner, segments, penalty = blind.fresh(model, start), blind, base.segments, None
    if options.penalty:
        formula = parse_regularizer(options.penalty.regularizer, system, "fit.penalty")
        penalty = Penalty(formula, options.penalty.weight, equation_weights(context, model, base.scales))
        if options.penalty.transductive:
            learner, segments = trainer, replace(trainer.base.segments, used=context.used)

    def on(own: Trainer, solution: Solution) -> Fitted:
        objective = own.base.objective(model, LANDSCAPE_SAMPLES * context.plan.pilot_sample)
        if context.cuttable:
            objective = objective.on(cut(objective.segments, HORIZON))
        return Fitted(replace(objective, predictor=predictor), solution)

    for name, effort in EFFORTS.items():
        tested = on(blind, learner.train(name, model, segments, predictor, fresh, penalty, effort=effort))
        if not adapts:
            return Trained(tested, on(trainer, tested.solution), None, bool(np.isfinite(tested.error())))
        if _adapted(*(spread := _spread(tested, directions))):
            break
    if not held.rows.any():
        return Trained(tested, tested, spread, _adapted(*spread))
    sound = _adapted(*spread)
    if ahead := held.forecast(tested):
        spread = _spread(ahead.fitted, directions)
    solution = trainer.continued("training it on all rows", tested, WARM_EFFORT * effort, penalty)
    return Trained(tested, on(trainer, solution), spread, sound and _adapted(*spread))
