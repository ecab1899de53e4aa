"""Text to `Expr`. Nothing is ever executed: Python's parser sees only placeholders and operators."""

import ast
import functools
import math
import re
from collections.abc import Collection

import numpy as np

from greyscape.study import limits
from greyscape.study.errors import StudyError, guess, listed, quoted
from greyscape.study.expressions import Expr, functions, name, number
from greyscape.study.printing import show
from greyscape.study.trees import bounded, too_large

__all__ = ["NAME", "RESERVED", "parse", "show"]

_SUPERSCRIPTS = "²³¹⁰⁴-⁹"
NAME = rf"[^\W\d{_SUPERSCRIPTS}](?:[^\W{_SUPERSCRIPTS}]|[\u0300-\u036f])*"
RESERVED = ("t", "pi", "and", "or", "not")

_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{NAME})"
    r"""|(?P<text>'[^']*'|"[^"]*")|(?P<sign>\*\*|[<>=!]=|[-+*/^(),<>=])|(?P<other>\S)"""
)
_TYPESET = {"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/", "≤": "<=", "≥": ">=", "≠": "!="}
_INSTEAD = {"%": "mod(a, b)", "&": "and", "|": "or, or abs(x)", "!": "not", "²": "^2", "³": "^3"}
_INSTEAD |= dict.fromkeys("[]{}", "round brackets") | {";": "one equation a line"}
_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^", ast.And: "and", ast.Or: "or"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}
_ARITY = {f: 1 for f in functions(np) if f.isidentifier() and f not in ("neg", "and", "or", "not")}
_ARITY |= {"where": 3, "min": 2, "max": 2, "mod": 2, "atan2": 2, "hypot": 2}
_ALIASES = {"ln": "log", "minimum": "min", "maximum": "max"} | {
    f"arc{f[1:]}": f for f in _ARITY if f.startswith(("asin", "acos", "atan"))
}
EQUATION_FORMS = ("net", "readout", "delay", "laplacian", "diff")


def parse(text: str, forms: Collection[str] = EQUATION_FORMS) -> Expr:
    """The tree of a formula.

    `forms` are the special forms that may appear, by their `Expr.op`; "text" allows quoted text, as
    `Expr("text", value=...)`. Until linking numbers it, a net's `value` is None or `("reach", n)`.
    """
    if not text.strip():
        raise StudyError("the formula is empty. Write one, such as `a*x`.")
    leaves: dict[str, Expr] = {}
    words: list[str] = []
    for token in _TOKEN.finditer(text):
        if len(words) > 4 * limits.FORMULA_NODES:
            raise too_large()
        word = _TYPESET.get(token[0], token[0])
        if token.lastgroup == "sign" or token[0] in _TYPESET or word in ("and", "or", "not"):
            words.append("**" if word == "^" else word)
        else:
            words.append(f"_{len(words)}")
            leaves[words[-1]] = _leaf(str(token.lastgroup), word, forms)
    try:
        return bounded(_Reader(leaves, forms, text).read(ast.parse(" ".join(words), mode="eval").body))
    except RecursionError, MemoryError:
        raise too_large() from None
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise too_large() from None
        raise _malformed(text, words) from None


def _leaf(kind: str, word: str, forms: Collection[str]) -> Expr:
    if kind == "name":
        return number(math.pi) if word == "pi" else name(word)
    if kind == "number":
        if math.isinf(float(word)):
            raise StudyError(f"{quoted(word)} is too large a number. Use other units.")
        return number(float(word))
    if kind == "text" and "text" in forms:
        return Expr("text", value=word[1:-1])
    remedy = (
        f"Write {_INSTEAD[word]}." if word in _INSTEAD else "It has numbers, names, + - * / ^ and functions."
    )
    raise StudyError(f"{quoted(word)} has no meaning in a formula.\n{remedy}")


def _malformed(text: str, words: list[str]) -> StudyError:
    shape = "".join(word[0] if word not in ("<=", ">=", "==", "!=") else "<" for word in words)
    if shape.count("(") != shape.count(")"):
        remedy = "Its brackets do not match."
    elif "__" in shape or ")_" in shape or ")(" in shape:
        remedy = "An operator is missing: write 2*x, not 2x."
    elif "=" in shape:
        remedy = "To compare two values, write ==."
    elif "," in shape:
        remedy = "A comma only separates a function's arguments; decimals take a point."
    else:
        remedy = "An operator lacks its operand. To continue on the next line, put the formula in brackets."
    return StudyError(f"{quoted(text.strip())} is not a formula.\n{remedy}")


