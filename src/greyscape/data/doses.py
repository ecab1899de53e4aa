"""Dosing records written out: a row for each dose, and for the end of each infusion."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from greyscape.data.dataset import ADDED, LEAD_IN
from greyscape.data.ordering import SERIES, SOURCE, TIME, Columns, with_blanks
from greyscape.data.records import Records
from greyscape.study import limits
from greyscape.study.errors import StudyError
from greyscape.study.schema import DataSpec

STEADY_DOSES = 40
"""That lead up to a steady state. They reach it to 0.5% if the half-life is up to five intervals."""
INSTANT = 1e-9
"""As a share of the latest time. A sample that follows a dose at the same time is this much later."""
DIGITS = 11
"""Of the latest time, to which the time of a repeated dose is rounded."""


def _schedule(
    records: Records, time: np.ndarray, last: np.ndarray, lead: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each dose up to the `last` time of its series: its record, and how many intervals after that it
    is."""
    rows = np.flatnonzero(records.doses)
    room = np.floor(
        (last - time)[rows] / np.where(records.interval > 0, records.interval, np.inf)[rows] + INSTANT
    )
    before = lead * records.steady[rows]
    counts = before + 1 + np.minimum(records.additional[rows], room)
    if counts.sum() > limits.ROWS:
        raise StudyError(
            f"data: ADDL and SS stand for {counts.sum():,.0f} doses, and the limit is {limits.ROWS:,} rows.\n"
            "Check II and the unit of TIME."
        )
    counts = counts.astype(int)
    return np.repeat(rows, counts), np.arange(counts.sum()) - np.repeat(
        np.cumsum(counts) - counts + before, counts
    )


def _after_a_dose(
    series: Int[np.ndarray, " rows"], time: Float[np.ndarray, " rows"], records: Records
) -> np.ndarray:
    """The rows that are no dose, and follow a bolus of the same time in the file."""
    boluses = pd.Series(records.doses & (records.rate == 0)).groupby([series, time]).cumsum()
    return (boluses.to_numpy() > 0) & ~records.doses


def with_doses(columns: Columns, records: Records, data: DataSpec) -> Columns:
    """A bolus is a jump. An infusion is a change of its compartment's rate, and later the change back."""
    records = Records(*(own[columns[SOURCE]] for own in records))
    series, time = columns[SERIES], columns[TIME]
    last = pd.Series(time).groupby(series).transform("max").to_numpy()
    record, later = _schedule(records, time, last, data.steady_doses or STEADY_DOSES)
    begins, rate, amount = (
        time[record] + later * records.interval[record],
        records.rate[record],
        records.amount[record],
    )
    # Three intervals of 0.7 must end at a sample's 2.1, and not a rounding error before it.
    begins = np.where(later != 0, begins.round(DIGITS - int(np.log10(np.abs(time).max() or 1))), begins)
    ends = begins + amount / np.where(rate > 0, rate, np.inf)
    stops, repeats = (rate > 0) & (ends < last[record]), later != 0
    instant = INSTANT * np.abs(time).max()
    columns = columns | {TIME: time + instant * _after_a_dose(series, time, records)}
    added = np.r_[begins[repeats], ends[stops]]
    marks = np.r_[np.where(later[repeats] < 0, LEAD_IN, ADDED), np.full(stops.sum(), ADDED)]
    columns = with_blanks(columns, np.r_[record[repeats], record[stops]], added, marks)
    begun = np.where(repeats, len(time) + np.cumsum(repeats) - 1, record)
    ended, count = len(time) + repeats.sum() + np.arange(stops.sum()), len(columns[TIME])
    for number, state in enumerate(data.compartments, 1):
        own = np.maximum(records.compartment[record], 1) == number
        columns["jump", state] = np.bincount(begun, own * amount * (rate == 0), count)
        if (own * rate).any():
            columns["infusion", state] = np.bincount(
                np.r_[begun, ended], np.r_[own * rate, -(own * rate)[stops]], count
            )
    return columns
