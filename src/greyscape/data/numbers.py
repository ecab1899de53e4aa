"""Cells to numbers and labels. What could be read in two ways is never guessed in silence."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Float

from greyscape.data.table import Table, tidy
from greyscape.study.errors import StudyError, quoted

MISSING = frozenset(
    ("", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>")
) | {"N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null", "."}
"""What pandas takes as missing, and the dot of SAS, Stata and NONMEM."""


def _written_with(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?")


_NUMBER = {".": _written_with(".", ","), ",": _written_with(",", ".")}
_WORDS = {"true": 1.0, "false": 0.0, "inf": np.inf, "-inf": -np.inf, "nan": np.nan}


def labels(table: Table, index: int) -> np.ndarray:
    """A column as text, in an array of objects."""
    codes, distinct = pd.factorize(table.cells[index])
    return np.array([*map(tidy, distinct), ""], object)[codes]


def numbers(
    table: Table, index: int, decimal: str | None, *, finite: bool = True
) -> Float[np.ndarray, " rows"]:
    """A column as numbers, with NaN for a missing cell."""
    cells = table.cells[index]
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(float, na_value=np.nan)
    else:
        values = _from_text(table, index, decimal)
    for row in np.flatnonzero(np.isinf(values))[: int(finite)]:
        raise StudyError(
            f"{table.at(row)}: {quoted(table.title(index))} is infinite.\n"
            "Correct the value, or empty the cell if it is missing."
        )
    return values


def numbers_among_text(table: Table, index: int, decimal: str | None) -> Float[np.ndarray, " rows"]:
    """A column's numbers, with NaN for any other cell. It refuses nothing, so it is only for a first look."""
    cells = table.cells[index]
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(float, na_value=np.nan)
    if cells.dtype.kind in "Mm":
        return np.full(len(cells), np.nan)
    try:
        return numbers(table, index, decimal)
    except StudyError:
        plain = _plain(decimal or _table_decimal(table) or ".")
        texts = [cell.translate(plain) if isinstance(cell, str) else tidy(cell) for cell in cells]
        return pd.to_numeric(pd.Series(texts), errors="coerce").to_numpy(float)


def _plain(decimal: str) -> dict[int, str | None]:
    """The translation that takes the marks between thousands out of a number, and leaves a decimal point."""
    return str.maketrans({**dict.fromkeys(".,' ’"), decimal: "."})


def _from_text(table: Table, index: int, decimal: str | None) -> Float[np.ndarray, " rows"]:
    cells = table.cells[index].to_numpy(object)
    if table.separator and (decimal or _table_decimal(table)) != ",":
        filled = np.where(table.cells[index].isin(MISSING), "nan", cells)
        try:
            if "_" not in "".join(filled):
                return filled.astype(float)
        except ValueError:
            pass
    codes, distinct = pd.factorize(cells)
    texts = {i: tidy(c).replace("−", "-") for i, c in enumerate(distinct) if not isinstance(c, bool | float)}
    texts = {i: "nan" if text in MISSING else text for i, text in texts.items()}

    def place(i: int) -> str:
        row = int(np.argmax(codes == i))
        return f"{table.at(row)}: {quoted(tidy(distinct[i]))} in {quoted(table.title(index))}"

    written = {i: text for i, text in texts.items() if text.lower() not in _WORDS}
    unfit = {mark: [i for i, t in written.items() if not _NUMBER[mark].fullmatch(t)] for mark in ".,"}
    if decimal is None and not unfit["."] and not unfit[","]:
        decimal = _table_decimal(table)
        for i in (i for i, text in written.items() if "," in text and decimal is None):
            raise StudyError(
                f"{place(i)} could have a decimal comma, or a comma between thousands.\n"
                'Add decimal = "," or decimal = "." to [data].'
            )
        decimal = decimal or "."
    decimal = decimal or min(unfit, key=lambda mark: len(unfit[mark]))
    for i in unfit[decimal]:
        if i not in unfit["," if decimal == "." else "."]:
            raise StudyError(f'{place(i)} is not a number with the decimal mark "{decimal}". Use one mark.')
        raise StudyError(
            f"{place(i)} is not a number.\nWrite a plain number, or empty the cell if the value is missing."
        )
    plain = _plain(decimal)
    values = np.full(len(distinct) + 1, np.nan)
    for i, cell in enumerate(distinct):
        if i in written:
            values[i] = float(written[i].translate(plain))
        else:
            values[i] = _WORDS[texts[i].lower()] if i in texts else cell
    return values[codes]


def _table_decimal(table: Table) -> str | None:
    """The one decimal mark that the table's first rows bear out, if there is one."""
    marks = set()
    for column in table.cells.iloc[:200, :200].to_numpy(object).T:
        texts = [text for cell in column if isinstance(cell, str) and (text := cell.strip()) not in MISSING]
        fits = {mark for mark, pattern in _NUMBER.items() if all(map(pattern.fullmatch, texts))}
        marks |= fits if len(fits) == 1 else set()
    return marks.pop() if len(marks) == 1 else None