class _Reader:
    def __init__(self, leaves: dict[str, Expr], forms: Collection[str], text: str) -> None:
        self.leaves, self.forms, self.text = leaves, forms, text

    def read(self, node: ast.expr) -> Expr:
        match node:
            case ast.Name(id=word):
                return self.leaves[word]
            case ast.BinOp(left=left, op=op, right=right):
                return Expr(_OPERATORS[type(op)], (self.read(left), self.read(right)))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.read(operand)
            case ast.UnaryOp(op=op, operand=operand):
                return Expr("not" if isinstance(op, ast.Not) else "neg", (self.read(operand),))
            case ast.BoolOp(op=op, values=values):
                return _fold(_OPERATORS[type(op)], [self.read(value) for value in values])
            case ast.Compare(left=left, ops=ops, comparators=others):
                sides = [self.read(side) for side in (left, *others)]
                tests = [Expr(_OPERATORS[type(op)], (sides[i], sides[i + 1])) for i, op in enumerate(ops)]
                return _fold("and", tests)
            case ast.Call(func=ast.Name(id=word), args=args, keywords=keywords):
                named = [(self.word(key.arg), self.read(key.value)) for key in keywords]
                return self.call(self.word(word), [self.read(arg) for arg in args], named)
        raise _malformed(self.text, ["," if isinstance(node, ast.Tuple) else "_"] * 2)

    def word(self, placeholder: str | None) -> str:
        if placeholder is None or self.leaves[placeholder].op != "name":
            raise _malformed(self.text, ["_", "_"])
        return self.leaves[placeholder].value

    def call(self, function: str, args: list[Expr], named: list[tuple[str, Expr]]) -> Expr:
        function = _ALIASES.get(function, function)
        if function in _USAGE:
            if function not in self.forms:
                home = "the equations" if function in EQUATION_FORMS else "a regularizer"
                raise StudyError(f"`{function}(...)` can only be used in {home}. Remove it here.")
            form = _form(function, args, named)
            if form is None:
                raise StudyError(f"`{function}` has the wrong arguments.\nWrite {_USAGE[function]}.")
            return form
        if function == "pow" and len(args) == 2 and not named:
            return Expr("^", tuple(args))
        if function not in _ARITY:
            known = sorted([*_ARITY, *(form for form in self.forms if form in _USAGE)])
            raise StudyError(
                f"{quoted(function)} is not a function.{guess(function, known)}\n"
                f"To multiply, write {function}*(...). The functions are {listed(known, 60)}."
            )
        if function == "pick":
            if named or len(args) < 2:
                raise StudyError("`pick` has the wrong arguments.\nWrite pick(column, first, second, ...).")
            return Expr(function, tuple(args))
        if function in ("min", "max") and len(args) > 2 and not named:
            return _fold(function, args)
        if named or len(args) != _ARITY[function]:
            usage = f"{function}({', '.join('abc'[: _ARITY[function]])})"
            raise StudyError(f"`{function}` has the wrong arguments.\nWrite {usage}.")
        return Expr(function, tuple(args))


_USAGE = {
    "net": "net(), net(x, v), or on a grid net(u, v, reach=1) with a reach from 0 to 8",
    "readout": "readout(x, z), of one or more values",
    "delay": "delay(input, lag)",
    "laplacian": "laplacian(u)",
    "diff": "diff(u, axis), with the axis 0, 1 or 2",
    "norm_where": "norm_where(v=0), with each name once",
    "dependence": "dependence(x), or dependence(x, v)",
}


def _form(function: str, args: list[Expr], named: list[tuple[str, Expr]]) -> Expr | None:
    keys = tuple(key for key, _ in named)
    match function, args, named:
        case "net", _, []:
            return Expr("net", tuple(args))
        case "net", _, [("reach", Expr("number", value=reach))] if reach in range(9):
            return Expr("net", tuple(args), ("reach", int(reach)))
        case ("delay", [Expr("name"), _], []) | ("laplacian", [_], []) | ("readout", [_, *_], []):
            return Expr(function, tuple(args))
        case ("diff", [field, Expr("number", value=axis)], []) | (
            "diff",
            [field],
            [("axis", Expr("number", value=axis))],
        ) if axis in range(3):
            return Expr("diff", (field,), int(axis))
        case "norm_where", [], [_, *_] if len(set(keys)) == len(keys):
            return Expr(function, tuple(value for _, value in named), keys)
        case "dependence", [_, *_], [] if all(arg.op == "name" for arg in args):
            return Expr(function, (), tuple(dict.fromkeys(arg.value for arg in args)))
    return None


def _fold(op: str, operands: list[Expr]) -> Expr:
    return functools.reduce(lambda left, right: Expr(op, (left, right)), operands)
