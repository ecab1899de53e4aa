"""A prediction, labelled in the user's names."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from greyscape.analysis.caveats import notes_on
from greyscape.analysis.prediction import Predicted
from greyscape.api.numerics import computing
from greyscape.report.tables import csv_text
from greyscape.store import ownership
from greyscape.store.files import write_atomically
from greyscape.study.errors import StudyError

Columns = dict[str, Any]

_RECOGNISERS = {
    ".csv": ownership.table_with("series", "warmup", "outside"),
    ".npz": ownership.zip_with("t.npy", "warmup.npy", "outside.npy"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Everything is computed on first use."""

    using: str
    _predicted: Predicted

    @property
    def kind(self) -> str:
        """What the errors are of: "forecast", or "reconstruction" if an encoder saw the measurements."""
        return "reconstruction" if self._predicted.fitted.objective.model.latent else "forecast"

    @cached_property
    @computing()
    def rmse(self) -> dict[str, float | None]:
        """By measured name, without the warm-up rows. None if nothing was measured, or the model blew up.

        If the study has `[windows]`, it is that of forecasts over those.
        """
        return self._predicted.rmse

    @cached_property
    @computing()
    def table_rmse(self) -> dict[str, float | None]:
        """That of the values in `table`. With `[windows]` it can be far above `rmse`; else it is the same."""
        return self._predicted.table_rmse

    @property
    def errors(self) -> dict[str, dict[str, float | None]]:
        """`rmse`, and `table_rmse` where that is another error, each under a title that says what it is."""
        if not self._predicted.context.spec.windows:
            return {f"{self.kind} RMSE": self.rmse}
        table = "the table's windows" if self._predicted.windowed else "the whole simulation"
        return {f"{self.kind} RMSE over windows": self.rmse, f"RMSE of {table}": self.table_rmse}

    @cached_property
    @computing()
    def mse(self) -> float | None:
        """Over all measured names together, in the data's units."""
        errors = self._predicted.errors[0]
        return float(np.mean(errors**2)) if len(errors) and np.isfinite(errors).all() else None

    @cached_property
    @computing()
    def table(self) -> pd.DataFrame:
        """The data's rows in their order; of a field, each cell. docs/predicting.md lists the columns."""
        data = self._predicted.context.data
        rows, cells = np.flatnonzero(data.source >= 0), math.prod(data.grid)
        rows = rows[np.argsort(data.source[rows], kind="stable")]

        def spread(columns: Columns) -> Columns:
            return {self._ours(key): column[rows].repeat(cells) for key, column in columns.items()}

        axes = {
            self._ours(f"axis{axis}"): np.tile(index.ravel(), len(rows))
            for axis, index in enumerate(np.indices(data.grid))
        }
        more = self._band() | self._predicted.hidden | self._draws()
        named = {key: column[rows].ravel() for key, column in (self._named() | more).items()}
        return pd.DataFrame(spread(self._places()) | axes | named | spread(self._flags()))

    @cached_property
    @computing()
    def arrays(self) -> dict[str, np.ndarray]:
        """Each name as (series, time, *grid), and `t` and the flags as (series, time). NaN pads."""
        context = self._predicted.context
        data, series = context.data, context.series
        place = np.arange(len(series)) - data.offsets[series]
        ours = {"t": context.times} | self._band() | self._draws() | self._flags()
        arrays = {self._ours("series"): np.array(data.labels)}
        for key, column in (
            {self._ours(key): column for key, column in ours.items()} | self._named() | self._predicted.hidden
        ).items():
            shape = (len(data.labels), place.max() + 1, *column.shape[1:])
            arrays[key] = np.zeros(shape, bool) if column.dtype == bool else np.full(shape, np.nan)
            arrays[key][series, place] = column
        return arrays

    def _ours(self, key: str) -> str:
        """The user's names keep their spelling, and a column of ours that has the same gives way."""
        equations = self._predicted.context.system.equations
        taken = (*equations.states, *equations.inputs, *dict(equations.definitions))
        return self._ours(f"{key}_") if key in taken else key

    def _places(self) -> Columns:
        context = self._predicted.context
        data, series, unit = context.data, context.series, context.spec.data.time_unit
        places: Columns = {"series": np.array(data.labels, object)[series]}
        if (times := context.times).any() or context.dynamic:
            places["t"] = times
        if data.stamps:
            zoned = pd.Timestamp(data.stamps[0]).tz is not None
            starts = pd.to_datetime(data.stamps, format="ISO8601", utc=zoned)
            places["date"] = starts[series] + pd.to_timedelta(data.time, "D" if unit == "d" else unit).round(
                "us"
            )
        return places

    def _named(self) -> Columns:
        """The inputs of a regression, which tell its rows apart, and the predictions."""
        context = self._predicted.context
        equations = context.system.equations
        inputs = {} if context.dynamic else dict(zip(equations.inputs, context.data.inputs.T, strict=True))
        return inputs | dict(zip(equations.measured, self._predicted.values.swapaxes(0, 1), strict=True))

    def _band(self) -> Columns:
        band, names = self._predicted.band, self._predicted.context.system.equations.measured
        return {
            f"{key}_{end}": band[side, :, k]
            for k, key in enumerate(names)
            for side, end in enumerate(("low", "high"))
            if band is not None
        }

    def _draws(self) -> Columns:
        samples = self._predicted.samples
        names = samples[0] if samples else ()
        return {f"{key}_draw{number}": own[key] for key in names for number, own in enumerate(samples, 1)}

    def _flags(self) -> Columns:
        return {"warmup": self._predicted.warm, "outside": self._predicted.outside}

    @property
    @computing()
    def notes(self) -> list[str]:
        """What reading the data did, and where the prediction should not be trusted."""
        return notes_on(self._predicted)

    def save(self, path: str | os.PathLike[str]) -> None:
        """`table` as .csv, or `arrays` as .npz. It replaces an earlier prediction, and no other file."""
        path = Path(path)
        if (suffix := path.suffix.lower()) not in _RECOGNISERS:
            raise StudyError(f"{path}: a prediction is saved as .csv or .npz. Use one of these endings.")
        ownership.claim({path: _RECOGNISERS[suffix]})
        if suffix == ".csv":
            write_atomically(path, csv_text(self.table))
        else:
            arrays: Columns = self.arrays
            write_atomically(path, lambda file: np.savez(file, **arrays))

    def __repr__(self) -> str:
        return f"Prediction(using={self.using!r}, rmse={self.rmse}, table_rmse={self.table_rmse})"
