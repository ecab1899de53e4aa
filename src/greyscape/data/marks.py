"""Cells that are no plain measurement: the study's own marks for a gap, and values beyond a limit."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from greyscape.data.numbers import numbers
from greyscape.data.table import Table, folded
from greyscape.study.errors import StudyError, counted, quoted
from greyscape.study.schema import DataSpec
from greyscape.study.system import Scatter

BELOW, ABOVE = -1, 1
"""The sides of a limit on which a censored value lies."""

_BEYOND = re.compile(r"\s*([<≤>≥])=?\s*([-+−]?[.,]?\d.*)")
_UNDETECTED = re.compile(r"\s*([<≤]\s*l?lo[dq]|b[lq][lq]|blo[dq]|bdl)\s*", re.IGNORECASE)
"""What laboratories write for a value below the limit of detection or quantification."""


class Marked(NamedTuple):
    values: Float[np.ndarray, " rows"]
    """A censored one is its limit."""
    sides: Float[np.ndarray, " rows"]


def without_codes(values: np.ndarray, data: DataSpec) -> np.ndarray:
    """With NaN for the numbers that the study lists under `missing`."""
    codes = (
        pd.to_numeric(pd.Series(data.missing, dtype=object), errors="coerce").dropna().to_numpy(values.dtype)
    )
    return np.where(np.isin(values, codes), np.nan, values) if len(codes) else values


def marked(table: Table, index: int, data: DataSpec, noise: Scatter | None = None) -> Marked:
    """A column's numbers. Only a measured name, which has a `noise`, may have cells such as <50."""
    cells, sides = table.cells[index], np.zeros(len(table.cells))
    if cells.dtype.kind in "biufMm" or not (data.missing or (noise and _has_words(cells))):
        return Marked(without_codes(numbers(table, index, data.decimal), data), sides)
    gaps, plain = (
        {folded(mark) for mark in data.missing if isinstance(mark, str)},
        cells.to_numpy(object).copy(),
    )
    at_limit = np.zeros(len(plain), bool)
    for text in (own for own in pd.unique(plain) if isinstance(own, str)):
        if folded(text) in gaps:
            plain[plain == text] = ""
        elif noise and (found := _BEYOND.fullmatch(text)):
            sides[plain == text] = BELOW if found[1] in "<≤" else ABOVE
            plain[plain == text] = found[2]
        elif noise and _UNDETECTED.fullmatch(text):
            if not np.isfinite(noise.below):
                raise StudyError(
                    f"{table.at(int(np.argmax(plain == text)))}: {quoted(text)} in "
                    f"{quoted(table.title(index))} "
                    "is below a limit that is not given.\nWrite the limit in the cell, as in <0.5, or give "
                    "it under [noise], as in { below = 0.5 }."
                )
            at_limit |= plain == text
            plain[plain == text] = ""
    frame = table.cells.copy(deep=False)
    frame[index] = plain
    values = without_codes(numbers(replace(table, cells=frame), index, data.decimal), data)
    return Marked(
        np.where(at_limit, noise.below, values) if noise else values, np.where(at_limit, BELOW, sides)
    )


def _has_words(cells: pd.Series) -> bool:
    """A quick look for what either pattern needs."""
    return bool(
        re.search("[<≤>≥bB]", "".join(cell for cell in cells.to_numpy(object) if isinstance(cell, str)))
    )


def censored(name: str, found: Marked, noise: Scatter, notes: list[str]) -> Marked:
    """With the study's limits applied. Under log noise a zero can only mean too little to measure."""
    values, sides = found
    below = noise.below
    if (
        noise.family == "log"
        and not np.isfinite(below)
        and (zeros := values == 0).any()
        and (values > 0).any()
    ):
        least = values[values > 0].min()
        values, sides = np.where(zeros, least, values), np.where(zeros, BELOW, sides)
        notes.append(
            f"`{name}` has log noise and {counted(int(zeros.sum()), 'zero')}: taken as below "
            f"{least:.4g}, its least other value. If you know the limit, give it as `below` under [noise]."
        )
    elif noise.limited or sides.any():
        sides = np.where(values <= below, BELOW, np.where(values >= noise.above, ABOVE, sides))
        values = values.clip(below, noise.above)
        notes += [
            f"{counted(count, 'value')} of `{name}` {'is' if count == 1 else 'are'} only known to be "
            f"{word} a limit."
            for side, word in ((BELOW, "below"), (ABOVE, "above"))
            if (count := int(np.sum((sides == side) & ~np.isnan(values))))
        ]
    return Marked(values, sides)
