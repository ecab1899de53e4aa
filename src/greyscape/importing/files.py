"""Importing a file: reading it, and writing its study and data."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greyscape.report.study_text import toml_text
from greyscape.report.tables import csv_text
from greyscape.store import ownership
from greyscape.store.files import write_together
from greyscape.study.errors import StudyError, at
from greyscape.study.study import Study

if TYPE_CHECKING:
    from greyscape.importing.problems import Problem

DECADES = 2
"""By which a bare model's parameter may lie on either side of its value."""
BLANK_ROWS = 11


def _bare(path: Path) -> Problem:
    """Each rate constant is fitted, and each species has a column to fill in."""
    from greyscape.importing.network import read_network
    from greyscape.importing.problems import Period, Problem

    network = read_network(path)
    problem = Problem(network, series={"1": [Period(float(time), {}) for time in range(BLANK_ROWS)]})
    changed = {
        *network.rates,
        *network.species,
        *network.compartments,
        *(key for own in network.events for key in own.changes),
    }
    for key, own in network.values.items():
        if key not in changed and own and own.op == "number" and own.value and math.isfinite(own.value):
            problem.add_parameter(
                key,
                own.value,
                sorted(float(f"{own.value * 10.0**power:.3g}") for power in (-DECADES, DECADES)),
            )
    problem.notes.append(
        "A model comes with no measurements. Put yours into data.csv, and remove the columns of what you did "
        f"not measure. Each parameter is fitted within a factor of {10**DECADES} of the model's value; "
        "write a number for those that you know."
    )
    return problem


def _contents(path: Path) -> tuple[dict[str, Any], str, list[str]]:
    try:
        from greyscape.importing.problems import read_problem
        from greyscape.importing.writing import study_of
    except ImportError as error:
        raise StudyError(
            f"To import takes the package {error.name}. Install greyscape with its `petab` extra."
        ) from None
    problem = read_problem(path) if path.suffix.lower() in (".yaml", ".yml") else _bare(path)
    with at(path.name):
        keys, table = study_of(problem)
    if not problem.measurements:
        table = table.assign(**dict.fromkeys(keys["initial"], math.nan))
    study = Study(**keys)
    keys["data"]["hold"] = list(study.statements.free(study.spec.parameters))
    return keys, csv_text(table), problem.notes


def _text(keys: dict[str, Any]) -> str:
    """Without what is empty."""

    def filled(table: dict[str, Any]) -> dict[str, Any]:
        return {key: own for key, own in table.items() if own not in ([], {}, "")}

    return (
        toml_text(filled({key: filled(own) if isinstance(own, dict) else own for key, own in keys.items()}))
        + "\n"
    )


def import_model(
    source: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    note: Callable[[str], object] | None = None,
) -> Path:
    """Write a PEtab problem (.yaml) or an SBML model into `folder`, and return the path of its study.toml.

    `note` is told what the user should know. If a file is there with other contents, nothing is written.
    """
    source, folder = Path(source), Path(folder)
    if not source.is_file():
        raise StudyError(f"{source}: there is no such file. Give a PEtab problem's .yaml, or a model's .xml.")
    keys, data, notes = _contents(source)
    files = {folder / "study.toml": _text(keys).encode(), folder / keys["data"]["file"]: data.encode()}
    ownership.claim(dict.fromkeys(files, lambda path: path.read_bytes() == files[path]))
    write_together(files)
    for text in notes if note else ():
        note(text)  # type: ignore[misc]
    return folder / "study.toml"
