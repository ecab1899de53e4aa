"""Formulas of SBML and of PEtab, as trees of the study's own language."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import libsbml
import sympy

from greyscape.study import limits
from greyscape.study.errors import StudyError, quoted
from greyscape.study.expressions import Expr, name, number
from greyscape.study.formulas import parse
from greyscape.study.trees import bounded, rewritten, too_large

Spelling = Callable[[str], str]
"""From an identifier to its name in the study."""

_PLAIN = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_TEMPLATES = {own: f"{own}(a)" for own in (*_PLAIN, "exp", "abs", "floor", "sign")}
_TEMPLATES |= {f"{prefix}{own}": f"a{own}(a)" for own in _PLAIN for prefix in ("a", "arc")}
for _inverse, _own in zip(("csc", "sec", "cot", "csch", "sech", "coth"), _PLAIN, strict=True):
    _TEMPLATES |= {_inverse: f"1/{_own}(a)"} | dict.fromkeys(
        (f"a{_inverse}", f"arc{_inverse}"), f"a{_own}(1/a)"
    )
_TEMPLATES |= {
    "ln": "log(a)",
    "ceiling": "ceil(a)",
    "not": "not a",
    "power": "a^b",
    "divide": "a/b",
    "implies": "not a or b",
    "quotient": "sign(a/b)*floor(abs(a/b))",
    "rem": "sign(a)*mod(abs(a), abs(b))",
}
_COMPARISONS = {"lt": "<", "leq": "<=", "gt": ">", "geq": ">=", "eq": "==", "neq": "!="}
_FOLDED = {
    "plus": ("+", 0),
    "times": ("*", 1),
    "and": ("and", 1),
    "or": ("or", 0),
    "min": ("min", 0),
    "max": ("max", 0),
}
_SIGNS = {"+": "plus", "-": "minus", "*": "times", "/": "divide", "^": "power"}
_AVOGADRO = 6.02214179e23
"""As SBML Level 3 fixes it."""


def folded(op: str, operands: Sequence[Expr]) -> Expr:
    return functools.reduce(lambda left, right: Expr(op, (left, right)), operands)


def _filled(template: str, args: Sequence[Expr]) -> Expr:
    formula = parse(template)
    if len(args) != len(formula.names()):
        raise StudyError(f"a function in the form {template} has {len(args)} arguments.")
    given = dict(zip(map(name, "ab"), args, strict=False))
    return rewritten(formula, lambda node: given.get(node, node))


def _piecewise(args: Sequence[Expr]) -> Expr:
    """Of values and conditions in turn, and last any value for all other cases."""
    if len(args) > 2:
        return Expr("where", (args[1], args[0], _piecewise(args[2:])))
    return args[0] if len(args) == 1 else Expr("where", (args[1], args[0], Expr("/", (number(0), number(0)))))


def _applied(function: str, args: Sequence[Expr]) -> Expr:
    """By the function's name in MathML."""
    match function, args:
        case "minus", [one]:
            return Expr("neg", (one,))
        case "minus", [_, _]:
            return Expr("-", tuple(args))
        case "piecewise", [_, *_]:
            return _piecewise(args)
        case "log", [base, value]:
            return _filled("log10(a)", [value]) if base == number(10) else _filled("log(b)/log(a)", args)
        case "root", [degree, value]:
            return Expr("sqrt", (value,)) if degree == number(2) else _filled("b^(1/a)", args)
        case "xor", [_, *_]:
            return _filled("mod(a, 2)", [folded("+", [Expr("!=", (own, number(0))) for own in args])])
        case _, [_, _, *_] if function in _COMPARISONS:
            return folded("and", [Expr(_COMPARISONS[function], pair) for pair in itertools.pairwise(args)])
        case _ if function in _FOLDED:
            op, empty = _FOLDED[function]
            return folded(op, args) if args else number(empty)
        case _ if function in _TEMPLATES:
            return _filled(_TEMPLATES[function], args)
    raise StudyError(f"the function {quoted(function)} is not supported.")


