"""Rewriting formulas, within the limits on their size."""

import graphlib
from collections.abc import Mapping

from greyscape.study import limits
from greyscape.study.errors import StudyError
from greyscape.study.expressions import Expr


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
