"""A study's data, or new data for its fit, as a `Dataset`."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from greyscape.data import matching
from greyscape.data.arrange import arrange
from greyscape.data.dataset import Dataset
from greyscape.data.fields import Fields
from greyscape.data.outliers import outliers
from greyscape.data.relinking import Relinker
from greyscape.data.repeats import repeats
from greyscape.data.restarts import WrapError
from greyscape.data.rows import Rows
from greyscape.data.segments import measured_rows
from greyscape.data.soundness import check_informative, check_measured, check_usable
from greyscape.data.sources import named_sources, read_tables
from greyscape.data.splits import sealed_rows
from greyscape.data.table import Column, LayoutError, absent, folded
from greyscape.data.tabular import Tables
from greyscape.study.errors import StudyError, listed
from greyscape.study.linking import link
from greyscape.study.noise import sd_columns
from greyscape.study.study import Overrides, Study, changes
from greyscape.study.system import System

_LAYOUT = ("sheet", "header", "skip", "separator")
_NOTATION = ("decimal", "date_format")


def load(study: Study, *, to_fit: bool = True) -> tuple[System, Dataset]:
    """Read the data, and give every name its role. Data `to_fit` must say enough for that."""
    data = study.spec.data
    source = _open(study, _by_file(study), matching.wanted_columns(study))
    layout = {_title(source, column, _key(study, column)) for column in matching.layout_columns(study)}
    given = [*data.columns.values(), *data.jumps.values(), *sd_columns(study).values()]
    headers = [header for header in source.headers if header and header not in layout]
    claimed = {str(source.title(column)) for column in given}
    columns = matching.match(study, headers, claimed)
    titles = {name: _title(source, column, f"columns.{name}") for name, column in columns.items()}
    system = link(study, titles, [header for header in source.headers if header])
    _check_time(study, source)
    rows = source.rows(columns, training=True)
    rows.notes += matching.near_misses(study, [h for h in headers if h not in claimed], columns)
    check_measured(rows, study, system)
    dataset = arrange(rows, study, system, training=True)
    unsealed = _unsealed(rows, dataset, study, system)
    notes = (*dataset.notes, *repeats(unsealed, system), *outliers(unsealed, system))
    dataset = dataclasses.replace(dataset, notes=notes)
    check_usable(dataset, rows, study, system)
    if to_fit:
        check_informative(dataset, rows.place, system)
    return system, _hashed(dataset)


def _unsealed(rows: Rows, dataset: Dataset, study: Study, system: System) -> Rows:
    """Without the measurements that are sealed, of which a note must say nothing."""
    if not (study.spec.split.confirm and measured_rows(dataset).any()):
        return rows
    ordered, sealed = sealed_rows(dataset, study.spec.split.confirm, dynamic=bool(system.equations.states))
    sources = ordered.source[sealed]
    sources = ordered.joined[sources].ravel() if ordered.joined.size else sources
    values = {name: rows.values[name].copy() for name in system.equations.measured}
    for column in values.values():
        column[sources] = np.nan
    return dataclasses.replace(rows, values=rows.values | values)


def load_new(study: Study, system: System, source: Any, overrides: Overrides = ()) -> Dataset:
    """Other data for the same system. Measurements may be absent, and every row and series is kept.

    The source is read as a plain table if that shows the columns, and otherwise as the study's own file
    is. A path is relative to the working directory.
    """
    edits = changes(overrides)
    for key, _ in edits:
        if not key.startswith("data."):
            raise StudyError(f"`{key}` is part of the fit. For new data, only keys of [data] can be set.")
    base = study.replace({"data.where": None, "data.file": source})
    base.folder = Path.cwd()
    attempts: dict[str, Study] = {}
    for dropped in (_LAYOUT[1:], (), _LAYOUT, _LAYOUT + _NOTATION):
        attempt = base.replace({f"data.{key}": None for key in dropped}).replace(dict(edits))
        attempts.setdefault(attempt.spec.data.model_dump_json(), attempt)
    errors = []
    for attempt in attempts.values():
        try:
            return _load_new(attempt, study, system, dict(edits))
        except WrapError:
            raise
        except StudyError as error:
            errors.append(error)
    raise min(errors, key=lambda error: isinstance(error, LayoutError))


def _load_new(study: Study, fitted: Study, system: System, edits: dict[str, Any]) -> Dataset:
    links = dict(system.links)
    wanted = {*matching.wanted_columns(study), *links, *links.values(), "t"}
    source = _open(study.replace(long=None), _by_file(fitted), wanted)
    relinker = Relinker(study, fitted, system, edits)
    study, notes = relinker.adapted(source)
    if isinstance(source, Tables):
        source = Tables(source.tables, study, source.by_file)
    rows = source.rows(relinker.columns(source), training=False)
    rows.notes += [*notes, *repeats(rows, system), *outliers(rows, system)]
    if fitted.spec.data.series and not study.spec.data.series and list(rows.labels) == ["1"]:
        rows.labels = ("new",)  # As "1", it would be taken for the fit's series of that label.
    dataset = arrange(rows, study, system, training=False)
    check_usable(dataset, rows, study, system)
    return _hashed(dataset)


def _by_file(study: Study) -> bool:
    """Whether the study's data may be several files or frames, whose names then go into the labels."""
    files = study.spec.data.file
    return len(files) > 1 or any(mark in file for file in files for mark in "*?")


def _open(study: Study, by_file: bool, wanted: set[Column]) -> Tables | Fields:
    sources = named_sources(study)
    by_file = by_file or len(sources) > 1 or (study.frame is not None and "" not in sources)
    if study.spec.grid:
        return Fields(sources, study, by_file)
    return Tables(read_tables(sources, study.spec.data, wanted), study, by_file)


def _key(study: Study, column: Column) -> str:
    return (
        "time" if column == study.spec.data.time else "series" if column in study.spec.data.series else "long"
    )


def _title(source: Tables | Fields, column: Column, key: str) -> str:
    title = source.title(column)
    if title is None:
        raise absent(source.headers, column, source.place, key)
    return title


def _check_time(study: Study, source: Tables | Fields) -> None:
    data = study.spec.data
    if matching.needs_time(study) and data.time is None and not data.step and not study.spec.grid:
        likely = [h for h in source.headers if h == "t" or folded(h).startswith(("time", "date", "day"))]
        raise StudyError(
            f'{study.origin}, data: the equations need the time.\nAdd time = "{(likely or ["..."])[0]}" to '
            "[data], or `step` if the rows are evenly spaced. "
            f"The data's columns are {listed(source.headers)}."
        )


def _hashed(dataset: Dataset) -> Dataset:
    """The hash is of the values used, so that saving a file in another way does not change it."""
    digest = hashlib.sha256(json.dumps([dataset.labels, dataset.stamps, dataset.measured.shape]).encode())
    arrays = [dataset.offsets, dataset.time, dataset.origin, dataset.measured, dataset.sd, dataset.inputs]
    arrays += [
        dataset.jumps,
        dataset.censored,
        dataset.infusions,
        *dataset.extras.values(),
        *(codes for _, codes in dataset.groups.values()),
    ]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return dataclasses.replace(dataset, sha256=digest.hexdigest())
