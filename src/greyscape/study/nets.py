"""Where the nets stand, and what each sees."""

import dataclasses
from collections.abc import Collection, Iterator

from greyscape.study import limits
from greyscape.study.errors import StudyError
from greyscape.study.expressions import Expr, name, number
from greyscape.study.statements import Statements
from greyscape.study.system import Grid, Net

_ZERO = number(0)


def fixed_states(model: Statements, measured: Collection[str], fitted: Collection[str]) -> tuple[str, ...]:
    """The states that are measured, or are the one unknown in a relation with no net or fitted parameter."""
    states, free = set(model.states), {"net()", "readout()", *fitted, *model.codes}
    needs = {key: model.needs(expr) for key, expr in model.formulas.items()}
    relations = {key: used & states for key, used in needs.items() if not used & free}
    known = set(measured)
    while True:
        unknown = [relations[key] - known for key in known & relations.keys()]
        found = {state for group in unknown if len(group) == 1 for state in group}
        if not found:
            return tuple(state for state in model.states if state in known)
        known |= found


def carriers(
    model: Statements, measured: tuple[str, ...], fixed: tuple[str, ...], fitted: Collection[str]
) -> tuple[str, ...]:
    """The equations that get `+ net()` when none is written."""
    if fitted:
        states = tuple(key for key in fixed if not model.needs(model.formulas[key]).isdisjoint(fitted))
    else:  # A rate that is only another state's name, as in dx/dt = v, is a definition.
        states = tuple(key for key in fixed if model.formulas[key] not in map(name, model.states))
    return states or tuple(key for key in measured if key not in model.states) or measured


def with_default_nets(model: Statements, homes: Collection[str]) -> Statements:
    if any(node.op == "net" for _, node in model.nodes()):
        return model
    added = {home: Expr("+", (model.formulas[home], Expr("net"))) for home in homes}
    return dataclasses.replace(model, formulas=model.formulas | added)


def with_factors(model: Statements, reactions: Collection[str]) -> Statements:
    """Each of these rates times exp(net), which keeps its sign and all that the theory conserves.

    The net sees the states that the rate uses; or the time, if it uses none.
    """

    def scaled(formula: Expr) -> Expr:
        sees = tuple(name(key) for key in model.states if key in model.needs(formula)) or (name("t"),)
        return Expr("*", (formula, Expr("exp", (Expr("net", sees),))))

    return dataclasses.replace(
        model, formulas=model.formulas | {key: scaled(model.formulas[key]) for key in reactions}
    )


def numbered(
    model: Statements, inputs: tuple[str, ...], grid: Grid | None
) -> tuple[Statements, tuple[Net, ...]]:
    """The equations with each net's `value` set to its index, and the nets."""
    seen = dict.fromkeys(node for expr in model.formulas.values() for node in _signals(expr))
    everything = [name(state) for state in model.states]
    everything += [node for key in inputs for node in seen if (node.args or [node])[0].value == key]
    everything += map(name, model.codes)
    stencil = max(1, _stencil_reach(model, grid.order // 2)) if grid else 0
    nets: list[Net] = []
    shared: dict[str, int] = {}

    def visit(node: Expr, home: str) -> Expr:
        args = tuple([visit(arg, home) for arg in node.args])
        if node.op != "net":
            return Expr(node.op, args, node.value)
        if isinstance(node.value, str):  # A combination hands the same nets to every equation.
            home = node.value
            if shared.setdefault(home, len(nets)) < len(nets):
                return Expr("net", value=shared[home])
        if len(nets) == limits.NETS:
            raise StudyError(f"{model.places[home]}: a study has at most {limits.NETS} nets. Write fewer.")
        reach = node.value[1] if isinstance(node.value, tuple) else 0 if args else stencil
        nets.append(Net(args or tuple(everything) or (name("t"),), not args, reach, home))
        return Expr("net", args, len(nets) - 1)

    formulas = {home: visit(expr, home) for home, expr in model.formulas.items()}
    return dataclasses.replace(model, formulas=formulas), tuple(nets)


def with_weights(model: Statements) -> tuple[Statements, int]:
    """The equations with each readout's `value` set to the place of its first weight; and their count."""
    count = 0

    def visit(node: Expr, home: str) -> Expr:
        nonlocal count
        args, value = tuple([visit(arg, home) for arg in node.args]), node.value
        if node.op == "readout":
            value, count = count, count + 1 + len(args)
        if count > limits.READOUT_WEIGHTS:
            raise StudyError(
                f"{model.places[home]}: readouts have at most {limits.READOUT_WEIGHTS:,} weights in all. "
                "Read fewer names out."
            )
        return Expr(node.op, args, value)

    formulas = {home: visit(expr, home) for home, expr in model.formulas.items()}
    return dataclasses.replace(model, formulas=formulas), count


def _signals(expr: Expr) -> Iterator[Expr]:
    """The names in `expr`, a delayed one as its delay."""
    if expr.op in ("name", "delay"):
        yield expr
    else:
        for arg in expr.args:
            yield from _signals(arg)


def _stencil_reach(model: Statements, one: int) -> int:
    reaches: dict[str, int] = {}

    def reach(node: Expr) -> int:
        if node.op == "name":
            return reaches.get(node.value, 0)
        return max([reach(arg) for arg in node.args], default=0) + one * (node.op in ("laplacian", "diff"))

    for key in model.defined:
        reaches[key] = reach(model.formulas[key])
    return max(reach(expr) for expr in model.formulas.values())


def leaves_a_theory(model: Statements, targets: Collection[str], fitted: Collection[str]) -> bool:
    """Whether, with every net at 0, the equations of `targets` are finite and still use a parameter."""
    zeros: set[str] = set()
    divides_by_zero = False

    def off(node: Expr) -> Expr:
        nonlocal divides_by_zero
        if node.op == "net" or (node.op == "name" and node.value in zeros):
            return _ZERO
        args = tuple([off(arg) for arg in node.args])
        zero = [arg == _ZERO for arg in args]
        divides_by_zero |= node.op in ("/", "log") and zero[-1] and node.args[-1] != _ZERO
        keeps_zero = node.op in ("+", "-", "neg", "sin", "tan", "sinh", "tanh", "abs", "sqrt", "expm1")
        if (
            (node.op == "*" and any(zero))
            or (node.op in ("/", "^") and zero[0])
            or (keeps_zero and all(zero))
        ):
            return _ZERO
        return Expr(node.op, args, node.value)

    formulas = {}
    for key in (*model.defined, *model.states):
        formulas[key] = off(model.formulas[key])
        zeros |= {key} if formulas[key] == _ZERO and key not in model.states else set()
    theory = dataclasses.replace(model, formulas=formulas)
    before, after = (
        any(not version.needs(version.formulas[key]).isdisjoint(fitted) for key in targets)
        for version in (model, theory)
    )
    return not divides_by_zero and after == before and any(formulas[key] != _ZERO for key in targets)
