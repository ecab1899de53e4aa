"""From tables to `Rows`."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from greyscape.data import matching, records
from greyscape.data.covariates import covariates
from greyscape.data.dates import times
from greyscape.data.marks import Marked, marked
from greyscape.data.numbers import MISSING, labels
from greyscape.data.restarts import check_order, check_restarts
from greyscape.data.rows import Rows, holds, labelled
from greyscape.data.table import Column, Table, absent, find
from greyscape.study.errors import StudyError, guess, listed, quoted
from greyscape.study.noise import scatter, sd_columns
from greyscape.study.study import Study
from greyscape.study.system import Scatter


class Tables:
    """The tables of a study, read as one. In a long table, the names act as further columns."""

    def __init__(self, tables: list[Table], study: Study, by_file: bool) -> None:
        tables = list(map(records.without_comments, tables)) if study.spec.data.layout else tables
        self.tables, self.study, self.data, self.by_file = tables, study, study.spec.data, by_file
        self.place = tables[0].place if len(tables) == 1 else f"{study.origin}, data"
        self.starts = np.cumsum([0, *(len(table.cells) for table in tables)])
        long = self.data.long
        self.names = labelled([labels(t, t.need(long.name, "long")) for t in tables]) if long else None

    @cached_property
    def headers(self) -> list[str]:
        """All that a name could link to. Tables may differ in the letter case of a header."""
        found = list(self.tables[0].headers)
        for table in self.tables[1:]:
            taken = {table.find(h) for h in found if table.headers.count(h) < 2}
            found += [h for i, h in enumerate(table.headers) if i not in taken and h not in found]
        return found + list(self.names[0] if self.names else ())

    def title(self, column: Column) -> str | None:
        """What to call a column, if any table has it."""
        if (name := self._long_name(column)) is not None and self.names:
            return self.names[0][name]
        return next((t.title(index) for t in self.tables if (index := t.find(column)) is not None), None)

    def _long_name(self, column: Column) -> int | None:
        return find(self.names[0], column, self.place) if self.names and isinstance(column, str) else None

    def numbers(self, column: Column, key: str, optional: bool = False) -> Float[np.ndarray, " rows"]:
        """A column of every table. If it is `optional`, some tables may lack it."""
        return self._marked(column, key, optional).values

    def _marked(self, column: Column, key: str, optional: bool, noise: Scatter | None = None) -> Marked:
        name, parts = self._long_name(column), []
        for table, begin in zip(self.tables, self.starts, strict=False):
            parts.append(part := np.array([[np.nan], [0]]).repeat(len(table.cells), axis=1))
            if name is not None and self.names and self.data.long:
                own = self.names[1][begin : begin + len(table.cells)] == name
                rows = dataclasses.replace(table, cells=table.cells[own], lines=table.lines[own])
                part[:, own] = marked(rows, table.need(self.data.long.value, "long"), self.data, noise)
            elif not optional or table.find(column) is not None:
                part[:] = marked(table, table.need(column, key), self.data, noise)
        return Marked(*np.concatenate(parts, axis=1))

    def rows(self, columns: Mapping[str, Column], training: bool) -> Rows:
        study, data = self.study, self.data
        names, series = labelled([self._series(table) for table in self.tables])
        noise = {name: scatter(study, name, columns) for name in study.statements.formulas}
        read = {
            name: self._marked(column, name, name in noise, noise.get(name))
            for name, column in columns.items()
        }
        values = {name: own.values for name, own in read.items()}
        places = tuple(table.counting for table in self.tables)
        owner = np.repeat(np.arange(len(places)), np.diff(self.starts))
        lines = np.column_stack([owner, np.concatenate([table.lines for table in self.tables])])
        rows = Rows(self.place, places, lines, names, series, np.zeros(len(series)), values)
        rows.sides = {name: own.sides for name, own in read.items() if own.sides.any()}
        rows.notes += [note for table in self.tables for note in table.notes]
        timed = [] if data.time is None else self.tables
        rows.set_time([times(table, table.need(data.time or 1, "time"), data) for table in timed], data)
        for state, column in data.jumps.items():
            if self.title(column) is None:
                raise absent(self.headers, column, self.place, "jumps")
            rows.jumps[state] = self.numbers(column, "jumps", optional=True)
        for name, column in sd_columns(study, columns).items():
            if name in values and not np.isnan(values[name]).all():
                rows.sd[name] = self.numbers(column, f"noise.{name}", optional=not training)
        for per in {parameter.group for parameter in study.spec.parameters.values()}:
            if per is not None and per not in ("series", "window"):
                rows.groups[str(per)] = labelled([self._group(table, per, training) for table in self.tables])
        for name, column in columns.items():
            if self.names and (index := self._long_name(column)) is not None:
                rows.owned[name] = self.names[1] == index
            elif name in study.statements.formulas:
                lacking = [table.place for table in self.tables if table.find(column) is None]
                rows.notes += [f"There is no column for `{name}` in {listed(lacking, 5)}."] * bool(lacking)
        if data.layout:
            rows = records.with_records(rows, records.Records.of(self._of_the_records), study)
        if study.statements.states:
            check_restarts(self.tables, rows, study, columns)
        check_order(rows, study, self.names[1] if self.names else None)
        if test := matching.condition(study):
            place = f"{study.origin}, data.where"
            for name in sorted(test.names()):
                self._check_operand(name, rows)
            kept = holds(test, lambda name: self._operand(name, rows), self._text, place)
            rows.kept = np.broadcast_to(kept, series.shape)
        if not data.layout:
            records.check_plain(self.tables, rows, study, columns)
        if rows.labels[1:] or not training:
            rows.covariates = covariates(self.tables, rows, study, columns)
        return rows

    def _of_the_records(self, column: str) -> Float[np.ndarray, " rows"]:
        """CMT may have the compartments' names in place of their numbers."""
        if column == "CMT" and self.title(column):
            texts = pd.Series(np.concatenate([labels(t, t.need(column, "layout")) for t in self.tables]))
            numbers = {key: k for k, key in enumerate(self.data.compartments, 1)} | self.data.observed
            if texts.isin(numbers).any():
                others = np.where(texts.isin(MISSING), 0, pd.to_numeric(texts, errors="coerce").fillna(-1))
                return np.where(texts.isin(numbers), texts.map(numbers), others)
        return self.numbers(column, "layout", optional=column != "AMT")

    def _series(self, table: Table) -> np.ndarray:
        sheets = len(self.data.sheet) > 1 or "*" in self.data.sheet
        source = [part for part in (table.file * self.by_file, table.sheet * sheets) if part]
        indices = [table.need(column, "series") for column in self.data.series]
        indices = indices or ([] if table.series is None else [table.series])
        if not indices:
            return np.full(len(table.cells), "/".join(source) or "1", object)
        found = "".join(f"{part}/" for part in source) + self._filled(table, indices[0])
        for index in indices[1:]:
            found = found + "/" + self._filled(table, index)
        return found

    def _filled(self, table: Table, index: int) -> np.ndarray:
        texts = labels(table, index)
        for row in np.flatnonzero(texts == "")[:1]:
            raise StudyError(
                f"{table.at(row)}: {quoted(table.title(index))} is empty, so the row belongs nowhere.\n"
                "Fill it in on every row, or remove the row."
            )
        return texts

    def _group(self, table: Table, per: Column, training: bool) -> np.ndarray:
        if per == "sheet" and (table.sheet or (not training and table.find(per) is None)):
            return np.full(len(table.cells), table.sheet or table.file or "1", object)
        if per == "file" and (self.by_file or table.find(per) is None):
            return np.full(len(table.cells), table.file or "1", object)
        return self._filled(table, table.need(per, "per"))

    def _text(self, name: str) -> np.ndarray:
        column = self.data.columns.get(name, name)
        return np.concatenate([labels(table, table.need(column, "where")) for table in self.tables])

    def _settled(self, rows: Rows) -> dict[str, Any]:
        """What `where` may use besides the columns."""
        known = {name: p.value for name, p in self.study.spec.parameters.items() if p.value is not None}
        return known | ({"t": rows.time} if self.data.time is not None or self.data.step else {})

    def _check_operand(self, name: str, rows: Rows) -> None:
        if name not in {*rows.values, *self._settled(rows)} and self.title(name) is None:
            raise StudyError(
                f"{self.study.origin}, data.where: {quoted(name)} is not a column."
                f"{guess(name, [*self.headers, *rows.values])}\nText needs quotes, as in group == 'A'. "
                f"The data's columns are {listed(self.headers)}."
            )

    def _operand(self, name: str, rows: Rows) -> np.ndarray | float:
        """The values of a name in `where`. In a long table, a row sees the other names at its time."""
        settled = self._settled(rows)
        if name in settled and (name == "t" or name not in self.headers):
            return settled[name]
        values = rows.values[name] if name in rows.values else self.numbers(name, "where")
        if name in rows.owned or self._long_name(name) is not None:
            beside = pd.Series(values).groupby([rows.series, rows.time]).transform("mean")
            return np.where(np.isnan(values), beside, values)
        return values
