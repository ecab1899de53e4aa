"""Cutting the gap between two rows at each switch in time, so that every piece is smooth.

Interval arithmetic bounds each switch's argument over a stretch of time. If no level lies within the bounds,
the stretch has no switch, however narrow. A breakpoint has a derivative, so a switch's time can be fitted.
"""

from __future__ import annotations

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
from greyscape.model.switches import Switch, values_of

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

Names = Callable[[Any], dict[str, Any]]
"""The value of each name but the states, from the time since the last row."""


class Piece(NamedTuple):
    """In the time since the last row."""

    start: Array
    stop: Array
    margin: Array
    """The switches at its ends lie within this of `start` and `stop`."""

    def inside(self, since: Array) -> Array:
        """The nearest time that is surely between those switches. It keeps the derivative of `since`."""
        nearest = jnp.clip(since, self.start + self.margin, self.stop - self.margin)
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
    state: Any


class Gap(NamedTuple):
    """The time from one row to the next."""

    model: Model
    switches: tuple[Switch, ...]
    names: Names
    span: Array

    def _may_switch(self, low: Array, high: Array) -> Array:
        """For each switch, whether it may happen between these two times."""
        eq = self.model.equations
        first, last = lax.stop_gradient((self.names(low), self.names(high)))
        moving = ("t", *itertools.compress(eq.inputs, eq.linear))
        known = first | {key: _Bounds(first[key], last[key]) for key in moving}
        bounds = values_of(self.model, tuple(own.argument for own in self.switches), known, _ON_BOUNDS)
        # An argument that is undefined, as in the branch of a `where` that is not taken, has no switch.
        return jnp.stack(
            [
                jnp.abs(switch.branch(own.high) - switch.branch(own.low)) > 0
                for switch, own in zip(self.switches, bounds, strict=True)
            ]
        )

    def _next_switch(self, start: Array, resolution: Array) -> Array:
        """A time that is at most `resolution` before the first switch after `start`; or the gap's end."""
        span = lax.stop_gradient(self.span)
        shares = jnp.arange(PARTS + 1, dtype=span.dtype) / PARTS

        def narrow(search: _Search) -> _Search:
            edges = jnp.minimum(search.clear + search.width * shares, span)
            suspect = jax.vmap(self._may_switch)(edges[:-1], edges[1:]).any(axis=1)
            return _Search(
                clear=jnp.where(suspect, edges[:-1], edges[-1]).min(),
                width=jnp.where(suspect.any(), search.width / PARTS, search.width * PARTS),
                found=suspect.any() & (search.width / PARTS <= resolution),
                rounds=search.rounds + 1,
            )

        return lax.while_loop(
            lambda search: ~search.found & (search.clear < span) & (search.rounds < MOST_ROUNDS),
            narrow,
            _Search(start, span - start, jnp.array(False), jnp.int32(0)),
        ).clear

    def _shift(self, time: Array, margin: Array) -> Array:
        """Zero, with the derivative of the time of the switch here: −∂g/∂θ over ∂g/∂t, for its argument g."""

        def arguments(since: Array) -> Array:
            formulas = tuple(switch.argument for switch in self.switches)
            return jnp.stack(values_of(self.model, formulas, self.names(since)))

        happens = self._may_switch(time, time + margin)
        values, slopes = jax.jvp(arguments, (time - margin,), (jnp.ones_like(time),))
        innermost = jnp.argmax(happens)
        value, slope = values[innermost], lax.stop_gradient(slopes[innermost])
        moves = happens.any() & jnp.isfinite(value) & (jnp.abs(slope) > 0)
        return jnp.where(moves, (lax.stop_gradient(value) - value) / jnp.where(moves, slope, 1.0), 0.0)

    def across(
        self, advance: Callable[[Piece, Any], Any], state: Any, *, hopeless: Array, reverse: bool
    ) -> tuple[Any, Array]:
        """`state`, advanced over each piece in turn; and whether some switches were left unresolved.

        A `hopeless` gap is not searched. `reverse` makes the result differentiable in reverse too.
        """
        span = lax.stop_gradient(self.span)
        size = lax.stop_gradient(jnp.abs(self.names(span)["t"])) + span
        resolution = jnp.minimum(ROUNDINGS * jnp.finfo(span.dtype).eps * size, COARSEST * span)
        margin = 2 * resolution
        # A periodic switch is taken to happen once.
        expected = 1 + sum(len(switch.levels) or 1 for switch in self.switches)
        most = min(2 * expected, MOST_TRAINING_PIECES) if reverse else MOST_PIECES

        def take(progress: _Progress) -> _Progress:
            begin = jnp.where(hopeless, span, lax.stop_gradient(progress.reached) + margin)
            time = self._next_switch(begin, resolution)
            last = (time >= span) | (progress.pieces >= most - 1)
            stop = jnp.where(last, self.span, time + self._shift(time, margin))
            state = advance(Piece(progress.reached, stop, margin), progress.state)
            return _Progress(stop, progress.pieces + 1, state)

        progress = _Progress(jnp.zeros_like(span), jnp.int32(0), state)
        if reverse:
            return lax.fori_loop(0, most, lambda _, own: take(own), progress).state, hopeless
        progress = lax.while_loop(lambda own: own.reached < span, take, progress)
        return progress.state, hopeless | (progress.pieces >= most)
