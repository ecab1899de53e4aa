"""The time column: numbers, dates or clock times."""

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
_CLOCK = re.compile(r"(\d+ days?,? )?\d+:\d\d(:\d\d([.,]\d+)?)?")
_HALF_DAY = re.compile(r"(0?[1-9]|1[0-2])(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap])\.?m\.?", re.IGNORECASE)
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
"""ISO 8601 without its marks, by the number of digits."""
_COMPACT_OTHERS = {6: ("%Y%m", "%y%m%d", "%d%m%y", "%m%d%y"), 8: ("%d%m%Y", "%m%d%Y")}
"""Other dates in digits alone. No standard says how to read them, and plain numbers may look the same."""
_YEARS = (1900, 2100)
"""The years in which digits alone are taken for a date."""
_HALF_CENTURY = pd.Timedelta(days=50 * 365)
"""Dates that lie further apart may be in the wrong century, if their years have two digits."""
_DAYS = [
    f"{first} {second} {year}"
    for year in ("%Y", "%y")
    for month in ("%m", "%b", "%B")
    for first, second in (("%d", month), (month, "%d"))
] + ["%Y %m %d", "%Y %b %d", "%y %m %d", "%b %Y", "%B %Y"]
_HOURS = ["", " %I:%M %p", " %I:%M:%S %p"] + [
    f" %H:%M{seconds}{offset}" for offset in ("", "%z", " %z") for seconds in ("", ":%S", ":%S.%f")
]


@dataclass(frozen=True)
class Wrap:
    """Times that are written without their largest part, and so start over."""

    moment: str
    """When they start over."""
    lacking: str
    reach: float = np.inf
    """The longest step back that this explains, in microseconds."""


_MIDNIGHT = Wrap("midnight or noon", "its date, and its hour from 0 to 23")
_NOON = Wrap("noon", "AM or PM, or its hour from 0 to 23", reach=12 * MICROSECONDS["h"])
_NEW_YEAR = Wrap("New Year", "its year")
_CENTURY = Wrap("a change of century (68 is read as 2068, and 69 as 1969)", "a year of four digits")


@dataclass(frozen=True, eq=False)
class Times:
    values: Float[np.ndarray, " rows"]
    """NaN where missing. Dates are microseconds since 1970, which a float holds exactly for centuries."""
    dates: bool = False
    zoned: bool = False
    wrap: Wrap | None = None
    notes: tuple[str, ...] = ()


def times(table: Table, index: int, data: DataSpec) -> Times:
    cells, date_format = table.cells[index], data.date_format
    place, notes = f"{table.place}: {quoted(table.title(index))}", []
    if cells.dtype.kind not in "Mm":
        sample = cells.dropna().iloc[:50].astype(str).str.strip()
        sample = sample[~sample.isin(MISSING)]
        textual = sample.str.contains(":").any() or any(map(_DATE.fullmatch, sample))
        if not date_format and not textual:
            values = numbers(table, index, data.decimal, finite=False)
            date_format = _compact_format(values)
            if date_format not in _COMPACT.values():
                doubt = (
                    f'{place} is read as plain numbers. If they are dates, set date_format = "{date_format}".'
                )
                return Times(values, notes=(doubt,) * bool(date_format))
            notes.append(f'{place} is read as dates of the form "{date_format}".')
    if data.time_unit is None:
        raise StudyError(
            f"{place} holds dates or clock times, so `t` has no unit.\n"
            'Add time_unit = "s", "min", "h" or "d" to [data].'
        )
    zoned, wrap = getattr(cells.dtype, "tz", None) is not None, None
    if cells.dtype.kind not in "Mm":
        texts = pd.Series(labels(table, index), dtype=object)
        texts = texts[~texts.isin(MISSING)]
        if texts.empty:
            return Times(np.full(len(cells), np.nan))
        date_format = None if isinstance(cells[texts.index[0]], pd.Timestamp) else date_format
        parsed, zoned = _parsed(table, index, texts, date_format)
        cells, wrap = parsed.reindex(cells.index), _wrap(parsed, texts, date_format)
        notes += _assumptions(parsed, texts, wrap, data, place)
    if cells.dtype.kind == "m":
        values = (cells / pd.Timedelta(microseconds=MICROSECONDS[data.time_unit])).to_numpy(float)
        return Times(values, wrap=wrap, notes=tuple(notes))
    ticks = pd.DatetimeIndex(pd.to_datetime(cells, utc=True)).as_unit("us")
    return Times(np.where(ticks.isna(), np.nan, ticks.asi8), True, zoned, wrap, tuple(notes))


