"""From `Rows` to a `Dataset`: order, replicates, gaps in inputs, doses, and where each series starts."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from greyscape.data.dataset import Dataset
from greyscape.data.dates import MICROSECONDS, stamp
from greyscape.data.doses import with_doses
from greyscape.data.marks import Marked, censored
from greyscape.data.ordering import (
    SERIES,
    SOURCE,
    TIME,
    Columns,
    bridged,
    in_time_order,
    merged,
    moments,
    present,
    take,
    with_starts,
)
from greyscape.data.rows import Rows
from greyscape.data.steady import STEADY, with_settling
from greyscape.study.errors import StudyError, counted, listed, quoted
from greyscape.study.initial import extra_names, initial_formulas
from greyscape.study.noise import noise_keys
from greyscape.study.study import Study
from greyscape.study.system import System

ROUNDING = 1e-12
"""Of the fastest infusion: what is left where all have ended."""


def arrange(rows: Rows, study: Study, system: System, training: bool) -> Dataset:
    """For `training`, the rows and series that tell nothing about the measurements are left out."""
    equations, notes = system.equations, list(rows.notes)
    columns = _columns(rows, study, system, training, notes)
    columns = _timed(columns, rows, notes)
    if rows.records:
        columns = with_doses(columns, rows.records, study.spec.data)
    long_inputs = any(name in rows.owned for name in equations.inputs)
    if rows.owned and (equations.states or long_inputs):
        notes += _overruled(columns, rows)
        columns = merged(columns)
    if equations.states:
        columns = _trajectories(columns, rows, study, system, training, notes)
    else:
        columns = _independent(columns, rows, training, notes)
    if not len(columns[TIME]):
        raise StudyError(
            f"{rows.place}: no row has both a measurement and all that it needs.\n"
            "Check the inputs' columns, and `start`."
        )
    return _dataset(columns, rows, study, system, notes)


def _columns(rows: Rows, study: Study, system: System, training: bool, notes: list[str]) -> Columns:
    count = len(rows.time)
    columns: Columns = {SERIES: rows.series, TIME: rows.time, SOURCE: np.arange(count)}
    like = next(iter(rows.values.values()), rows.time)
    for name, noise in zip(system.equations.measured, system.noise, strict=True):
        values = rows.values[name] if name in rows.values else np.full(like.shape, np.nan, like.dtype)
        counts = (rows.owned | rows.expected).get(name, np.True_) & (
            np.True_ if rows.kept is None else rows.kept
        )
        if training and (missing := int((np.isnan(values) & counts).sum())):
            verb = "is" if missing == 1 else "are"
            notes.append(f"{counted(missing, 'measurement')} of `{name}` {verb} missing, and skipped.")
        if rows.kept is not None:
            if removed := int((~np.isnan(values) & ~rows.kept).sum()):
                notes.append(f"`where` leaves out {counted(removed, 'measurement')} of `{name}`.")
            values = np.where(rows.kept, values, np.nan)
        values, sides = censored(name, Marked(values, rows.sides.get(name, np.zeros(1))), noise, notes)
        if sides.any():
            columns["side", name] = sides
        if not training and noise.family == "log" and (values <= 0).any():
            notes.append(f"{counted(int((values <= 0).sum()), 'value')} of `{name}` not above 0: skipped.")
            values = np.where(values > 0, values, np.nan)
        columns["measured", name] = values
        if name in rows.sd:
            sd = rows.sd[name] if training else np.where(rows.sd[name] > 0, rows.sd[name], 1)
            columns["sd", name] = np.where(present(values), sd, np.nan)
    for name, values in rows.jumps.items():
        if (empty := int(np.isnan(values).sum())) and not rows.owned:
            notes.append(f"{counted(empty, 'empty cell')} among the jumps of `{name}`: taken as zero.")
        columns["jump", name] = np.nan_to_num(values)
    columns |= {("input", name): rows.values[name] for name in system.equations.inputs}
    columns |= {("extra", name): rows.values[name] for name in extra_names(system)}
    if STEADY in rows.values:
        if not system.equations.states or system.equations.grid or rows.records:
            raise StudyError(
                f"{rows.at(np.abs(rows.values[STEADY]).argmax())}: the time is infinite. That stands for a "
                "steady state, which takes ODEs and a plain table.\nCorrect the time."
            )
        columns["extra", STEADY] = rows.values[STEADY]
    return columns | {("group", per): codes for per, (_, codes) in rows.groups.items()}


def _informative(columns: Columns, *kinds: str) -> np.ndarray:
    """The rows that have a value of one of these kinds."""
    found = np.zeros(len(columns[TIME]), bool)
    for (kind, _), values in columns.items():
        if kind in kinds:
            found |= values != 0 if kind == "jump" else present(values)
    return found


def _timed(columns: Columns, rows: Rows, notes: list[str]) -> Columns:
    timeless = np.isnan(columns[TIME])
    if timeless.all():
        raise StudyError(f"{rows.place}: the time column is empty. Fill it in, or give `step` instead.")
    if timeless.any():
        for row in np.flatnonzero(timeless & _informative(columns, "measured", "jump", "input"))[:1]:
            raise StudyError(f"{rows.at(row)}: the time is missing. Fill it in, or remove the row.")
        notes.append(f"{rows.at(*np.flatnonzero(timeless))}: skipped, with no time and no value.")
    return take(columns, ~timeless)


def _overruled(columns: Columns, rows: Rows) -> list[str]:
    """In a long table, a note on the values of an input that a later row of the same time replaces."""
    notes = []
    for (kind, name), values in columns.items():
        if kind == "input":
            last = pd.Series(values).groupby([columns[SERIES], columns[TIME]]).transform("last").to_numpy()
            if len(lost := columns[SOURCE][(values != last) & ~np.isnan(values)]):
                notes.append(f"{rows.at(*lost)}: `{name}` has another value later at this time, which holds.")
    return notes


def _independent(columns: Columns, rows: Rows, training: bool, notes: list[str]) -> Columns:
    """The rows of a regression. There is nothing to bridge an input from, so a row without it is lost."""
    keep = _informative(columns, "measured") if training else np.ones(len(columns[TIME]), bool)
    for (kind, name), values in columns.items():
        lacking = keep & np.isnan(values)
        if kind == "input" and lacking.any():
            if not training:
                place = rows.at(columns[SOURCE][lacking.argmax()])
                raise StudyError(f"{place}: the input `{name}` is missing. Fill it in, or remove the row.")
            notes.append(f"{rows.at(*columns[SOURCE][lacking])}: skipped, as the input `{name}` is missing.")
            keep = keep & ~lacking
    order = np.flatnonzero(keep)
    return take(columns, order[np.argsort(columns[SERIES][order], kind="stable")])


def _driving(study: Study) -> set[str]:
    """The names that act between rows. Any other input may differ between the rows of one time."""
    model = study.statements
    formulas = [
        *(model.formulas[key] for key in model.states + model.totals),
        *(own.when for _, own in model.events),
    ]
    return set().union(*map(model.needs, formulas))


def _trajectories(
    columns: Columns, rows: Rows, study: Study, system: System, training: bool, notes: list[str]
) -> Columns:
    data = study.spec.data
    if training:
        columns = take(columns, np.isin(columns[SERIES], columns[SERIES][_informative(columns, "measured")]))
        if not len(columns[TIME]):
            return columns
    start, settling = data.start, columns.get(("extra", STEADY), np.zeros(1)) < 0
    if start is not None and not training and ((columns[TIME] < start) & ~settling).any():
        if initial_formulas(study):
            place = rows.at(columns[SOURCE][columns[TIME].argmin()])
            raise StudyError(f"{place}: this row is before start = {start:g}. Remove it, or change `start`.")
        start = None
    columns = columns if start is None else with_starts(columns, start)
    if ("extra", STEADY) in columns:
        columns["extra", STEADY] = np.nan_to_num(columns["extra", STEADY])
    columns = in_time_order(with_settling(columns) if data.settle else columns, notes, _driving(study))
    series, time = columns[SERIES], columns[TIME]
    settling = columns.get(("extra", STEADY), 0 * time) < 0
    for (kind, name), values in list(columns.items()):
        if kind == "input":
            gaps = np.isnan(values)[(columns[SOURCE] >= 0)].sum()
            columns[kind, name] = bridged(values, series, time, linear=data.interpolates(name))
            notes += [f"The input `{name}` has {counted(int(gaps), 'gap')}: bridged."] * bool(gaps)
        elif kind == "extra" and name not in system.equations.measured:
            columns[kind, name] = bridged(values, series, time, linear=data.interpolates(name))
        elif kind == "jump":
            moment = moments(series, time)
            last = np.append(np.diff(moment) > 0, True)
            columns[kind, name] = np.where(last, np.bincount(moment, values)[moment], 0.0)
        elif kind == "infusion":
            rates = pd.Series(values).groupby(series).cumsum().to_numpy()
            columns[kind, name] = np.where(rates > ROUNDING * values.max(), rates, 0.0)
    if not training:
        return columns
    begin, end = np.full((2, len(rows.labels)), np.nan)
    measured = _informative(columns, "measured")
    np.fmin.at(begin, series[measured], time[measured])
    np.fmax.at(end, series[measured], time[measured])
    if start is not None:
        if len(early := columns[SOURCE][(time < start) & ~settling]):
            notes.append(f"{rows.at(*early)}: before `start`, and left out.")
        begin[:] = start
    elif (
        study.spec.initial
        or system.equations.totals
        or (system.equations.delays and not system.equations.grid)
    ):
        begin[:] = -np.inf
    if system.equations.totals and (early := measured & (np.diff(series, prepend=-1) != 0)).any():
        names = [system.equations.measured[k] for k in system.equations.totals]
        if any(present(columns["measured", key][early]).any() for key in names):
            notes.append(
                f"The total of {listed(names)} in a series' first row is over an unknown time, so it is not "
                "fitted. To fit it, say when the series began with `start`."
            )
    inside = ((time >= begin[series]) | settling) & (time <= end[series])
    return take(columns, inside & np.isin(series, series[inside & measured]))


def _dataset(columns: Columns, rows: Rows, study: Study, system: System, notes: list[str]) -> Dataset:
    equations, time = system.equations, columns[TIME]
    used, first = np.unique(columns[SERIES], return_index=True)
    labels = tuple(rows.labels[index] for index in used)
    if dropped := sorted(set(range(len(rows.labels))) - set(used.tolist())):
        names = listed((rows.labels[index] for index in dropped), 5)
        notes.append(f"{counted(len(dropped), 'series')} with no measurement: left out ({names}).")
    series = np.searchsorted(used, columns[SERIES])
    origin = np.minimum.reduceat(time, first)
    groups = {}
    pers = [p.group for p in system.parameters if p.group and p.per != "window"]
    occasions = "series" in rows.groups and len(rows.groups["series"][0]) < len(rows.labels)
    for per in dict.fromkeys(pers + ["series"] * bool(occasions or equations.codes)):
        if per == "series" and per not in rows.groups:
            groups[per] = (labels, series)
            continue
        met, codes = np.unique(columns["group", per], return_inverse=True)
        groups[per] = (tuple(rows.groups[per][0][index] for index in met), codes)
        for row in np.flatnonzero(codes != codes[first][series])[: bool(equations.states)]:
            raise StudyError(
                f"{rows.at(max(columns[SOURCE][row], 0))}: {quoted(per)} changes within the series "
                f"{quoted(labels[series[row]])}, so a parameter cannot have one value for each.\n"
                "Name that column under `series` too."
            )

    def stacked(kind: str, names: tuple[str, ...], default: float) -> Float[np.ndarray, "rows names *grid"]:
        like = columns["measured", equations.measured[0]] if kind in ("measured", "side", "input") else time
        found = np.full((len(time), len(names), *like.shape[1:]), default, like.dtype)
        for index, name in enumerate(names):
            found[:, index] = columns.get((kind, name), default)
        return found

    measured, sd = stacked("measured", equations.measured, np.nan), stacked("sd", equations.measured, 1)
    for index, name in enumerate(equations.measured):
        level = noise_keys(study, name).get("sd")
        sd[:, index] = (
            level if isinstance(level, float) else np.where(present(measured[:, index]), sd[:, index], 1)
        )
    extras = {name: values for (kind, name), values in columns.items() if kind == "extra"}
    if any("t" in start.formula.names() for start in system.initial if start.formula):
        extras["t"] = np.broadcast_to(time, measured[:, 0].T.shape).T
    stamps: tuple[str, ...] = ()
    if rows.epochs is not None:
        ticks = rows.epochs[used] + np.round(origin * MICROSECONDS[str(study.spec.data.time_unit)])
        stamps = tuple(stamp(tick, rows.zoned) for tick in ticks)
    return Dataset(
        labels=labels,
        offsets=np.append(first, len(time)),
        time=time - origin[series],
        origin=origin,
        measured=measured,
        sd=sd,
        inputs=stacked("input", equations.inputs, np.nan),
        jumps=stacked("jump", equations.states, 0),
        source=columns[SOURCE],
        extras=extras,
        groups=groups,
        stamps=stamps,
        notes=tuple(notes),
        places=rows.places,
        lines=rows.lines,
        infusions=stacked("infusion", equations.states, 0)
        if any(kind == "infusion" for kind, _ in columns)
        else np.zeros(0),
        covariates={name: values[used] for name, values in rows.covariates.items()},
        joined=_joined(columns, len(rows.time)),
        censored=np.nan_to_num(stacked("side", equations.measured, 0)).astype(np.int8)
        if any(kind == "side" for kind, _ in columns)
        else np.zeros(0, np.int8),
    )


def _joined(columns: Columns, read: int) -> Int[np.ndarray, "read measured"]:
    """The source of each measurement by that of its row, if rows were merged."""
    sources = [values for (kind, _), values in columns.items() if kind == "source"]
    joined, real = np.zeros((read, len(sources)), int), columns[SOURCE] >= 0
    for index, values in enumerate(sources):
        joined[columns[SOURCE][real], index] = values[real]
    return joined
