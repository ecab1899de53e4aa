"""Where a table begins. The study names its columns, so the header is the row in which those names appear."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from greyscape.data.numbers import MISSING
from greyscape.data.table import Column, Table, folded, tidy
from greyscape.study.errors import listed

SEARCHED = 300
"""How many rows from the top may hold the header."""

_VALUE = re.compile(r"[-+−<>≤≥]? ?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?|.*\d[-/.:]\d.*|.*\b\d{4}\b.*")
_SUMMARY = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average|median|sd|stdev):?", re.IGNORECASE)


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


def without_padding(table: Table, wanted: Collection[Column], stepped: bool) -> Table:
    """`table` without empty rows, a row of units and closing totals. Empty steps in time stay."""
    empty = np.ones(len(table.cells), bool)
    for index in table.cells:
        cells = table.cells[index][empty]
        empty[empty] = (cells.isna() | cells.isin(["", " "])).to_numpy()
    keep = ~empty
    if stepped:
        keep = np.maximum.accumulate(keep) & np.maximum.accumulate(keep[::-1])[::-1]
    notes = table.notes
    if keep.sum() > 1:
        first = int(keep.argmax())
        names = {folded(column) if isinstance(column, str) else column for column in wanted}
        used = [i for i, header in enumerate(table.headers) if folded(header) in names or i + 1 in names]
        texts = [text for i in used if (text := tidy(table.cells.iat[first, i])) not in MISSING]
        below = [tidy(cell) for i in used for cell in table.cells[i].iloc[first + 1 : first + 20]]
        if texts and not any(map(_VALUE.fullmatch, texts)) and not set(texts) & set(below):
            keep[first] = False
            notes += (f"{table.at(first)} was skipped as a row of units: {listed(texts)}.",)
    for last in np.flatnonzero(keep)[:-4:-1] if wanted else ():
        index, label = next(((i, t) for i, t in enumerate(map(tidy, table.cells.iloc[last])) if t), (0, ""))
        if not _SUMMARY.fullmatch(label) or (table.cells[index] == table.cells.iat[last, index]).sum() > 1:
            break
        keep[last] = False
        notes += (f"{table.at(last)} was skipped as a summary of the others: {label}.",)
    cells = table.cells if keep.all() else table.cells[keep].reset_index(drop=True)
    return dataclasses.replace(table, cells=cells, lines=table.lines[keep], notes=notes)
