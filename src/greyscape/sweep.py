"""Fits of one study over seeds and settings, as independent jobs on local processes or a Dask cluster."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from greyscape.analysis.entries import judged
from greyscape.data.load import load
from greyscape.data.sources import named_sources
from greyscape.report.sweeps import sweep_page
from greyscape.report.tables import csv_text
from greyscape.store import ownership
from greyscape.store.files import write_atomically, write_together
from greyscape.study.errors import StudyError
from greyscape.study.keys import override, plain
from greyscape.study.study import Study
from greyscape.workers import on_cluster, on_processes, usable_cores

_NUMBERS = ["estimate", "low", "high", "allowed_low", "allowed_high", "theory_only"]
_CRITERIA = {"theory_aic": "theory", "hybrid_aic": "hybrid"}
_LIKELY = ["likely_low", "likely_high"]
_COLUMNS = [
    *_NUMBERS,
    "verdict",
    "decided_by",
    "error",
    "tolerance",
    "negligible",
    "described",
    *_CRITERIA,
    *_LIKELY,
]
_RECOGNISERS: dict[str, ownership.Recogniser] = {
    "sweep.csv": ownership.table_with("seed", "parameter", *_NUMBERS),
    "sweep.html": ownership.is_page,
    "jobs/any.json": ownership.results_in,  # The records have hashes for names: only their folder matters.
}
_DIED = (
    "Each process that tried this fit died, perhaps killed for lack of memory. Use fewer jobs at once. "
    'A script must call sweep under `if __name__ == "__main__":`.'
)


@dataclass(frozen=True, eq=False)
class _Job:
    study: Study
    settings: dict[str, Any]
    seed: int
    record: Path | None
    """Where its results are kept, if they can be reused."""


def sweep(
    study: Study | str | os.PathLike[str],
    seeds: int = 1,
    vary: Mapping[str, Sequence[Any]] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> pd.DataFrame:
    """Fit and analyse `study` for each seed below `seeds` and each combination of the values in `vary`.

    `vary` maps dotted keys to values, as in {"fit.adapt": ["exact", "learned"]}; text is read as `--set`
    reads it. The jobs run on `jobs` local processes (by default one for each core that may be used), so
    a script must call this under `if __name__ == "__main__":`. With the address of a Dask `scheduler` they
    run on its workers, which need greyscape but none of the files.

    The table has a row for each setting, seed and parameter. A job whose process dies is tried again. One
    that still fails, or that the study made fail, has one row, with the `error`. In the folder `out` go
    sweep.csv, sweep.html and each job's results, which are reused while the study, the data and
    greyscape's version stay the same.
    """
    if seeds < 1 or (jobs is not None and jobs < 1):
        raise StudyError("A sweep needs at least one seed and one process. Give numbers from 1.")
    if jobs and scheduler:
        raise StudyError("`jobs` counts local processes, and `scheduler` uses none. Give one of them.")
    vary, folder = dict(vary or {}), None if out is None else Path(out)
    if folder:
        ownership.claim({folder / name: is_own for name, is_own in _RECOGNISERS.items()})
    planned = list(_plan(study if isinstance(study, Study) else Study.read(study), seeds, vary, folder))
    results = {job: kept for job in planned if job.record and (kept := ownership.results_in(job.record))}
    progress(len(results), len(planned))
    with closing(_run_all([job for job in planned if job not in results], jobs, scheduler)) as finishing:
        for job, found in finishing:
            results[job] = found or {"error": _DIED}
            if job.record and "error" not in results[job]:
                write_atomically(job.record, json.dumps(found).encode())
            progress(len(results), len(planned))
    if all("error" in found for found in results.values()):
        error = results[planned[0]]["error"]
        raise ChildProcessError(error) if error == _DIED else StudyError(error)
    table = pd.DataFrame(
        [row for job in planned for row in _rows(job, results[job])],
        columns=[*vary, "seed", "parameter", *_COLUMNS],
    ).astype(dict.fromkeys([*_NUMBERS, "tolerance", *_CRITERIA, *_LIKELY], float))
    if folder:
        page = sweep_page(table, list(vary))
        write_together({folder / "sweep.csv": csv_text(table), folder / "sweep.html": page})
    return table


def values_to_vary(text: str) -> tuple[str, list[Any]]:
    """The key and values of "KEY=A,B,C". A comma inside brackets is part of its value."""
    key, _, listed = text.partition("=")
    values = [""]
    for part in listed.split(","):
        unclosed = sum(map(values[-1].count, "([{")) > sum(map(values[-1].count, ")]}"))
        values[-1:] = [f"{values[-1]},{part}"] if unclosed else [values[-1], part]
    return key.strip(), [value for value in values if value.strip()]


def _plan(study: Study, seeds: int, vary: dict[str, Sequence[Any]], folder: Path | None) -> Iterator[_Job]:
    """Every job. Each setting's study and data are read here, so that a mistake costs no fit."""
    for key, values in vary.items():
        if isinstance(values, str) or not len(values):
            raise StudyError(f"`{key}` needs a list of values to vary over, such as KEY=A,B,C.")
    for values in product(*vary.values()):
        settings = {
            key: override(f"{key}={value}")[1] if isinstance(value, str) else plain(value)
            for key, value in zip(vary, values, strict=True)
        }
        variant = study.replace(settings)
        identity = [version("greyscape"), plain(variant.spec), load(variant)[1].sha256]
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]
        # An edit to a Python function cannot be seen from here, so such a study is always fitted anew.
        keep_in = folder if variant.callables is None and variant.network is None else None
        for seed in range(seeds):
            yield _Job(variant, settings, seed, keep_in and keep_in / "jobs" / f"{digest}-{seed}.json")


