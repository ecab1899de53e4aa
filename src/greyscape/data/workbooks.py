"""Excel and OpenDocument workbooks."""

import dataclasses
import datetime
import io
import re
import zipfile
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from greyscape.data.failures import reading
from greyscape.data.header import SEARCHED, find_header, without_padding
from greyscape.data.table import Column, LayoutError, Table, check_size, find, tidy
from greyscape.study import limits
from greyscape.study.errors import StudyError, guess, listed, quoted
from greyscape.study.schema import DataSpec

_DURATION = re.compile(r"PT(\d{1,9})H(\d\d?)M(\d\d?(?:\.\d+)?)S")
"""How OpenDocument keeps a time of 24 hours or more."""


def read_workbook(raw: bytes, place: str, data: DataSpec, wanted: Collection[Column]) -> list[Table]:
    """The sheets that `data.sheet` names; by default, the one sheet that has the study's columns."""
    import python_calamine

    with reading(place, "workbook"):
        if raw.startswith(b"PK"):
            _check_extent(zipfile.ZipFile(io.BytesIO(raw)), place)
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(raw))
        named = bool(data.sheet) and "*" not in data.sheet
        sheets = {}
        for name in (
            [_named(book.sheet_names, name, place) for name in data.sheet] if named else book.sheet_names
        ):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            if sheet.end:
                check_size(sheet.end[0], sheet.end[1] + 1, f"{place}, sheet {name}")
                rows = [
                    [cell.value if isinstance(cell, python_calamine.CellError) else cell for cell in row]
                    for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
                ]
                if any(cell != "" for row in rows[data.skip :] for cell in row):
                    sheets[name] = _sheet(rows, f"{place}, sheet {name}", name, data, wanted)
    if not sheets:
        raise StudyError(
            f"{place}: the sheets are empty. They need a header, and a row for each measurement."
        )
    best = max(score for _, score in sheets.values())
    least = 0 if named or not best else min(best, 2) if data.sheet else best
    tables = [table for table, score in sheets.values() if score >= least]
    numbered = any(isinstance(column, int) for column in wanted)
    if not data.sheet and len(tables) > 1 and (best or numbered or not data.header):
        raise StudyError(
            f"{place}: several sheets could hold the data: {listed(table.sheet for table in tables)}.\n"
            f'Add sheet = "{tables[0].sheet}" to [data], or sheet = "*" for all of them.'
        )
    tables = [without_padding(table, wanted, data) for table in (tables if data.sheet else tables[:1])]
    if skipped := [name for name in sheets if name not in {table.sheet for table in tables}]:
        note = f"{place}: these sheets lack the study's columns, and were skipped: {listed(skipped)}."
        tables[0] = dataclasses.replace(tables[0], notes=(*tables[0].notes, note))
    return tables


def _check_extent(archive: zipfile.ZipFile, place: str) -> None:
    """A sheet is read as a full rectangle, so one stray cell far away could take all the memory."""
    if sum(item.file_size for item in archive.infolist()) > limits.TABLE_BYTES:
        raise StudyError(f"{place}: it unpacks to over {limits.TABLE_BYTES:,} bytes. Save it as CSV.")
    for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
        rows = columns = 0
        for cell in re.finditer(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*><[^/]', archive.read(name)):
            column = sum((letter - 64) * 26**power for power, letter in enumerate(cell[1][::-1]))
            rows, columns = max(rows, int(cell[2])), max(columns, column)
        check_size(rows, columns, place)


def _named(sheets: list[str], name: str, place: str) -> str:
    index = find([tidy(sheet) for sheet in sheets], name, place)
    if index is None:
        raise LayoutError(
            f"{place}: there is no sheet {quoted(name)}.{guess(name, sheets)}\n"
            f"The sheets are {listed(sheets)}."
        )
    return sheets[index]


def _sheet(
    rows: list[list[Any]], place: str, name: str, data: DataSpec, wanted: Collection[Column]
) -> tuple[Table, int]:
    """A sheet's table, and how many of the wanted names its header has."""
    first, score, headers, titles = data.skip, 0, ("",) * len(rows[0]), []
    if data.header:
        texts = [[tidy(cell) for cell in row] for row in rows[first : first + SEARCHED]]
        top, score = find_header(texts, wanted)
        titles = [first + index + 1 for index in range(top) if any(texts[index])]
        first, headers = first + top + 1, tuple(texts[top])
    body = [[_cell(cell) for cell in row] for row in rows[first:]]
    cells = pd.DataFrame(body, columns=range(len(headers)), dtype=object)
    table = Table(place, headers, cells, np.arange(first, len(rows)) + 1, sheet=name, top=first)
    return table.noting(titles, "skipped, above the table."), score


def _cell(cell: Any) -> Any:
    if isinstance(cell, str) and (found := _DURATION.fullmatch(cell)):
        return datetime.timedelta(hours=int(found[1]), minutes=int(found[2]), seconds=float(found[3]))
    return pd.Timestamp(cell) if isinstance(cell, datetime.date) else cell
