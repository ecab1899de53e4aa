"""A problem as the keys of a study, and one table with a row for each series, time and replicate."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from greyscape.importing.network import Trigger
from greyscape.importing.problems import Measurement, Problem
from greyscape.study.errors import StudyError, listed, quoted
from greyscape.study.expressions import Expr, evaluate, functions, name, number
from greyscape.study.printing import equation, show
from greyscape.study.trees import UNITY, ZERO, rewritten, substitute

DATA = "data.csv"


class Row(NamedTuple):
    series: str
    time: float
    period: int
    measured: dict[str, Measurement]


def _rows(problem: Problem) -> list[Row]:
    """Each period has a row at which it begins."""
    found: dict[tuple[str, float, int], dict[str, Measurement]] = {}
    seen: Counter[tuple[str, float, str]] = Counter()
    for own in problem.measurements:
        if own.time < min(period.time for period in problem.series[own.series] if math.isfinite(period.time)):
            raise StudyError(
                f"a measurement of {quoted(own.series)} at the time {own.time:g} is before its start."
            )
        found.setdefault((own.series, own.time, seen[own[:3]]), {})[own.observable] = own
        seen[own[:3]] += 1
    for series, periods in problem.series.items():
        for period in periods:
            found.setdefault((series, period.time, 0), {})
    order = {series: k for k, series in enumerate(problem.series)}
    return [
        Row(
            series,
            time,
            sum(period.time <= time for period in problem.series[series]) - 1,
            found[series, time, rank],
        )
        for series, time, rank in sorted(found, key=lambda key: (order[key[0]], *key[1:]))
    ]


def _renamed(formula: Expr, names: Mapping[str, Expr]) -> Expr:
    """Each name is replaced once. A factor or a divisor of 1 goes."""

    def change(node: Expr) -> Expr:
        if node.op in ("*", "/") and node.args[1] == UNITY:
            return node.args[0]
        if node.op == "*" and node.args[0] == UNITY:
            return node.args[1]
        return names.get(node.value, node) if node.op == "name" else node

    return rewritten(formula, change)


def _value(formula: Expr) -> float | None:
    return None if formula.names() else float(evaluate(formula, {}, functions(np)))


@dataclass
class Writer:
    problem: Problem
    rows: list[Row]
    columns: dict[str, list[float]] = field(default_factory=dict)

    def by_row(self, column: str, formulas: Sequence[Expr | None], *, own: bool = False) -> Expr:
        """One formula that is each row's own: a column of numbers, or a choice by a column. None is any.

        The name `column` is taken as it is if it is the formula's `own`.
        """
        distinct = list(dict.fromkeys(formula for formula in formulas if formula))
        if len(distinct) == 1:
            return distinct[0]
        numbers, fresh = {formula: _value(formula) for formula in distinct}, self.problem.network.names.fresh
        filled = (
            pd.Series([formula and distinct.index(formula) for formula in formulas], dtype=float)
            .ffill()
            .bfill()
            .astype(int)
        )
        if None not in numbers.values():
            self.columns[key := column if own else fresh(column)] = [
                numbers[distinct[k]] or 0.0 for k in filled
            ]
            return name(key)
        self.columns[key := fresh(f"{column}_choice")] = (filled + 1).tolist()
        return Expr("pick", (name(key), *distinct))

    def _changes(self) -> list[tuple[int, str, Expr]]:
        return [
            (k, key, own)
            for periods in self.problem.series.values()
            for k, period in enumerate(periods)
            for key, own in period.changes.items()
        ]

    def states(self) -> list[str]:
        """Those with a rate, and whatever else must remember its value as events or conditions change it."""
        network, changes = self.problem.network, self._changes()
        for key in {key for _, key, _ in changes} - network.values.keys():
            raise StudyError(f"a condition sets {quoted(key)}, which a rule defines or the model lacks.")
        targets = {key for _, key, _ in changes}
        moving = {
            "t",
            *network.rates,
            *network.definitions,
            *targets,
            *(key for own in network.events for key in own.changes),
        }
        held = {key for own in network.events for key in own.changes} | {
            key for _, key, own in changes if own.names() & moving
        }
        held |= {key for period, _, own in changes if period for key in own.names() & targets}
        # An initial assignment holds for good, even where what it uses changes later.
        later = {key for period, key, _ in changes if period} | moving - targets
        while (
            more := {key for key, own in network.values.items() if own and own.names() & (later | held)}
            - held
        ):
            held |= more
        return [key for key in network.values if key in network.rates or key in held]

    def first_value(self, key: str, change: Expr | None) -> Expr:
        """A change sees the model's own values."""
        network, parameters = self.problem.network, self.problem.parameters
        if change:
            changed = {target for _, target, _ in self._changes()} | network.rates.keys()
            return substitute(
                change,
                {
                    own: value
                    for own, value in network.values.items()
                    if value and own in changed and own not in parameters
                },
            )
        if (value := network.values[key]) is None:
            raise StudyError(f"{quoted(key)} has no value, in the model or in the tables.")
        return value

    def course(self, key: str) -> Expr:
        """Of a name that is no state."""

        def at(row: Row) -> Expr:
            periods = self.problem.series[row.series][: row.period + 1]
            return next(
                (own.changes[key] for own in reversed(periods) if key in own.changes), None
            ) or self.first_value(key, None)

        return self.by_row(key, list(map(at, self.rows)), own=True)

    def start(self, key: str) -> Expr:
        if key in self.problem.parameters:
            raise StudyError(
                f"{quoted(key)} is in the parameter table and also changes in time, which is not supported."
            )
        firsts = {
            series: self.first_value(key, periods[0].changes.get(key))
            for series, periods in self.problem.series.items()
        }
        return self.by_row(f"{key}_start", [firsts[row.series] for row in self.rows])

    def resets(self, states: Sequence[str]) -> list[Trigger]:
        """One event for each later period and set of states that it changes."""
        changes = [
            {
                key: own
                for key, own in self.problem.series[row.series][row.period].changes.items()
                if key in states and row.period
            }
            for row in self.rows
        ]
        kinds = [
            (row.period, tuple(own)) if own else None for row, own in zip(self.rows, changes, strict=True)
        ]
        if not (distinct := list(dict.fromkeys(filter(None, kinds)))):
            return []
        self.columns[column := self.problem.network.names.fresh("reset")] = [
            distinct.index(own) + 1 if own else 0 for own in kinds
        ]
        return [
            Trigger(
                Expr("==", (name(column), number(place))),
                {
                    key: self.by_row(
                        f"{key}_reset",
                        [
                            own[key] if other == kind else None
                            for own, other in zip(changes, kinds, strict=True)
                        ],
                    )
                    for key in kind[1]
                },
            )
            for place, kind in enumerate(distinct, 1)
        ]

    def observed(self, key: str) -> tuple[Expr, Any]:
        """Its formula, and its entry under `[noise]`."""
        observable, given = self.problem.observables[key], {}
        for k, holder in enumerate(observable.placeholders):
            formulas = [row.measured[key].overrides[k] if key in row.measured else None for row in self.rows]
            given[holder] = self.by_row(holder.replace("Parameter", ""), formulas)
        sd = _renamed(observable.sd, given)
        family = {} if observable.family == "normal" else {"family": observable.family}
        return _renamed(observable.formula, given), family | {"sd": sd}


