import math
import random

import numpy as np
import pytest

from greyscape.study import limits
from greyscape.study.errors import StudyError
from greyscape.study.expressions import Expr, evaluate, functions, name, number
from greyscape.study.formulas import parse, show

TABLE = functions(np)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -9),
        ("2^3^2", 512),
        ("2*x^2 + 1", 19),
        ("x**-1", 1 / 3),
        ("x - 1 - 1", 1),
        ("12/x/2", 2),
        ("1 < x <= 3", 1),
        ("1 < x < 2", 0),
        ("not x > 1 or x == 3 and x != 2", 1),
        ("where(x > 5, 1, 2)", 2),
        ("max(1, x, 2) + min(4, 5, x)", 6),
        ("atan2(0, -1) - pi", 0),
        ("ln(exp(x)) + arctan(0) + pow(x, 2)", 12),
        ("softplus(0) + sigmoid(0)", math.log(2) + 0.5),
        ("1.e1 + .5 + 007 + 2E-1", 17.7),
        ("2 × x − 1", 5),
        ("lambda*I + E/S + ω + if + µ + k₁", 2 * 3 + 2 + 1 + 1 + 1 + 1),
    ],
)
def test_formulas_mean_what_they_do_on_paper(text, expected):
    values = {"x": 3.0, "lambda": 2.0, "I": 3.0, "E": 4.0, "S": 2.0, "ω": 1.0, "if": 1.0, "µ": 1.0, "k₁": 1.0}
    assert evaluate(parse(text), values, TABLE) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os')", "no meaning"),
        ("x.real", "no meaning"),
        ("x[0]", "round brackets"),
        ("open(x)", "not a function"),
        ("sine(x)", "Did you mean `sin"),
        ("2x", r"2\*x"),
        ("2(x + 1)", "operator is missing"),
        ("(x + 1", "brackets"),
        ("x +", "lacks its operand"),
        ("x = 1", "=="),
        ("0,5*x", "decimals take a point"),
        ("x²", r"\^2"),
        ("sin(x, 1)", r"sin\(a\)"),
        ("sin(*x)", "not a formula"),
        ("net(x, reach=0.5)", "reach"),
        ("delay(2*u, 1)", r"delay\(input, lag\)"),
        ("dependence(x)", "a regularizer"),
        ("1e999", "too large"),
        (" ", "empty"),
        ("(" * 5000 + "x" + ")" * 5000, "too large"),
        ("-" * 30000 + "x", "too large"),
        ("x" + "+x" * limits.FORMULA_DEPTH, "too large"),
        ("x" + "^x" * 10000, "too large"),
        ("(0<" * 40 + "x" + "<1)" * 40, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_formula_is_refused_with_its_cause(text, message):
    with pytest.raises(StudyError, match=message):
        parse(text)


def tree(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice([name("x"), name("lambda"), number(rng.random() * 10 ** rng.randint(-20, 20))])
    op = rng.choice([*"+-*/^<>", "<=", "==", "and", "or", "neg", "not", "min", "sin", "where", "net"])
    arity = {"neg": 1, "not": 1, "sin": 1, "where": 3, "net": rng.randint(0, 2)}.get(op, 2)
    return Expr(op, tuple(tree(rng, depth - 1) for _ in range(arity)))


def test_any_tree_is_shown_as_text_that_parses_back():
    rng = random.Random(0)
    for _ in range(1500):
        expr = tree(rng, 4)
        assert parse(show(expr)) == expr


@pytest.mark.parametrize(
    "text",
    ["net(u, reach=2) + diff(u, 1)*laplacian(u)", "delay(u, 2*a)", "norm_where(v=0) + dependence(x, v)"],
)
def test_special_forms_are_shown_as_written(text):
    assert show(parse(text, ("net", "diff", "laplacian", "delay", "norm_where", "dependence"))) == text


def test_any_text_parses_or_is_refused():
    rng = random.Random(1)
    pieces = [
        *"+-*/^(),,=<>()xy12 .'\\\0\n#[é²",
        "**",
        "not ",
        " and ",
        "net(",
        "min(",
        "diff(",
        "reach=",
        "1e",
    ]
    parsed = 0
    for _ in range(20_000):
        try:
            expr = parse("".join(rng.choices(pieces, k=rng.randint(1, 9))))
        except StudyError:
            continue
        parsed += 1
        assert parse(show(expr)) == expr
    assert parsed > 300
