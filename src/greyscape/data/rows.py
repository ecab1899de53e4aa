"""The rows of all sources together, in the order read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from greyscape.data.dates import MICROSECONDS, Times, Wrap
from greyscape.data.sources import natural
from greyscape.data.steady import STEADY, placed
from greyscape.data.table import spans
from greyscape.study.errors import StudyError, quoted
from greyscape.study.expressions import Expr, evaluate, functions
from greyscape.study.schema import DataSpec

Labelled = tuple[tuple[str, ...], Int[np.ndarray, " rows"]]
"""Labels, and each row's index among them."""

_NAMED_PLACES = 5
"""How many files or sheets one message names, so that it stays readable."""


@dataclass(eq=False)
class Rows:
    """What tables and fields both become, before `arrange` puts them in order."""

    place: str
    places: tuple[str, ...]
    lines: Int[np.ndarray, "rows 2"]
    """As in `Dataset`."""
    labels: tuple[str, ...]
    series: Int[np.ndarray, " rows"]
    time: Float[np.ndarray, " rows"]
    """The formulas' `t`."""
    values: dict[str, Float[np.ndarray, "rows *grid"]]
    """Of each linked name that the source has; NaN where missing."""
    kept: Bool[np.ndarray, "rows *grid"] | None = None
    """Where `where` holds."""
    jumps: dict[str, Float[np.ndarray, " rows"]] = field(default_factory=dict)
    sd: dict[str, Float[np.ndarray, " rows"]] = field(default_factory=dict)
    sides: dict[str, Float[np.ndarray, " rows"]] = field(default_factory=dict)
    """As `Dataset.censored`, for the names that have cells such as <50."""
    groups: dict[str, Labelled] = field(default_factory=dict)
    epochs: Float[np.ndarray, " series"] | None = None
    """Where time is dates: the microseconds since 1970 at which `t` is 0."""
    zoned: bool = False
    wrap: Wrap | None = None
    """How the times could start over, if they are not written in full."""
    owned: dict[str, Bool[np.ndarray, " rows"]] = field(default_factory=dict)
    """In a long table: the rows of each name."""
    expected: dict[str, Bool[np.ndarray, " rows"]] = field(default_factory=dict)
    """Among dosing records: the rows that should measure each name."""
    records: Any = None
    """Those `Records`."""
    covariates: dict[str, Float[np.ndarray, " series"]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def at(self, *rows: int | np.integer) -> str:
        """The file and line of a row, or of several."""
        place, line = self.lines[np.array(rows, int)].T
        used = np.unique(place)
        named = "; ".join(spans(self.places[index], line[place == index]) for index in used[:_NAMED_PLACES])
        return named + f"; and in {len(used) - _NAMED_PLACES} more" * (len(used) > _NAMED_PLACES)

    def set_time(self, parts: list[Times], data: DataSpec) -> None:
        """Take `time` from the sources' time columns, or from `step`."""
        if data.step:
            self.time = data.step * pd.Series(self.series).groupby(self.series).cumcount().to_numpy(float)
        elif parts:
            if len({(part.dates, part.zoned) for part in parts}) > 1:
                raise StudyError(
                    f"{self.place}: the times are numbers, dates or dates with an offset, but not the same "
                    "in every file or sheet. Write them in one way."
                )
            self.time = np.concatenate([part.values for part in parts])
            if np.isinf(self.time).any():
                self.time, self.values[STEADY] = placed(self.time, self.series, data.start)
            self.wrap = next((part.wrap for part in parts if part.wrap), None)
            self.notes += [note for part in parts for note in part.notes]
            if parts[0].dates:
                self.epochs, self.zoned = np.full(len(self.labels), np.nan), parts[0].zoned
                np.fmin.at(self.epochs, self.series, self.time)
                self.time = (self.time - self.epochs[self.series]) / MICROSECONDS[str(data.time_unit)]


def labelled(parts: list[np.ndarray]) -> Labelled:
    """The texts of several sources: in the sources' order, and in natural order within each."""
    index: dict[str, int] = {}
    codes = []
    for part in parts:
        local, distinct = pd.factorize(part)
        for label in sorted(distinct, key=natural):
            index.setdefault(label, len(index))
        codes.append(np.array([index[label] for label in distinct], int)[local])
    return tuple(index), np.concatenate(codes)


def holds(
    test: Expr, number: Callable[[str], np.ndarray | float], text: Callable[[str], np.ndarray], place: str
) -> Bool[np.ndarray, "..."]:
    """Where the formula of `where` is true. A column compared with quoted text is read as text."""
    table = functions(np)
    values: dict[str, np.ndarray | float] = {}

    def prepared(node: Expr) -> Expr:
        kinds = {arg.op: arg.value for arg in node.args}
        if node.op in ("==", "!=") and kinds.keys() == {"name", "text"}:
            key = f"{kinds['name']} {node.op} {kinds['text']}"
            values[key] = 1.0 * ((text(kinds["name"]) == kinds["text"]) == (node.op == "=="))
            return Expr("name", value=key)
        if node.op == "text":
            raise StudyError(
                f"{place}: the text {quoted(node.value)} can only be compared with a column by == or !=.\n"
                "To choose by date, compare `t` with a number."
            )
        if node.op == "name" and node.value not in values:
            values[node.value] = number(node.value)
        return Expr(node.op, tuple([prepared(arg) for arg in node.args]), node.value)

    with np.errstate(all="ignore"):
        return np.nan_to_num(evaluate(prepared(test), values, table)) != 0
