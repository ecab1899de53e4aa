"""The columns of NONMEM's event records, and the refusal of a study that would misread them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from greyscape.data.numbers import labels, numbers_among_text
from greyscape.data.rows import Rows
from greyscape.data.table import Column, Table
from greyscape.study.dosing import VALUE, observed_names
from greyscape.study.errors import StudyError, counted, listed
from greyscape.study.study import Study

COLUMNS = ("AMT", "EVID", "MDV", "RATE", "CMT", "II", "ADDL", "SS", "CENS", "DVID", "LIMIT")
OBSERVATION, DOSE, OTHER, RESET, RESET_AND_DOSE = range(5)
"""The values of EVID."""


class Records(NamedTuple):
    """A value for each row, which is 0 where the cell or its column is absent; but for the AMT of a dose."""

    amount: Float[np.ndarray, " rows"]
    event: Float[np.ndarray, " rows"]
    no_value: Float[np.ndarray, " rows"]
    rate: Float[np.ndarray, " rows"]
    compartment: Float[np.ndarray, " rows"]
    interval: Float[np.ndarray, " rows"]
    additional: Float[np.ndarray, " rows"]
    steady: Float[np.ndarray, " rows"]
    censored: Float[np.ndarray, " rows"]
    output: Float[np.ndarray, " rows"]
    limit: Float[np.ndarray, " rows"]

    @classmethod
    def of(cls, numbers: Callable[[str], np.ndarray]) -> Records:
        """Without an EVID, a row is a dose if it has an amount."""
        read = cls(*map(numbers, COLUMNS))
        event = np.where(np.isnan(read.event), np.nan_to_num(read.amount) != 0, read.event)
        filled = cls(*map(np.nan_to_num, read._replace(event=event)))
        return filled._replace(amount=np.where(filled.doses, read.amount, filled.amount))

    @property
    def doses(self) -> Bool[np.ndarray, " rows"]:
        return np.isin(self.event, (DOSE, RESET_AND_DOSE))

    @property
    def observes(self) -> Bool[np.ndarray, " rows"]:
        return (self.event == OBSERVATION) & (self.no_value == 0)

    @property
    def resets(self) -> Bool[np.ndarray, " rows"]:
        """A steady state replaces all that went before, as a reset does."""
        return (self.event >= RESET) | (self.doses & (self.steady == 1))

    @property
    def outputs(self) -> Float[np.ndarray, " rows"]:
        """What tells apart the things that DV measures."""
        return self.output if self.output[self.observes].any() else self.compartment


def without_comments(table: Table) -> Table:
    """A C in a first column called C takes a row out, as NONMEM's usual IGNORE=C does."""
    if table.find("C") != 0:
        return table
    ignored = labels(table, 0) == "C"
    return table.noting(table.lines[ignored], "marked C, and left out.").only(~ignored)


def _faults(records: Records, time: np.ndarray, study: Study) -> Iterator[tuple[np.ndarray, str]]:
    data, doses = study.spec.data, records.doses
    repeats = doses & ((records.additional > 0) | (records.steady > 0))
    yield ~np.isin(records.event, range(5)), "EVID is not 0, 1, 2, 3 or 4. Correct it."
    yield ~doses & (records.amount != 0), "it has an AMT, and its EVID says that it is no dose. Correct one."
    yield ~(records.amount >= 0), "the dose's AMT is missing or below 0. Correct it."
    yield np.isnan(time) & (doses | records.resets), "the time is missing. Fill it in, or remove the row."
    yield (
        doses & (records.rate < 0),
        (
            "a RATE below 0 asks for a fitted rate or duration, which is not supported.\nGive the rate "
            "itself, or write the absorption in the equations."
        ),
    )
    yield (
        doses & (records.rate > 0) & (records.amount == 0),
        (
            "an infusion with no AMT never ends, which is not supported.\nGive it an AMT that lasts long "
            "enough."
        ),
    )
    yield (
        doses & ~np.isin(records.steady, (0, 1)),
        "only SS = 1 is supported. Write the other doses out with ADDL.",
    )
    yield repeats & ~(records.interval > 0), "ADDL and SS need the time between doses, II. Fill it in."
    yield (records.additional < 0) | (records.additional % 1 > 0), "ADDL is not a whole number from 0."
    yield (
        doses & ~np.isin(records.compartment, range(len(data.compartments) + 1)),
        (
            f"CMT is none of the study's compartments, which are {listed(data.compartments)}.\n"
            "List them all under `compartments` in [data], in the order of their numbers."
        ),
    )
    yield records.observes & ~np.isin(records.censored, (-1, 0, 1)), "CENS is not -1, 0 or 1. Correct it."
    yield (
        records.observes & (records.censored != 0) & (records.limit != 0),
        ("a value between DV and a LIMIT is not supported. To take it as beyond DV alone, empty LIMIT."),
    )
    scaled = [
        k + 1
        for k, key in enumerate(data.compartments)
        if (own := study.spec.doses.get(key)) and own.fraction
    ]
    yield (
        doses & (records.rate > 0) & np.isin(np.maximum(records.compartment, 1), scaled),
        (
            "a `fraction` would change how long this infusion lasts, which is not supported.\nRemove the "
            "fraction, or put it into AMT."
        ),
    )


