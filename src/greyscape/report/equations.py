"""The equations as they were fitted."""

from greyscape.study.expressions import Expr, number
from greyscape.study.printing import show
from greyscape.study.system import System

_ZERO, _ONE = number(0), number(1)


def _off(node: Expr) -> Expr:
    """The formula with each net at 0, and without the sums and products that this makes idle."""
    if not _has_net(node):
        return node
    args = tuple(map(_off, node.args))
    match node.op, args:
        case "net", _:
            return _ZERO
        case "+" | "-", (kept, other) if other == _ZERO:
            return kept
        case "+", (other, kept) if other == _ZERO:
            return kept
        case "-", (other, kept) if other == _ZERO:
            return Expr("neg", (kept,))
        case "*" | "neg", _ if _ZERO in args:
            return _ZERO
        case "/", (top, _) if top == _ZERO:
            return _ZERO
        case "*" | "/", (kept, other) if other == _ONE:
            return kept
        case "*", (other, kept) if other == _ONE:
            return kept
        case "exp", (power,) if power == _ZERO:
            return _ONE
    return Expr(node.op, args, node.value)


def _has_net(formula: Expr) -> bool:
    return any(node.op == "net" for node in formula.walk())


def as_fitted(system: System, *, nets: bool) -> list[str]:
    if nets:
        return list(system.lines)
    equations = system.equations
    rates = zip((f"d{state}/dt" for state in equations.states), equations.rates, strict=True)
    changed = {
        left: f"{left} = {show(_off(formula))}"
        for left, formula in (*rates, *equations.definitions)
        if _has_net(formula)
    }
    return [changed.get(line.partition(" = ")[0], line) for line in system.lines]
