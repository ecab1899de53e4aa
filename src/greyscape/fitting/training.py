"""Recipes for the networks that train on minibatches: deep ones, the learned adaptation, and encoders."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from greyscape.data.pieces import Pieces, cut
from greyscape.fitting import building, shooting
from greyscape.fitting.context import Context
from greyscape.fitting.minibatch import ROUND, Minibatch, Penalty, Schedule, needs_float64, regularize
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.problem import Fitted, Problem, Solution, Solver
from greyscape.model.equations import TIME_WAVES
from greyscape.model.parts import Model
from greyscape.model.simulation import encode
from greyscape.model.terms import Trace
from greyscape.study.errors import StudyError
from greyscape.study.expressions import Expr

HORIZON = 8
"""The least number of rows in a training piece, where series are long enough to be cut."""


@dataclass(frozen=True)
class Trainer:
    """What all of one fit's trainings share."""

    context: Context
    trace: Trace
    scales: np.ndarray
    seed: int
    monitor: Monitor
    module: list[np.ndarray] | None
    large: bool

    def _sizes(self) -> tuple[int, ...]:
        options = self.context.spec.fit
        deep = self.large and not self.context.encodes
        width = 64 if deep and not self.context.data.grid else 32
        return (options.width or width,) * (options.depth or (3 if deep else 2))

    def _schedule(self, name: str, steps: float, rate: float, share: float) -> Schedule:
        options = self.context.spec.fit
        seconds = 60 * options.minutes * share if options.minutes else math.inf
        return Schedule(
            name,
            math.ceil(steps),
            rate * (options.learning_rate or 0.03 * math.sqrt(32 / self._sizes()[0])),
            self.seed,
            self.monitor,
            seconds,
        )

    def fresh(self, model: Model, start: Solution, pieces: Pieces) -> Solution:
        """`start` with a new network, whose output is zero at its parameters."""
        rng = np.random.default_rng(self.seed)
        context = self.context
        network = building.make_network(
            context, model, self.trace, self.scales, sizes=self._sizes(), rng=rng, module=self.module
        )
        if model.cancels is not None:
            network |= {"reference": context.mean @ start.unit, "gains": -np.ones(len(self.scales))}
        if model.latent:
            network["encoder"] = building.make_encoder(
                windows(context, pieces), (*self._sizes()[1:], model.latent), rng
            )
            network["courses"] = [np.zeros((TIME_WAVES, model.latent)) for _ in model.active]
        return replace(start, network=network, prior=0.0)

    def train(
        self,
        name: str,
        model: Model,
        pieces: Pieces,
        solver: Solver,
        start: Solution,
        penalty: Penalty | None = None,
        *,
        effort: float = 1.0,
        warm: bool = False,
    ) -> Solution:
        """On large data, one-step windows come first, as they are cheap; then the whole horizon."""
        context, options = self.context, self.context.spec.fit
        cells = math.prod(context.data.grid)
        if context.dynamic and not (context.encodes or context.spec.windows or context.data.grid):
            pieces = cut(pieces, context.data, HORIZON)
        restartable = all(context.read_off) if context.data.grid else shooting.all_fixed(context)
        if context.data.grid and context.dynamic:
            length = max(4096 // cells, 2)
            pieces = (
                context.windows(pieces.used, length, length)
                if restartable
                else replace(pieces, stop=np.minimum(pieces.stop, pieces.first + 4 * length))
            )
        stages = [(pieces, 1.0, 0.2 if warm else 1.0)]
        if self.large and context.dynamic and restartable and not (context.encodes or warm):
            stages = [(context.windows(pieces.used, 1, 1), 0.7, 1.0), (pieces, 0.3, 0.15)]
        # Few data are learned in few steps, and more would only learn their noise.
        most = 800 if context.encodes else 2000 if context.data.grid or not self.large else 3000
        usual = np.clip(2 * pieces.counts().sum() * context.width, 400, most)
        solution = start
        for index, (part, share, rate) in enumerate(stages):
            problem = Problem.of(context, model, part, solver)
            points = (problem.layout.slots - context.dynamic) * cells
            budget = 1024 if context.data.grid else 640 if context.encodes else 384 if self.large else 256
            batch = options.batch or max(budget // max(points, 1), 1)
            steps = usual * min(1, 3 * budget / (batch * points)) ** 0.75
            steps = options.epochs * len(problem.layout.rows) / batch if options.epochs else steps
            schedule = self._schedule(
                f"{name} ({index + 1} of {len(stages)})" if stages[1:] else name,
                steps * share * effort,
                rate,
                share / 2,
            )
            solution = problem.solve(solution, Minibatch(schedule, batch, self.trace, penalty))
        return solution

    def read_parameters(self, fitted: Fitted, formula: Expr, weights: np.ndarray) -> dict[str, Any]:
        """An encoder that reads θ off a window, trained to lower the regularizer with the networks fixed."""
        problem, solution = fitted
        context, lanes = self.context, len(problem.layout.rows)
        rng, seen = np.random.default_rng(self.seed), windows(context, problem.pieces)
        encoder = building.make_encoder(seen, (*self._sizes()[1:], len(context.labels)), rng)
        common = np.clip(context.mean @ solution.unit, 0.05, 0.95)
        encoder["direct"] = 0 * encoder["direct"]
        encoder["layers"][-1] = (encoder["layers"][-1][0], np.log(common / (1 - common)))
        points = problem.simulate(solution).points

        def batches(rng: np.random.Generator) -> Any:
            chosen = rng.integers(lanes, size=(ROUND, 32))
            return seen[chosen], jax.tree.map(lambda array: array[chosen], points)

        own = tuple(p.per == "window" for p in context.system.parameters)
        fixed = (
            self.trace._replace(network=solution.network, points=None, unit=context.mean @ solution.unit),
            weights,
        )
        schedule = self._schedule("training the parameters' encoder", 400, 0.5, 0.1)
        return schedule.run(
            _Reading(problem.model, formula, own),
            encoder,
            fixed,
            batches,
            wide=needs_float64(problem, self.trace),
        )


@dataclass(frozen=True)
class _Reading:
    model: Model
    formula: Expr
    own: tuple[bool, ...]

    def __call__(self, encoder: dict[str, Any], fixed: Any, batch: Any) -> Array:
        trace, weights = fixed

        def one(window: Array, points: Any) -> Array:
            unit = jnp.where(
                jnp.array(self.own), read_window(encoder, window, self.model.activation), trace.unit
            )
            return regularize(
                self.model,
                self.formula,
                weights,
                trace._replace(points=points, unit=jnp.tile(unit, (len(window), 1))),
            )

        return jax.vmap(one)(*batch).mean()


def read_window(encoder: dict[str, Any], window: Array, activation: str) -> Array:
    return jax.nn.sigmoid(encode(encoder, window, activation))


def windows(context: Context, pieces: Pieces) -> np.ndarray:
    """The measurements that an encoder reads, of shape (pieces, slots, measured)."""
    if context.data.grid or not context.dynamic or np.ptp(pieces.lengths) or pieces.lengths.max() > 1000:
        raise StudyError(
            'fit: an encoder (`latent`, or per = "window") reads windows of an ODE that all have '
            "the same rows, at most 1000.\n"
            "Set [windows] length, with no gaps or replicates inside a window; or remove the encoder."
        )
    return np.nan_to_num(
        context.data.measured[pieces.first[:, None] + np.arange(pieces.lengths[0])].astype(float)
    )
