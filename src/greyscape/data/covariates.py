"""The columns that a study does not use, and that could say why its series differ."""

import re
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from greyscape.data import matching, records
from greyscape.data.marks import without_codes
from greyscape.data.numbers import numbers_among_text
from greyscape.data.rows import Rows
from greyscape.data.table import Column, Table, folded
from greyscape.study.formulas import NAME, RESERVED
from greyscape.study.study import Study

MOST_COVARIATES = 100


def covariates(
    tables: list[Table], rows: Rows, study: Study, columns: Mapping[str, Column]
) -> dict[str, Float[np.ndarray, " series"]]:
    """By header, if a formula could use that as a name. Each has one number in each series."""
    spec, first = study.spec, np.unique(rows.series, return_index=True)[1]
    taken = {folded(key) for key in (*RESERVED, *spec.parameters, *study.statements.formulas, *columns, "t")}
    used = [*columns.values(), *matching.layout_columns(study), *records.COLUMNS * bool(spec.data.layout)]
    starts, found = np.cumsum([0, *(len(table.cells) for table in tables)]), {}
    headers = [own for k, own in enumerate(tables[0].headers) if k not in tables[0].used(used)]
    for header in headers[:MOST_COVARIATES]:
        if not re.fullmatch(NAME, header) or folded(header) in taken:
            continue
        if any(table.headers.count(header) != 1 for table in tables):
            continue
        cells = np.concatenate(
            [table.cells[table.headers.index(header)].to_numpy(object) for table in tables]
        )
        if not np.array_equal(cells, cells[first][rows.series]):
            continue
        parts = (
            numbers_among_text(
                table.only(np.isin(begin + np.arange(len(table.cells)), first)),
                table.headers.index(header),
                spec.data.decimal,
            )
            for table, begin in zip(tables, starts, strict=False)
        )
        values = without_codes(np.concatenate(list(parts))[np.argsort(np.argsort(first))], spec.data)
        if np.isfinite(values).all():
            found[header] = values
    return found