def _check_triggers(
    events: Sequence[Trigger],
    starts: Mapping[str, Expr],
    known: Mapping[str, Expr],
    columns: Mapping[str, Any],
) -> None:
    for event in (own for own in events if own.at_start):
        holds = evaluate(substitute(event.when, {**known, **starts}), columns, functions(np))
        if np.any(holds):
            raise StudyError(
                f"an event that fires at the very start is not supported: {quoted(show(event.when))}. "
                "Change the starts instead."
            )


def study_of(problem: Problem) -> tuple[dict[str, Any], pd.DataFrame]:
    network, writer = problem.network, Writer(problem, _rows(problem))
    states, parameters, definitions = writer.states(), dict(problem.parameters), {}
    starts = {key: writer.start(key) for key in states}
    events = writer.resets(states) + network.events
    for key in (key for key in network.values if key not in states and key not in parameters):
        if (formula := writer.course(key)) != name(key):
            definitions[key] = formula
    ones = {key: UNITY for key in network.compartments if definitions.get(key) == UNITY}
    parameters |= {key: value for key, own in definitions.items() if (value := _value(own)) is not None}
    definitions = {
        key: own for key, own in definitions.items() if key not in parameters
    } | network.definitions
    measured, noise = (
        [key for key in problem.observables if any(key in row.measured for row in writer.rows)],
        {},
    )
    for key in measured:
        definitions[key], noise[key] = writer.observed(key)
    definitions = {
        key: own.formula for key, own in problem.observables.items() if not own.placeholders
    } | definitions
    rates = {key: network.rates.get(key, ZERO) for key in states}
    roots = [*rates.values(), *starts.values(), *map(name, measured), *(own["sd"] for own in noise.values())]
    roots += [formula for own in events for formula in (own.when, *own.changes.values())]
    used, pending = set(), roots
    while pending:
        new = _renamed(pending.pop(), ones).names() - used
        used, pending = used | new, pending + [definitions[key] for key in new if key in definitions]
    if idle := [key for key, own in parameters.items() if isinstance(own, dict) and key not in used]:
        problem.notes.append(f"No measurement depends on these, so they are left out: {listed(idle)}.")

    def text(formula: Expr) -> str | float:
        formula = _renamed(formula, ones)
        return show(formula) if (value := _value(formula)) is None else value

    lines = [equation(key, show(_renamed(own, ones)), state=True, total=False) for key, own in rates.items()]
    for group in (
        network.reactions,
        [key for key in definitions if key not in (*network.reactions, *measured)],
        measured,
    ):
        own = [f"{key} = {show(_renamed(definitions[key], ones))}" for key in group if key in used]
        lines += ["", *own] * bool(own)
    series, time = network.names.fresh("series"), network.names.fresh("time")
    columns = {key: own for key, own in writer.columns.items() if key in used}
    nominal = {
        key: number(own.get("guess", sum(own["range"]) / 2) if isinstance(own, dict) else own)
        for key, own in parameters.items()
    }
    firsts = [k for k, row in enumerate(writer.rows) if not k or row.series != writer.rows[k - 1].series]
    first_rows = {key: np.array(own)[firsts] for key, own in writer.columns.items()} | {
        "t": np.nan_to_num([writer.rows[k].time for k in firsts], neginf=0)
    }
    _check_triggers(events, starts, definitions | nominal, first_rows)
    table = pd.DataFrame(
        {series: [row.series for row in writer.rows], time: [row.time for row in writer.rows]}
        | {
            key: [row.measured[key].value if key in row.measured else math.nan for row in writer.rows]
            for key in measured
        }
        | columns
    )
    keys = {
        "title": network.title,
        "equations": "\n".join([*lines, ""]).lstrip("\n"),
        "events": [
            {
                "when": show(_renamed(own.when, ones)),
                "set": {key: text(value) for key, value in own.changes.items()},
            }
            for own in events
        ],
        "data": {"file": DATA, "series": series, "time": time},
        "parameters": {key: own for key, own in parameters.items() if key in used},
        "initial": {key: text(own) for key, own in starts.items()},
        "noise": {key: own | {"sd": text(own["sd"])} for key, own in noise.items()},
        "analysis": {"reactions": [key for key in network.reactions if key in used and states]},
    }
    return keys, table
