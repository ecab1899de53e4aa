"""Finding a fitted study's columns in other data."""

from dataclasses import dataclass
from typing import Any

from greyscape.data.fields import Fields
from greyscape.data.matching import needs_time
from greyscape.data.table import Column, LayoutError, absent, folded
from greyscape.data.tabular import Tables
from greyscape.study.errors import StudyError, listed, quoted
from greyscape.study.initial import extra_names
from greyscape.study.study import Study
from greyscape.study.system import System


@dataclass(frozen=True)
class Relinker:
    study: Study
    """The fitted study with the new source, and the user's edits."""
    fitted: Study
    system: System
    edits: dict[str, Any]

    def adapted(self, source: Tables | Fields) -> tuple[Study, list[str]]:
        """The study without the keys that `source` has no use for, and what the user should know of that."""
        data = self.study.spec.data
        for key in ("linear", "smooth"):
            if set(getattr(data, key)) != set(getattr(self.fitted.spec.data, key)):
                raise StudyError(f"`data.{key}` is part of the fit. To change it, run the study again.")
        series = [c for c in data.series if self._edited("series") or self._find(source, "series", c)]
        jumps = {state: c for state, c in data.jumps.items() if self._find(source, f"jumps.{state}", c)}
        keys: dict[str, Any] = {"series": series, "jumps": jumps}
        if isinstance(source, Fields):
            keys["time"] = source.files[0].time or None
        elif data.time is not None:
            keys["time"] = self._find(source, "time", data.time, "t")
            if keys["time"] is None and needs_time(self.study):
                raise absent(source.headers, data.time, source.place, "time")
        if not (data.long and self._find(source, "long", data.long.name)):
            keys["long"] = None
        notes = [
            f"There is no column of jumps for `{s}`, so it has none." for s in data.jumps if s not in jumps
        ]
        notes += [
            f"There is no column {quoted(column)}, so it tells no series apart."
            for column in data.series
            if column not in series
        ]
        return self.study.replace(keys), notes

    def columns(self, source: Tables | Fields) -> dict[str, Column]:
        """Each name's column: the one that it had in the fit, or else one of its own name."""
        data, links = self.study.spec.data, dict(self.system.links)
        needed = {*self.system.equations.inputs, *extra_names(self.system)}
        columns = {}
        for name, header in links.items():
            given = data.columns.get(name, header)
            if self._edited(f"columns.{name}") or not isinstance(given, int):
                options = [given, name]
            elif header == f"column {given}":
                options = [*[name] * (source.headers.count(name) == 1), given]
            else:
                options = [header, name]
            column = None if name in data.hidden else self._find(source, f"columns.{name}", *options)
            rivals = [other for other in links if other != name and folded(other) == folded(str(column))]
            if column is not None and not (rivals and source.title(column) != column):
                columns[name] = column
            elif name in needed:
                raise absent(source.headers, options[0], source.place, name)
        if not columns and (data.time is None or not needs_time(self.study)):
            raise LayoutError(
                f"{source.place}: it has none of the columns {listed(links.values())}. Add them."
            )
        return columns

    def _edited(self, key: str) -> bool:
        table, _, name = key.partition(".")
        return f"data.{key}" in self.edits or (bool(name) and name in self.edits.get(f"data.{table}", ()))

    def _find(self, source: Tables | Fields, key: str, *options: Column) -> Column | None:
        """The first option that the source has. One that the user set for this source must be there."""
        if self._edited(key):
            if source.title(options[0]) is None:
                raise absent(source.headers, options[0], source.place, key)
            return options[0]
        numbers_hold = self.study.spec.data.header == self.fitted.spec.data.header
        usable = [column for column in options if numbers_hold or not isinstance(column, int)]
        return next((column for column in usable if source.title(column) is not None), None)
