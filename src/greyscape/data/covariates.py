"""The columns that a study does not use, and that could say why its series differ."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from greyscape.data import matching, records
from greyscape.data.marks import without_codes
from greyscape.data.numbers import numbers_among_text
from greyscape.data.rows import Rows
from greyscape.data.table import Column, Table, folded
from greyscape.study.formulas import NAME, RESERVED
from greyscape.study.study import Study

MOST_COVARIATES, FIRST_LOOK = 100, 1000
"""Columns that are looked at, and rows in a first look."""


def covariates(
    tables: list[Table], rows: Rows, study: Study, columns: Mapping[str, Column]
) -> dict[str, Float[np.ndarray, " series"]]:
    """By header, if a formula could use that as a name. Each has one number in each series."""
    spec, first = study.spec, np.unique(rows.series, return_index=True)[1]
    taken = {folded(key) for key in (*RESERVED, *spec.parameters, *study.statements.formulas, *columns, "t")}
    used = [*columns.values(), *matching.layout_columns(study), *records.COLUMNS * bool(spec.data.layout)]
    skipped, found = set(tables[0].used(used)), {}
    headers = [own for k, own in enumerate(tables[0].headers) if k not in skipped]
    first_of_row = first[rows.series]
    for header in headers[:MOST_COVARIATES]:
        once = all(table.headers.count(header) == 1 for table in tables)
        if not once or not re.fullmatch(NAME, header) or folded(header) in taken:
            continue
        cells = pd.concat([table.cells[table.headers.index(header)] for table in tables])
        # A look at a few rows spares reading most columns whole.
        if all(_constant(cells, first_of_row, part) for part in (slice(FIRST_LOOK), slice(None))):
            parts = [numbers_among_text(own, own.headers.index(header), spec.data.decimal) for own in tables]
            if np.isfinite(values := without_codes(np.concatenate(parts)[first], spec.data)).all():
                found[header] = values
    return found


def _constant(cells: pd.Series, first: Int[np.ndarray, " rows"], part: slice) -> bool:
    """Whether each of these rows has what the `first` row of its series has."""
    texts = cells.iloc[part].astype(str).to_numpy(object)
    return np.array_equal(texts, texts[first[part]])
