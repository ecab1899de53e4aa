"""A model as a function for MATLAB and Octave."""

import re
import textwrap
from collections.abc import Iterator

import numpy as np

from greyscape.export.formulas import LOGIC, Formulas, Network, identifiers, without
from greyscape.study.errors import StudyError, harmless, quoted
from greyscape.study.expressions import COMPARISONS, Expr, functions, name
from greyscape.study.printing import show

MARK = "% A model that greyscape fitted."
LONGEST_NAME = 63
_KEYWORDS = """break case catch classdef continue do else elseif end end_try_catch end_unwind_protect
    endarguments endclassdef endenumeration endevents endfor endfunction endif endmethods endparfor
    endproperties endspmd endswitch endwhile for function global if otherwise parfor persistent return spmd
    switch try until unwind_protect unwind_protect_cleanup while"""
_RESERVED = (
    *_KEYWORDS.split(),
    *functions(np),
    *("t", "pi", "double", "power", "nargin", "choose", "network", "defaults", "zeros"),
    *("rates", "measured", "states", "inputs", "given"),
)
_ACTIVATIONS = {
    "tanh": "tanh(a)",
    "softplus": "max(a, 0) + log1p(exp(-abs(a)))",
    "silu": "a.*(0.5 + 0.5*tanh(a/2))",
    "gelu": "a.*(0.5 + 0.5*tanh(sqrt(2/pi)*(a + 0.044715*a.^3)))",
    "relu": "max(a, 0)",
    "leaky_relu": "max(a, 0.01*a)",
}
_CHOOSE = (
    "function value = choose(condition, value, other)\n  if condition == 0\n    value = other;\n  end\nend"
)


def _matrix(values: np.ndarray, indent: int) -> str:
    text = "; ".join(", ".join(map(repr, row)) for row in np.atleast_2d(values).tolist())
    return "[" + f" ...\n{' ' * indent}".join(textwrap.wrap(text, 90, break_on_hyphens=False)) + "]"


def _network(networks: tuple[Network, ...]) -> Iterator[str]:
    yield (
        "function value = network(number, seen)\n  % The correction. It is constant far outside the "
        "data.\n  switch number"
    )
    for number, own in enumerate(networks, 1):
        yield f"    case {number}"
        yield from (
            f"      {key} = {_matrix(getattr(own, key), 8)};" for key in ("center", "spread", "limit", "head")
        )
        for k, layer in enumerate(own.layers, 1):
            yield from (
                f"      {key}{{{k}}} = {_matrix(part, 8)};"
                for key, part in zip(("weights", "bias"), layer, strict=True)
            )
    yield (
        "  end\n  z = max(min((seen - center)./spread, limit), -limit);\n  a = z;\n  for k = 1:numel(weights)"
    )
    yield f"    a = a*weights{{k}} + bias{{k}};\n    a = {_ACTIVATIONS[networks[0].activation]};\n  end"
    yield "  value = [1, z, a]*head';\nend"


def _text(formula: Expr, names: dict[str, str]) -> str:
    def visit(node: Expr) -> Expr:
        args = tuple(map(visit, node.args))
        if node.op == "name":
            return name(names.get(node.value, node.value))
        if node.op == "net":
            return name(
                f"network({node.value + 1}, "
                f"[{', '.join(f'({show(arg)})' if arg.args else show(arg) for arg in args)}])"
            )
        if node.op in COMPARISONS:
            return Expr("double", (Expr(node.op, args),))
        if node.op == "^" and (
            args[1].args or show(args[1]).startswith("-")
        ):  # MATLAB reads a^b^c from the left.
            return Expr("power", args)
        return Expr("choose" if node.op == "where" else node.op, args, node.value)

    return show(visit(formula)).replace("!=", "~=")


def function(model: Formulas, called: str) -> str:
    """`called` is the file's name, which MATLAB takes for the function's."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", called) or called in _RESERVED:
        raise StudyError(
            f"MATLAB cannot call a function {quoted(called)}. Choose a file name such as model.m."
        )
    model, names = (
        model.rewritten(without((*LOGIC, "sigmoid", "softplus"))),
        identifiers(model.names, (*_RESERVED, called)),
    )
    for key in (key for key, own in names.items() if len(own) > LONGEST_NAME):
        raise StudyError(f"MATLAB's names have at most {LONGEST_NAME} letters. Shorten {quoted(key)}.")
    used = model.needed([*model.rates, *map(name, model.measured)])
    help_lines = [
        f"Title: {harmless(model.title)}",
        *(
            f"{what}: {', '.join(names[key] for key in keys)}"
            for what, keys in (
                ("States", model.start),
                ("Inputs", model.inputs),
                ("Measured", model.measured),
            )
        ),
        f"The first series that was fitted starts at {list(model.start.values())}.",
        f"{called}() gives the parameters as a struct. Change it, and pass it as `given`.",
        *(line for remark in model.remarks for line in textwrap.wrap(remark, 90)),
    ]
    body = [
        "if nargin < 4",
        "  given = defaults();",
        "end",
        "if nargin == 0",
        "  rates = given;",
        "  return",
        "end",
    ]
    body += [
        f"{names[key]} = {source}({k});"
        for source, keys in (("states", model.start), ("inputs", model.inputs))
        for k, key in enumerate(keys, 1)
    ]
    body += [f"{names[key]} = given.{names[key]};" for key in used if key in model.parameters]
    body += [
        f"{names[key]} = {_text(model.definitions[key], names)};" for key in used if key in model.definitions
    ]
    body += [f"rates = zeros({len(model.rates)}, 1);"]
    body += [f"rates({k}) = {_text(own, names)};" for k, own in enumerate(model.rates, 1)]
    body += [f"measured = [{'; '.join(names[key] for key in model.measured)}];"]
    values = "".join(f"  p.{names[key]} = {value!r};\n" for key, value in model.parameters.items())
    parts = [
        "\n".join(
            [
                f"function [rates, measured] = {called}(t, states, inputs, given)",
                f"  {MARK}",
                *(f"  % {line}" for line in help_lines),
                *(f"  {line}" for line in body),
                "end",
            ]
        ),
        f"function p = defaults()\n  p = struct();\n{values}end",
    ]
    parts += [_CHOOSE] * any("choose(" in line for line in body)
    parts += ["\n".join(_network(model.networks))] if model.networks else []
    return "\n\n".join(parts) + "\n"
