"""Simulating a tape of rows, for regressions, ODEs and fields alike.

A *tape* is rows folded into lanes of equal length. A lane holds several segments end to end, and the states
are reset where one begins. So series of any lengths, and any cuts of them, run through one program.
"""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from greyscape.model import events, integration
from greyscape.model.breakpoints import Gap, Piece
from greyscape.model.corrections import Correction
from greyscape.model.crossings import Surfaces, crossing
from greyscape.model.doses import Doses
from greyscape.model.edits import Edits
from greyscape.model.equations import Point, Setting, Values, equations_at, known_values
from greyscape.model.functions import FUNCTIONS
from greyscape.model.integration import Control, Interval, Method, States
from greyscape.model.riders import Row, Seen, riders_of
from greyscape.model.structure import Model
from greyscape.model.switches import switches_in, values_of
from greyscape.study.expressions import evaluate
from greyscape.study.system import Equations

SHORTEST_WINDOW = 1e-30
"""Keeps the share of a window that has passed finite where the window has no length."""


class Tape(NamedTuple):
    """Arrays of shape (lanes, slots, ...)."""

    t: Any
    span: Any
    """The time since the slot before; 0 where a segment begins."""
    clock: Any
    inputs: Any
    jumps: Any
    infusions: Any
    """If there are any: the rate at which each state is dosed in the gap after the row."""
    begins: Any
    by_formula: Any
    """For each state, whether its start here is the formula of `[initial]`."""
    extras: Any
    window: Any
    """With an encoder: the measurements, 0 where there are none."""
    bends: Any
    """With a smooth input: how each leaves the straight line in the gap after the row."""
    row: Row
    settles: Any
    """If any does: whether the gap before the row lasts until the states have settled."""
    auxiliary: Any = None
    """As in a `Point`. They are unknowns, so the predictor puts them in."""


class Trajectory(NamedTuple):
    points: Point
    predicted: Array
    unresolved: Any = None
    """Whether a slot comes after more switches in time than the solver could follow. None without any."""
    spread: Any = None
    """The sd of each prediction, over any that is declared, if a formula or a filter gives one."""
    kept: Any = None
    """With a filter: the matrix that takes a change of the states through the row's measurements."""


class _Carried(NamedTuple):
    """From one slot to the next."""

    y: States
    control: Control
    unresolved: Any
    given: dict[int, Array]
    """For each state whose doses lag: the sum of the boluses that it has got."""
    held: Any
    """With events: whether each one's condition is true."""


class _Slot(NamedTuple):
    before: Tape
    here: Tape
    scaled: Array
    start: States | None
    accuracy: Any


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


def bend(bends: Any, share: Any) -> Any:
    """How far the inputs are above their straight lines, at this share of a gap."""
    return share * (1 - share) * functools.reduce(lambda total, next_one: total * share + next_one, bends)


def _spreads(eq: Equations, values: Values, extras: dict[str, Any]) -> Array | None:
    """Of each measured name; 1 for those without a formula."""
    if not eq.spreads:
        return None
    given = {k: jnp.abs(evaluate(formula, extras | values.named, FUNCTIONS)) for k, formula in eq.spreads}
    return jnp.stack(
        [jnp.broadcast_to(given.get(k, 1.0), own.shape) for k, own in enumerate(values.measured)]
    )


def named_values(model: Model, setting: Setting, scaled: Array, t: Array, inputs: Any) -> dict[str, Any]:
    """The value of each name that is neither a state nor defined."""
    return (
        known_values(model, setting, scaled)
        | {"t": t}
        | dict(zip(model.equations.inputs, inputs, strict=True))
    )


