"""Closing rows that sum up the others, which would otherwise be fitted as measurements."""

import re
from collections.abc import Collection

import numpy as np
from jaxtyping import Bool, Float

from greyscape.data.numbers import numbers_among_text
from greyscape.data.table import Column, Table, tidy
from greyscape.study.errors import StudyError, listed, quoted
from greyscape.study.schema import DataSpec

_LONGEST = 12
"""The most rows of a footer: more than the eight of pandas' `describe`."""
_FEWEST = 3
"""The fewest values that anyone sums up."""
_CHANCE = 1e-3
"""A row sums up the others if its digits agree with their sum, mean or sd more closely than this allows."""
_EXACT_SUM, _TERMS = 0.03, 5
"""The most chance that a round number tops five or more others and is their sum. One column may do so, as the
times 0, 1, 2, 3, 4, 10 do, but two are a footer."""
_DIGITS = 12
"""How many significant digits two programs' sums agree to."""
_LABEL = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert|median|min(imum)?|max(imum)?"
    r"|variance|s\.?d|s\.?e\.?m|std|std?\.? ?(dev|err)|standard (deviation|error))\.?( ?\(.*\))?:?",
    re.IGNORECASE,
)


def without_footer(table: Table, wanted: Collection[Column], data: DataSpec) -> Table:
    """`table` without its footer, which a label or its arithmetic gives away."""
    count, used = len(table.cells), table.used(wanted)
    if count < 2 or not used or table.series is not None:
        return table
    values = np.column_stack([numbers_among_text(table, index, data.decimal) for index in used])
    values[np.isinf(values)] = np.nan
    empty = table.empty()
    apart = np.append(False, (np.diff(table.lines) > 1) | empty[:-1])
    stop = _footer(table, values, apart)
    if stop < count:
        labels = [label for row in range(stop, count) if (label := _label(table, row)[0])]
        reason = listed(labels) or "their sum, mean or sd"
        table = table.noting(table.lines[stop:], f"skipped as a summary of the rows above: {reason}.")
        # Empty steps in time before a footer are no gaps.
        stop = int(np.flatnonzero(~empty[:stop]).max(initial=-1)) + 1
    breaks = np.flatnonzero(apart[:stop])
    if len(breaks) == 1 and breaks[0] > max(stop - _LONGEST, stop / 2) and not data.step:
        doubt = "read as data, though set apart from the rest. If it is a footer, remove it."
        table = table.noting(table.lines[breaks[0] : stop], doubt)
    table = table.only(np.arange(count) < stop)
    if used[0] > 0 or np.isnan(values[:, 0]).any():  # Else the first column has no room for a label.
        _check_subtotals(table, values)
    return table


def _footer(table: Table, values: Float[np.ndarray, "rows columns"], apart: Bool[np.ndarray, " rows"]) -> int:
    """The footer's first row, or the number of rows if there is none."""
    count = len(values)

    def signs(row: int, above: int) -> tuple[bool, bool]:
        """Whether a row seems to be a summary, and whether a second sign bears that out."""
        label, leads = _label(table, row)
        chance = _chance(values[row], values[:above])
        chance = np.inf if not label and _counts_on(values[: row + 1]) else chance
        sure = bool(label) + (chance <= 1) + bool(apart[row]) > 1
        return leads or chance < _CHANCE or (sure and bool(label)), sure

    for first in range(max(count - _LONGEST, 1), count):
        seems, sure = signs(first, first)
        # One sign could be chance, such as a patient's initials. Then half of the rows must show one.
        if seems and (sure or 2 * sum(signs(row, first)[0] for row in range(first, count)) >= count - first):
            counts = first > _FEWEST and (values[first - 1] == first - 1).all() and values.shape[1] > 1
            return first - bool(counts)  # A row of counts often leads the others.
    return count


def _counts_on(values: Float[np.ndarray, "rows columns"]) -> bool:
    """Whether the last row takes the next even step in some column, as the times 0, 5, 10, 15 do."""
    steps = np.diff(values[-1 - _FEWEST :], axis=0)
    return bool(((steps[0] != 0) & np.isclose(steps, steps[0], atol=0).all(axis=0)).any())


def _label(table: Table, row: int) -> tuple[str, bool]:
    """A word such as "Mean" that is no usual value of its column, and whether the row begins with it."""
    leads = True
    for index, cell in enumerate(table.cells.iloc[row]):
        if _is_label(cell) and (table.cells[index] == cell).sum() == 1:
            return tidy(cell), leads
        leads &= not tidy(cell)
    return "", False


def _is_label(cell: object) -> bool:
    return isinstance(cell, str) and bool(_LABEL.fullmatch(cell.strip()))


def _check_subtotals(table: Table, values: Float[np.ndarray, "rows columns"]) -> None:
    """Refuse a row within the table that both its label and its numbers show to sum up those before it."""
    cells = table.cells[0]
    rows = np.flatnonzero(cells.isin([cell for cell in cells.unique() if _is_label(cell)])).tolist()
    for before, row in zip([-1, *rows], rows, strict=False):
        if row - before > _FEWEST and _chance(values[row], values[before + 1 : row]) <= 1:
            raise StudyError(
                f"{table.at(row)}: this row, {quoted(cells[row])}, sums up those above it, and is no "
                "measurement.\nRemove every such row."
            )


def _chance(row: Float[np.ndarray, " columns"], above: Float[np.ndarray, "rows columns"]) -> float:
    """How likely a measurement is to agree as closely as `row` with the columns' sums, means or sds.

    It is infinite unless each number of the row agrees with one of them to its last digit.
    """
    chance = np.inf if np.isnan(row).all() else 1.0
    for value, column in zip(row, above.T, strict=True):
        if np.isnan(value):
            continue
        column = column[~np.isnan(column)]
        if len(column) < _FEWEST:
            return np.inf
        with np.errstate(all="ignore"):
            mean, sd, digit = column.mean(), column.std(), _last_digit(value)
            misses = np.abs(np.array([column.sum(), mean, sd, column.std(ddof=1)]) - value)
            # The zeros that end 1500 may be exact, so they excuse no miss, and are no evidence either.
            if not misses.min() <= min(digit, 1) / 2 + abs(value) * 10.0 ** (1 - _DIGITS):
                return np.inf
            # Nor is a value that the column already holds, such as a design's centre.
            most = (
                _EXACT_SUM if misses.argmin() == 0 and len(column) >= _TERMS and value > column.max() else 1
            )
            chance *= 1 if value in column else min(most, digit / max(sd, abs(value - mean)))
    return chance


def _last_digit(value: float) -> float:
    """The place value of the last digit that is not zero: 0.01 for 4.03, 100 for 1500, and 1 for 0."""
    digits, _, exponent = f"{abs(value):.{_DIGITS - 1}e}".partition("e")
    return 10.0 ** (int(exponent) - len(digits.rstrip("0").partition(".")[2]))