def _run_all(due: list[_Job], jobs: int | None, scheduler: str | None) -> Generator[tuple[_Job, Any]]:
    """Each job with its results, as they finish; with None if the processes that tried it died."""
    packed = cache(_pack)
    calls = {job: partial(_run, *packed(job.study), job.seed) for job in due}
    if calls:
        yield from on_cluster(calls, scheduler) if scheduler else on_processes(calls, jobs or usable_cores())


def _pack(study: Study) -> tuple[Study, dict[str, bytes]]:
    """The study's files by their relative paths, and the study that reads them under the same labels."""
    if study.frame is not None:
        return study, {}
    paths = list(named_sources(study).values())
    root = os.path.commonpath([path.parent for path in paths])
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
    # A glob puts the file's name into the series' labels, even if it matches only one.
    lone_match = len(files) == 1 and any(mark in file for file in study.spec.data.file for mark in "*?")
    return study.replace({"data.file": ["*"] if lone_match else list(files)}), files


def _run(study: Study, files: dict[str, bytes], seed: int) -> dict[str, Any]:
    """One job, on a worker: the contents of results.json, or else an `error`."""
    from greyscape.api.fit import fit
    from greyscape.api.result import analyse

    study = study.replace()  # a worker's threads may share the one that they were sent
    with tempfile.TemporaryDirectory() as temporary:
        study.folder = Path(temporary)
        for name, contents in files.items():
            (study.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (study.folder / name).write_bytes(contents)
        try:
            return analyse(fit(study, seed=seed)).to_dict()
        except StudyError as error:
            return {"error": str(error)}


def _rows(job: _Job, results: dict[str, Any]) -> Iterator[dict[str, Any]]:
    settings = {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in job.settings.items()}
    which = {**settings, "seed": job.seed}
    if "error" in results:
        yield {**which, **results}
        return
    which["described"] = results["missing"]["described"]
    which |= {column: (results["statistics"][model] or {}).get("aic") for column, model in _CRITERIA.items()}
    for name, found in judged(results).items():
        interval, allowed = (found[key] or [None, None] for key in ("interval", "allowed"))
        numbers = [found["estimate"], *interval, *allowed, (found["theory_only"] or {}).get("estimate")]
        numbers += found["likely"] or [None, None]
        yield {**found, **which, "parameter": name, **dict(zip(_NUMBERS + _LIKELY, numbers, strict=True))}