def simulate_lane(
    model: Model,
    method: Method,
    setting: Setting,
    correction: Correction | Edits | None,
    accuracy: Any,
    lane: Tape,
    scaled: Array,
    given: Array,
    *,
    shakes: Any = None,
    frozen: bool = False,
    limits: Any = None,
) -> Trajectory:
    """Simulate one lane from `scaled` (slots, parameters) and `given` (slots, states), the starts.

    `accuracy` is the number of steps to each slot, or an adaptive method's tolerance. A Python integer is
    that many steps of any method, which can be differentiated in reverse and do not stop at a switch in a
    state. On a grid a lane is one segment, and `given` has one slot.
    """
    eq, slots = model.equations, len(lane.t)
    count, riders = len(eq.states), riders_of(eq, shakes)
    code = jnp.zeros(0, given.dtype)
    if isinstance(correction, Correction) and correction.coding:
        code = correction.coding.encoder(lane.window)

    def point(states: Any, row: Tape, step: tuple[Any, Any]) -> Point:
        passed = (row.t - lane.t[0]) / jnp.maximum(lane.span.sum(), SHORTEST_WINDOW)
        clock = jnp.stack([row.clock[0], row.clock[1], *step])
        return Point(row.t, states, row.inputs, clock, jnp.append(passed, code), row.auxiliary)

    def observe(states: States, row: Tape, theta: Array) -> tuple[Point, Seen]:
        at = point(states, row, (row.clock[0], 0 * row.t))
        values = equations_at(model, setting, correction, theta, at, frozen=frozen)
        return at, Seen(jnp.stack(values.measured), _spreads(eq, values, row.extras))

    def at_row(y: States, row: Tape, theta: Array) -> tuple[States, Any]:
        return riders.at_row(lambda states: observe(states, row, theta)[1], y[:count], y[count:], row.row)

    used = slice(len(given))
    starts = jax.vmap(lambda *args: _starts(model, setting, *args))(
        scaled[used], given, lane.by_formula[used], jax.tree.map(lambda column: column[used], lane.extras)
    )
    switches, reverse = switches_in(model), isinstance(accuracy, int)
    if reverse:  # A held input that is delayed is then averaged over each step, which needs no cut.
        switches = replace(switches, lags=())
    cuts = bool(switches.in_time or switches.lags)
    crosses = bool(switches.in_states) and not reverse
    stepper = integration.stepper(
        "rk4" if reverse and method == "adaptive" else method, unroll=not (model.active or eq.grid or crosses)
    )
    linear = jnp.array(eq.linear, bool).reshape(-1, *[1] * (given.ndim - 2))

    def doses_after(row: Tape, theta: Array) -> Doses:
        return Doses.of(model, setting.schedule, named_values(model, setting, theta, row.t, row.inputs))

    def given_before(row: Tape, theta: Array) -> dict[int, Array]:
        return {k: own for k, (own, _) in doses_after(row, theta).arrived(*row.clock).items()}

    def advance(carried: _Carried, slot: _Slot) -> tuple[_Carried, Any]:
        before, here = slot.before, slot.here
        doses = doses_after(before, slot.scaled)
        length = (
            here.span if here.settles is None else jnp.where(here.settles, integration.ENDLESS, here.span)
        )

        def inputs_at(since: Array) -> Array:
            if not any(eq.linear):
                return before.inputs
            share = since / jnp.where(length > 0, length, 1.0)
            inputs = before.inputs + linear * (here.inputs - before.inputs) * share
            return inputs if before.bends is None else inputs + bend(before.bends, share)

        def names(since: Array) -> dict[str, Any]:
            return named_values(model, setting, slot.scaled, before.t + since, inputs_at(since))

        def integrate(piece: Piece | None, now: _Carried) -> _Carried:
            """Over one piece of the gap, or all of it."""
            inflow = dict(enumerate([] if before.infusions is None else doses.at_once(before.infusions)))
            if piece and doses.lags:
                y, middle = list(now.y), before.clock[0] + (piece.start + piece.stop) / 2
                arrived = doses.arrived(middle, before.clock[1])
                for k, (total, rate) in arrived.items():
                    y[k], inflow[k] = y[k] + doses.fractions[k] * (total - now.given[k]), rate
                now = now._replace(y=y, given={k: total for k, (total, _) in arrived.items()})

            def rates(since: Array, y: States, step: Interval, sides: Array | None = None) -> States:
                since = piece.inside(since) if piece else since
                middle = before.clock[0] + step[0] + step[1] / 2
                clock = before.clock.at[0].add(since)
                inputs = inputs_at(jnp.minimum(since, length) if piece else since)
                between = before._replace(t=before.t + since, inputs=inputs, clock=clock)
                at = point(None, between, (middle, 0.0 if switches.lags else step[1]))
                own, numbers = model, setting
                if sides is not None:
                    own, numbers = switches.locked, setting._replace(constants=[*setting.constants, *sides])

                def values_at(states: States) -> Values:
                    found = equations_at(
                        own, numbers, correction, slot.scaled, at._replace(states=states), frozen=frozen
                    )
                    each = [rate + inflow[k] if k in inflow else rate for k, rate in enumerate(found.each)]
                    return found._replace(each=each)

                return riders.rates(values_at, y[:count], y[count:])

            def distances(since: Array, y: States) -> Array:
                known = names(piece.inside(since) if piece else since) | dict(zip(eq.states, y, strict=False))
                return jnp.stack(values_of(model, switches.in_states, known))

            def passed(since: Array, y: States, old: Array, new: Array) -> States:
                if not eq.events:
                    return y
                known, locked = names(piece.inside(since) if piece else since), switches.locked
                keys = locked.equations.constants[len(eq.constants) :]
                was, now = (
                    events.holding(locked, known | dict(zip(keys, own, strict=True)), y) for own in (old, new)
                )
                for index, fires in enumerate(now & ~was):
                    y = events.applied(model, index, known, y, fires)
                return y

            step = (
                crossing(stepper, Surfaces(distances, rates, passed))
                if crosses
                else functools.partial(stepper, rates)
            )
            start, span = (piece.start, piece.stop - piece.start) if piece else (0 * length, length)
            first, last = (piece.inside(own) if piece else own for own in (start, start + span))
            # A switch that lies on the next row is left to that row, where the events take their turns.
            on_the_row = piece.start > length - 2 * piece.margin if piece else False
            y, control = events.fired(model, names(first), now.y, now.held | on_the_row)[0], now.control
            if reverse or method == "rk4":
                y = integration.fixed_steps(step, y, start, span, accuracy if reverse else slot.accuracy)
            else:
                order = integration.ERROR_ORDER[method]
                y, control = integration.adaptive_steps(
                    step, order, y, start, span, control, slot.accuracy, here.settles
                )
            return now._replace(
                y=y,
                control=control,
                held=jnp.where(on_the_row, now.held, events.holding(model, names(last), y)),
            )

        jumps = doses.at_once(before.jumps) if eq.doses else before.jumps
        now = carried._replace(y=[*map(jnp.add, carried.y, jumps, strict=False), *carried.y[count:]])
        if cuts:
            row_clocks = jnp.asarray((setting.record or setting.schedule)[0]) if switches.lags else None
            gap = Gap(model, switches, names, length, before.clock[0], row_clocks)
            now, unresolved = gap.across(integrate, now, hopeless=now.unresolved, reverse=reverse)
            now = now._replace(unresolved=unresolved & ~here.begins)
        else:
            now = integrate(None, now)
        y, control = now.y, now.control
        if not reverse and method != "rk4":
            control = jax.tree.map(lambda new, old: jnp.where(here.begins, new, old), fresh, control)
            if here.settles is not None:
                control = control._replace(wanted=jnp.where(here.settles, fresh.wanted, control.wanted))
        if limits is not None:
            y = [*map(jnp.clip, y, *limits, strict=False), *y[count:]]
        if slot.start is not None:
            y = [jnp.where(here.begins, new, old) for new, old in zip(slot.start, y, strict=True)]
        known = named_values(model, setting, slot.scaled, here.t, here.inputs)
        y, held = events.fired(model, known, y, now.held | here.begins)
        y, record = at_row(y, here, slot.scaled)
        given = {
            k: jnp.where(here.begins, own, now.given[k]) for k, own in given_before(here, slot.scaled).items()
        }
        return _Carried(y, control, now.unresolved, given, held), (y[:count], now.unresolved, record)

    states = list(jnp.moveaxis(starts, 1, 0))
    begun = states + [jnp.zeros_like(starts[:, 0]) for _ in range(riders.count)]
    tape = lane._replace(window=None, by_formula=None)
    y, first = at_row(*jax.tree.map(lambda own: own[0], (begun, tape, scaled)))
    unresolved, records = jnp.zeros(1, bool) if cuts else None, jax.tree.map(lambda own: own[None], first)
    if count and slots > 1:
        fresh = Control(lane.span.max(), jnp.zeros_like(jnp.stack(y)))
        later = _Slot(
            before=jax.tree.map(lambda a: a[:-1], tape),
            here=jax.tree.map(lambda a: a[1:], tape),
            scaled=scaled[1:],
            start=[own[1:] for own in begun] if len(starts) > 1 else None,
            accuracy=None if reverse else accuracy[1:],
        )
        dosed = given_before(*jax.tree.map(lambda own: own[0], (tape, scaled)))
        held = events.holding(model, named_values(model, setting, scaled[0], tape.t[0], tape.inputs[0]), y)
        carried = _Carried(y, fresh, None if unresolved is None else unresolved[0], dosed, held)
        path = lax.scan(advance, carried, later)[1]
        states, unresolved, records = jax.tree.map(
            lambda own, rest: jnp.concatenate([own[:1], rest]), (states, unresolved, records), path
        )
    points, seen = jax.vmap(observe)(states, tape, scaled)
    seen, kept = jax.vmap(riders.reading)(seen, records)
    points = points._replace(states=jnp.stack(states, 1) if count else jnp.zeros((slots, *starts.shape[1:])))
    return Trajectory(points, seen.mean, unresolved, seen.spread, kept)
