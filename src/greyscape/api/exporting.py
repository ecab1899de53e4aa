"""Writing a fitted model to a file that other programs run."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from greyscape.analysis.scenarios import first_states
from greyscape.export import matlab, python, sbml
from greyscape.export.formulas import Formulas, formulas_of
from greyscape.fitting.objective import Fitted
from greyscape.model.fitted import Numbers
from greyscape.store import ownership
from greyscape.store.files import write_atomically
from greyscape.study.errors import StudyError

MARKS = {".py": python.MARK, ".m": matlab.MARK, ".xml": sbml.MARK, ".sbml": sbml.MARK}
"""By these, near its top, an earlier export is told from a file of the user's."""


def claim(path: Path) -> None:
    if (mark := MARKS.get(path.suffix.lower())) is None:
        raise StudyError(f"{path}: a model is exported as .py, .m or .xml. Use one of these endings.")
    ownership.claim({path: ownership.text_with(mark)})


def _remarks(fitted: Fitted, using: str) -> Iterator[str]:
    """What the file leaves to its user. No text of the study's is in them."""
    context = fitted.objective.context
    eq = context.system.equations
    yield f"It is the {using}. Look at the run's verdicts before you rely on a parameter."
    if any(own.group for own in context.system.drawn):
        yield "A parameter that differs between series has its common value."
    if context.data.jumps.any() or context.data.infusions.any():
        yield "The doses are not in it: add each to its state, after any lag and fraction."
    if eq.totals:
        yield "For a name that is measured as a total, it gives the rate."
    if eq.process:
        yield "It leaves out the process noise."


def export(path: Path, fitted: Fitted, numbers: Numbers, using: str, title: str) -> None:
    (objective, solution), context = fitted, fitted.objective.context
    eq, (row, start) = context.system.equations, first_states(fitted)
    if eq.events:
        raise StudyError(
            "A model with events is no function of one point's states and inputs. Use `predict`."
        )
    parameters, formulas, networks = formulas_of(objective.model, numbers)
    sizes = np.sqrt(np.mean(objective.trace(solution).points.states ** 2, axis=0))
    model = Formulas(
        title=title,
        remarks=tuple(_remarks(fitted, using)),
        start=dict(zip(eq.states, start.tolist(), strict=True)),
        sizes=tuple(float(f"{size:.2g}") or 1.0 for size in sizes),
        inputs=dict(zip(eq.inputs, context.data.inputs[row].tolist(), strict=True)),
        parameters=parameters,
        definitions={key: formulas[key] for key, _ in eq.definitions},
        rates=tuple(formulas[key] for key in eq.states),
        measured=eq.measured,
        networks=networks,
    )
    match path.suffix.lower():
        case ".py":
            write_atomically(path, python.module(model))
        case ".m":
            write_atomically(path, matlab.function(model, path.stem))
        case _:
            write_atomically(path, sbml.document(model))
