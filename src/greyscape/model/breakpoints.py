"""Cutting the gap between two rows at each switch in time, so that every piece is smooth.

Interval arithmetic bounds each switch's argument over a stretch of time. If no level lies within the bounds,
the stretch has no switch, however narrow. A breakpoint has a derivative, so a switch's time can be fitted.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from greyscape.model.functions import FUNCTIONS
from greyscape.model.structure import Model
from greyscape.model.switches import Switches, values_of

MOST_PIECES = 1000
"""Of one gap. Past it the rest is taken in one piece, and the result is marked as unresolved."""
MOST_TRAINING_PIECES = 12
"""Reverse mode needs a fixed count, and pays for each. A smooth pulse with a period needs this many."""
PARTS = 8
"""Each round of a search tests this many stretches side by side."""
MOST_ROUNDS = 100
"""Of one search, which needs about 16. One that runs out ends its piece early, which does no harm."""
ROUNDINGS = 32
"""A switch is located to this many rounding errors of the time, so that rounding cannot move it outside."""
COARSEST = 1e-3
"""But at least to this share of the gap, which matters in float32."""
MARGIN = 2
"""The rates are evaluated at least this many such resolutions from a switch."""

Names = Callable[[Any], dict[str, Any]]
"""The value of each name but the states, from the time since the last row."""


class Piece(NamedTuple):
    """In the time since the last row."""

    start: Array
    stop: Array
    margin: Array
    """The switches at its ends lie within this of `start` and `stop`."""
    latest: Array
    """Past this the formulas may be undefined."""

    def inside(self, since: Array) -> Array:
        """The nearest time that is surely between those switches. It keeps the derivative of `since`."""
        nearest = jnp.maximum(jnp.minimum(since, self.stop - self.margin), self.start + self.margin)
        nearest = jnp.minimum(nearest, self.latest)
        return since + lax.stop_gradient(nearest - since)


class _Bounds(NamedTuple):
    low: Array
    high: Array


def _bounded(function: Callable[..., Array]) -> Callable[..., Any]:
    """Between switches a function is monotonic in each argument, so its extremes lie at the corners."""

    def bounds(*args: Any) -> Any:
        ends = [arg if isinstance(arg, _Bounds) else [arg] for arg in args]
        corners = list(itertools.starmap(function, itertools.product(*ends)))
        if len(corners) == 1:
            return corners[0]
        return _Bounds(functools.reduce(jnp.minimum, corners), functools.reduce(jnp.maximum, corners))

    return bounds


_ON_BOUNDS = {op: _bounded(function) for op, function in FUNCTIONS.items()}


class _Search(NamedTuple):
    clear: Array
    """No switch lies before this time."""
    width: Array
    """Of the stretch after it that is searched next."""
    found: Array
    rounds: Array


class _Progress(NamedTuple):
    reached: Array
    pieces: Array
    finished: Array
    state: Any


class Gap(NamedTuple):
    """The time from one row to the next."""

    model: Model
    switches: Switches
    names: Names
    span: Array
    clock: Array
    """Its value at the gap's start."""
    row_clocks: Any
    """Its value at every row of the data, if an input is delayed."""

    def _may_switch(self, low: Array, high: Array) -> Array:
        """For each switch, whether it may happen between these two times."""
        eq = self.model.equations
        first, last = lax.stop_gradient((self.names(low), self.names(high)))
        moving = ("t", *itertools.compress(eq.inputs, eq.linear))
        known = first | {key: _Bounds(first[key], last[key]) for key in moving}
        bounds = values_of(
            self.model, tuple(own.argument for own in self.switches.in_time), known, _ON_BOUNDS
        )
        # An argument that is undefined, as in the branch of a `where` that is not taken, has no switch.
        return jnp.stack(
            [
                jnp.abs(switch.branch(own.high) - switch.branch(own.low)) > 0
                for switch, own in zip(self.switches.in_time, bounds, strict=True)
            ]
        )

    def _next_switch(self, start: Array, end: Array, resolution: Array) -> Array:
        """A time that is at most `resolution` before the first switch after `start`; or else `end`."""
        shares = jnp.arange(PARTS + 1, dtype=end.dtype) / PARTS

        def narrow(search: _Search) -> _Search:
            edges = jnp.minimum(search.clear + search.width * shares, end)
            suspect = jax.vmap(self._may_switch)(edges[:-1], edges[1:]).any(axis=1)
            return _Search(
                clear=jnp.where(suspect, edges[:-1], edges[-1]).min(),
                width=jnp.where(suspect.any(), search.width / PARTS, search.width * PARTS),
                found=suspect.any() & (search.width / PARTS <= resolution),
                rounds=search.rounds + 1,
            )

        return lax.while_loop(
            lambda search: ~search.found & (search.clear < end) & (search.rounds < MOST_ROUNDS),
            narrow,
            _Search(start, end - start, jnp.array(False), jnp.int32(0)),
        ).clear

    def _shift(self, time: Array, margin: Array) -> Array:
        """Zero, with the derivative of the time of the switch here: −∂g/∂θ over ∂g/∂t, for its argument g."""

        def arguments(since: Array) -> Array:
            formulas = tuple(switch.argument for switch in self.switches.in_time)
            return jnp.stack(values_of(self.model, formulas, self.names(since)))

        happens = self._may_switch(time, time + margin)
        values, slopes = jax.jvp(arguments, (time - margin,), (jnp.ones_like(time),))
        innermost = jnp.argmax(happens)
        value, slope = values[innermost], lax.stop_gradient(slopes[innermost])
        moves = happens.any() & jnp.isfinite(value) & (jnp.abs(slope) > 0)
        return jnp.where(moves, (lax.stop_gradient(value) - value) / jnp.where(moves, slope, 1.0), 0.0)

    def _next_breakpoint(self, start: Array, end: Array, resolution: Array) -> Array:
        """The first after `start`, with its derivative; `end` or later if there is none."""
        first = end
        if self.switches.in_time:
            time = self._next_switch(start, end, resolution)
            first = time + self._shift(time, MARGIN * resolution)
        for lag in values_of(self.model, self.switches.lags, self.names(start)):
            row = jnp.searchsorted(self.row_clocks, lax.stop_gradient(self.clock + start - lag))
            arrival = self.row_clocks.at[row].get(mode="fill", fill_value=jnp.inf) - self.clock + lag
            first = jnp.where(arrival < first, arrival, first)
        return first

    def across(
        self, advance: Callable[[Piece, Any], Any], state: Any, *, hopeless: Array, reverse: bool
    ) -> tuple[Any, Array]:
        """`state`, advanced over each piece in turn; and whether some switches were left unresolved.

        A `hopeless` gap is not searched. `reverse` makes the result differentiable in reverse too.
        """
        span = lax.stop_gradient(self.span)
        size = jnp.abs(self.names(span)["t"]) + span + (self.clock if self.switches.lags else 0.0)
        resolution = jnp.minimum(ROUNDINGS * jnp.finfo(span.dtype).eps * size, COARSEST * span)
        margin = MARGIN * resolution
        # A fitted switch exactly on a row belongs to the gap before, or it would have no derivative there.
        overlap = resolution / 2 if self.switches.fitted else 0.0
        latest = span + margin if self.switches.fitted else span
        # Each level is taken to be passed once in each direction.
        expected = 1 + 2 * sum(len(switch.levels) or 1 for switch in self.switches.in_time)
        most = min(expected, MOST_TRAINING_PIECES) if reverse else MOST_PIECES

        def take(progress: _Progress) -> _Progress:
            start, end = lax.stop_gradient(progress.reached) + margin, span + overlap
            time = self._next_breakpoint(jnp.where(hopeless, end, start), end, resolution)
            last = ~(time < end) | (progress.pieces >= most - 1)
            stop = jnp.where(last, span, time - lax.stop_gradient(jnp.maximum(time - (span - overlap), 0)))
            state = advance(Piece(progress.reached, stop, margin, latest), progress.state)
            return _Progress(stop, progress.pieces + 1, last, state)

        progress = _Progress(jnp.zeros_like(span), jnp.int32(0), ~(span > 0), state)
        if reverse:
            return lax.fori_loop(0, most, lambda _, own: take(own), progress).state, hopeless
        progress = lax.while_loop(lambda own: ~own.finished, take, progress)
        return progress.state, hopeless | (progress.pieces >= most)
