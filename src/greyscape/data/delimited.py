"""Text files whose cells are set apart by commas, semicolons, tabs, bars or white space."""

import csv
import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd
from jaxtyping import Int

from greyscape.data.header import SEARCHED, find_header, is_value, uncommented, without_padding
from greyscape.data.table import Column, LayoutError, Table, check_size, folded, spans, tidy
from greyscape.study import limits
from greyscape.study.errors import StudyError, counted, listed, quoted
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
    remarks = {number for number in body if lines[number][:1] == "#" and _REMARK.fullmatch(lines[number])}
    body = [number for number in body if number not in remarks]
    check_size(len(body), len(headers), place)
    texts, numbers = [lines[number] for number in body], np.array(body, int) + 1
    cells, firsts, widths = _cells(texts, numbers, separator, len(headers), place)
    table = Table(place, headers, cells, numbers[firsts], separator=separator, top=filled[top] + 1)
    table = table.noting([n + 1 for n in filled[:top]], "skipped, above the table.")
    table = table.noting([n + 1 for n in remarks], "skipped, as a line that begins with # is a comment.")
    bounds = np.r_[firsts, len(texts)]
    for row in np.flatnonzero(np.diff(bounds) > 1):
        span = slice(bounds[row], bounds[row + 1])
        _check_quotes(table, texts[span], numbers[span], wanted)
    table = table.noting(
        np.delete(numbers, firsts), "read as part of a quoted cell that begins on an earlier line."
    )
    if data.step and body:
        blank = sorted(set(range(body[0], body[-1])) - {*body, *remarks})
        table = table.noting(
            [n + 1 for n in blank], "a line with no cells is no step in time. For a gap, write NA."
        )
    kept = without_padding(table, wanted, data)
    return _with_even_rows(kept, widths[np.isin(table.lines, kept.lines)], wanted)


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


def _cells(
    texts: list[str], numbers: Int[np.ndarray, " lines"], separator: str, width: int, place: str
) -> tuple[pd.DataFrame, Int[np.ndarray, " rows"], Int[np.ndarray, " rows"]]:
    """The rows, the index among `texts` at which each begins, and how many cells each was written with."""
    if separator == " ":
        texts = [text.replace("\t", " ").strip(" ") for text in texts]
    # An empty line closes the text. It comes back as a row of its own unless a quote is still open.
    reader = csv.reader((f"{text}\n" for text in (*texts, "")), delimiter=separator, skipinitialspace=True)
    cells: list[str] = []
    firsts, widths = [0], []
    try:
        for row in reader:
            widths.append(len(row))
            if len(row) != width:
                for cell in filter(str.strip, row[width:]):
                    raise LayoutError(
                        f"{place}, line {numbers[firsts[-1]]}: {quoted(cell)} stands beyond the last of "
                        f"{width} columns.\nGive every column a header, and put quotes round a cell that "
                        "holds the separator. If the header was not found, set `skip` or `separator`."
                    )
                row = row[:width] + [""] * (width - len(row))
            cells += row
            firsts.append(reader.line_num)
        firsts.pop()
    except csv.Error:  # A cell outgrew the reader's limit, as one does that swallows the rest of a file.
        pass
    if firsts[-1] < len(texts):
        raise LayoutError(
            f"{place}, line {numbers[firsts[-1]]}: a quote is never closed, or a cell is far too long.\n"
            "Mend that line."
        )
    grid = np.array(cells, object).reshape(len(widths), width)[:-1]
    return pd.DataFrame(grid, dtype=object), np.array(firsts[:-1], int), np.array(widths[:-1], int)


def _check_quotes(table: Table, texts: list[str], numbers: np.ndarray, wanted: Collection[Column]) -> None:
    """A quoted cell may run over several lines, unless those would be rows without the quotes."""
    used = table.used(wanted)
    rows = [_split(text.replace('"', "_"), str(table.separator), table.place) for text in texts]
    if sum(len(row) > max(used, default=0) and any(is_value(row[i]) for i in used) for row in rows) > 1:
        raise StudyError(
            f"{spans(table.counting, numbers)}: a quote makes one row of these lines, though they look like "
            'several.\nRemove the stray ", such as a ditto or an inch mark, or write the cell on one line.'
        )


def _with_even_rows(table: Table, widths: Int[np.ndarray, " rows"], wanted: Collection[Column]) -> Table:
    """Refuse a row with more or fewer cells than the others, since its cells may have slipped sideways."""
    named = max((i + 1 for i, header in enumerate(table.headers) if header), default=len(table.headers))
    if (widths == named).all():
        return table
    filled = (table.cells != "").any(axis=1).to_numpy()
    if table.separator == " ":
        for row in np.flatnonzero(filled & (widths < named))[:1]:
            raise LayoutError(
                f"{table.at(row)}: there are fewer than {named} cells, and white space does not show which "
                "is missing.\nWrite NA in its place, and put quotes round a header that has a space."
            )
    rows = np.flatnonzero(filled & ~_lacks_only_remarks(table, widths, named, wanted))
    shares = Counter(widths[rows].tolist())
    # Rows that end before their remarks show that the file writes no cell beyond its headers.
    usual = (
        named
        if named in shares or len(rows) < filled.sum()
        else max(shares, key=shares.__getitem__, default=named)
    )
    for row in rows[widths[rows] != usual][:1]:
        raise StudyError(
            f"{table.at(row)}: this row has {counted(widths[row], 'cell')} where {usual} are expected, so "
            "they may have slipped into other columns.\nGive every row the same number, with an empty cell "
            "for a missing value, and put quotes round a cell that holds the separator."
        )
    if usual < named:
        return table.noting(
            table.lines[rows], f"there is no cell for the last columns: {listed(table.headers[usual:named])}."
        )
    if usual > len(table.headers):
        return table.noting(
            table.lines[rows], "there are more cells than headers. Those at the end are empty."
        )
    return table


def _lacks_only_remarks(
    table: Table, widths: np.ndarray, named: int, wanted: Collection[Column]
) -> np.ndarray:
    """The short rows that cannot have slipped: each ends in a value, and no value is in a column after it."""
    harmless, used = np.zeros(len(widths), bool), table.used(wanted)
    for index in range(named - 1, 0, -1):
        if index in used or any(map(is_value, table.cells[index].unique())):
            break
        ends = widths == index
        harmless[ends] = [is_value(cell) for cell in table.cells[index - 1][ends]]
    return harmless
