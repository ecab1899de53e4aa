"""One table of cells, as read from a file, a sheet or a frame."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from greyscape.study import limits
from greyscape.study.errors import StudyError, guess, listed, quoted

Column = str | int
"""A header, or a column's number from 1."""


class LayoutError(StudyError):
    """The source is not laid out as the study says."""


@dataclass(frozen=True, eq=False)
class Table:
    place: str
    """The file and sheet, for messages."""
    headers: tuple[str, ...]
    cells: pd.DataFrame
    """Its columns are numbered from 0."""
    lines: Int[np.ndarray, " rows"]
    """Each row's line in the file, or its row in the sheet or frame, from 1."""
    file: str = ""
    sheet: str = ""
    separator: str | None = None
    """Of a text file."""
    series: int | None = None
    """The column that tells series apart, if the source itself says so."""
    top: int = 0
    """The header's line."""
    notes: tuple[str, ...] = ()

    @property
    def counting(self) -> str:
        """What stands before a row's number in a message."""
        return f"{self.place}, {'line' if self.separator else 'row'}"

    def at(self, row: int | np.integer) -> str:
        return f"{self.counting} {self.lines[row]}"

    def used(self, wanted: Collection[Column]) -> list[int]:
        """The indices of the columns that the study may ask for."""
        names = {folded(column) if isinstance(column, str) else column for column in wanted}
        return [i for i, header in enumerate(self.headers) if folded(header) in names or i + 1 in names]

    def empty(self) -> Bool[np.ndarray, " rows"]:
        """The rows with nothing in any cell."""
        empty = np.ones(len(self.cells), bool)
        for index in self.cells:
            cells = self.cells[index][empty]
            empty[empty] = (cells.isna() | cells.isin(["", " "])).to_numpy()
        return empty

    def only(self, keep: Bool[np.ndarray, " rows"]) -> Table:
        if keep.all():
            return self
        return replace(self, cells=self.cells[keep].reset_index(drop=True), lines=self.lines[keep])

    def noting(self, lines: Sequence[int] | np.ndarray, text: str) -> Table:
        """The table with a note on these lines of its source, if there are any."""
        return (
            replace(self, notes=(*self.notes, f"{spans(self.counting, lines)}: {text}"))
            if len(lines)
            else self
        )

    def title(self, index: int) -> str:
        """What to call a column: its header, or its number if that would not find it."""
        header = self.headers[index]
        return header if header and self.headers.count(header) == 1 else f"column {index + 1}"

    def find(self, column: Column) -> int | None:
        return find(self.headers, column, self.place)

    def need(self, column: Column, key: str) -> int:
        """The index of a column that the study's `key` asks for."""
        index = self.find(column)
        if index is None:
            raise absent(self.headers, column, self.place, key)
        return index


def spans(counting: str, lines: Sequence[int] | np.ndarray) -> str:
    """Several lines by name, such as "data.csv, lines 2-5, 9"."""
    numbers = np.unique(lines)
    firsts = numbers[np.append(True, np.diff(numbers) > 1)]
    lasts = numbers[np.append(np.diff(numbers) > 1, True)]
    runs = (f"{first}-{last}" if last > first else first for first, last in zip(firsts, lasts, strict=True))
    return f"{counting}{'s' * (len(numbers) > 1)} {listed(runs)}"


def find(headers: Sequence[str], column: Column, place: str) -> int | None:
    """The index of a column. Letter case is ignored where that leaves just one."""
    if isinstance(column, int):
        return column - 1 if column <= len(headers) else None
    exact = [index for index, header in enumerate(headers) if header == tidy(column)]
    if len(exact) > 1:
        raise StudyError(
            f"{place}: {'two' if len(exact) == 2 else len(exact)} columns are called {quoted(column)}: "
            f"numbers {listed(index + 1 for index in exact)}.\nRename one, or give the one that you mean by "
            f"its number, as in columns = {{ {column if column.isidentifier() else 'x'} = {exact[0] + 1} }}."
        )
    near = exact or [index for index, header in enumerate(headers) if folded(header) == folded(column)]
    return near[0] if len(near) == 1 else None


def absent(headers: Sequence[str], column: Column, place: str, key: str) -> StudyError:
    what = f"number {column}" if isinstance(column, int) else quoted(column)
    shown = [header or f"(number {number})" for number, header in enumerate(headers, 1)]
    return LayoutError(
        f"{place}: there is no column {what}, which `{key}` asks for.{guess(column, headers)}\n"
        f"The data's columns are {listed(shown)}."
    )


def tidy(cell: object) -> str:
    """A header or label as text: single spaces, composed accents, and 1 for a sheet's 1.0."""
    if isinstance(cell, float):
        return "" if np.isnan(cell) else repr(float(cell)).removesuffix(".0")
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    return unicodedata.normalize("NFC", " ".join(str(cell).replace("\u200b", "").split()))


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def check_size(rows: int, columns: int, place: str) -> None:
    if rows > limits.ROWS or columns > limits.COLUMNS or rows * columns > limits.CELLS:
        raise StudyError(
            f"{place}: {rows:,} rows by {columns:,} columns is too much. The limits are {limits.ROWS:,} "
            f"rows, {limits.COLUMNS:,} columns and {limits.CELLS:,} cells.\n"
            "Thin the rows, or drop unused columns."
        )
