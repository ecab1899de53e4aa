"""Advancing the states from one row to the next."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

Method = Literal["rk4", "adaptive", "stiff"]
States = list[Array]
"""One array for each state. Stacked, they would be transposed at every step of a Jacobian."""
Interval = tuple[Array, Array]
"""The start and the size of a step."""
Rates = Callable[[Array, States, Interval], States]
"""dy/dt from the time since the last row, the states, and the current step."""
Stepper = Callable[[Rates, Array, States, Array], tuple[States, States]]
"""From the rates, a time, the states then and a step's size: the states after the step, and their errors."""
Step = Callable[[Array, States, Array], tuple[States, States]]
"""A stepper that has its rates."""

MAX_STEPS = 2000
"""Of an adaptive solve between two rows. Past it the states become NaN, and the trial is rejected."""
SAFETY, MOST_SHRINKING, MOST_GROWTH = 0.85, 0.1, 6.0
"""Factors on an adaptive step's size, in the ranges that Hairer and Wanner advise."""
SMALLEST_SHARE = 1e-6
"""Of the largest state, that any other is taken to be at least. One that is still 0 has no size."""
TINY = 1e-300
"""Keeps a ratio finite where every state is 0."""
ENDLESS = 1e15
"""The length of a gap that lasts until the states have settled."""
STILL, LEAST_SETTLING = 1e-2, 6
"""Of the tolerance, that settled states may still move; and the steps by which one has grown long enough."""
ERROR_ORDER = {"adaptive": 5, "stiff": 4}
"""The power of a step's size to which its estimated error is proportional."""

# Each stage's time, and its weight.
_RK4 = np.array([[0, 1 / 6], [1 / 2, 1 / 3], [1 / 2, 1 / 3], [1, 1 / 6]])

# RODAS of Hairer and Wanner, order 4(3): the stages' weights in the argument, and in the right-hand side.
_RODAS_GAMMA = 0.25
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


class _Stages(NamedTuple):
    slope: States
    total: States


def rk4_step(rates: Rates, t: Array, y: States, h: Array, *, unroll: bool) -> tuple[States, States]:
    """It has no estimate of its error, and gives 0."""

    def stage(before: _Stages, row: Array) -> tuple[_Stages, None]:
        slope = rates(t + row[0] * h, _add(y, row[0] * h, before.slope), (t, h))
        return _Stages(slope, _add(before.total, row[1] * h, slope)), None

    zero = [jnp.zeros_like(state) for state in y]
    return lax.scan(stage, _Stages(zero, y), jnp.asarray(_RK4, h.dtype), unroll=unroll)[0].total, zero


def _add(y: States, factor: Array, change: States) -> States:
    return [state + factor * own for state, own in zip(y, change, strict=True)]


def _stacked(rates: Rates) -> Callable[..., Array]:
    return lambda t, y, step: jnp.stack(rates(t, list(y), step))


@jax.custom_jvp
def _inverse(matrix: Array) -> Array:
    """Gauss–Jordan with partial pivoting.

    JAX's own hands a batch to LAPACK on XLA's threads and waits there, so two programs at once can deadlock.
    """
    rows = jnp.arange(len(matrix))[:, None]

    def eliminate(k: Array, work: Array) -> Array:
        chosen = rows == jnp.argmax(jnp.where(rows[:, 0] >= k, jnp.abs(work[:, k]), -1.0))
        pivot = jnp.where(chosen, work, 0.0).sum(axis=0)
        work, pivot = jnp.where(chosen, work[k], work), pivot / pivot[k]
        return jnp.where(rows == k, pivot, work - work[:, k, None] * pivot)

    beside = jnp.hstack([matrix, jnp.eye(len(matrix), dtype=matrix.dtype)])
    return lax.fori_loop(0, len(matrix), eliminate, beside)[:, len(matrix) :]


_inverse.defjvps(lambda change, inverse, _: -inverse @ change @ inverse)


