"""An explanation in the user's own terms: one sentence, and a study that runs as it stands."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from greyscape.analysis.explaining import sites as places
from greyscape.analysis.explaining.bench import Bench, renamed
from greyscape.analysis.explaining.catalogue import FREE, Edit
from greyscape.analysis.explaining.sites import UNITY, ZERO, Place, plus
from greyscape.model import structure
from greyscape.model.absorption import additive_nets
from greyscape.model.caching import once
from greyscape.model.edits import NUMBERS, Shape
from greyscape.study.expressions import Expr, name, number
from greyscape.study.formulas import parse
from greyscape.study.keys import plain
from greyscape.study.printing import equation, show

_NAMES = {
    Shape.STEP: ("at", ""),
    Shape.ABOVE: ("edge", ""),
    Shape.BELOW: ("edge", ""),
    Shape.SATURATION: ("K", ""),
    Shape.POWER: ("", "p"),
    Shape.HILL: ("K", "n"),
    Shape.EXP: ("b", ""),
    Shape.WAVE: ("w", "phase"),
    Shape.MEMORY: ("tau", ""),
    Shape.EXCHANGE: ("tau", ""),
}
"""Of the fitted numbers inside each shape."""
WIDTH = 3.0
"""A coefficient's range in the written study reaches this many times its size, or its interval, each way."""


def _flat(formula: Expr) -> Expr:
    """a + (b + c) as a + b + c, and x + (z − x) as z."""
    args = tuple(map(_flat, formula.args))
    if formula.op == "+" and args[1].op == "-" and args[1].args[1] == args[0]:
        return args[1].args[0]
    if formula.op == "+" and args[1].op in ("+", "-"):
        return Expr(args[1].op, (_flat(plus(args[0], args[1].args[0])), args[1].args[1]))
    return Expr(formula.op, args, formula.value)


def _text(formula: Expr) -> str:
    return show(_flat(formula)).replace("+ -", "- ").replace("- -", "+ ")


def _times(factor: Expr) -> Callable[[Expr], Expr]:
    if factor.op == "/" and factor.args[0] == UNITY:
        return lambda term: Expr("/", (term, factor.args[1]))
    return lambda term: Expr("*", (term, factor))


