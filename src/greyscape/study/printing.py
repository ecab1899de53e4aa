"""`Expr` to text, with no more brackets than it needs."""

import math

from greyscape.study.expressions import Expr

_BINDING = {"or": 1, "and": 2, "not": 3, "+": 5, "-": 5, "*": 6, "/": 6, "neg": 7, "^": 8}
_BINDING |= dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 4)


def show(expr: Expr) -> str:
    """The text that `parse` reads back as the same tree."""
    op, args = expr.op, expr.args
    if op == "number":
        return "pi" if expr.value == math.pi else repr(expr.value).removesuffix(".0")
    if op == "name":
        return expr.value
    if op == "text":
        return f'"{expr.value}"' if "'" in expr.value else f"'{expr.value}'"
    if op == "call":
        return f"{expr.value}(...)"
    if op in ("neg", "not"):
        return ("-" if op == "neg" else "not ") + _operand(args[0], _BINDING[op])
    if op in _BINDING:
        binding = _BINDING[op]
        left = _operand(args[0], binding + (binding in (4, 8)))
        right = _operand(args[1], _BINDING["neg"] if op == "^" else binding + 1)
        return f"{left}{op}{right}" if binding > 5 else f"{left} {op} {right}"
    words = [show(arg) for arg in args]
    if op == "norm_where":
        words = [f"{key}={word}" for key, word in zip(expr.value, words, strict=True)]
    elif op == "dependence":
        words = list(expr.value)
    elif op == "diff":
        words.append(str(expr.value))
    elif op == "net" and isinstance(expr.value, tuple):
        words.append(f"reach={expr.value[1]}")
    return f"{op}({', '.join(words)})"


def equation(name: str, formula: str, *, state: bool, total: bool) -> str:
    return (
        f"d{name}/dt = {formula}"
        if state
        else f"{name} = total({formula})"
        if total
        else f"{name} = {formula}"
    )


def _operand(expr: Expr, least: int) -> str:
    negative = expr.op == "number" and math.copysign(1, expr.value) < 0
    binding = _BINDING.get("neg" if negative else expr.op, 9)
    return show(expr) if binding >= least else f"({show(expr)})"
