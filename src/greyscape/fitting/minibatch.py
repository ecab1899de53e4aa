"""Training whole networks on minibatches: Muon for the matrices, Adam for the rest."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from greyscape.fitting.monitor import Monitor
from greyscape.fitting.objective import Objective
from greyscape.fitting.solution import Solution
from greyscape.model.equations import known_values
from greyscape.model.functions import FUNCTIONS
from greyscape.model.integration import Method
from greyscape.model.likelihoods import Likelihood
from greyscape.model.simulation import simulate_lane
from greyscape.model.structure import Model
from greyscape.model.terms import Moments, Terms, Trace
from greyscape.study.expressions import Expr

ROUND = 50
"""Steps in one call of the compiled loop. Only their batches are in memory at a time."""

_RATES = {
    "center": 0.0,
    "spread": 0.0,
    "limit": 0.0,
    "scales": 0.0,
    "reference": 0.0,
    "gains": 0.02,
    "heads": 0.3,
    "direct": 0.3,
}
"""Learning rates relative to the layers'."""


class Penalty(NamedTuple):
    formula: Expr
    weight: float
    weights: np.ndarray
    """Of each equation."""


def regularize(model: Model, formula: Expr, weights: Any, trace: Trace) -> Array:
    """A regularizer's value at the trace's own parameters."""
    moments = Moments.of(formula)
    known = known_values(model, trace.setting, trace.scaled.mean(0))
    return moments.regularizer(
        formula, moments(Terms(model, trace, 0 * trace.scaled[0])), weights, known, FUNCTIONS
    )


@dataclass(frozen=True)
class _BatchLoss:
    """The loss of one batch. Equal objectives share one compiled loop."""

    model: Model
    families: tuple[type[Likelihood], ...]
    method: Method
    substeps: int
    penalty: Expr | None

    def __call__(self, weights: dict[str, Any], fixed: dict[str, Any], batch: dict[str, Any]) -> Array:
        model, setting, correction = self.model, fixed["setting"], weights["correction"]
        scaled = jnp.clip(weights["scaled"], *fixed["bounds"])[batch["entries"]] + batch["moved"][:, None]
        lane = functools.partial(
            simulate_lane, model, self.method, setting, correction, self.substeps, limits=fixed["limits"]
        )
        result = jax.vmap(lane)(batch["tape"], scaled, batch["given"])
        columns = zip(
            self.families,
            fixed["floors"],
            *(jnp.moveaxis(a, 2, 0) for a in (batch["measured"], result.predicted)),
            strict=True,
        )
        residual = (
            jnp.stack([family(floor).residual(y, mean, jnp) for family, floor, y, mean in columns], 2)
            * batch["weight"]
        )
        loss = jnp.sum(residual**2) / jnp.maximum(jnp.sum(batch["weight"] > 0), 1)
        if self.penalty is None:
            return loss
        points, scaled = jax.tree.map(
            lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]), (result.points, scaled)
        )
        trace = Trace(setting, correction, points, scaled, fixed["extent"])
        return loss + fixed["penalty"] * regularize(model, self.penalty, fixed["weights"], trace)


@functools.cache
def _optimiser() -> Any:
    import optax

    return optax.chain(
        optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.contrib.muon(1.0, beta=0.9, adam_b2=0.99)
    )


@functools.partial(jax.jit, static_argnums=0)
def _round(objective: Any, carry: Any, rates: Any, fixed: Any, schedule: Array, batches: Any) -> Any:
    def step(carry: Any, item: Any) -> tuple[Any, Array]:
        (weights, state), (rate, batch) = carry, item
        loss, gradient = jax.value_and_grad(objective)(weights, fixed, batch)
        gradient = jax.tree.map(lambda g, r: jnp.where(jnp.isfinite(g) & (r > 0), g, 0), gradient, rates)
        updates, state = _optimiser().update(gradient, state, weights)
        return (jax.tree.map(lambda w, u, r: w + rate * r * u, weights, updates, rates), state), loss

    return lax.scan(step, carry, (schedule, batches))