@dataclass(frozen=True, eq=False)
class Writing:
    bench: Bench
    edits: Sequence[Edit]

    @once
    def _taken(self) -> set[str]:
        system = self.bench.context.system
        return {key.casefold() for key, _, _ in system.roles}

    def _fresh(self, *wishes: str) -> str:
        options = itertools.chain(wishes, (wishes[-1] + "_" * count for count in itertools.count(1)))
        found = next(option for option in options if option.casefold() not in self._taken)
        self._taken.add(found.casefold())
        return found

    @once
    def names(self) -> dict[tuple[int, int], str]:
        """Of the fitted numbers, by slot and place."""
        found, own = {}, self.bench.candidates
        for slot, edit in enumerate(self.edits):
            for k in (k for k in range(NUMBERS) if edit.ranges[k]):
                if k and edit.shape >= len(Shape):
                    found[slot, k] = self._fresh(own[edit.shape - len(Shape)].numbers[k - 1])
                else:
                    found[slot, k] = self._fresh(
                        f"{_NAMES[Shape(edit.shape)][k - 1] if k else 'a'}{slot + 1}"
                    )
        return found

    @once
    def hidden(self) -> str:
        return self._fresh("z", "z1")

    def _formula(self, slot: int, *, named: bool) -> Expr:
        """With its fitted numbers by name, or as four digits."""
        edit, bench = self.edits[slot], self.bench
        numbers = [
            number(value)
            if not edit.ranges[k]
            else name(self.names[slot, k])
            if named
            else number(float(f"{value:.4g}"))
            for k, value in enumerate(edit.numbers)
        ]
        if edit.shape >= len(Shape):
            own = bench.candidates[edit.shape - len(Shape)]
            return _leading(
                numbers[0], renamed(own.formula, dict(zip(own.numbers, numbers[1:], strict=False)))
            )
        meanings = dict(zip("xvw", (bench.formulas[k] for k in edit.variables), strict=True))
        meanings |= dict(zip("apq", numbers, strict=True)) | (
            {"z": name(self.hidden)} if edit.hides_a_state else {}
        )
        return renamed(parse(edit.text), meanings)

    def _put(self, *, named: bool) -> tuple[dict[int, Expr], dict[int, Callable[[Expr], Expr]]]:
        put: dict[int, Expr] = {}
        factors = {}
        for slot, edit in enumerate(self.edits):
            if self.bench.sites[edit.site].place is Place.FACTOR:
                factors[edit.site] = _times(self._formula(slot, named=named))
            else:
                put[edit.site] = plus(put.get(edit.site, ZERO), self._formula(slot, named=named))
        return put, factors

    @once
    def true_names(self) -> dict[str, str]:
        """A name whose sensor is edited stays the measured one, and what it stood for gets another."""
        sites = (self.bench.sites[edit.site] for edit in self.edits)
        return {
            home: self._fresh(f"{home}_true")
            for home in dict.fromkeys(s.home for s in sites if s.place is Place.SENSOR)
        }

    @once
    def equations(self) -> list[str]:
        bench, (put, factors) = self.bench, self._put(named=True)
        eq, true = bench.context.system.equations, {key: name(own) for key, own in self.true_names.items()}
        formulas = places.with_edits(eq, bench.sites, put, factors)
        seen = {bench.sites[k].home: own for k, own in put.items() if bench.sites[k].place is Place.SENSOR}
        lines = []
        for key, _, _ in bench.context.system.roles:
            if key in formulas:
                own = self.true_names.get(key, key)
                text, total = _text(renamed(formulas[key], true)), key in [eq.measured[k] for k in eq.totals]
                lines.append(equation(own, text, state=key in eq.states, total=total))
            if key in seen:
                lines.append(f"{key} = {_text(renamed(plus(name(key), seen[key]), true))}")
        for slot, edit in enumerate(self.edits):
            if edit.hides_a_state:
                source = show(renamed(bench.formulas[edit.variables[0]], true))
                lines.append(f"d{self.hidden}/dt = ({source} - {self.hidden})/{self.names[slot, 1]}")
        return lines

    def terms(self) -> dict[str, str]:
        """For each equation, what the edits add to it, with numbers. A hidden state is no term."""
        bench, eq = self.bench, self.bench.context.system.equations
        if any(edit.hides_a_state or edit.kind == "sensor" for edit in self.edits):
            return {}
        put, factors = self._put(named=False)
        after, before = (
            places.with_edits(eq, bench.sites, put, factors),
            places.with_edits(eq, bench.sites, {}, {}),
        )
        found = {}
        for key in (key for key in after if after[key] != before[key]):
            new, old = (places.signed_terms(own[key]) for own in (after, before))
            added = [(term, negative) for term, negative in new if (term, negative) not in old]
            added += [
                (term, not negative) for term, negative in old if (term, negative) not in new and term != ZERO
            ]
            text = " ".join(f"{'-' if negative else '+'} {show(term)}" for term, negative in added)
            text = text.replace("+ -", "- ").replace("- -", "+ ").removeprefix("+ ")
            found[key] = "-" + text[2:] if text.startswith("- ") else text
        return found

    def _clauses(self) -> str:
        return ", and ".join(self._clause(slot) for slot in range(len(self.edits)))

    def says(self) -> str:
        return f"T{self._clauses()[1:]}." if self.edits else "Nothing is missing."

    def condition(self) -> str:
        """To follow "if"."""
        if not self.edits:
            return "nothing is missing"
        if self.terms() and all(self._adds(edit) for edit in self.edits):
            terms = (f"{text} in {self._subject(key)}" for key, text in self.terms().items())
            return f"what is missing is as simple as {' and '.join(terms)}"
        return f"nothing is missing but that {self._clauses()}"

    def _adds(self, edit: Edit) -> bool:
        site, model = self.bench.sites[edit.site], structure.hybrid(self.bench.context.system)
        nets = additive_nets(model, site.home) if site.home in model.formulas else []
        return site.place is Place.EQUATION or (
            site.place is Place.NET and model.equations.nets[edit.site] in nets
        )

    def _subject(self, home: str) -> str:
        return f"d{home}/dt" if home in self.bench.context.system.equations.states else home

    def _clause(self, slot: int) -> str:
        edit, bench = self.edits[slot], self.bench
        site, (a, p, q), time_unit = bench.sites[edit.site], edit.numbers, bench.context.spec.data.time_unit
        unit = f" {time_unit}" if time_unit and (edit.hides_a_state or edit.kind == "time") else ""
        trend = a if edit.ranges[0] else q if edit.shape == Shape.POWER else p
        x, v, _ = (show(bench.formulas[k]) for k in edit.variables)
        words = edit.words.format(
            x=x,
            v=v,
            p=f"{p:.3g}{unit}",
            period=f"{2 * np.pi / p:.3g}{unit}",
            rises="also rises" if a > 0 else "also falls",
            grows="grows" if trend > 0 else "weakens",
        )
        subject = {
            Place.FACTOR: f"the term {show(places.filled_nets(site.term or ZERO, lambda _: ZERO))}",
            Place.SENSOR: f"the measurement of {site.home}",
            Place.INPUT: f"the input {site.home}",
        }.get(
            site.place,
            f"the rate of {site.home}"
            if self._subject(site.home) != site.home
            else f"the value of {site.home}",
        )
        if site.place is Place.NET and not self._adds(edit):
            subject = f"the unknown function in {self._subject(site.home)}"
        formula = _text(self._formula(slot, named=False))
        if edit.hides_a_state:
            formula += f", where {self.hidden} follows {x}"
        return f"{subject} {words} ({formula})"

    def keys(self, common: dict[str, float], half: Float[np.ndarray, "slots 3"]) -> dict[str, Any]:
        """Of the study.

        Each parameter's fitted value is its `guess`. Beliefs about the missing part are left out.
        """
        spec, true = self.bench.context.spec, self.true_names
        keys = plain(spec)
        keys.pop("regularizers", None)
        keys["title"], keys["equations"] = self.says(), "\n".join([*self.equations, ""])
        keys["analysis"] = {
            key: value for key, value in keys.get("analysis", {}).items() if key in ("level", "allowance")
        }
        keys["fit"] = {key: value for key, value in keys.get("fit", {}).items() if key == "solver"}
        for key, value in common.items():
            own_keys = keys["parameters"][key]
            own_keys["guess"] = float(np.clip(value, *own_keys["range"]))
        for (slot, k), key in self.names.items():
            own, value = self.edits[slot].ranges[k], self.edits[slot].numbers[k]
            assert own
            reach = WIDTH * np.fmax(abs(value), half[slot, k])
            ends = (
                [value - reach, value + reach] if own == FREE else [min(own.low, value), max(own.high, value)]
            )
            keys["parameters"][key] = {"range": ends, "scale": "log" if own.log else "linear", "guess": value}
        data, initial = keys.setdefault("data", {}), keys.get("initial", {})
        data["jumps"] = {true.get(key, key): column for key, column in data.get("jumps", {}).items()}
        data["compartments"] = [true.get(key, key) for key in spec.data.compartments]
        keys["doses"] = {true.get(key, key): own for key, own in keys.get("doses", {}).items()}
        keys["initial"] = {
            true.get(key, key): start
            for key, start in initial.items()
            if not (key in true and start == "measured")
        }
        keys["process"] = {true.get(key, key): size for key, size in spec.process.items()}
        new = list(true.values())
        for edit in (edit for edit in self.edits if edit.hides_a_state):
            new.append(self.hidden)
            keys["initial"] |= {} if edit.free_start else {self.hidden: 0.0}
        data["hidden"] = [*data.get("hidden", []), *new]
        return keys


def _leading(coefficient: Expr, formula: Expr) -> Expr:
    """a*(x/y) as a*x/y."""
    if formula.op in ("*", "/"):
        return Expr(formula.op, (_leading(coefficient, formula.args[0]), formula.args[1]))
    return Expr("*", (coefficient, formula))
