"""A model as a Python module that needs NumPy alone."""

import keyword
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from greyscape.export.formulas import LOGIC, Formulas, Network, identifiers, without
from greyscape.study.expressions import COMPARISONS, Expr, name
from greyscape.study.printing import show

MARK = '"""A model that greyscape fitted.'
_WIDTH = 100
_RESERVED = (*keyword.kwlist, "t", "np", "pi", "float", "network", "NETWORKS", "PARAMETERS")
_NUMPY = {"min": "minimum", "max": "maximum"} | {
    f"a{own}": f"arc{own}" for own in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
}
_ACTIVATIONS = {
    "tanh": "np.tanh(a)",
    "softplus": "np.logaddexp(a, 0)",
    "silu": "a * (0.5 + 0.5 * np.tanh(a / 2))",
    "gelu": "a * (0.5 + 0.5 * np.tanh(np.sqrt(2 / pi) * (a + 0.044715 * a**3)))",
    "relu": "np.maximum(a, 0)",
    "leaky_relu": "np.maximum(a, 0.01 * a)",
}
_JACOBIAN = '''def jacobian(t, x, u=()):
    """The derivatives of `rates` by the states, by central differences."""
    x = np.asarray(x, float)
    steps = np.diag(1e-6 * np.maximum(np.abs(x), SIZES))
    slopes = [(rates(t, x + h, u) - rates(t, x - h, u)) / (2 * h.sum()) for h in steps]
    return np.reshape(slopes, (len(x), len(x))).T'''
_NETWORK = '''def network(number, *inputs):
    """The correction. It is constant far outside the data."""
    own = NETWORKS[number]
    z = np.clip((np.array(inputs) - own["center"]) / own["spread"], np.negative(own["limit"]), own["limit"])
    a = z
    for weights, bias in own["layers"]:
        a = a @ weights + bias
        a = {activation}
    return np.r_[1, z, a] @ own["head"]'''


def _wrapped(text: str, indent: int = 0) -> str:
    """Only for numbers and identifiers in brackets, where a line may break at any space."""
    margin = " " * indent
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=margin,
        subsequent_indent=margin + "    ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _array(values: np.ndarray) -> str:
    return f"np.array({np.asarray(values).tolist()})"


def _weights(own: Network) -> Iterator[str]:
    yield "    {"
    for key in ("center", "spread", "limit", "head"):
        yield _wrapped(f'"{key}": {_array(getattr(own, key))},', 8)
    layers = ", ".join(f"({_array(weights)}, {_array(bias)})" for weights, bias in own.layers)
    yield _wrapped(f'"layers": [{layers}],', 8)
    yield "    },"


def _function(model: Formulas, names: dict[str, str], head: str, says: str, results: Sequence[Expr]) -> str:
    def text(formula: Expr) -> str:
        return show(_renamed(formula, names)).replace("^", "**")

    def unpacked(keys: Sequence[str], source: str) -> list[str]:
        return [f"({', '.join(names[key] for key in keys)},) = np.asarray({source}, float)"] * bool(keys)

    used = model.needed(results)
    # The states and inputs are read first and at once, since one of them may be called x or u.
    both = [*model.start, *model.inputs]
    lines = [f'"""{says}"""', *unpacked(both, "[*x, *u]" if model.inputs else "x")]
    lines += [f"{names[key]} = PARAMETERS[{key!r}]" for key in used if key in model.parameters]
    lines += [f"{names[key]} = {text(model.definitions[key])}" for key in used if key in model.definitions]
    lines += ["return np.array([", *(f"    {text(own)}," for own in results), "], float)"]
    return "\n    ".join([f"def {head}(t, x, u=()):", *lines])


def _renamed(node: Expr, names: dict[str, str]) -> Expr:
    args = tuple(_renamed(arg, names) for arg in node.args)
    if node.op == "name":
        return name(names.get(node.value, node.value))
    if node.op == "net":
        return Expr("network", (name(str(node.value)), *args))
    if node.op in COMPARISONS:
        return Expr("float", (Expr(node.op, args),))
    if node.op.isidentifier() and node.op not in ("number", "neg"):
        return Expr(f"np.{_NUMPY.get(node.op, node.op)}", args)
    return Expr(node.op, args, node.value)


def module(model: Formulas) -> str:
    model, names = (
        model.rewritten(without((*LOGIC, "sigmoid", "softplus"))),
        identifiers(model.names, _RESERVED),
    )
    remarks = "\n\n".join(map(textwrap.fill, model.remarks))
    parameters = "".join(f"    {key!r}: {value!r},\n" for key, value in model.parameters.items())
    parts = [
        f'{MARK} x holds the STATES and u the INPUTS, in the data\'s units.\n\n{remarks}\n"""\n\n'
        "import numpy as np\nfrom numpy import pi\n\n"
        f"TITLE = {model.title!r}\nSTATES = {tuple(model.start)!r}\nINPUTS = {tuple(model.inputs)!r}\n"
        f"MEASURED = {model.measured!r}\nPARAMETERS = {{\n{parameters}}}\n"
        f"START = {tuple(model.start.values())!r}  # of the first series that was fitted\n"
        f"SIZES = {model.sizes!r}  # of the states in the data",
        _function(model, names, "rates", "dx/dt", model.rates),
        _function(model, names, "observe", "The MEASURED names.", list(map(name, model.measured))),
        _JACOBIAN,
    ]
    if model.networks:
        parts.append(_NETWORK.replace("{activation}", _ACTIVATIONS[model.networks[0].activation]))
        parts.append(
            "\n".join(["NETWORKS = [", *(line for own in model.networks for line in _weights(own)), "]"])
        )
    return "\n\n\n".join(parts) + "\n"