def _occasions(rows: Rows, records: Records) -> tuple[tuple[str, ...], Int[np.ndarray, " rows"]]:
    """Each reset begins a series of its own. Its label is the subject's, with a count from the second on."""
    later = records.resets & pd.Series(rows.series).duplicated().to_numpy()
    count = pd.Series(later).groupby(rows.series).cumsum().to_numpy()
    pairs, series = np.unique(np.c_[rows.series, count], axis=0, return_inverse=True)
    return tuple(rows.labels[s] + f" ({k + 1})" * bool(k) for s, k in pairs.tolist()), series.ravel()


def _check_subjects(rows: Rows) -> None:
    before = pd.Series(rows.time).groupby(rows.series).shift().to_numpy()
    for row in np.flatnonzero((np.diff(rows.series, prepend=-1) != 0) & (rows.time < before))[:1]:
        raise StudyError(
            f"{rows.at(row)}: this ID comes back after another, and its time starts over. NONMEM would take "
            "it for a new subject.\nGive each subject an ID of its own; or sort the rows by ID and TIME."
        )


def with_records(rows: Rows, records: Records, study: Study) -> Rows:
    """With a measurement only where a row is an observation of that name, and a series for each reset."""
    for faulty, cause in _faults(records, rows.time, study):
        for row in np.flatnonzero(faulty)[:1]:
            raise StudyError(f"{rows.at(row)}: {cause}")
    observed, names = study.spec.data.observed, observed_names(study.spec, study.statements)
    kinds = np.unique(records.outputs[records.observes & (records.outputs != 0)])
    if len(kinds) > 1 and not observed:
        raise StudyError(
            f"{rows.place}: {VALUE} measures several things, with the DVID or CMT "
            f"{listed(f'{k:g}' for k in kinds)}."
            f"\nSay which each name is, as in observed = {{ {(names or ['conc'])[0]} = {kinds[0]:g} }} "
            "under [data]."
        )
    values, sides, counted_in = dict(rows.values), dict(rows.sides), {}
    for name in (name for name in names if name in values):
        counted_in[name] = own = records.observes & (
            name not in observed or records.outputs == observed[name]
        )
        values[name] = np.where(own, values[name], np.nan)
        if records.censored[own].any():
            sides[name] = np.where(records.censored != 0, -records.censored, sides.get(name, 0.0))
        sides |= {name: sides[name] * own} if name in sides else {}
    unused = int(np.sum(records.observes & ~np.isin(records.outputs, [*observed.values()]))) * bool(observed)
    notes = [f"`observed` leaves out {counted(unused, 'row')} of other outputs."] * bool(unused)
    occasions, series = _occasions(rows, records)
    rows = replace(
        rows,
        labels=occasions,
        series=series,
        values=values,
        sides=sides,
        expected=counted_in,
        records=records,
        groups=rows.groups | {"series": (rows.labels, rows.series)},
        notes=rows.notes + notes,
    )
    _check_subjects(rows)
    return rows


def _misreadings(
    rows: Rows, records: Records, study: Study, titles: Mapping[str, str]
) -> Iterator[tuple[np.ndarray, str]]:
    kept, later = True if rows.kept is None else rows.kept, pd.Series(rows.series).duplicated().to_numpy()
    jumps = any(str(column).upper() == "AMT" for column in study.spec.data.jumps.values())
    for name, title in titles.items():
        if name in study.statements.formulas:
            fitted = ~np.isnan(rows.values[name]) & kept
            # Outside NONMEM a row may have a dose and a measurement, which before a first dose may be 0.
            zero = ~records.observes & (rows.values[name] == 0) & (later | (title == VALUE))
            yield (
                fitted & (zero | (records.no_value != 0)),
                f"its {title} is no measurement, and would be fitted",
            )
            yield (
                fitted & (records.censored != 0) & (name not in study.spec.noise),
                "its CENS would be ignored",
            )
        if title == "RATE":
            following = pd.Series(rows.time).groupby(rows.series).shift(-1).to_numpy()
            given = records.rate * (following - rows.time)
            ends = np.isclose(given, records.amount, 1e-3) | np.isnan(given) | (records.amount == 0)
            yield (
                (records.rate > 0) & ~ends,
                "its RATE would hold until the next row, and not until AMT is given",
            )
    if jumps or "RATE" in titles.values():
        yield (records.rate != 0) & (records.amount != 0) & jumps, "its infusion would be given all at once"
        yield (records.additional > 0) | (records.steady > 0), "the doses of its ADDL or SS would be left out"
        yield (
            (records.event >= RESET) & later,
            "its reset would be ignored",
        )
        first = records.compartment[records.doses][:1]
        yield records.doses & ~np.isin(records.compartment, first), "its dose would go into another CMT"


def check_plain(tables: list[Table], rows: Rows, study: Study, columns: Mapping[str, Column]) -> None:
    """Refuse dosing records that a study without their layout would take for something else."""
    if not all(table.find("AMT") is not None for table in tables):
        return

    def numbers(column: str) -> np.ndarray:
        parts = [
            np.full(len(table.cells), np.nan)
            if (index := table.find(column)) is None
            else numbers_among_text(table, index, study.spec.data.decimal)
            for table in tables
        ]
        return np.concatenate(parts)

    first = tables[0]
    titles = {
        key: first.title(k).upper() for key, own in columns.items() if (k := first.find(own)) is not None
    }
    for faulty, cause in _misreadings(rows, Records.of(numbers), study, titles):
        for row in np.flatnonzero(faulty)[:1]:
            raise StudyError(
                f"{rows.at(row)}: this is a NONMEM record, and {cause}.\nWrite "
                'layout = "nonmem" under [data], with the states that get the doses as `compartments`. Then '
                "remove `jumps`, and any RATE from the equations."
            )
