"""Advancing the states from one row to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

Method = Literal["rk4", "adaptive", "stiff"]
States = list[Array]
"""One array for each state. Stacked, they would be transposed at every step of a Jacobian."""
Rates = Callable[[Array, States, tuple[Array, Array]], States]
"""dy/dt from the time since the last row, the states, and the start and size of the current step."""

MAX_STEPS = 2000
"""Of an adaptive solve between two rows. Past it the states become NaN, and the trial is rejected."""

_RK4 = np.array([[0, 1 / 6], [1 / 2, 1 / 3], [1 / 2, 1 / 3], [1, 1 / 6]])

# RODAS of Hairer and Wanner, order 4(3): the stages' weights in the argument, and in the right-hand side.
_RODAS_LAST = [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895]
_RODAS_A = [
    [],
    [1.544],
    [0.9466785280815826, 0.2557011698983284],
    [3.314825187068521, 2.896124015972201, 0.9986419139977817],
    _RODAS_LAST,
    [*_RODAS_LAST, 1.0],
]
_RODAS_C = [
    [],
    [-5.6688],
    [-2.430093356833875, -0.2063599157091915],
    [-0.1073529058151375, -9.594562251023355, -20.47028614809616],
    [7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616],
    [8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054],
]
_RODAS = np.array([[np.pad(row, (0, 6 - len(row))) for row in table] for table in (_RODAS_A, _RODAS_C)])


def rk4_step(rates: Rates, t: Array, y: States, h: Array, *, unroll: bool) -> States:
    def stage(carry: tuple[States, States], row: Array) -> tuple[tuple[States, States], None]:
        slope = rates(t + row[0] * h, _add(y, row[0] * h, carry[0]), (t, h))
        return (slope, _add(carry[1], row[1] * h, slope)), None

    zero = [jnp.zeros_like(state) for state in y]
    return lax.scan(stage, (zero, y), jnp.asarray(_RK4, h.dtype), unroll=unroll)[0][1]


def _add(y: States, factor: Array, change: States) -> States:
    return [state + factor * own for state, own in zip(y, change, strict=True)]


def _stacked(rates: Rates) -> Callable[..., Array]:
    return lambda t, y, step: jnp.stack(rates(t, list(y), step))


def rodas_step(rates: Rates, t: Array, y: Array, h: Array) -> tuple[Array, Array]:
    """A linearly implicit step and its error. It has no inner iteration, so it differentiates cheaply."""

    def slope(v: Array) -> Array:
        return h * jnp.append(_stacked(rates)(v[-1], v[:-1].reshape(y.shape), (t, h)), 1.0)

    start = jnp.append(y, t)
    inverse = jnp.linalg.inv(4 * jnp.eye(len(start), dtype=y.dtype) - jax.jacfwd(slope)(start))
    table = jnp.asarray(_RODAS, y.dtype)

    def stage(index: Array, stages: Array) -> Array:
        argument, memory = table[:, index] @ stages
        return stages.at[index].set(inverse @ (slope(start + argument) + memory))

    stages = lax.fori_loop(0, 6, stage, jnp.zeros((6, len(start)), y.dtype))
    end = start + table[0, 5] @ stages + stages[5]
    return end[:-1].reshape(y.shape), stages[5, :-1].reshape(y.shape)


def tsit5_step(rates: Rates, t: Array, y: Array, h: Array) -> tuple[Array, Array]:
    import diffrax

    solver, term = diffrax.Tsit5(scan_kind="lax"), diffrax.ODETerm(_stacked(rates))
    state = solver.init(term, t, t + h, y, (t, h))
    return solver.step(term, t, t + h, y, (t, h), state, made_jump=False)[:2]


def fixed_steps(method: Method, rates: Rates, y: States, span: Array, count: Any, *, unroll: bool) -> States:
    """`count` equal steps. A Python integer makes the result differentiable in reverse too."""
    h = span / count

    def step(index: Array, y: States) -> States:
        t = jnp.asarray(index, h.dtype) * h
        if method == "stiff":
            return list(rodas_step(rates, t, jnp.stack(y), h)[0])
        return rk4_step(rates, t, y, h, unroll=unroll)

    return lax.fori_loop(0 if isinstance(count, int) else jnp.int32(0), count, step, y)


def adaptive_steps(
    method: Method, rates: Rates, y: Array, span: Array, memory: tuple[Array, Array], tolerance: Array
) -> tuple[Array, tuple[Array, Array]]:
    """Steps whose error is within `tolerance` of each state's peak so far, which makes it free of units.

    `memory` holds the next step's size and those peaks. The choice of steps is not differentiated.
    """
    step, order = (rodas_step, 4) if method == "stiff" else (tsit5_step, 5)

    def unfinished(carry: Any) -> Array:
        t, y, _, _, count = carry
        return (t < span) & (count < MAX_STEPS) & jnp.isfinite(y).all()

    def attempt(carry: Any) -> Any:
        t, y, wanted, peak, count = carry
        last = wanted >= span - t
        h = jnp.where(last, span - t, wanted)
        new, error = step(rates, t, y, h)
        size = jnp.maximum(peak, jnp.abs(lax.stop_gradient(new)))
        scale = tolerance * (size + 1e-6 * size.max()) + 1e-300
        ratio = jnp.sqrt(jnp.mean((lax.stop_gradient(error) / scale) ** 2))
        good = ratio <= 1
        factor = jnp.where(jnp.isfinite(ratio), jnp.clip(0.85 * ratio ** (-1 / order), 0.1, 6.0), 0.1)
        wanted = jnp.where(good & last, jnp.maximum(wanted, h * factor), h * factor)
        t = jnp.where(good, jnp.where(last, span, t + h), t)
        return t, jnp.where(good, new, y), wanted, jnp.where(good, size, peak), count + 1

    peak = jnp.maximum(memory[1], jnp.abs(lax.stop_gradient(y)))
    t, y, wanted, peak, _ = lax.while_loop(unfinished, attempt, (0 * span, y, memory[0], peak, 0))
    return jnp.where(t < span, jnp.nan, y), (wanted, peak)
