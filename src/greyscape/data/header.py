"""Where a table begins. The study names its columns, so the header is the row in which those names appear."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from greyscape.data.footers import without_footer
from greyscape.data.numbers import MISSING
from greyscape.data.table import Column, LayoutError, Table, folded, tidy
from greyscape.study.errors import listed
from greyscape.study.schema import DataSpec

SEARCHED = 300
"""How many rows from the top may hold the header."""

_VALUE = re.compile(r"[-+−<>≤≥]? ?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?|.*\d[-/.:]\d.*|.*\b\d{4}\b.*")
_NUMBER = re.compile(r"[-+−]?[\d.,:/ T-]*\d([eE][-+]?\d+)?")
_SAMPLED = 20
"""How many of a table's first rows show what kind of cell a column holds."""


def is_value(cell: object) -> bool:
    """Whether a cell is a number or a date in digits, rather than words."""
    return bool(_NUMBER.fullmatch(tidy(cell)))


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[Column]) -> tuple[int, int]:
    """The header's index among `rows`, and how many of the `wanted` names it has."""
    names = {folded(column) for column in wanted if isinstance(column, str)}
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(widths[len(rows) // 2 :]).most_common(1)[0][0]
    scores = [len(names & {folded(cell) for cell in (*row, *uncommented(row[:1]))}) for row in rows]

    def rank(index: int) -> tuple[int, bool, bool, int]:
        remark = "".join(rows[index][:1]).startswith("#")
        return scores[index], widths[index] >= min(usual, max(usual - 1, 2)), not remark, -index

    best = max(range(len(rows)), key=rank)
    return best, scores[best]


def uncommented(row: Sequence[str]) -> list[str]:
    """A header without the mark that NumPy and others put before it."""
    return [cell.lstrip("#% ") for cell in row[:1]] + list(row[1:])


def without_padding(table: Table, wanted: Collection[Column], data: DataSpec) -> Table:
    """A file's table without empty rows, a row of units and a footer. Empty steps in time stay."""
    _check_header(table, wanted)
    keep = ~table.empty()
    if data.step and keep.any():
        first = int(keep.argmax())
        table = table.noting(table.lines[:first], "empty, and skipped: the steps in time count from below.")
        keep = np.maximum.accumulate(keep) & np.maximum.accumulate(keep[::-1])[::-1]
    table = _without_units(table.only(keep), wanted)
    return without_footer(table, wanted, data)


def _check_header(table: Table, wanted: Collection[Column]) -> None:
    """Columns given by number do not show where the header is, so a row of data could pass for it."""
    used = [i for i in table.used(wanted) if any(map(is_value, table.cells[i].iloc[:_SAMPLED]))]
    texts = [table.headers[i] for i in used if table.headers[i] not in MISSING]
    named = table.used([column for column in wanted if isinstance(column, str) and column not in MISSING])
    if texts and all(map(_VALUE.fullmatch, texts)) and any(map(is_value, texts)) and not named:
        raise LayoutError(
            f"{table.counting} {table.top}: this was taken for the header, but it holds numbers: "
            f"{listed(texts)}.\nIf it is a row of data, add header = false to [data]. If not, add "
            f"skip = {table.top} as well."
        )


def _without_units(table: Table, wanted: Collection[Column]) -> Table:
    if len(table.cells) < 2:
        return table
    used = table.used(wanted)
    texts = [text for i in used if (text := tidy(table.cells.iat[0, i])) not in MISSING]
    below = [tidy(cell) for i in used for cell in table.cells[i].iloc[1:_SAMPLED]]
    if not texts or any(map(_VALUE.fullmatch, texts)) or set(texts) & set(below):
        return table
    table = table.noting(table.lines[:1], f"skipped as a row of units: {listed(texts)}.")
    return table.only(np.arange(len(table.cells)) > 0)
