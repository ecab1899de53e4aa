"""The user's own candidates for the missing term."""

from typing import NamedTuple

from greyscape.study.errors import StudyError, at, listed
from greyscape.study.expressions import Expr
from greyscape.study.formulas import parse
from greyscape.study.schema import Spec
from greyscape.study.statements import respelt
from greyscape.study.system import System
from greyscape.study.trees import substitute

MOST_NUMBERS = 2


class Candidate(NamedTuple):
    formula: Expr
    """In states, inputs, constants, `t` and new names. It is fitted with a coefficient before it."""
    numbers: tuple[str, ...]
    """The new names, which are fitted too."""


def _without_coefficient(formula: Expr, new: set[str]) -> Expr:
    """`b*sign(v)` is `sign(v)`, which gets its coefficient anyway."""
    if formula.op == "neg":
        return _without_coefficient(formula.args[0], new)
    if formula.op not in ("*", "/"):
        return formula
    left, right = formula.args
    while left.op == "neg":
        left = left.args[0]
    if formula.op == "*" and left.op == "name" and left.value in new:
        return right
    return Expr(formula.op, (_without_coefficient(left, new), right))


def candidates(spec: Spec, system: System, origin: str = "study") -> list[Candidate]:
    equations, found = system.equations, []
    known = {*equations.states, *equations.inputs, *equations.constants, "t"}
    for text in spec.analysis.candidates:
        with at(f"{origin}, analysis.candidates, `{text}`"):
            formula = substitute(parse(respelt(text, spec.parameters), forms=()), dict(equations.definitions))
            used = [node.value for node in formula.walk() if node.op == "name"]
            if set(used) & set(equations.parameters) or any(
                node.op in ("net", "delay", "laplacian", "diff", "call") for node in formula.walk()
            ):
                raise StudyError(
                    "a candidate cannot use a fitted parameter, a net, a delay or a derivative.\n"
                    "Give its number a new name, or write the term into the equations."
                )
            formula = _without_coefficient(formula, {key for key in used if used.count(key) == 1} - known)
            numbers = tuple(sorted(formula.names() - known))
            if len(numbers) > MOST_NUMBERS:
                raise StudyError(
                    f"{listed(numbers)} are all new, and a candidate has at most {MOST_NUMBERS} "
                    "numbers besides its coefficient.\nCheck their spelling, split it, or write it into "
                    "the equations."
                )
            found.append(Candidate(formula, numbers))
    return found
