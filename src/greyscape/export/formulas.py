"""A fitted model as plain formulas and numbers, from which each kind of file is written."""

import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from greyscape.model.corrections import Features, Perceptron
from greyscape.model.equations import natural
from greyscape.model.fitted import Numbers
from greyscape.model.structure import Model
from greyscape.study.errors import StudyError
from greyscape.study.expressions import Expr, name, number
from greyscape.study.formulas import parse
from greyscape.study.trees import ZERO, filled_nets, plus, rewritten, substitute, without_nets


class Network(NamedTuple):
    """It is `head` · (1, z, the last layer), for z = clip((inputs − center)/spread, ±limit)."""

    center: np.ndarray
    spread: np.ndarray
    limit: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]]
    activation: str
    head: np.ndarray


@dataclass(frozen=True)
class Formulas:
    """A net is a node "net", whose `value` is its place in `networks`."""

    title: str
    remarks: tuple[str, ...]
    start: dict[str, float]
    """Of each state, in the fit's first series."""
    sizes: tuple[float, ...]
    """Of the states, in the data."""
    inputs: dict[str, float]
    """With their first values."""
    parameters: dict[str, float]
    definitions: dict[str, Expr]
    """Each after those that it uses."""
    rates: tuple[Expr, ...]
    measured: tuple[str, ...]
    networks: tuple[Network, ...]

    @property
    def names(self) -> list[str]:
        return [*self.start, *self.inputs, *self.parameters, *self.definitions]

    def rewritten(self, change: Callable[[Expr], Expr]) -> Formulas:
        """With each node changed, after its arguments."""
        definitions = {key: rewritten(own, change) for key, own in self.definitions.items()}
        return replace(
            self, definitions=definitions, rates=tuple(rewritten(own, change) for own in self.rates)
        )

    def needed(self, formulas: Iterable[Expr]) -> list[str]:
        """The names that these formulas use, through definitions too, in the order of `names`."""
        used = set().union(*(own.names() for own in formulas))
        for key, formula in reversed(self.definitions.items()):
            used |= formula.names() if key in used else set()
        return [key for key in self.names if key in used]


_IN_OTHER_WORDS = {
    "and": "(a != 0)*(b != 0)",
    "or": "max(a != 0, b != 0)",
    "not": "a == 0",
    "sigmoid": "0.5 + 0.5*tanh(0.5*a)",
    "softplus": "max(a, 0) + log(1 + exp(-abs(a)))",
    "expm1": "exp(a) - 1",
    "log1p": "log(1 + a)",
    "log2": "log(a)/log(2)",
    "log10": "log(a)/log(10)",
    "sign": "(a > 0) - (a < 0)",
    "mod": "a - b*floor(a/b)",
    "hypot": "sqrt(a^2 + b^2)",
    "atan2": "where(a == 0, pi*(b < 0), 2*atan(a/(sqrt(a^2 + b^2) + b)))",
}
LOGIC = ("and", "or", "not")


def without(ops: Collection[str]) -> Callable[[Expr], Expr]:
    """A change that writes these functions in terms of simpler ones."""

    def change(node: Expr) -> Expr:
        if node.op == "pick":
            index, *choices = node.args
            found = choices[-1]
            for place, choice in reversed(list(enumerate(choices[:-1], 1))):
                found = Expr("where", (Expr("==", (index, number(place))), choice, found))
            return found
        if node.op not in ops:
            return node
        given = dict(zip(map(name, "ab"), node.args, strict=False))
        return rewritten(parse(_IN_OTHER_WORDS[node.op]), lambda own: given.get(own, own))

    return change


