"""A prediction, labelled in the user's names."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from greyscape.analysis.prediction import Predicted
from greyscape.api.numerics import computing
from greyscape.report.tables import csv_text
from greyscape.store.files import write_atomically
from greyscape.study.errors import StudyError


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Everything is computed on first use."""

    using: str
    _predicted: Predicted

    @property
    def kind(self) -> str:
        """What the errors are of: "forecast", or "reconstruction" if an encoder saw the measurements."""
        return "reconstruction" if self._predicted.fitted.problem.model.latent else "forecast"

    @cached_property
    @computing()
    def rmse(self) -> dict[str, float | None]:
        """By measured name, without the warm-up rows. None if nothing was measured, or the model blew up."""
        return self._predicted.rmse

    @cached_property
    @computing()
    def mse(self) -> float | None:
        """Over all measured names together, in the data's units."""
        errors = self._predicted.errors[0]
        return float(np.mean(errors**2)) if len(errors) and np.isfinite(errors).all() else None

    @cached_property
    @computing()
    def table(self) -> pd.DataFrame:
        """A row for each row of the data, or for each cell of a field. docs/predicting.md lists the columns."""
        predicted, context = self._predicted, self._predicted.context
        data, equations = context.data, context.system.equations
        rows = np.flatnonzero(data.source >= 0)
        rows = rows if context.dynamic else rows[np.argsort(data.source[rows], kind="stable")]
        cells, series = (
            np.indices(data.grid).reshape(len(data.grid), math.prod(data.grid)),
            context.series[rows],
        )
        times = data.time[rows] + data.origin[series]
        keys: dict[str, Any] = {"series": np.array(data.labels, object)[series]}
        if context.dynamic or times.any():
            keys["t"] = times
        if data.stamps:
            starts = pd.to_datetime(
                data.stamps, format="ISO8601", utc=pd.Timestamp(data.stamps[0]).tz is not None
            )
            unit = {"d": "D"}.get(context.spec.data.time_unit or "", context.spec.data.time_unit)
            keys["date"] = starts[series] + pd.to_timedelta(data.time[rows], unit).round("us")
        flags = {"warmup": predicted.warm[rows], "outside": predicted.outside[rows]}
        count = cells.shape[1]
        keys, flags = ({key: column.repeat(count) for key, column in part.items()} for part in (keys, flags))
        keys |= {f"axis{axis}": np.tile(index, len(rows)) for axis, index in enumerate(cells)}
        named = {
            key: data.inputs[rows, k].ravel() for k, key in enumerate(equations.inputs) if not context.dynamic
        }
        named |= {key: predicted.values[rows, k].ravel() for k, key in enumerate(equations.measured)}
        extras = {}
        if (band := predicted.band) is not None:
            for k, key in enumerate(equations.measured):
                extras |= {f"{key}_low": band[0, rows, k], f"{key}_high": band[1, rows, k]}
        # The user's names keep their spelling, and a column of ours that has the same gives way.
        keys, extras = (
            {key + "_" * (key in named): v for key, v in part.items()} for part in (keys, extras | flags)
        )
        return pd.DataFrame(keys | named | extras)

    @cached_property
    @computing()
    def arrays(self) -> dict[str, np.ndarray]:
        """Each measured name as an array (series, time, *grid), and `t` as (series, time). NaN pads them."""
        context, values = self._predicted.context, self._predicted.values
        data, series = context.data, context.series
        place = np.arange(len(series)) - data.offsets[series]
        columns = {"t": data.time + data.origin[series]}
        columns |= {key: values[:, k] for k, key in enumerate(context.system.equations.measured)}
        arrays = {
            key: np.full((len(data.labels), place.max() + 1, *v.shape[1:]), np.nan)
            for key, v in columns.items()
        }
        for key, column in columns.items():
            arrays[key][series, place] = column
        return arrays

    @property
    @computing()
    def notes(self) -> list[str]:
        """What reading the data did, and where the prediction should not be trusted."""
        predicted, notes = self._predicted, list(self._predicted.context.data.notes)
        rows = predicted.context.data.source >= 0
        failed = rows & ~np.isfinite(predicted.values).reshape(len(rows), -1).all(axis=1)
        if outside := np.sum(predicted.outside & rows & ~failed):
            notes.append(
                f"{outside:,} of {rows.sum():,} rows lie outside the states and inputs seen in the fit."
            )
        if failed.any():
            notes.append(
                f"{failed.sum():,} of {rows.sum():,} rows have no prediction: the model blew up, or no window holds them."
            )
        return notes

    def save(self, path: str | os.PathLike[str]) -> None:
        """`table` as .csv, or `arrays` as .npz."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".csv", ".npz"):
            raise StudyError(f"{path}: a prediction is saved as .csv or .npz. Use one of these endings.")
        arrays: dict[str, Any] = self.arrays if suffix == ".npz" else {}
        write_atomically(path, (lambda file: np.savez(file, **arrays)) if arrays else csv_text(self.table))

    def __repr__(self) -> str:
        return f"Prediction(using={self.using!r}, rmse={self.rmse})"
