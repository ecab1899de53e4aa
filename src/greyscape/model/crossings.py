"""Stepping through a switch in a state, such as `sign(v)` or `x > h`.

A step keeps each switch on the side where it began, so its rates are smooth. If it ends on another side, it
is cut where it meets the surface, and goes on from there. Where both sides push towards the surface, as dry
friction does on a body at rest, the states slide along it with Filippov's mixture of the two sides' rates.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from greyscape.model.integration import Interval, Rates, States, Step, Stepper

SECANT_STEPS = 4
"""Towards one crossing. Three make its error smaller than that of a fourth-order step."""
CLOSE = 1e-7
"""Of a step. A crossing that moves by less is found, and a secant so short would be mostly rounding."""
SWEEPS = 24
"""Of Gauss–Seidel, for the mixtures on several surfaces at once. Two equal bodies get seven digits."""


class Surfaces(NamedTuple):
    distances: Callable[[Array, States], Float[Array, " surfaces"]]
    """From the time and the states, a value for each surface that changes its sign there."""
    rates: Callable[[Array, States, Interval, Float[Array, " surfaces"]], States]
    """The rates on the given side of each surface."""
    passed: Callable[[Array, States, Array, Array], States]
    """The states once they have gone from the first sides to the second, which an event may change."""

    def sliding(self, sides: Float[Array, " surfaces"], reached: Bool[Array, " surfaces"]) -> Rates:
        """The rates on these sides, mixed with the other side's where they lead back into a reached one."""
        count = len(sides)
        variants = sides * (1 - 2 * jnp.eye(count + 1, count, -1, dtype=sides.dtype))

        def rates(t: Array, y: States, step: Interval) -> States:
            def on(variant: Array) -> tuple[Array, Array]:
                own = self.rates(t, y, step, variant)
                return jnp.stack(own), sides * jax.jvp(self.distances, (t, y), (jnp.ones_like(t), own))[1]

            slopes, departures = jax.vmap(on)(variants)
            effects = jnp.where(reached[:, None] & reached, departures[1:] - departures[0], 0.0)
            shares = _shares(jnp.where(reached, departures[0], 0.0), effects)[:, None]
            return list(slopes[0] + jnp.where(shares > 0, shares * (slopes[1:] - slopes[0]), 0.0).sum(axis=0))

        return rates


def _shares(departures: Float[Array, " surfaces"], effects: Float[Array, "surfaces surfaces"]) -> Array:
    """The least share of each other side that stops the states moving into its surface; else all of it.

    `effects[i, j]` is what the other side of surface i adds to the speed of departure from surface j.
    """

    def sweep(_: int, shares: Array) -> Array:
        for k in range(len(departures)):
            approach = -departures[k] - shares.at[k].set(0) @ effects[:, k]
            holds = (approach > 0) & (effects[k, k] > approach)
            share = jnp.where(holds, approach / jnp.where(holds, effects[k, k], 1.0), approach > 0)
            shares = shares.at[k].set(share)
        return shares

    none = jnp.zeros_like(departures)
    return lax.fori_loop(0, SWEEPS, sweep, none) if len(departures) > 1 else sweep(0, none)


class _Trial(NamedTuple):
    length: Array
    distances: Array


class _Passage(NamedTuple):
    """A step under way."""

    done: Array
    """The time that it has covered."""
    y: States
    error: States
    sides: Array
    reached: Array
    """The surfaces that it has met. It meets each at most once, so it ends even where the states chatter."""
    length: Array
    """Of the next trial from `done`."""
    target: Array
    """A mask of the surface that the trials are closing in on; empty if the next tries all the rest."""
    beyond: Array
    """The side that lies beyond the target."""
    previous: _Trial
    slope: Array
    """Of the target's distance, by the length of a trial."""
    secants: Array
    finished: Array


def crossing(stepper: Stepper, surfaces: Surfaces) -> Step:
    """A step of `stepper` that stops at each surface on its way. The stops have derivatives too."""

    def step(t: Array, y: States, h: Array) -> tuple[States, States]:
        def attempt(now: _Passage) -> _Passage:
            begin = t + now.done
            end, error = stepper(surfaces.sliding(now.sides, now.reached), begin, now.y, now.length)
            before, after = surfaces.distances(begin, now.y), surfaces.distances(begin + now.length, end)

            # A trial of all the rest picks the surface that it crossed first, if any.
            exploring = ~now.target.any()
            crossed = (jnp.abs(jnp.sign(after) - now.sides) > 0) & ~now.reached
            when = jnp.where(crossed, jnp.nan_to_num(before / (before - after)), jnp.inf)
            first = crossed & (jnp.arange(len(when)) == jnp.argmin(when))
            target = jnp.where(exploring, first, now.target)
            beyond = jnp.where(exploring, jnp.where(now.sides == 0, jnp.sign(after), -now.sides), now.beyond)

            previous = _either(exploring, _Trial(0 * h, before), now.previous)
            run = now.length - previous.length
            rise = jnp.where(target, after - previous.distances, 0.0).sum()
            apart = (jnp.abs(run) > CLOSE * h) & (rise != 0)
            slope = jnp.where(apart, rise / run, jnp.where(exploring, jnp.inf, now.slope))
            change = -jnp.where(target, after, 0.0).sum() / slope
            rest = h - now.done

            lands = ~exploring & ((jnp.abs(change) <= CLOSE * h) | (now.secants >= SECANT_STEPS))
            finished = exploring & ~crossed.any()
            taken = lands | finished
            wanted = now.length + change
            # A start on the surface keeps its derivative, though rounding may put the crossing before it.
            wanted = jnp.where(wanted < -CLOSE * h, 0.0, jnp.where(wanted > rest, rest, wanted))
            sides = jnp.where(lands & target, beyond, now.sides)
            end = surfaces.passed(begin + now.length, end, now.sides, sides)
            return _Passage(
                done=now.done + jnp.where(taken, now.length, 0.0),
                y=_either(taken, end, now.y),
                error=_either(
                    taken, [a + jnp.abs(b) for a, b in zip(now.error, error, strict=True)], now.error
                ),
                sides=sides,
                reached=now.reached | (lands & target),
                length=jnp.where(lands, rest - now.length, wanted),
                target=target & ~lands,
                beyond=beyond,
                previous=_Trial(now.length, after),
                slope=slope,
                secants=jnp.where(lands, 0, now.secants + 1),
                finished=finished,
            )

        distances = surfaces.distances(t, y)
        sides, none = jnp.sign(distances), jnp.zeros(len(distances), bool)
        start = _Passage(
            done=0 * h,
            y=y,
            error=[jnp.zeros_like(state) for state in y],
            sides=sides,
            reached=none,
            length=h,
            target=none,
            beyond=sides,
            previous=_Trial(0 * h, distances),
            slope=jnp.ones_like(h),
            secants=jnp.int32(0),
            finished=jnp.array(False),
        )
        passage = lax.while_loop(lambda now: ~now.finished, attempt, start)
        return passage.y, passage.error

    return step


def _either[Tree](condition: Array, this: Tree, that: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), this, that)
