"""Several runs in one table, which would otherwise pass for replicates of one."""

from __future__ import annotations

import json
from collections.abc import Mapping

import numpy as np
import pandas as pd

from greyscape.data.rows import Rows
from greyscape.data.table import Column, Table
from greyscape.study.errors import StudyError, quoted
from greyscape.study.study import Study


def check_restarts(tables: list[Table], rows: Rows, study: Study, columns: Mapping[str, Column]) -> None:
    """Refuse a measured name whose time starts over just where another column changes."""
    data, first = study.spec.data, 0
    measured = [name for name in columns if name in study.statements.formulas]
    for table in tables:
        span = slice(first, first := first + len(table.cells))
        series, time = rows.series[span], rows.time[span]
        for name in measured:
            order = np.flatnonzero(~np.isnan(rows.values[name][span] + time))
            order = order[np.argsort(series[order], kind="stable")]
            inside = np.diff(series[order]) == 0
            steps = np.sign(np.diff(time[order])) * inside
            restarts = steps == (-1 if steps.sum() >= 0 else 1)
            if not restarts.any():
                continue
            used = [data.time, *(columns[key] for key in measured), data.long and data.long.value]
            skipped = {table.find(column) for column in used if column}
            for index in (index for index in range(len(table.headers)) if index not in skipped):
                codes = pd.factorize(table.cells[index])[0][order]
                changes = (np.diff(codes) != 0) & inside
                blocks = 2 * changes.sum() < inside.sum() and changes.sum() <= 2 * restarts.sum()
                if blocks and changes[restarts].all():
                    title = table.title(index)
                    names = [*data.series, title if title == table.headers[index] else index + 1]
                    value = json.dumps(names if data.series else names[0], ensure_ascii=False)
                    raise StudyError(
                        f"{table.at(order[restarts.argmax() + 1])}: the time of `{name}` starts over where "
                        f"{quoted(title)} changes.\nIf these are separate runs, put series = {value} in "
                        "[data]. If they are replicates of one run, sort the rows by time."
                    )