def identifiers(names: Iterable[str], reserved: Collection[str]) -> dict[str, str]:
    """For each name, one of ASCII letters, digits and _ that starts with a letter. β becomes beta."""

    def spelt(letter: str) -> str:
        greek = unicodedata.name(letter, "").startswith("GREEK")
        word = unicodedata.name(letter).split()[-1] if greek else letter * letter.isascii()
        return word.capitalize() if greek and letter.isupper() else word.lower() if greek else word

    names, found, taken = list(names), {}, set(reserved)
    for key in sorted(names, key=lambda own: not own.isascii()):
        word = "".join(map(spelt, unicodedata.normalize("NFKD", key)))
        word = word if word[:1].isalpha() else f"v{word}"
        while word in taken:
            word += "_"
        found[key] = word
        taken.add(word)
    return found


def _networks(model: Model, numbers: Numbers) -> tuple[Network, ...]:
    correction, found = numbers.correction, []
    for place, index in enumerate(model.bodies if correction else ()):
        assert correction
        body, head = correction.bodies[index], correction.scales[place] * correction.heads[place]
        if not isinstance(body, Features | Perceptron):
            raise StudyError("A network of your own is code, which cannot be exported. Use `fit.model()`.")
        if isinstance(body, Features):
            head = head * np.r_[np.ones(1 + len(body.center)), body.heights]
        activation = body.activation if isinstance(body, Perceptron) else "tanh"
        found.append(Network(body.center, body.spread, body.limit, body.layers, activation, head))
    return tuple(found)


def _plain(model: Model, numbers: Numbers, formula: Expr) -> Expr:
    """With what each net sees listed, or with no net if it is off; and with each readout's weights."""

    def weighed(node: Expr) -> Expr:
        if node.op != "readout":
            return node
        total, *weights = map(number, numbers.auxiliary[node.value : node.value + 1 + len(node.args)])
        for weight, arg in zip(weights, node.args, strict=True):
            total = plus(total, Expr("*", (weight, arg)))
        return total

    def listed(net: Expr) -> Expr:
        if net.value not in model.active:
            return ZERO
        sees = tuple(filled_nets(own, listed) for own in model.equations.nets[net.value].sees)
        return Expr("net", sees, model.active.index(net.value))

    return rewritten(filled_nets(formula, listed), weighed)


def formulas_of(
    model: Model, numbers: Numbers
) -> tuple[dict[str, float], dict[str, Expr], tuple[Network, ...]]:
    """The parameters, each state's rate and each defined name, and the networks.

    Where the nets absorb a parameter exactly, an equation is f_T(θ) + g − f_T(θ̂), for the hybrid's whole g.
    """
    eq = model.equations
    if any(node.op == "call" for node in eq.nodes()):
        raise StudyError("A theory given in Python is code, which cannot be exported. Use `fit.model()`.")
    if model.cancels is not None:
        raise StudyError(
            'With adapt = "learned" the network also sees the parameters and the theory, which cannot be '
            "exported.\nExport the theory or the explanation, or use `fit.model()`."
        )
    reported, simulated = (
        dict(zip(eq.parameters, natural(numbers.setting, own, np).tolist(), strict=True))
        for own in (numbers.reported, numbers.simulated)
    )
    written = dict(zip(eq.states, eq.rates, strict=True)) | dict(eq.definitions)
    hybrid = {key: _plain(model, numbers, own) for key, own in written.items()}
    theory = {key: without_nets(own) for key, own in hybrid.items()}
    moved = [key for key in reported if reported[key] != simulated[key]]

    def whole(formulas: dict[str, Expr], key: str, values: dict[str, float] | None = None) -> Expr:
        known = {own: formulas[own] for own, _ in eq.definitions}
        return substitute(formulas[key], known | {own: number(values[own]) for own in moved if values})

    hybrid |= {
        key: Expr(
            "+",
            (whole(theory, key), Expr("-", (whole(hybrid, key, simulated), whole(theory, key, reported)))),
        )
        for key, used in model.reached.items()
        if used.intersection(moved)
    }
    known = dict(zip(eq.constants, numbers.setting.constants.tolist(), strict=True))
    return reported | known | dict.fromkeys(eq.codes, 0.0), hybrid, _networks(model, numbers)
