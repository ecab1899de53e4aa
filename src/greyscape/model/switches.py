"""Reading off the equations where the rates change abruptly, in time or in a state.

Halving steps that all miss a pulse changes nothing, so no check can find one. The formulas have to say
where to look. `breakpoints` then finds the times, and `crossings` follows the states.
"""

import enum
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from greyscape.model.functions import FUNCTIONS
from greyscape.model.structure import Model
from greyscape.study.expressions import COMPARISONS, JUMPS, Expr, name, number

CROSSED = ("<", "<=", ">", ">=", "sign")
"""The jumps that have two sides, and so are followed in a state too."""
KINKS = ("abs", "min", "max", "hypot", "atan2")
WAVES = ("sin", "cos", "tan")
FLANKS = (-18.0, -6.0, 0.0, 6.0, 18.0)
"""Where a sigmoid's argument or an exponent is cut. A sigmoid turns between ±6, and is flat beyond ±18."""
LEVELS = {
    **dict.fromkeys(("sigmoid", "softplus", "atan", "cosh"), FLANKS),
    "tanh": tuple(level / 2 for level in FLANKS),
}
GENTLE_POWERS = tuple(map(number, range(5)))
"""A higher power of a wave is a train of pulses."""
REMEMBERED_MODELS = 256
"""More than one run has, with all its candidate terms."""


class Switch(NamedTuple):
    """Something happens when `argument` passes one of the `levels`; with none, any whole number."""

    argument: Expr
    levels: tuple[float, ...] = (0.0,)

    def branch(self, value: Array) -> Array:
        """A number that changes at each level, and has a value of its own exactly on one."""
        if not self.levels:
            return jnp.floor(value) + jnp.ceil(value)
        return functools.reduce(jnp.add, (jnp.sign(value - level) for level in self.levels))


@dataclass(frozen=True)
class Switches:
    in_time: tuple[Switch, ...]
    """Inner ones first. Between them each function of time is smooth, and monotonic in each argument."""
    lags: tuple[Expr, ...]
    """Of held inputs that are delayed, and so jump this long after each row."""
    fitted: bool
    """Whether a parameter moves one of those times."""
    in_states: tuple[Expr, ...]
    """The rates jump where one of these changes its sign."""
    phases: tuple[Expr, ...]
    """The arguments of waves in time, if there is no switch in time to cut the steps at their crests."""
    locked: Model
    """The model with one more constant for each of `in_states`, which stands for its sign."""
    unlocated: bool
    """Whether the rates may also have a narrow feature that is not located, as in `mod(x, 1)` of a state."""


class _Depends(enum.Flag):
    """What a formula varies with between two rows."""

    NOTHING = 0
    TIME = enum.auto()
    CURVE = enum.auto()
    """Some part of it is a function of the time that is not a straight line."""
    INPUT = enum.auto()
    STATE = enum.auto()
    OPAQUE = enum.auto()
    """A net, a code, a delay, a field or a Python function."""


def _dependence(model: Model) -> Callable[[Expr], _Depends]:
    eq, definitions = model.equations, dict(model.equations.definitions)
    names = {key: _Depends.INPUT for key, linear in zip(eq.inputs, eq.linear, strict=True) if linear}
    names |= dict.fromkeys(eq.states, _Depends.STATE) | {"t": _Depends.TIME}
    names |= dict.fromkeys(eq.codes + (eq.states + eq.inputs if eq.grid else ()), _Depends.OPAQUE)

    @functools.cache
    def depends(node: Expr) -> _Depends:
        if node.op == "name":
            known = names.get(node.value, _Depends.NOTHING)
            return depends(definitions[node.value]) if node.value in definitions else known
        parts = [depends(arg) for arg in node.args]
        whole = functools.reduce(_Depends.__or__, parts, _Depends.NOTHING)
        if node.op not in ("number", *FUNCTIONS):
            return whole | _Depends.OPAQUE
        timed = [_Depends.TIME in part for part in parts]
        straight = node.op in ("+", "-", "neg") or (node.op == "*" and not all(timed))
        straight |= node.op == "/" and not timed[1]
        return whole | _Depends.CURVE if any(timed) and not straight else whole

    return depends


def _nodes(model: Model, formulas: Iterable[Expr]) -> list[Expr]:
    """Each after its arguments, through definitions too."""
    definitions = dict(model.equations.definitions)
    found: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node not in found:
            defined = node.op == "name" and node.value in definitions
            for arg in [definitions[node.value]] if defined else node.args:
                visit(arg)
            found[node] = None

    for formula in formulas:
        visit(formula)
    return list(found)


def _difference(a: Expr, b: Expr) -> Expr:
    return a if b == number(0) else Expr("-", (a, b))


def _switches_of(node: Expr, definitions: Mapping[str, Expr]) -> Iterator[Switch]:
    """Where this one operation jumps, bends, turns back or is steep."""
    op, args = node.op, node.args
    if op in (*COMPARISONS, "min", "max"):
        yield Switch(_difference(*args))
    elif op in ("sign", "abs", "hypot", "atan2"):
        yield from map(Switch, args)
    elif op in ("floor", "ceil", "mod"):
        yield Switch(Expr("/", args) if op == "mod" else args[0], ())
    elif op in WAVES:
        yield Switch(Expr("/", (args[0], number(math.pi / 2))), ())
    elif op in LEVELS:
        yield Switch(args[0], LEVELS[op])
    elif op in ("exp", "expm1"):
        yield Switch(args[0], FLANKS)
    elif op in ("/", "^"):
        below = args[1] if op == "/" else args[0]
        yield Switch(below)
        while below.op == "name" and below.value in definitions:
            below = definitions[below.value]
        if below.op == "+":  # A logistic, Hill or Lorentz curve turns where its two terms are equal.
            yield Switch(_difference(*below.args))


