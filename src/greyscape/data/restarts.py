"""Time that goes back from one row to the next: several runs in a table, a clock that wraps, or disorder."""

import json
from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Int

from greyscape.data.dates import MICROSECONDS
from greyscape.data.matching import needs_time
from greyscape.data.rows import Rows
from greyscape.data.table import Column, Table
from greyscape.study.errors import StudyError, quoted
from greyscape.study.study import Study


class WrapError(StudyError):
    """The times were read, and start over. Reading them in another way would only hide that."""


def check_order(rows: Rows, study: Study, names: Int[np.ndarray, " rows"] | None = None) -> None:
    """Note the rows that sorting by time will move. Refuse them if their times could have wrapped instead.

    In a long table, the rows of each of its `names` have an order of their own.
    """
    if not needs_time(study):
        return
    run = rows.series if names is None else rows.series * (names.max() + 1) + names
    order = np.flatnonzero(~np.isnan(rows.time))
    order = order[np.argsort(run[order], kind="stable")]
    steps = np.diff(rows.time[order]) * (np.diff(run[order]) == 0)
    back = steps < 0
    # A run's single step back shows no direction: it may be a wrap just as well.
    newest_first = pd.Series(run[order[1:][back]]).duplicated().any() and not (steps > 0).any()
    if rows.wrap and not newest_first:
        reach = rows.wrap.reach / MICROSECONDS[str(study.spec.data.time_unit)]
        for row in np.sort(order[1:][back & (-steps < reach)])[:1]:
            raise WrapError(
                f"{rows.at(row)}: the time goes back here, as it would after {rows.wrap.moment}.\n"
                f"Give each time {rows.wrap.lacking}. If the rows are only out of order, sort them by time, "
                "and if they are separate runs, name their column as `series`."
            )
    if back.any() and study.statements.states:
        rows.notes.append(
            f"{rows.at(*order[1:][back])}: the time goes back, so the rows were sorted by time."
            + " If a clock or a count of days starts over there, write the time in full." * (not newest_first)
        )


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
            used = [data.time, *(columns[key] for key in measured), data.long.value if data.long else None]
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