@dataclass(frozen=True)
class Schedule:
    """A run of steps whose rate warms up and then falls along a cosine. It resumes from a checkpoint."""

    name: str
    steps: int
    rate: float
    seed: int
    monitor: Monitor
    seconds: float = math.inf

    def run(
        self,
        objective: Any,
        weights: Any,
        fixed: Any,
        batches: Callable[[np.random.Generator], Any],
        *,
        wide: bool,
        **own: float,
    ) -> Any:
        """`batches` draws those of one round. `wide` keeps float64; `own` are relative rates by name."""
        relative = _RATES | own
        rates = jax.tree.map_with_path(
            lambda path, _: next(
                (relative[key] for p in path if (key := jax.tree_util.keystr((p,), simple=True)) in relative),
                1.0,
            ),
            weights,
        )
        rounds, began = math.ceil(self.steps / ROUND), time.monotonic()
        with jax.enable_x64(wide):
            weights = jax.device_put(weights)
            carry = (weights, jax.jit(_optimiser().init)(weights))
            done, carry = self.monitor.recall(self.name, (np.array(0), carry))
            for index in range(int(done), rounds):
                late = (time.monotonic() - began) / self.seconds
                if late >= 1:
                    break
                share = np.maximum((index * ROUND + np.arange(ROUND) + 1) / (rounds * ROUND), late)
                schedule = self.rate * np.minimum(share / 0.03, 1) * (0.003 + np.cos(np.pi / 2 * share) ** 2)
                drawn = batches(np.random.default_rng([self.seed, index]))
                jax.block_until_ready(carry)  # The next batches were drawn while the last round ran.
                carry = _round(objective, carry, rates, fixed, schedule, drawn)[0]
                self.monitor.step(self.name, share[-1])
                self.monitor.keep(self.name, (np.array(index + 1), carry), always=index + 1 == rounds)
        return jax.tree.map(lambda array: np.asarray(array, float), carry[0])


def needs_float64(objective: Objective, trace: Trace) -> bool:
    """Whether float32 would lose a value's variation, or overflow its square."""
    context = objective.context
    low, high, spread = trace.extent
    sizes = np.abs(
        [*low, *high, *context.setting.constants, *context.space.values(np.array([[0.0], [1.0]])).ravel()]
    )
    return bool(
        context.setting.record is not None
        or np.abs(trace.points.t).max() > 1e4 * context.step
        or np.any((np.maximum(-low, high) > 100 * spread) & (spread > 0))
        or np.any((sizes > 1e9) | ((sizes < 1e-9) & (sizes > 1e-30)))
    )


@dataclass(frozen=True)
class Minibatch:
    """The starts stay as they are.

    If the nets see θ, each segment gets a fresh draw and only weights train.
    """

    schedule: Schedule
    batch: int
    trace: Trace
    """Of the data, for their extent."""
    penalty: Penalty | None = None

    def __call__(self, objective: Objective, start: Solution) -> Solution:
        context, layout, model = objective.context, objective.layout, objective.model
        grid, lanes, starts = context.data.grid, len(layout.rows), objective.starts(start)
        size, draws = (
            min(self.batch, lanes) if model.cancels is None else self.batch,
            model.cancels is not None,
        )
        padding = (1,) * len(grid)

        def batches(rng: np.random.Generator) -> dict[str, Any]:
            chosen = np.resize(
                rng.permutation(lanes)
                if lanes < 50 * ROUND * size
                else rng.integers(lanes, size=ROUND * size),
                (ROUND, size),
            )
            rows, counted = layout.rows[chosen], layout.counted(chosen)
            return {
                "tape": layout.tape(chosen),
                "entries": context.space.entries(rows),
                "moved": draws
                * (rng.random((ROUND, size, context.space.count)) - context.space.mean @ start.scaled),
                "given": context.kind.given_starts(rows, starts[layout.segment[chosen]]),
                "measured": np.where(counted, context.data.measured[rows], 1.0),
                "weight": counted
                / (context.data.sd[rows] * context.scale).reshape(*rows.shape, -1, *padding),
            }

        low, high = self.trace.extent[:2, : len(model.initial)].reshape(2, -1, *padding)
        fixed: dict[str, Any] = {
            "setting": context.setting,
            "bounds": context.space.bounds,
            "floors": [likelihood.floor for likelihood in context.likelihoods],
            # A trial that runs away is held near the data, so that its gradient still points back.
            "limits": (low - 3 * (high - low) - np.abs(low), high + 3 * (high - low) + np.abs(high)),
            "extent": self.trace.extent,
            "penalty": self.penalty and self.penalty.weight,
            "weights": self.penalty and self.penalty.weights,
        }
        spans = layout.tape(np.arange(min(lanes, 1 if grid else 1000))).span
        fixed_step = (
            objective.predictor
            if objective.predictor.method == "rk4"
            else objective.predictor._replace(method="rk4", level=3)
        )
        method: Method = "stiff" if objective.predictor.method == "stiff" else "rk4"
        substeps = int(np.clip(np.quantile(fixed_step.accuracy(spans), 0.95), 1, 256))
        loss = _BatchLoss(
            model,
            tuple(map(type, context.likelihoods)),
            method,
            substeps,
            self.penalty.formula if self.penalty else None,
        )
        weights = {"correction": start.correction, "scaled": start.scaled}
        trained = self.schedule.run(
            loss,
            weights,
            fixed,
            batches,
            wide=needs_float64(objective, self.trace),
            scaled=0.0 if draws else 0.2,
        )
        scaled = start.scaled if draws else np.clip(trained["scaled"], *fixed["bounds"])
        return replace(start, scaled=scaled, correction=trained["correction"], loss=math.inf)
