"""A model's equations at one point: the rates, the measured names, and what each net sees."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from greyscape.model import corrections
from greyscape.model import grid as operators
from greyscape.model.corrections import TIME_WAVES, Correction, Inputs, Probe
from greyscape.model.edits import Edits
from greyscape.model.functions import FUNCTIONS
from greyscape.model.structure import Model
from greyscape.study.expressions import Expr, evaluate
from greyscape.study.system import CODE_SPAN, Equations


class Setting(NamedTuple):
    """The numbers that a program needs besides the data. Changing them compiles nothing."""

    offset: Any
    span: Any
    log: Any
    """A parameter at `u` in 0..1 is `offset + span*u`, or the exponential of that."""
    constants: Any
    record: Any
    """For `delay`: every row's clock, inputs, and the integrals of the inputs."""
    schedule: Any = None
    """For a dose's lag."""


class Point(NamedTuple):
    t: Any
    states: Any
    """An array (states, *grid), or a list of the states' own arrays."""
    inputs: Any
    clock: Any
    """A time that runs on through all series, its value at this series' start, and the current step."""
    latent: Any
    """With an encoder: the share of the window that has passed, then the window's code."""
    auxiliary: Any = None
    """If there are any: the readouts' weights, and then the series' codes in units of their range."""


class Values(NamedTuple):
    each: list[Float[Array, "*grid"]]
    """The targets: the states' rates, then the measured formulas."""
    measured: list[Float[Array, "*grid"]]
    sights: dict[int, Inputs]
    """The inputs of each body."""
    named: dict[str, Any]
    """The value of every name."""

    @property
    def targets(self) -> Float[Array, "targets *grid"]:
        return jnp.stack(self.each)


def natural(setting: Setting, scaled: Any, xp: Any = jnp) -> Any:
    """Parameters in their own units, from their places in their ranges."""
    value = setting.offset + setting.span * scaled
    return xp.where(setting.log, xp.exp(xp.where(setting.log, value, 0.0)), value)


def known_values(model: Model, setting: Setting, scaled: Array) -> dict[str, Any]:
    eq = model.equations
    return dict(
        zip(eq.parameters + eq.constants, [*natural(setting, scaled), *setting.constants], strict=True)
    )


def codes_at(equations: Equations, auxiliary: Float[Any, "*points auxiliary"]) -> dict[str, Any]:
    return {key: CODE_SPAN * auxiliary[..., k] for k, key in enumerate(equations.codes, equations.weights)}


def _delayed(model: Model, setting: Setting, point: Point, name: str, lag: Array) -> Array:
    """An input at an earlier time; before the series began, its first value.

    A held input is averaged over the point's step, if it has one, which makes the result smooth in a fitted
    lag. A solver that stops at the input's jumps gives none.
    """
    index = model.equations.inputs.index(name)
    clock, values, integrals = setting.record
    now, begin, middle, step = point.clock
    if model.equations.linear[index]:
        return jnp.interp(jnp.maximum(now - lag, begin), clock, values[:, index])

    def integral(time: Array) -> Array:
        first = values[jnp.searchsorted(clock, begin, side="right") - 1, index]
        return jnp.interp(jnp.maximum(time, begin), clock, integrals[:, index]) + first * jnp.minimum(
            time - begin, 0
        )

    held = values[jnp.searchsorted(clock, jnp.maximum(now - lag, begin), side="right") - 1, index]
    width = jnp.where(step > 0, step, 1.0)
    mean = (integral(middle - lag + width / 2) - integral(middle - lag - width / 2)) / width
    return jnp.where(step > 0, mean, held)