def _compact_format(values: Float[np.ndarray, " rows"]) -> str | None:
    """The form in which every one of these numbers is a date, if there is one."""
    values = values[np.isfinite(values)]
    if not len(values) or values.min() <= 0 or (values % 1).any():
        return None
    digits = len(f"{values.max():.0f}")
    digits += digits % 2  # A day or month below 10 loses its leading zero.
    for pattern in (*([_COMPACT[digits]] if digits in _COMPACT else ()), *_COMPACT_OTHERS.get(digits, ())):
        for some in (values[:1], np.unique(values)):
            texts = pd.Series([f"{value:0{digits}.0f}" for value in some])
            dates = _read(texts, pattern)
            if not (dates.dt.year.between(*_YEARS).all() and (dates.dt.strftime(pattern) == texts).all()):
                break
        else:
            return pattern
    return None


def _wrap(parsed: pd.Series, texts: pd.Series, date_format: str | None) -> Wrap | None:
    """How these times could start over, if they could."""
    if parsed.dtype.kind == "m":
        return _MIDNIGHT if parsed.max() <= pd.Timedelta(days=1) else None
    if date_format and not re.search("%[YyGcxs]|ISO8601|mixed", date_format):
        if re.search("%[mbBj]", date_format):
            return _NEW_YEAR
        largest = "the end of a month" if "%d" in date_format else "a full hour"
        return (
            _MIDNIGHT
            if re.search("^(?!.*%d).*%[HIX]", date_format)
            else Wrap(largest, "its full date and time")
        )
    if parsed.max() - parsed.min() > _HALF_CENTURY and not re.search(r"\d{4}", texts.iloc[0].split(":")[0]):
        return _CENTURY
    hours, marked = parsed.dt.hour, re.search(r"[ap]\.?m\.?$|:\d\d.*[-+Z]", texts.iloc[0], re.IGNORECASE)
    lowest = 0 if "%I" in (date_format or "") else 1  # Without %p, %I reads 12 as 0.
    return _NOON if hours.between(lowest, 12).all() and not marked else None


def _assumptions(
    parsed: pd.Series, texts: pd.Series, wrap: Wrap | None, data: DataSpec, place: str
) -> list[str]:
    """What the texts leave open, and how it was read."""
    first = texts.iloc[0]
    if parsed.dtype.kind == "m" and first.count(":") == 1 and not _HALF_DAY.fullmatch(first):
        if data.time_unit == "s":
            raise StudyError(
                f"{place} holds times such as {quoted(first)}, which could be minutes and seconds.\n"
                'Add date_format = "%M:%S" or date_format = "%H:%M" to [data].'
            )
        return [f'{place} is read as hours and minutes. For minutes and seconds, set date_format = "%M:%S".']
    if wrap is _NEW_YEAR and parsed.dt.month.min() <= 2 < parsed.dt.month.max():
        return [f"{place} has no year, so February is taken to have 28 days."]
    return []


def stamp(microseconds: float, zoned: bool) -> str:
    return pd.Timestamp(int(microseconds), unit="us", tz="UTC" if zoned else None).isoformat()


def _parsed(table: Table, index: int, texts: pd.Series, date_format: str | None) -> tuple[pd.Series, bool]:
    """The dates or durations, and whether they came with offsets from UTC."""

    def place(row: int) -> str:
        return f"{table.at(row)}: {quoted(texts[row])} in {quoted(table.title(index))}"

    if date_format:
        # A cell that holds 0130 as a number has lost its zero, and would be read as 13:0.
        digits = re.fullmatch("(%[YymdHMS])+", date_format) and len(date_format) + 2 * date_format.count("Y")
        readings = [_read(texts.str.zfill(digits or 0), date_format, table.place)]
    elif form := next((form for form in (_CLOCK, _HALF_DAY) if form.fullmatch(texts.iloc[0])), None):
        readings = [_durations(texts.where(texts.map(form.fullmatch).notna()))]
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
    return best, bool(zoned.iloc[0])


_FORMAT = 'Say how they are written with `date_format` in [data], such as "%d/%m/%Y" or "%m/%d/%Y %H:%M".'


def _read(texts: pd.Series, pattern: str, place: str = "") -> pd.Series:
    relative = texts.isin(("now", "today"))
    if "%d" in pattern and not re.search("%[YyG]", pattern):
        # Python refuses a day with no year. Clock times with no date fall in this one too.
        texts, pattern = "1900 " + texts, "%Y " + pattern
    try:
        return pd.to_datetime(texts.mask(relative), format=pattern, errors="coerce", utc=True).dt.as_unit(
            "us"
        )
    except (ValueError, re.error) as error:
        raise StudyError(f"{place}: the dates cannot be read: {error}.\n{_FORMAT}") from None


def _durations(texts: pd.Series) -> pd.Series:
    """Clock times as the time since midnight."""

    def full_day(found: re.Match[str]) -> str:
        return f"{int(found[1]) % 12 + 12 * (found[3].lower() == 'p')}{found[2]}"

    texts = texts.str.replace(_HALF_DAY, full_day, regex=True).str.replace(r"(?<=\d),", ".", regex=True)
    return pd.to_timedelta(texts.str.replace(r"^([^:]*:\d\d)$", r"\1:00", regex=True), errors="coerce")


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
