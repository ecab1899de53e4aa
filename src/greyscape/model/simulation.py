"""Simulating a tape of rows, for regressions, ODEs and fields alike.

A *tape* is rows folded into lanes of equal length. A lane holds several segments end to end, and the states
are reset where one begins. So series of any lengths, and any cuts of them, run through one program.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from greyscape.model import integration
from greyscape.model.corrections import Correction
from greyscape.model.equations import Point, Setting, equations_at, known_values
from greyscape.model.functions import FUNCTIONS
from greyscape.model.integration import Method, States
from greyscape.model.structure import Model
from greyscape.study.expressions import evaluate


class Tape(NamedTuple):
    """Arrays of shape (lanes, slots, ...)."""

    t: Any
    span: Any
    """The time since the slot before; 0 where a segment begins."""
    clock: Any
    inputs: Any
    jumps: Any
    begins: Any
    by_formula: Any
    """For each state, whether its start here is the formula of `[initial]`."""
    extras: Any
    window: Any
    """With an encoder: the measurements, 0 where there are none."""


class Trajectory(NamedTuple):
    points: Point
    predicted: Array


def _starts(
    model: Model, setting: Setting, scaled: Array, given: Array, by_formula: Array, extras: Any
) -> Array:
    if not any(model.initial):
        return given
    values = known_values(model, setting, scaled) | extras
    for key, formula in model.equations.definitions:
        plain = all(node.op in ("name", "number", "call", *FUNCTIONS) for node in formula.walk())
        if plain and formula.names() <= values.keys():
            values.setdefault(key, evaluate(formula, values, FUNCTIONS))
    return jnp.stack(
        [
            jnp.where(chosen, evaluate(formula, values, FUNCTIONS), start) if formula else start
            for formula, chosen, start in zip(model.initial, by_formula, given, strict=True)
        ]
    ).astype(given.dtype)


def simulate_lane(
    model: Model,
    method: Method,
    setting: Setting,
    correction: Correction | None,
    accuracy: Any,
    lane: Tape,
    scaled: Array,
    given: Array,
    *,
    frozen: bool = False,
    limits: Any = None,
) -> Trajectory:
    """Simulate one lane from `scaled` (slots, parameters) and `given` (slots, states), the starts.

    `accuracy` is the number of steps to each slot, or an adaptive method's tolerance. A Python integer is
    that many steps of any method. On a grid a lane is one segment, and `given` has one slot.
    """
    eq, slots = model.equations, len(lane.t)
    count = len(eq.states)
    code = jnp.zeros(0, given.dtype)
    if correction and correction.coding:
        code = correction.coding.encoder(lane.window)

    def point(states: Any, t: Array, inputs: Array, clock: Array, step: tuple[Any, Any]) -> Point:
        passed = (t - lane.t[0]) / jnp.maximum(lane.span.sum(), 1e-30)
        return Point(t, states, inputs, jnp.stack([clock[0], clock[1], *step]), jnp.append(passed, code))

    used = slice(len(given))
    starts = jax.vmap(lambda *args: _starts(model, setting, *args))(
        scaled[used], given, lane.by_formula[used], jax.tree.map(lambda column: column[used], lane.extras)
    )
    linear = jnp.array(eq.linear, bool).reshape(-1, *[1] * (given.ndim - 2))

    def advance(carry: Any, slot: Any) -> tuple[Any, States]:
        (y, memory), (before, here, theta, start, steps) = carry, slot

        def rates(since: Array, y: States, step: tuple[Array, Array]) -> States:
            inputs = before.inputs
            if any(eq.linear):
                inputs += linear * (here.inputs - inputs) * since / jnp.where(here.span > 0, here.span, 1.0)
            middle = before.clock[0] + step[0] + step[1] / 2
            at = point(y, before.t + since, inputs, before.clock.at[0].add(since), (middle, step[1]))
            return equations_at(model, setting, correction, theta, at, frozen=frozen).each[:count]

        y = list(map(jnp.add, y, before.jumps))
        if isinstance(accuracy, int) or method == "rk4":
            steps = accuracy if isinstance(accuracy, int) else steps
            y = integration.fixed_steps(
                method, rates, y, here.span, steps, unroll=not (model.active or eq.grid)
            )
        else:
            stacked, memory = integration.adaptive_steps(
                method, rates, jnp.stack(y), here.span, memory, steps
            )
            y = list(stacked)
            memory = jax.tree.map(lambda new, old: jnp.where(here.begins, new, old), fresh, memory)
        if limits is not None:
            y = list(map(jnp.clip, y, *limits))
        y = (
            y
            if start is None
            else [jnp.where(here.begins, new, old) for new, old in zip(start, y, strict=True)]
        )
        return (y, memory), y

    states = list(jnp.moveaxis(starts, 1, 0))
    if count and slots > 1:
        fresh = (lane.span.max(), jnp.zeros_like(starts[0]))
        tape = lane._replace(extras=None, window=None, by_formula=None)
        before, here = jax.tree.map(lambda a: a[:-1], tape), jax.tree.map(lambda a: a[1:], tape)
        steps = None if isinstance(accuracy, int) else accuracy[1:]
        later = (before, here, scaled[1:], [own[1:] for own in states] if len(starts) > 1 else None, steps)
        path = lax.scan(advance, ([own[0] for own in states], fresh), later)[1]
        states = [jnp.concatenate([own[:1], rest]) for own, rest in zip(states, path, strict=True)]

    def observe(states: States, t: Array, inputs: Array, clock: Array, theta: Array) -> tuple[Point, Any]:
        at = point(states, t, inputs, clock, (clock[0], 0 * t))
        return at, equations_at(model, setting, correction, theta, at, frozen=frozen).measured

    points, predicted = jax.vmap(observe)(states, lane.t, lane.inputs, lane.clock, scaled)
    points = points._replace(states=jnp.stack(states, 1) if count else jnp.zeros((slots, *starts.shape[1:])))
    return Trajectory(points, jnp.stack(predicted, 1))
