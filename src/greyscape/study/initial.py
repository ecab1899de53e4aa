"""The `[initial]` table: how each state starts."""

import copy
from collections.abc import Collection
from typing import TYPE_CHECKING

from greyscape.study.errors import StudyError, at
from greyscape.study.expressions import Expr, name, number
from greyscape.study.formulas import parse
from greyscape.study.statements import respelt
from greyscape.study.system import Initial, System
from greyscape.study.trees import in_order, substitute

if TYPE_CHECKING:
    from greyscape.study.study import Study

_RUNNING = {
    "net": "a net",
    "readout": "a readout",
    "delay": "a delay",
    "laplacian": "neighbours",
    "diff": "neighbours",
    "call": "code",
}
"""What an equation may use and a start may not, since it has a value only while the model runs."""


def with_hidden(study: Study, columns: Collection[str]) -> Study:
    """A copy that lists under `hidden` each defined name with no column, so that starts write it out."""
    hidden = [*study.spec.data.hidden, *(key for key in study.statements.defined if key not in columns)]
    data = study.spec.data.model_copy(update={"hidden": tuple(dict.fromkeys(hidden))})
    study = copy.copy(study)
    study.spec = study.spec.model_copy(update={"data": data})
    return study


def initial_formulas(study: Study) -> dict[str, Expr]:
    """The starts that are numbers or formulas, in terms of parameters, `t` and columns alone.

    Another state stands for its own formula if it has one, and otherwise for its column. A defined name
    stands for its definition if it is hidden or made of parameters alone, and otherwise for its column.
    """
    formulas = {}
    for state, start in study.spec.initial.items():
        with at(f"{study.origin}, initial.{state}"):
            if isinstance(start, float):
                formulas[state] = number(start)
            elif isinstance(start, str) and start != "measured":
                formulas[state] = parse(respelt(start, study.spec.parameters), forms=())
    model = study.statements
    others = model.derived(study.spec.parameters)
    others |= {key: model.formulas[key] for key in model.defined if key in study.spec.data.hidden}
    others |= {
        state: expr for state, expr in formulas.items() if state in model.states and state not in expr.names()
    }
    with at(f"{study.origin}, initial"):
        in_order(others)
    for state, expr in formulas.items():
        with at(f"{study.origin}, initial.{state}"):
            formulas[state] = expr if expr == name(state) else substitute(expr, others)
            for op in (node.op for node in formulas[state].walk() if node.op in _RUNNING):
                raise StudyError(
                    f"this start uses a name whose equation needs {_RUNNING[op]}, so its first value is not "
                    "known.\nMake that value a parameter, and use it here."
                )
    return formulas


def extra_names(system: System) -> list[str]:
    """The names whose columns the starts and the sd formulas of a linked study read."""
    eq = system.equations
    known = {"t", *eq.parameters, *eq.constants}
    names = [
        key for start in system.initial if start.formula for key in sorted(start.formula.names() - known)
    ]
    known |= {*eq.states, *eq.inputs, *dict(eq.definitions)}
    names += [key for _, formula in eq.spreads for key in sorted(formula.names() - known)]
    return list(dict.fromkeys(names))


def initial_columns(study: Study) -> dict[str, str]:
    """The names that `[initial]` reads from the first row, each with the place where it does."""
    return {
        key: f"{study.origin}, initial.{state}"
        for state, expr in initial_formulas(study).items()
        for key in sorted(expr.names() - {"t", *study.spec.parameters})
    }


def starts(study: Study, measured: Collection[str]) -> tuple[Initial, ...]:
    formulas, found = initial_formulas(study), []
    for state in study.statements.states:
        start = study.spec.initial.get(state)
        with at(f"{study.origin}, initial.{state}"):
            if state in formulas:
                found.append(Initial("formula", formulas[state]))
            elif start is None and state in study.statements.owned and state not in measured:
                found.append(Initial("formula", number(0)))  # Its origin is arbitrary.
            elif state not in measured and study.spec.grid:
                raise StudyError(
                    f"the field `{state}` is hidden, and a whole field's start cannot be estimated.\n"
                    f"Give it a number or a formula, such as {state} = 0, or an array in the data."
                )
            elif start == "measured" and state not in measured:
                raise StudyError(
                    f'`{state}` has no column, so it cannot start as "measured".\n'
                    "Give a number, a range or a formula, or leave it out to have it estimated."
                )
            elif isinstance(start, tuple):
                found.append(Initial("estimated", None, *start))
            else:
                found.append(Initial("measured" if start else "estimated"))
    return tuple(found)
