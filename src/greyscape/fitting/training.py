"""Recipes for the networks that train on minibatches: deep ones, the learned adaptation, and encoders."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from greyscape.data.segments import Segments, cut
from greyscape.fitting import search
from greyscape.fitting.baseline import Baseline
from greyscape.fitting.context import Context
from greyscape.fitting.kinds import HORIZON, Ode
from greyscape.fitting.minibatch import ROUND, Minibatch, Penalty, Schedule, needs_float64, regularize
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.solution import Solution
from greyscape.fitting.unknowns import PARAMETERS
from greyscape.model import structure
from greyscape.model.caching import once
from greyscape.model.corrections import TIME_WAVES, Body, Coding, Encoder, Perceptron, Shortcut, UserModule
from greyscape.model.predictors import Simulation
from greyscape.model.structure import Model
from greyscape.study.errors import StudyError
from greyscape.study.expressions import Expr

WIDTH, RATE = 32, 0.03
"""Muon's learning rate for layers of this width. It falls with the root of the width."""
WARM_RATE = 0.2
"""Of a training that goes on from another, as a share of the rate."""
ONE_STEP_SHARE, HORIZON_RATE = 0.7, 0.15
"""The share of the steps that are on one-step windows, and of the rate that whole horizons then get."""
READER_STEPS, READER_RATE, READER_BATCH, READER_SHARE = 400, 0.5, 32, 0.1
"""Of the parameters' encoder. The last is its share of `fit.minutes`."""


