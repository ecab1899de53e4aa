"""The equations as written, before any name has a column."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from greyscape.study import limits
from greyscape.study.errors import StudyError, at, quoted
from greyscape.study.expressions import Expr
from greyscape.study.formulas import NAME, RESERVED, parse
from greyscape.study.printing import equation, show
from greyscape.study.system import Event
from greyscape.study.trees import in_order

_EQUATION = re.compile(rf"\s*(?:[d∂]\s*({NAME})\s*/\s*[d∂]t|({NAME}))\s*=(?!=)(.*)", re.DOTALL)
_SEVERAL = re.compile(rf"\s*({NAME}(?:\s*,\s*{NAME})+)\s*=(\s*readout\s*\(.*)", re.DOTALL)
_TOTAL = re.compile(r"\s*total\s*\((.*)\)\s*", re.DOTALL)


@dataclass(frozen=True)
class Statements:
    formulas: dict[str, Expr]
    """The right-hand side of each state and defined name, in the order written."""
    states: tuple[str, ...]
    defined: tuple[str, ...]
    """Each after those that it uses."""
    places: dict[str, str]
    """Where each stands, for messages."""
    totals: tuple[str, ...] = ()
    """The names that are written as `total(formula)`. `formulas` has what is inside."""
    codes: tuple[str, ...] = ()
    events: tuple[tuple[str, Event], ...] = ()
    """Each with its place."""

    def lines(self, formulas: Mapping[str, Expr] | None = None) -> list[str]:
        """The equations as text; or these formulas in their places."""
        return [
            equation(key, show(formula), state=key in self.states, total=key in self.totals)
            for key, formula in (formulas or self.formulas).items()
        ]

    @cached_property
    def _needs(self) -> dict[str, set[str]]:
        needs: dict[str, set[str]] = {}
        for name in self.defined:
            needs[name] = _needs(self.formulas[name], needs)
        return needs

    def needs(self, expr: Expr) -> set[str]:
        """Every name that `expr` uses, through definitions too; and "net()" or "readout()" for those."""
        return _needs(expr, self._needs)

    def nodes(self) -> Iterator[tuple[str, Expr]]:
        """Every node, with the name in whose equation it stands."""
        return ((home, node) for home, expr in self.formulas.items() for node in expr.walk())

    def free(self, parameters: Collection[str]) -> dict[str, str]:
        """The names that must be inputs, each with the place where it is first used."""
        found: dict[str, str] = {}
        nodes = [(self.places[home], node) for home, node in self.nodes()]
        nodes += [
            (place, node) for place, own in self.events for formula in own.formulas for node in formula.walk()
        ]
        for place, node in nodes:
            if node.op == "name" and not (node.value in self.formulas or node.value in parameters):
                found.setdefault(node.value, place)
        return {key: place for key, place in found.items() if key not in ("t", *self.codes)}

    @property
    def owned(self) -> tuple[str, ...]:
        """The states of which the theory says nothing: a net is all of the rate, and no other equation's
        own terms use them."""
        spoken = {
            node.value
            for formula in self.formulas.values()
            for node in formula.walk(beyond=("net", "readout"))
            if node.op == "name"
        }
        return tuple(key for key in self.states if self.formulas[key].op == "net" and key not in spoken)

    def derived(self, parameters: Collection[str]) -> dict[str, Expr]:
        """The definitions that depend on `parameters` alone."""
        known = {*parameters, *self.defined}
        return {name: self.formulas[name] for name in self.defined if self._needs[name] <= known}


def _needs(expr: Expr, known: dict[str, set[str]]) -> set[str]:
    names = expr.names() | {f"{node.op}()" for node in expr.walk() if node.op in ("net", "readout")}
    return names.union(*(known.get(name, ()) for name in names))


def respelt(text: str, names: Collection[str]) -> str:
    """`text` with look-alikes, such as the micro sign and Greek mu, spelt as in `names`."""
    usual = {unicodedata.normalize("NFKC", name): name for name in names}

    def spell(word: re.Match[str]) -> str:
        return word[0] if word[0] in names else usual.get(unicodedata.normalize("NFKC", word[0]), word[0])

    return re.sub(NAME, spell, text)


def read_statements(
    text: str, parameters: Collection[str], origin: str, codes: tuple[str, ...] = ()
) -> Statements:
    formulas: dict[str, Expr] = {}
    places: dict[str, str] = {}
    states, totals = [], []
    for line, statement in _one_by_one(_joined(respelt(text, parameters))):
        place = f"{origin}, equations, line {line}"
        with at(place):
            found = _EQUATION.fullmatch(statement.strip())
            if not found:
                raise StudyError(
                    f"{quoted(statement.strip())} is not an equation.\nWrite `dx/dt = ...` for a state or "
                    "`y = ...` for a formula. A second derivative is two states, and a line continues "
                    "only while a bracket is open."
                )
            name = found[1] or found[2]
            if name in formulas:
                raise StudyError(f"`{name}` already has an equation ({places[name]}). Keep one.")
            if name in (*RESERVED, *parameters, *codes):
                role = "a reserved word" if name in RESERVED else "a code" if name in codes else "a parameter"
                raise StudyError(f"`{name}` is {role}, so it cannot have an equation. Rename or remove one.")
            if len(formulas) == limits.EQUATIONS:
                raise StudyError(f"a study has at most {limits.EQUATIONS:,} equations. Use a smaller model.")
            total = None if found[1] else _TOTAL.fullmatch(found[3])
            formula = total[1] if total else found[3]
            if re.search(r"\btotal\s*\(", formula):
                raise StudyError(
                    "`total` must be all of a measured name's formula, as in cases = total(rho*gamma*I).\n"
                    "Move the rest inside it."
                )
            formulas[name], places[name] = parse(formula), place
        totals += [name] if total else []
        states += [name] if found[1] else []
    if not formulas:
        raise StudyError(f'{origin}: there are no equations.\nAdd some, such as equations = "dx/dt = -k*x".')
    with at(f"{origin}, equations"):
        defined = in_order({name: expr for name, expr in formulas.items() if name not in states})
    return Statements(formulas, tuple(states), tuple(defined), places, tuple(totals), codes)


def _one_by_one(statements: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """`a, b = readout(x)` is an equation for each name."""
    for line, statement in statements:
        if several := _SEVERAL.fullmatch(statement):
            yield from ((line, f"{key} ={several[2]}") for key in several[1].split(","))
        else:
            yield line, statement


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Each equation, with the number of its first line."""
    parts: list[str] = []
    first = depth = 0
    for number, line in enumerate(text.splitlines(), 1):
        line = line.partition("#")[0].strip()
        if line:
            first = first if parts else number
            parts.append(line)
            depth += line.count("(") - line.count(")")
            if depth <= 0:
                yield first, " ".join(parts)
                parts, depth = [], 0
    if parts:
        yield first, " ".join(parts)
