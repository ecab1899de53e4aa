"""A planned experiment, as a table to fill in."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from greyscape.analysis.designing.choices import Experiments, dose_names
from greyscape.api.plain import PlainValues
from greyscape.fitting.context import Context
from greyscape.report import design, tables
from greyscape.store import ownership
from greyscape.store.files import write_atomically
from greyscape.study.errors import StudyError
from greyscape.study.noise import noise_keys
from greyscape.study.study import Study

DIGITS = 4
"""Of a planned value. Times get two more."""


def _rounded(values: np.ndarray, digits: int = DIGITS) -> np.ndarray:
    """All to the same place."""
    size = np.ptp(values) or np.abs(values).max() or 1.0
    return np.round(values, digits - 1 - int(np.floor(np.log10(size)))) + 0.0


def _label(taken: tuple[str, ...]) -> str:
    if all(own.isdecimal() for own in taken):
        return str(max(map(int, taken)) + 1)
    parts = {part for own in taken for part in own.split("/")}
    return next(own for k in range(1, len(parts) + 2) if (own := f"planned{k}") not in parts)


def table_of(study: Study, context: Context, experiments: Experiments) -> pd.DataFrame:
    """In the data's own columns."""
    keys, data, eq, links = (
        study.spec.data,
        context.data,
        context.system.equations,
        dict(context.system.links),
    )
    rows, time = experiments.time.shape[1], experiments.time.ravel()
    columns: dict[Any, Any] = dict.fromkeys(keys.series, _label(data.labels))
    columns |= {
        key: _label(own[0]) for key, own in data.groups.items() if key not in ("series", "file", "sheet")
    }
    if keys.time is not None:
        columns[keys.time] = _rounded(time, DIGITS + 2)
        if data.stamps:
            since = pd.to_timedelta(time - data.origin[0], "D" if keys.time_unit == "d" else keys.time_unit)
            columns[keys.time] = (
                (pd.Timestamp(data.stamps[0]) + since).round("ms").map(pd.Timestamp.isoformat)
            )
    columns |= {
        links[key]: _rounded(np.broadcast_to(own, len(experiments.time)).repeat(rows))
        for key, own in experiments.extras.items()
        if key in links and key not in eq.measured
    }
    columns |= {links[key]: _rounded(experiments.inputs[..., k].ravel()) for k, key in enumerate(eq.inputs)}
    columns |= {key: _rounded(experiments.jumps[..., k].ravel()) for key, k in dose_names(context).items()}
    for key in eq.measured:
        columns[links[key]] = np.full(len(time), np.nan)
        if key in experiments.starts:
            columns[links[key]][0] = _rounded(experiments.starts[key])[0]
        if context.system.noise[eq.measured.index(key)].declared and not isinstance(
            sd := noise_keys(study, key)["sd"], float
        ):
            columns[sd] = np.nan
    table = pd.DataFrame(columns, index=range(len(time))).rename(columns=str)
    if not context.dynamic:
        table = table.sort_values(list(table.columns), ignore_index=True)
    if keys.long:
        measured = [links[key] for key in eq.measured]
        table = table.melt(
            [own for own in table if own not in measured], measured, str(keys.long.name), str(keys.long.value)
        )
    return table


@dataclass(frozen=True, eq=False, repr=False)
class Design(PlainValues):
    """It prints what it expects to gain."""

    _table: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """The rows to measure. The measurements are empty, but for a varied start."""
        return self._table.copy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """As CSV. It replaces an earlier plan only while nothing has been filled in."""
        path, empty = Path(path), self._table.columns[self._table[1:].isna().all()]
        if path.suffix.lower() != ".csv":
            raise StudyError(f"{path}: a plan is saved as .csv. Use that ending.")

        def unfilled(path: Path) -> bool:
            try:
                found = pd.read_csv(path, dtype=str)
            except ValueError:
                return False
            return (
                len(found) > 1
                and len(empty) > 0
                and list(found) == list(self._table)
                and bool(found[empty][1:].isna().all(axis=None))
            )

        ownership.claim({path: unfilled})
        write_atomically(path, tables.csv_text(self._table))

    def __repr__(self) -> str:
        return design.summary(self._results)