@dataclass(frozen=True, eq=False)
class Trainer:
    """Trains on the data of one baseline."""

    base: Baseline
    monitor: Monitor
    module: Any
    """The user's own network."""

    @property
    def context(self) -> Context:
        return self.base.context

    @property
    def _activation(self) -> str:
        return self.context.spec.fit.activation or "tanh"

    def _schedule(self, name: str, steps: float, rate: float, share: float) -> Schedule:
        options = self.context.spec.fit
        seconds = 60 * options.minutes * share if options.minutes else math.inf
        rate *= options.learning_rate or RATE * math.sqrt(WIDTH / self.context.plan.layers[0])
        return Schedule(name, math.ceil(steps), rate, self.base.seed, self.monitor, seconds)

    @once
    def piecewise(self) -> Solution:
        """The theory's solution with states for minibatches to start from: near the data at every row."""
        context, (objective, solution) = self.context, self.base.theory
        if not context.start_count or not context.all_fixed or all(context.read_off):
            return solution
        if len(context.state_columns) < context.start_count:
            short = objective.on(cut(self.base.segments, HORIZON // 2))
            starts_alone = replace(search.ROUGH, iterations=5, fixed={PARAMETERS: True})
            solution = short.solve(replace(solution, states=context.kind.guess), starts_alone)
        assert solution.states is not None
        measured = np.isin(np.arange(context.start_count), list(context.state_columns))
        return replace(solution, states=np.where(measured, context.kind.guess, solution.states))

    def fresh(self, model: Model, start: Solution) -> Solution:
        """`start` with a new network, whose output is zero at its parameters."""
        context, trace, layers = self.context, self.base.trace, self.context.plan.layers
        rng = np.random.default_rng(self.base.seed)
        if model.cancels is not None:
            trace = trace._replace(scaled=rng.random(trace.scaled.shape))
        if model.latent:
            latent = np.c_[rng.random(len(trace.scaled)), rng.normal(size=(len(trace.scaled), model.latent))]
            trace = trace._replace(points=trace.points._replace(latent=latent))

        def body(seen: np.ndarray, own: int) -> Body:
            if self.module is None:
                return Perceptron.of(seen, own, layers, self._activation, rng)
            return UserModule.of(seen, self.module)

        correction = self.base.correction(model, body, trace)
        if model.cancels is not None:
            shortcut = Shortcut(context.space.mean @ start.scaled, -np.ones(len(model.formulas)))
            correction = correction._replace(shortcut=shortcut)
        if model.latent:
            encoder = Encoder.of(
                windows(context, self.base.segments), (*layers[1:], model.latent), self._activation, rng
            )
            courses = [np.zeros((TIME_WAVES, model.latent)) for _ in model.active]
            correction = correction._replace(coding=Coding(encoder, courses))
        return replace(start, correction=correction, ridge=0.0)

    def hybrid(self, segments: Segments) -> Fitted:
        """With a network that does not see θ, trained on these segments."""
        base, model = self.base, structure.hybrid(self.context.system, "trained")
        solution = self.train(
            "training the hybrid", model, segments, base.predictor, self.fresh(model, self.piecewise)
        )
        objective = base.objective(model, 2 * self.context.plan.pilot_sample)
        return Fitted(objective.on(replace(objective.segments, used=segments.used)), solution)

    def continued(
        self, name: str, earlier: Fitted, effort: float, penalty: Penalty | None = None
    ) -> Solution:
        """A network that was trained on some of these data, after a little more on all of them."""
        (objective, solution), segments = earlier, self.base.segments
        start = replace(solution, states=self.piecewise.states)
        if solution.states is not None and start.states is not None and objective.model.cancels is not None:
            start = replace(
                start, states=np.where(np.isfinite(solution.states), solution.states, start.states)
            )
        return self.train(
            name, objective.model, segments, objective.predictor, start, penalty, effort=effort, warm=True
        )

    def train(
        self,
        name: str,
        model: Model,
        segments: Segments,
        predictor: Simulation,
        start: Solution,
        penalty: Penalty | None = None,
        *,
        effort: float = 1.0,
        warm: bool = False,
    ) -> Solution:
        """On large data, one-step windows come first, as they are cheap; then the whole horizon."""
        context, options, plan = self.context, self.context.spec.fit, self.context.plan
        segments, kind = context.kind.to_train(segments), context.kind
        stages = [(segments, 1.0, WARM_RATE if warm else 1.0)]
        if plan.may_train and isinstance(kind, Ode) and kind.restartable and not (context.encodes or warm):
            stages = [
                (kind.windows(segments.used, 1, 1), ONE_STEP_SHARE, 1.0),
                (segments, 1 - ONE_STEP_SHARE, HORIZON_RATE),
            ]
        solution = start
        for index, (part, share, rate) in enumerate(stages):
            objective = Objective.of(context, model, part, predictor)
            points = (objective.layout.slots - context.dynamic) * context.cells
            batch = options.batch or max(plan.batch_points // max(points, 1), 1)
            # A batch that must be far larger than planned learns more in a step.
            steps = plan.training_steps * min(1, 3 * plan.batch_points / (batch * points)) ** 0.75
            steps = options.epochs * len(objective.layout.rows) / batch if options.epochs else steps
            schedule = self._schedule(
                f"{name} ({index + 1} of {len(stages)})" if stages[1:] else name,
                steps * share * effort,
                rate,
                share / 2,
            )
            solution = objective.solve(solution, Minibatch(schedule, batch, self.base.trace, penalty))
        return solution

    def read_parameters(self, fitted: Fitted, formula: Expr, weights: np.ndarray) -> Encoder:
        """An encoder that reads θ off a window, trained to lower the regularizer with the networks fixed."""
        objective, solution = fitted
        context, lanes = self.context, len(objective.layout.rows)
        rng, seen = np.random.default_rng(self.base.seed), windows(context, objective.segments)
        encoder = Encoder.of(seen, (*context.plan.layers[1:], context.space.count), self._activation, rng)
        common = np.clip(context.space.mean @ solution.scaled, 0.05, 0.95)  # Where the sigmoid has a slope.
        last = (encoder.layers[-1][0], np.log(common / (1 - common)))
        encoder = replace(encoder, direct=0 * encoder.direct, layers=[*encoder.layers[:-1], last])
        points = objective.simulate(solution).points

        def batches(rng: np.random.Generator) -> Any:
            chosen = rng.integers(lanes, size=(ROUND, READER_BATCH))
            return seen[chosen], jax.tree.map(lambda array: array[chosen], points)

        own = tuple(p.per == "window" for p in context.system.parameters)
        fixed = (
            self.base.trace._replace(
                correction=solution.correction, points=None, scaled=context.space.mean @ solution.scaled
            ),
            weights,
        )
        schedule = self._schedule("training the parameters' encoder", READER_STEPS, READER_RATE, READER_SHARE)
        return schedule.run(
            _Reading(objective.model, formula, own),
            encoder,
            fixed,
            batches,
            wide=needs_float64(objective, self.base.trace),
        )


@dataclass(frozen=True)
class _Reading:
    model: Model
    formula: Expr
    own: tuple[bool, ...]

    def __call__(self, encoder: Encoder, fixed: Any, batch: Any) -> Array:
        trace, weights = fixed

        def one(window: Array, points: Any) -> Array:
            scaled = jnp.where(jnp.array(self.own), read_window(encoder, window), trace.scaled)
            return regularize(
                self.model,
                self.formula,
                weights,
                trace._replace(points=points, scaled=jnp.tile(scaled, (len(window), 1))),
            )

        return jax.vmap(one)(*batch).mean()


def read_window(encoder: Encoder, window: Array) -> Array:
    return jax.nn.sigmoid(encoder(window))


def windows(context: Context, segments: Segments) -> np.ndarray:
    """The measurements that an encoder reads, of shape (segments, slots, measured)."""
    if context.data.grid or not context.dynamic or np.ptp(segments.lengths) or segments.lengths.max() > 1000:
        raise StudyError(
            'fit: an encoder (`latent`, or per = "window") reads windows of an ODE that all have '
            "the same rows, at most 1000.\n"
            "Set [windows] length, with no gaps or replicates inside a window; or remove the encoder."
        )
    return np.nan_to_num(
        context.data.measured[segments.first[:, None] + np.arange(segments.lengths[0])].astype(float)
    )
