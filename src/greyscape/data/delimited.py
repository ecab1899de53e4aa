"""Text files whose cells are set apart by commas, semicolons, tabs, bars or white space."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from greyscape.data.header import SEARCHED, find_header, uncommented, without_padding
from greyscape.data.table import Column, LayoutError, Table, check_size, folded, tidy
from greyscape.study import limits
from greyscape.study.errors import StudyError, quoted
from greyscape.study.keys import decode
from greyscape.study.schema import DataSpec

_SEPARATORS = ("\t", ";", ",", "|", " ")
_REMARK = re.compile(r"#+( .*|[^\d,;|\t][^,;|\t]*(?<!#N/A)(?<![!?]))?")
"""A line of comment, as opposed to one that begins with a cell such as #1, #N/A or #DIV/0!."""


def read_delimited(raw: bytes, place: str, data: DataSpec, wanted: Collection[Column]) -> Table:
    text = decode(raw, place).rstrip("\x1a\0")
    if "\0" in text:
        raise StudyError(f"{place}: this is not a text file. Save it as CSV, Excel, Parquet or .npz.")
    lines = text.split("\n")
    if max(map(len, lines)) > limits.LINE_CHARACTERS:
        raise StudyError(f"{place}: a line is over {limits.LINE_CHARACTERS:,} characters. Write one a row.")
    filled = [number for number in range(data.skip, len(lines)) if lines[number].strip(" ")]
    if not filled:
        cause = f"nothing is left after skip = {data.skip}" if data.skip else "the file is empty"
        raise LayoutError(f"{place}: {cause}. It needs a header, and a row for each measurement.")
    separator, top, rows = _layout([lines[number] for number in filled[:SEARCHED]], data, wanted, place)
    if not data.header:
        top = next((i for i, number in enumerate(filled[:SEARCHED]) if lines[number][0] != "#"), 0)
    headers = _headers(rows[top], separator, wanted) if data.header else ("",) * len(rows[top])
    body = filled[top + data.header :]
    if len(headers) == 1 and data.step and body:
        body = list(range(body[0], body[-1] + 1))
    body = [number for number in body if lines[number][:1] != "#" or not _REMARK.fullmatch(lines[number])]
    width = max(len(headers), *(len(row) for row in rows[top:]))
    check_size(len(body), width, place)
    cells = _cells([lines[number] or '""' for number in body], body, separator, width + 1, place)
    numbers = np.array(body[: len(cells)], int) + 1
    table = Table(place, headers, cells.iloc[:, : len(headers)], numbers, separator=separator)
    _check_widths(table, cells)
    return without_padding(table, wanted, stepped=data.step is not None)


def _layout(
    lines: list[str], data: DataSpec, wanted: Collection[Column], place: str
) -> tuple[str, int, list[list[str]]]:
    """The separator, the header's index and the first rows: those that show the most wanted names."""
    options = []
    for separator in [data.separator] if data.separator else _SEPARATORS:
        rows = [_split(line, separator, place) for line in lines]
        top, score = find_header(rows, wanted) if data.header else (0, 0)
        width, share = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0]
        regular = width > 1 and share > 0.4 * len(rows)
        options.append(((score, regular, len(rows[top]) == width), (separator, top, rows)))
    return max(options, key=lambda option: option[0])[1]


def _split(line: str, separator: str, place: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    check_size(1, len(cells), place)
    return cells


def _headers(row: list[str], separator: str, wanted: Collection[Column]) -> tuple[str, ...]:
    if separator == " " and row[:1] in (["#"], ["%"]):
        row = row[1:]
    elif row and folded(row[0]) not in {folded(str(column)) for column in wanted}:
        row = uncommented(row)
    return tuple(tidy(cell) for cell in row)


def _cells(lines: list[str], numbers: list[int], separator: str, width: int, place: str) -> pd.DataFrame:
    # The parser takes the width of its first line for the table's, so that line is ours.
    text = "\n".join([separator.join("x" * width), *lines])
    try:
        cells = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if separator == " " else separator,
            dtype=object,
            na_filter=False,
            header=None,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError as error:
        found = re.search(r"(line|row) (\d+)", str(error))
        if found:
            place += f", line {numbers[min(int(found[2]) - 1 - (found[1] == 'line'), len(numbers) - 1)] + 1}"
        cause = "a quote is never closed" if "EOF" in str(error) else "there are more cells than headers"
        raise LayoutError(f"{place}: {cause}. Mend that line.") from None
    return cells.iloc[1:].reset_index(drop=True)


def _check_widths(table: Table, cells: pd.DataFrame) -> None:
    """A row whose cells may have slipped into other columns is refused."""
    width = len(table.headers)
    beyond = cells.iloc[:, width:].to_numpy()
    for row, column in np.argwhere(beyond != ""):
        if beyond[row, column].strip():
            raise LayoutError(
                f"{table.at(row)}: {quoted(beyond[row, column])} stands beyond the last of {width} columns.\n"
                "Give every column a header, and put quotes round a cell that holds the separator. "
                "If the header was not found, set `skip` or `separator`."
            )
    if table.separator == " " and width > 1:
        for row in np.flatnonzero(cells[width - 1] == "")[:1]:
            raise LayoutError(
                f"{table.at(row)}: there are fewer than {width} cells, and white space does not show which "
                "is missing.\nWrite NA in its place, and put quotes round a header that has a space."
            )
