"""The time column: numbers, dates or clock times."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from greyscape.data.numbers import MISSING, labels, numbers
from greyscape.data.table import Table
from greyscape.study.errors import StudyError, quoted
from greyscape.study.schema import DataSpec

MICROSECONDS = {"s": 1e6, "min": 6e7, "h": 3.6e9, "d": 8.64e10}

_DATE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b.*|\d{4}-\d\d|\d{8}T.*|(?=.*\d).*(?<![a-z])"
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"(\d+ days?,? )?\d+:\d\d:\d\d([.,]\d+)?")
_DAYS = [
    f"{first} {second} {year}"
    for year in ("%Y", "%y")
    for month in ("%m", "%b", "%B")
    for first, second in (("%d", month), (month, "%d"))
] + ["%Y %m %d", "%Y %b %d", "%y %m %d", "%b %Y", "%B %Y"]
_HOURS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M%z", " %H:%M:%S%z"]


@dataclass(frozen=True, eq=False)
class Times:
    values: Float[np.ndarray, " rows"]
    """NaN where missing. Dates are microseconds since 1970, which a float holds exactly for centuries."""
    dates: bool = False
    zoned: bool = False


def times(table: Table, index: int, data: DataSpec) -> Times:
    cells = table.cells[index]
    if cells.dtype.kind not in "Mm":
        sample = cells.dropna().iloc[:50].astype(str).str.strip()
        sample = sample[~sample.isin(MISSING)]
        textual = sample.str.contains(":").any() or any(map(_DATE.fullmatch, sample))
        if not data.date_format and not textual:
            return Times(numbers(table, index, data.decimal))
    if data.time_unit is None:
        raise StudyError(
            f"{table.place}: {quoted(table.title(index))} holds dates or clock times, so `t` has no unit.\n"
            'Add time_unit = "s", "min", "h" or "d" to [data].'
        )
    zoned = getattr(cells.dtype, "tz", None) is not None
    if cells.dtype.kind not in "Mm":
        cells, zoned = _parsed(table, index, data.date_format)
    if cells.dtype.kind == "m":
        return Times((cells / pd.Timedelta(microseconds=MICROSECONDS[data.time_unit])).to_numpy(float))
    ticks = pd.DatetimeIndex(pd.to_datetime(cells, utc=True)).as_unit("us")
    return Times(np.where(ticks.isna(), np.nan, ticks.asi8), dates=True, zoned=zoned)


def stamp(microseconds: float, zoned: bool) -> str:
    return pd.Timestamp(int(microseconds), unit="us", tz="UTC" if zoned else None).isoformat()


def _parsed(table: Table, index: int, date_format: str | None) -> tuple[pd.Series, bool]:
    """The dates or durations, and whether they came with offsets from UTC."""
    texts = pd.Series(labels(table, index), dtype=object)
    texts = texts[~texts.isin(MISSING)]
    if texts.empty:
        return pd.Series(pd.NaT, table.cells.index), False

    def place(row: int) -> str:
        return f"{table.at(row)}: {quoted(texts[row])} in {quoted(table.title(index))}"

    if date_format and not isinstance(table.cells[index][texts.index[0]], pd.Timestamp):
        readings = [_read(texts, date_format, table.place)]
    elif _CLOCK.fullmatch(texts.iloc[0]):
        clock = texts.where(texts.str.fullmatch(_CLOCK)).str.replace(r"(?<=\d),", ".", regex=True)
        readings = [pd.to_timedelta(clock, errors="coerce")]
        hours = readings[0].dt.total_seconds() / 3600
        midnight = (hours.diff() < -12) & (hours < hours.iloc[0]) & (hours.max() < 24)
        for row in hours.index[midnight][:1]:
            raise StudyError(
                f"{place(row)} seems to follow midnight. Give each time its date, or sort the rows."
            )
    else:
        readings = [_read(texts, "ISO8601", table.place)]
        if readings[0].isna().any():
            readings += _local_readings(texts)
    best, *others = sorted(readings, key=lambda reading: reading.isna().sum())
    for row in best.index[best.isna()][:1]:
        remedy = f'It must match date_format = "{date_format}".' if date_format else _FORMAT
        raise StudyError(f"{place(row)} is not a date or time like the others.\n{remedy}")
    for other in (other for other in others if other.notna().all()):
        for row in best.index[best != other][:1]:
            raise StudyError(
                f"{place(row)} could have its day and month either way round: {best[row]:%d %B %Y} or "
                f"{other[row]:%d %B %Y}.\n{_FORMAT}"
            )
    zoned = texts.str.contains(r":\d\d(?:[.,]\d+)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$").astype(bool)
    for row in zoned.index[zoned != zoned.iloc[0]][:1]:
        raise StudyError(f"{place(row)}: only some dates have an offset from UTC. Give it for all or none.")
    return best.reindex(table.cells.index), bool(zoned.iloc[0])


_FORMAT = 'Say how they are written with `date_format` in [data], such as "%d/%m/%Y" or "%m/%d/%Y %H:%M".'


def _read(texts: pd.Series, pattern: str, place: str = "") -> pd.Series:
    try:
        relative = texts.isin(("now", "today"))
        return pd.to_datetime(texts.mask(relative), format=pattern, errors="coerce", utc=True).dt.as_unit(
            "us"
        )
    except (ValueError, re.error) as error:
        raise StudyError(f"{place}: the dates cannot be read: {error}.\n{_FORMAT}") from None


def _local_readings(texts: pd.Series) -> list[pd.Series]:
    """The dates in each order of day, month and year that suits the first of them."""
    parts = texts.str.extract(r"^(.*?)(?:[ T,]+(\d\d?:.*))?$").fillna("")
    days = parts[0].str.replace(r"(?<=\d)(st|nd|rd|th)\b|^[A-Z][a-z]+day,|[-/.,]", " ", regex=True)
    spaced = (days + " " + parts[1]).str.replace(r"\s+", " ", regex=True).str.strip()
    readings = []
    for day in _DAYS:
        if day == "%y %m %d" and "-" not in parts[0].iloc[0]:
            continue
        hours = sorted(_HOURS, key=lambda hour: _read(spaced[:1], day + hour).isna().all())
        reading = _read(spaced[:1], day + hours[0]).reindex(spaced.index)
        if reading.notna().any():
            for hour in hours:
                if reading.isna().any():
                    reading = reading.fillna(_read(spaced[reading.isna()], day + hour))
            readings.append(reading)
    return readings
