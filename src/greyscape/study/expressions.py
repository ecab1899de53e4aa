"""Formulas as trees, and their evaluation on any array library."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
JUMPS = (*COMPARISONS, "sign", "floor", "ceil", "mod", "pick")


@dataclass(frozen=True)
class Expr:
    """A node of a formula.

    | `op`                          | `args`               | `value`                            |
    |-------------------------------|----------------------|------------------------------------|
    | "number"                      |                      | the float                          |
    | "name"                        |                      | the name; "t" is the time          |
    | a key of `functions(...)`     | the operands         |                                    |
    | "net"                         | the listed arguments | its index in `System.nets`         |
    | "readout"                     | what it weighs       | the place of its first weight      |
    | "delay"                       | the input, the lag   |                                    |
    | "laplacian", "diff"           | the field            | the axis of "diff", from 0         |
    | "call"                        | the operands         | a Python function of them          |
    | "norm_where"                  | the values           | the names that take them           |
    | "dependence"                  |                      | the names                          |
    """

    op: str
    args: tuple[Expr, ...] = ()
    value: Any = None

    def walk(self, beyond: tuple[str, ...] = ()) -> Iterator[Expr]:
        """This node and all below it, but for the arguments of the ops that are `beyond` the walk."""
        yield self
        for arg in self.args if self.op not in beyond else ():
            yield from arg.walk(beyond)

    def names(self) -> set[str]:
        return {node.value for node in self.walk() if node.op == "name"}


def number(value: float) -> Expr:
    return Expr("number", value=float(value))


def name(text: str) -> Expr:
    return Expr("name", value=text)


def functions(xp: Any) -> dict[str, Callable[..., Any]]:
    """Every operator and function of the formula language, for NumPy or `jax.numpy`."""

    def test(compare: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: xp.where(compare(*args), 1.0, 0.0)

    def pick(index: Any, *choices: Any) -> Any:
        found = xp.nan
        for place, choice in enumerate(choices, 1):
            found = xp.where(index == place, choice, found)
        return found

    same = "sin cos tan sinh cosh tanh exp expm1 log log1p log2 log10 sqrt abs sign floor ceil hypot"
    inverse = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
    return {
        "+": operator.add,
        "-": operator.sub,
        "*": operator.mul,
        "/": xp.divide,
        "^": xp.power,
        "neg": operator.neg,
        "<": test(xp.less),
        "<=": test(xp.less_equal),
        ">": test(xp.greater),
        ">=": test(xp.greater_equal),
        "==": test(xp.equal),
        "!=": test(xp.not_equal),
        "and": test(xp.logical_and),
        "or": test(xp.logical_or),
        "not": test(xp.logical_not),
        "where": lambda condition, a, b: xp.where(condition != 0, a, b),
        "pick": pick,
        "min": xp.minimum,
        "max": xp.maximum,
        "mod": xp.mod,
        "softplus": lambda x: xp.logaddexp(x, 0.0),
        "sigmoid": lambda x: 0.5 + 0.5 * xp.tanh(0.5 * x),
        **{function: getattr(xp, function) for function in same.split()},
        **{f"a{function}": getattr(xp, f"arc{function}") for function in inverse},
    }


def evaluate(
    expr: Expr,
    values: Mapping[str, Any],
    table: Mapping[str, Callable[..., Any]],
    special: Mapping[str, Callable[[Expr], Any]] | None = None,
) -> Any:
    """The value of `expr`. `special` maps an op to a function of its unevaluated node."""
    if expr.op == "number":
        return expr.value
    if expr.op == "name":
        return values[expr.value]
    if special and expr.op in special:
        return special[expr.op](expr)
    args = [evaluate(arg, values, table, special) for arg in expr.args]
    return expr.value(*args) if expr.op == "call" else table[expr.op](*args)
