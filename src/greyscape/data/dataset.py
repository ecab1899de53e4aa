"""The data of a study, as plain arrays."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float, Int

ADDED, LEAD_IN = -1, -2
"""The `source` of a row that was not read; and that of a dose on the way to a steady state."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows sorted by series, then time. Replicates are rows at the same time.

    With states, the first row of each series is where `[initial]` applies, and a row may hold only an
    input or a dose. In a regression the rows are independent, and keep the file's order within a series.
    """

    labels: tuple[str, ...]
    offsets: Int[np.ndarray, " series+1"]
    """Series `s` is the rows `offsets[s]:offsets[s + 1]`."""
    time: Float[np.ndarray, " rows"]
    """Since the series' first row; zero in a regression with no time column."""
    origin: Float[np.ndarray, " series"]
    """The formulas' `t` is `origin + time`."""
    measured: Float[np.ndarray, "rows measured *grid"]
    """NaN where nothing was measured, or `where` removed it."""
    sd: Float[np.ndarray, "rows measured"]
    """The known noise level; 1 for a name that has none."""
    inputs: Float[np.ndarray, "rows inputs *grid"]
    """Finite, with gaps bridged. Of rows at the same time, the last holds what follows."""
    jumps: Float[np.ndarray, "rows states"]
    """Added to the states after the row's measurement. Of rows at the same time, only the last has any."""
    source: Int[np.ndarray, " rows"]
    """The row's place among all rows read, from 0; below 0 for one that `start` or a dose added."""
    extras: dict[str, Float[np.ndarray, "rows *grid"]] = field(default_factory=dict)
    """The columns that `[initial]` formulas use."""
    groups: dict[str, tuple[tuple[str, ...], Int[np.ndarray, " rows"]]] = field(default_factory=dict)
    """For each `per` in use: the groups' labels, and each row's group."""
    stamps: tuple[str, ...] = ()
    """Where time is dates: each series' first row in ISO 8601."""
    sha256: str = ""
    notes: tuple[str, ...] = ()
    """What reading did, such as how many missing cells it skipped."""
    places: tuple[str, ...] = ()
    """What a row's number counts in, such as "data.csv, line"."""
    lines: Int[np.ndarray, "read 2"] = field(default_factory=lambda: np.zeros((0, 2), int))
    """By `source`, so that taking rows leaves it right: the index in `places`, and the number there."""
    joined: Int[np.ndarray, "read measured"] = field(default_factory=lambda: np.zeros((0, 0), int))
    """By `source`, where a row joins several lines of a long table: the source of each measurement."""
    censored: Int[np.ndarray, "rows measured *grid"] = field(default_factory=lambda: np.zeros(0, np.int8))
    """-1 where the true value is only known to be below `measured`, and 1 above. Empty if none is."""
    infusions: Float[np.ndarray, "rows states"] = field(default_factory=lambda: np.zeros(0))
    """Added to the rates until the next row. Empty if there is none."""
    covariates: dict[str, Float[np.ndarray, " series"]] = field(default_factory=dict)
    """The columns that the study does not use, and that have one number in each series."""

    def with_states(self, count: int) -> Dataset:
        """For a model with this many states, of which the further ones get no dose."""
        more = [(0, 0), (0, count - self.jumps.shape[1])]
        infusions = np.pad(self.infusions, more) if self.infusions.size else self.infusions
        return replace(self, jumps=np.pad(self.jumps, more), infusions=infusions)

    def where(self, row: int, measured: int | None = None) -> str:
        """Where a row was read, such as "data.csv, line 12".

        In a long table each name has its own line: `measured`, a column of `self.measured`, picks one.
        """
        source = int(self.source[row])
        if source < 0:
            return (
                f"series {self.labels[self.series[row]]}, at t = "
                f"{self.time[row] + self.origin[self.series[row]]:g}"
            )
        if not self.places:
            return f"row {source + 1}"
        if measured is not None and self.joined.size:
            source = self.joined[source, measured]
        place, line = self.lines[source]
        return f"{self.places[place]} {line}"

    @property
    def series(self) -> Int[np.ndarray, " rows"]:
        """Each row's series."""
        return np.repeat(np.arange(len(self.labels)), np.diff(self.offsets))

    @property
    def grid(self) -> tuple[int, ...]:
        return self.measured.shape[2:]
