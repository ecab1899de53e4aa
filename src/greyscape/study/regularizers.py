"""Regularizers: formulas of the parameters and of the terms that measure the correction."""

import re
from collections.abc import Mapping

from greyscape.study.errors import StudyError, at, guess, listed, quoted
from greyscape.study.expressions import Expr, name
from greyscape.study.formulas import NAME, RESERVED, parse
from greyscape.study.schema import Spec
from greyscape.study.statements import respelt
from greyscape.study.system import System
from greyscape.study.trees import in_order, substitute

TERMS = ("norm", "corr", "normdif", "norm_theory", "spatial")
_FORMS = ("norm_where", "dependence")


def parse_regularizer(text: str, system: System, place: str = "regularizer") -> Expr:
    """The tree of a regularizer, with the study's other regularizers and derived names written out."""
    with at(place):
        others = {key: tree for key, _, tree in system.regularizers if key not in TERMS}
        return others.get(text) or _resolved(_parsed(text, system), system, others)


def study_regularizers(spec: Spec, system: System, origin: str) -> tuple[tuple[str, str, Expr], ...]:
    """`System.regularizers`: the built-in ones, the study's own, and then `estimate_with`."""
    equations = system.equations
    taken = (*TERMS, *RESERVED, *equations.parameters, *equations.constants, *system.derived)
    trees = {}
    for key, text in spec.regularizers.items():
        with at(f"{origin}, regularizers.{key}"):
            if key in taken and text.strip() != key:
                raise StudyError(f"`{key}` already has a meaning. Give the regularizer another name.")
            trees[key] = _parsed(text, system)
    others = {key: tree for key, tree in trees.items() if key not in taken and re.fullmatch(NAME, key)}
    with at(f"{origin}, regularizers"):
        in_order(others)
    found = {key: (key, key, name(key)) for key in ("norm", "corr", *["spatial"] * bool(equations.grid))}
    for key, tree in trees.items():
        with at(f"{origin}, regularizers.{key}"):
            found[key] = (key, spec.regularizers[key], _resolved(tree, system, others))
    belief = spec.belief
    if belief not in found:
        with at(f"{origin}, analysis.estimate_with"):
            found[belief] = (belief, belief, _resolved(_parsed(belief, system), system, others))
    return tuple(found.values())


def _parsed(text: str, system: System) -> Expr:
    return parse(respelt(text, system.equations.parameters + system.equations.constants), _FORMS)


def _resolved(tree: Expr, system: System, others: Mapping[str, Expr]) -> Expr:
    equations = system.equations
    derived = {key: expr for key, expr in equations.definitions if key in system.derived and key not in TERMS}
    tree = substitute(tree, {**derived, **others})
    values = {*equations.parameters, *equations.constants}
    for key in sorted(tree.names() - values):
        if key == "spatial" and not equations.grid:
            raise StudyError("`spatial` needs a [grid]. Without one, try dependence(x).")
        if key not in TERMS:
            raise StudyError(
                f"{quoted(key)} is not a term or a parameter.{guess(key, [*TERMS, *values, *others])}\n"
                f"The terms are {listed(TERMS)}, norm_where(x=0) and dependence(x)."
            )
    variables = (*equations.states, *equations.inputs)
    for node in (node for node in tree.walk() if node.op in _FORMS):
        for key in node.value:
            if key not in variables:
                raise StudyError(
                    f"{quoted(key)} in `{node.op}` is not a state or an input.{guess(key, variables)}\n"
                    f"Those are {listed(variables) or 'none'}."
                )
        for arg in node.args:
            if arg.names() - values or any(inner.op in _FORMS for inner in arg.walk()):
                raise StudyError("the values in `norm_where` must be numbers or formulas of parameters.")
    return tree