def rodas_step(rates: Rates, t: Array, y: Array, h: Array) -> tuple[Array, Array]:
    """A linearly implicit step and its error. It has no inner iteration, so it differentiates cheaply."""

    def slope(v: Array) -> Array:
        return h * jnp.append(_stacked(rates)(v[-1], v[:-1].reshape(y.shape), (t, h)), 1.0)

    start = jnp.append(y, t)
    inverse = _inverse(jnp.eye(len(start), dtype=y.dtype) / _RODAS_GAMMA - jax.jacfwd(slope)(start))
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


def stepper(method: Method, *, unroll: bool = False) -> Stepper:
    """`unroll` writes out RK4's stages, which runs faster and compiles slower."""
    if method == "rk4":
        return functools.partial(rk4_step, unroll=unroll)

    def step(rates: Rates, t: Array, y: States, h: Array) -> tuple[States, States]:
        new, error = (rodas_step if method == "stiff" else tsit5_step)(rates, t, jnp.stack(y), h)
        return list(new), list(error)

    return step


def fixed_steps(step: Step, y: States, start: Any, span: Array, count: Any) -> States:
    """`count` equal steps. A Python integer makes the result differentiable in reverse too."""
    h = span / count

    def advance(index: Array, y: States) -> States:
        return step(start + jnp.asarray(index, h.dtype) * h, y, h)[0]

    return lax.fori_loop(0 if isinstance(count, int) else jnp.int32(0), count, advance, y)


class Control(NamedTuple):
    """What an adaptive method remembers from one step to the next."""

    wanted: Array
    """The next step's size."""
    peak: Array
    """Each state's largest size so far."""


class _Progress(NamedTuple):
    t: Array
    y: Array
    control: Control
    attempts: Any


def adaptive_steps(
    step: Step,
    order: int,
    y: States,
    start: Any,
    span: Array,
    control: Control,
    tolerance: Array,
    settles: Any = None,
) -> tuple[States, Control]:
    """Steps whose error is within `tolerance` of each state's peak so far, which makes it free of units.

    The choice of steps is not differentiated. A gap that `settles` ends once a step as long as all before it
    no longer moves the states. If none does, they become NaN.
    """

    def unfinished(now: _Progress) -> Array:
        return (now.t < span) & (now.attempts < MAX_STEPS) & jnp.isfinite(now.y).all()

    def attempt(now: _Progress) -> _Progress:
        wanted, peak = now.control
        last = wanted >= span - now.t
        h = jnp.where(last, span - now.t, wanted)
        new, error = map(jnp.stack, step(start + now.t, list(now.y), h))
        size = jnp.maximum(peak, jnp.abs(lax.stop_gradient(new)))
        scale = tolerance * (size + SMALLEST_SHARE * size.max()) + TINY
        ratio = jnp.sqrt(jnp.mean((lax.stop_gradient(error) / scale) ** 2))
        good = ratio <= 1
        factor = jnp.clip(SAFETY * ratio ** (-1 / order), MOST_SHRINKING, MOST_GROWTH)
        resized = lax.stop_gradient(h) * jnp.where(jnp.isfinite(ratio), factor, MOST_SHRINKING)
        if settles is not None:
            still = (
                (jnp.abs(new - now.y) < STILL * scale).all() & (h >= now.t) & (now.attempts >= LEAST_SETTLING)
            )
            new = jnp.where(settles & last & ~still & (span > ENDLESS / 2), jnp.nan, new)
            last |= settles & still
        return _Progress(
            t=jnp.where(good, jnp.where(last, span, now.t + h), now.t),
            y=jnp.where(good, new, now.y),
            control=Control(
                jnp.where(good & last, jnp.maximum(wanted, resized), resized), jnp.where(good, size, peak)
            ),
            attempts=now.attempts + 1,
        )

    first = jnp.stack(y)
    control = control._replace(peak=jnp.maximum(control.peak, jnp.abs(lax.stop_gradient(first))))
    end = lax.while_loop(unfinished, attempt, _Progress(0 * span, first, control, 0))
    return list(jnp.where(end.t < span, jnp.nan, end.y)), end.control
