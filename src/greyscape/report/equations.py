"""The equations as they were fitted."""

from greyscape.study.expressions import Expr
from greyscape.study.printing import show
from greyscape.study.system import System
from greyscape.study.trees import without_nets


def _has_net(formula: Expr) -> bool:
    return any(node.op == "net" for node in formula.walk())


def as_fitted(system: System, *, nets: bool) -> list[str]:
    if nets:
        return list(system.lines)
    equations = system.equations
    rates = zip((f"d{state}/dt" for state in equations.states), equations.rates, strict=True)
    changed = {
        left: f"{left} = {show(without_nets(formula))}"
        for left, formula in (*rates, *equations.definitions)
        if _has_net(formula)
    }
    return [changed.get(line.partition(" = ")[0], line) for line in system.lines]