def equations_at(
    model: Model,
    setting: Setting,
    correction: Correction | Edits | Probe | None,
    scaled: Float[Array, " parameters"],
    point: Point,
    *,
    flat: bool = False,
    frozen: bool = False,
) -> Values:
    """Evaluate every formula. With no `correction`, each net is 0, which leaves the theory f_T.

    `flat` takes every neighbour as equal to the point itself. `frozen` holds the bodies constant.
    """
    eq = model.equations
    shape, dtype = point.inputs.shape[1:], point.inputs.dtype
    values = known_values(model, setting, scaled) | {"t": point.t}
    values |= dict(zip(eq.states + eq.inputs, [*point.states, *point.inputs], strict=True))
    values |= codes_at(eq, point.auxiliary)
    definitions = dict(eq.definitions)
    sights: dict[int, Inputs] = {}
    learned = correction is not None and model.cancels is not None
    theory = equations_at(model, setting, None, scaled, point, flat=flat).each if learned else None

    waves = jnp.cos(jnp.pi * point.latent[0] * jnp.arange(TIME_WAVES, dtype=dtype))

    def spread(value: Any) -> Array:
        return jnp.broadcast_to(jnp.asarray(value, dtype), shape)

    def value_of(formula: Expr) -> Any:
        return evaluate(formula, values, FUNCTIONS, special)

    def sight(index: int) -> Inputs:
        net = eq.nets[index]
        seen = [spread(value_of(arg)) for arg in net.sees]
        if eq.grid and net.reach:
            around = [
                difference
                for field in seen
                for axis in range(len(shape))
                for pair in operators.neighbours(eq.grid, field, axis, net.reach)
                for difference in pair
            ]
            seen += [jnp.zeros_like(difference) for difference in around] if flat else around
        shared = [jnp.zeros(0, dtype)]
        if theory is not None:
            seen += theory if net.bare else []
            shared.append(scaled)
        if model.latent:
            shared += [waves[1:], point.latent[1:]]
        vector = jnp.concatenate(shared)
        return seen, jnp.broadcast_to(vector, (*shape, len(vector)))

    @functools.cache
    def edited(edits: Edits) -> Array:
        return edits.outputs(sight(len(eq.nets) - 1)[0], len(eq.nets))

    def output_of(source: Correction | Edits | Probe | None, place: int) -> Any:
        if isinstance(source, Edits):
            return edited(source)[place]
        if source is None or (isinstance(source, Correction) and place >= len(source.heads)):
            return 0.0
        if (body := model.bodies[place]) not in sights:
            sights[body] = sight(body)
        if isinstance(source, Probe):
            return source.outputs[place] + source.gain * output_of(source.correction, place)
        output = corrections.frozen_output if frozen else corrections.output
        value = output(source.bodies[body], source.heads[place], sights[body])
        if source.coding:
            value += waves @ source.coding.courses[place] @ point.latent[1:]
        return source.scales[place] * value

    def net(node: Expr) -> Any:
        return output_of(correction, model.active.index(node.value)) if node.value in model.active else 0.0

    @functools.cache
    def weighed(args: tuple[Expr, ...]) -> Array:
        return jnp.stack([spread(1.0), *(spread(value_of(arg)) for arg in args)], axis=-1)

    def readout(node: Expr) -> Array:
        return weighed(node.args) @ point.auxiliary[node.value : node.value + 1 + len(node.args)]

    def derivative(node: Expr) -> Any:
        assert eq.grid
        field = spread(value_of(node.args[0]))
        if flat:
            return 0.0
        return (
            operators.diff(eq.grid, field, node.value)
            if node.op == "diff"
            else operators.laplacian(eq.grid, field)
        )

    special: Mapping[str, Any] = {
        "net": net,
        "readout": readout,
        "laplacian": derivative,
        "diff": derivative,
        "delay": lambda node: _delayed(model, setting, point, node.args[0].value, value_of(node.args[1])),
    }
    for key, formula in eq.definitions:
        values[key] = value_of(formula)
    targets = [
        spread(values[key] if key in definitions else value_of(f)) for key, f in model.formulas.items()
    ]
    shortcut = correction.shortcut if isinstance(correction, Correction) else None
    if shortcut and theory is not None and any(model.cancels or ()):
        usual = jnp.where(jnp.array(model.cancels), shortcut.reference, scaled)
        before = equations_at(model, setting, None, usual, point, flat=flat).each
        targets = [
            target + gain * (now - then)
            for target, gain, now, then in zip(targets, shortcut.gains, theory, before, strict=True)
        ]
    final = values | {
        key: target for key, target in zip(model.formulas, targets, strict=True) if key in definitions
    }
    return Values(targets, [spread(final[key]) for key in eq.measured], sights, final)