def _finite(value: float) -> Expr:
    if not math.isfinite(value):
        raise StudyError(f"the value {value} in a formula is not supported.")
    return Expr("neg", (number(-value),)) if value < 0 else number(value)


def from_sbml(root: Any, functions: Mapping[str, Any], spelt: Spelling) -> Expr:
    """`functions` are the model's function definitions, which are written out."""
    budget = iter(range(limits.FORMULA_NODES))
    constants = {
        libsbml.AST_CONSTANT_E: math.e,
        libsbml.AST_CONSTANT_PI: math.pi,
        libsbml.AST_CONSTANT_TRUE: 1.0,
        libsbml.AST_CONSTANT_FALSE: 0.0,
        libsbml.AST_NAME_AVOGADRO: _AVOGADRO,
    }
    refused = {libsbml.AST_FUNCTION_DELAY: "delay", libsbml.AST_FUNCTION_RATE_OF: "rateOf"}

    def visit(node: Any, bound: Mapping[str, Expr], depth: int) -> Expr:
        if next(budget, None) is None or depth > limits.FORMULA_DEPTH:
            raise too_large()
        kind = node.getType()
        if kind in constants or node.isNumber():
            return _finite(constants[kind] if kind in constants else node.getValue())
        if kind == libsbml.AST_NAME_TIME:
            return name("t")
        if kind == libsbml.AST_NAME:
            return bound.get(node.getName()) or name(spelt(node.getName()))
        args = [visit(node.getChild(k), bound, depth + 1) for k in range(node.getNumChildren())]
        if kind == libsbml.AST_FUNCTION and (own := functions.get(node.getName())):
            given = (own.getArgument(k).getName() for k in range(own.getNumArguments()))
            return visit(own.getBody(), dict(zip(given, args, strict=False)), depth + 1)
        return _applied(
            refused.get(kind) or (_SIGNS[node.getCharacter()] if node.isOperator() else node.getName()), args
        )

    if root is None:
        raise StudyError("its formula is missing.")
    return bounded(visit(root, {}, 1))


def from_sympy(root: Any, spelt: Spelling) -> Expr:
    """Of what the `petab` package has parsed."""

    def product(factors: Sequence[Any]) -> Expr:
        return folded("*", list(map(visit, factors))) if factors else number(1)

    def visit(node: Any) -> Expr:
        if node.is_Symbol:
            return name("t" if node.name == "time" else spelt(node.name))
        if node in (sympy.true, sympy.false) or node.is_number:
            return _finite(float(bool(node) if node in (sympy.true, sympy.false) else node))
        if node.is_Mul or (node.is_Pow and node.exp.is_negative):
            if node.is_Mul and node.args[0].is_Number and node.args[0] < 0:
                return Expr("neg", (visit(-node),))
            factors = sympy.Mul.make_args(node)
            below = [own for own in factors if own.is_Pow and own.exp.is_negative]
            above = product([own for own in factors if own not in below and own != sympy.Float(1)])
            return Expr("/", (above, product([1 / own for own in below]))) if below else above
        if node.is_Pow and node.exp in (sympy.S.Half, sympy.Float(1)):
            return Expr("sqrt", (visit(node.base),)) if node.exp == sympy.S.Half else visit(node.base)
        if node.is_Piecewise:
            parts = [visit(own) for pair in node.args for own in pair]
            return _piecewise(parts[:-1] if node.args[-1].cond == sympy.true else parts)
        args = list(map(visit, node.args))
        if node.is_Relational:
            return Expr(node.rel_op, tuple(args))
        function = type(node).__name__.lower()
        return _applied({"add": "plus", "pow": "power", "log": "ln"}.get(function, function), args)

    return bounded(visit(sympy.sympify(root, strict=True)))