def _abrupt(node: Expr, depends: Callable[[Expr], _Depends]) -> bool:
    """Whether this operation can hide a change between two steps. `exp(-k*t)` and `sin(w*t)` cannot."""
    whole = depends(node)
    explicit = not whole & (_Depends.STATE | _Depends.OPAQUE)
    if node.op in JUMPS:
        return explicit and bool(whole & (_Depends.TIME | _Depends.INPUT))
    if node.op in (*KINKS, *LEVELS):
        return explicit and _Depends.TIME in whole
    if node.op in ("exp", "expm1", "/"):
        return _Depends.CURVE in depends(node.args[-1])
    steep = node.op == "^" and node.args[1] not in GENTLE_POWERS
    return steep and any(_Depends.CURVE in depends(arg) for arg in node.args)


def _unlocated(node: Expr, depends: Callable[[Expr], _Depends]) -> bool:
    """Whether this operation can be abrupt in a way that neither breakpoints nor crossings follow."""
    whole = depends(node)
    if node.op == "call":
        return any(depends(arg) for arg in node.args)
    if node.op in CROSSED:
        return _Depends.OPAQUE in whole
    bell = node.op == "exp" and any(below.op == "^" for below in node.walk())
    return (bell or node.op in (*JUMPS, *LEVELS)) and bool(whole & ~_Depends.TIME & ~_Depends.CURVE)


def _first_finite(value: Array, otherwise: Array) -> Array:
    return jnp.where(jnp.isfinite(value), value, otherwise)


def _locked(model: Model, jumps: list[Expr]) -> tuple[tuple[Expr, ...], Model]:
    """The surfaces on which these nodes jump, and the model that is told which side of each it is on."""
    eq = model.equations
    sides: dict[Expr, Expr] = {}

    def side(a: Expr, b: Expr) -> Expr:
        if _difference(b, a) in sides:
            return Expr("neg", (sides[_difference(b, a)],))
        return sides.setdefault(_difference(a, b), name(f"side {len(sides)}"))

    replaced = {
        node: side(node.args[0], number(0))
        if node.op == "sign"
        else Expr(node.op, (side(*node.args), number(0)))
        for node in jumps
    }

    def lock(node: Expr) -> Expr:
        if node in replaced:
            return replaced[node]
        new = replace(node, args=tuple(map(lock, node.args)))
        if node.op == "where" and new.args[0] != node.args[0]:
            # A trial step passes the surface, beyond which `where(x > 0, sqrt(x), 0)` has no first branch.
            return Expr("call", (new, replace(new, args=(node.args[0], *new.args[1:]))), _first_finite)
        return new

    locked = replace(
        eq,
        rates=tuple(map(lock, eq.rates)),
        definitions=tuple((key, lock(formula)) for key, formula in eq.definitions),
        events=tuple(own._replace(when=lock(own.when)) for own in eq.events),
        nets=tuple(replace(net, sees=tuple(map(lock, net.sees))) for net in eq.nets),
        constants=(*eq.constants, *(own.value for own in sides.values())),
    )
    return tuple(sides), model.but(equations=locked)


@functools.lru_cache(maxsize=REMEMBERED_MODELS)
def switches_in(model: Model) -> Switches:
    """Those of the rates and the events. What is only observed is never integrated."""
    eq, definitions = model.equations, dict(model.equations.definitions)
    depends, nodes = _dependence(model), _nodes(model, (*eq.rates, *(own.when for own in eq.events)))

    def of_time(formula: Expr) -> bool:
        return bool(depends(formula)) and not depends(formula) & (_Depends.STATE | _Depends.OPAQUE)

    in_time: tuple[Switch, ...] = ()
    if any(_abrupt(node, depends) for node in nodes):
        every = (switch for node in nodes for switch in _switches_of(node, definitions))
        in_time = tuple(dict.fromkeys(switch for switch in every if of_time(switch.argument)))
    waves = [node.args[0] for node in nodes if node.op in WAVES and _Depends.TIME in depends(node)]
    jumps = [
        node
        for node in nodes
        if node.op in CROSSED and depends(node) & (_Depends.STATE | _Depends.OPAQUE) == _Depends.STATE
    ]
    in_states, locked = _locked(model, jumps) if jumps else ((), model)
    phases = () if in_time else tuple(filter(of_time, waves))
    held = [name(key) for key, linear in zip(eq.inputs, eq.linear, strict=True) if not linear]
    lags = tuple(dict.fromkeys(node.args[1] for node in nodes if node.op == "delay" and node.args[0] in held))
    lags += tuple(Expr("max", (own.lag, number(0))) for own in eq.doses if own.lag)
    timing = _nodes(model, (*lags, *(switch.argument for switch in in_time)))
    return Switches(
        in_time=in_time,
        lags=lags,
        fitted=any(name(key) in timing for key in eq.parameters),
        in_states=in_states,
        phases=phases,
        locked=locked,
        unlocated=any(_unlocated(node, depends) for node in nodes),
    )


def values_of(
    model: Model,
    formulas: tuple[Expr, ...],
    known: Mapping[str, Any],
    table: Mapping[str, Callable[..., Any]] = FUNCTIONS,
) -> list[Any]:
    """These formulas' values. Only the definitions that they use are evaluated, so no net is needed."""
    definitions = dict(model.equations.definitions)

    @functools.cache
    def value(node: Expr) -> Any:
        if node.op == "name":
            return value(definitions[node.value]) if node.value in definitions else known[node.value]
        if node.op == "number":
            return node.value
        return (node.value if node.op == "call" else table[node.op])(*map(value, node.args))

    return [value(formula) for formula in formulas]
