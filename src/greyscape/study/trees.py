"""Rewriting formulas, within the limits on their size."""

import graphlib
from collections.abc import Callable, Mapping
from dataclasses import replace

from greyscape.study import limits
from greyscape.study.errors import StudyError
from greyscape.study.expressions import Expr, number

ZERO, UNITY = number(0), number(1)


def bounded(expr: Expr) -> Expr:
    """`expr`, if it is small enough to evaluate. A shared branch counts each time that it is used."""
    pending, nodes = [(expr, 1)], 0
    while pending:
        node, depth = pending.pop()
        nodes += 1
        if depth > limits.FORMULA_DEPTH or nodes > limits.FORMULA_NODES:
            raise too_large()
        pending.extend((arg, depth + 1) for arg in node.args)
    return expr


def too_large() -> StudyError:
    return StudyError(
        f"the formula is too large: the limits are {limits.FORMULA_DEPTH} levels of nesting or terms in a "
        f"row, and {limits.FORMULA_NODES:,} parts in all.\nSplit it into several named formulas."
    )


def substitute(expr: Expr, formulas: Mapping[str, Expr]) -> Expr:
    """`expr` with each name in `formulas` written out, and the names in those in turn."""
    budget = iter(range(limits.FORMULA_NODES))

    def visit(node: Expr, depth: int) -> Expr:
        while node.op == "name" and node.value in formulas:
            node = formulas[node.value]
        if next(budget, None) is None or depth > limits.FORMULA_DEPTH:
            raise too_large()
        return Expr(node.op, tuple([visit(arg, depth + 1) for arg in node.args]), node.value)

    return visit(expr, 1)


def rewritten(formula: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """With each node changed, after its arguments."""
    return change(replace(formula, args=tuple(rewritten(arg, change) for arg in formula.args)))


def plus(formula: Expr, more: Expr) -> Expr:
    return more if formula == ZERO else formula if more == ZERO else Expr("+", (formula, more))


def filled_nets(formula: Expr, fill: Callable[[Expr], Expr]) -> Expr:
    """With each net replaced, and what a zero then makes needless taken out."""
    if formula.op == "net":
        return fill(formula)
    op, args = formula.op, tuple(filled_nets(arg, fill) for arg in formula.args)
    if args == formula.args:
        return formula
    if op == "+" or (op == "-" and args[1] == ZERO):
        return plus(*args)
    if (op in ("*", "neg") and ZERO in args) or (op == "/" and args[0] == ZERO):
        return ZERO
    if (op == "*" and UNITY in args) or (op == "/" and args[1] == UNITY):
        return args[args[1] != UNITY]
    if op == "-" and args[0] == ZERO:
        return Expr("neg", args[1:])
    return UNITY if op == "exp" and args[0] == ZERO else Expr(op, args, formula.value)


def without_nets(formula: Expr) -> Expr:
    return filled_nets(formula, lambda _: ZERO)


def in_order(formulas: Mapping[str, Expr]) -> list[str]:
    """The names of `formulas`, each after those that it uses."""
    uses = {name: sorted(expr.names() & formulas.keys()) for name, expr in formulas.items()}
    try:
        return list(graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        raise StudyError(
            f"`{circle[0]}` is defined in terms of itself: {' uses '.join(circle[:12])}.\n"
            "Break the circle, or give one of them another name."
        ) from None
