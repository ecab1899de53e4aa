"""A whole run, with its folder of results."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from greyscape.analysis.confirmation import with_confirmations
from greyscape.analysis.exhibits.gallery import Gallery
from greyscape.analysis.explained import explanations_of
from greyscape.analysis.restating import study_of
from greyscape.api.fit import Fit, Pathlike, Progress, as_study, fit, load, stored
from greyscape.api.history import inherit, sealed_data
from greyscape.api.result import Result, analyse, as_analysed
from greyscape.report.embedding import exhibits_in
from greyscape.report.equations import as_fitted
from greyscape.report.tables import csv_text
from greyscape.store import folder, ledger, written_studies
from greyscape.store.files import Content, write_together
from greyscape.store.fits import describes
from greyscape.store.folder import Folder
from greyscape.study.errors import StudyError
from greyscape.study.study import Study


def _files(result: Result, out: Path) -> dict[Path, Content]:
    return {
        out / folder.REPORT: result.to_html(),
        out / folder.PARAMETERS: csv_text(result.parameters.reset_index()),
        out / folder.RESULTS: result.to_json(),
    }


def _studies(fitted: Fit, results: dict[str, Any], out: Path, earlier: set[Path]) -> dict[Path, Content]:
    """Each explanation as a study file. Its entry in `results` gets the file's name."""
    files: dict[Path, Content] = {}
    pairs = zip(explanations_of(fitted.core).listed, results["explanations"], strict=True)
    for number, (explanation, entry) in enumerate(pairs, 1):
        path = written_studies.place_for(number, out / folder.EXPLANATIONS, earlier)
        try:
            files[path] = written_studies.study_file(study_of(explanation.keys), fitted.study, path)
        except StudyError as error:  # It may be past a limit that the user's own study is just within.
            results["warnings"].append(
                f"Explanation {number} has no study file. {' '.join(str(error).split())}"
            )
        else:
            entry["study"] = path.relative_to(out).as_posix()
    return files


def run(
    study: Study | Pathlike,
    out: Pathlike,
    seed: int = 0,
    *,
    progress: Progress | None = None,
    scheduler: str | None = None,
) -> Result:
    """Fit and analyse, and write the saved fit, the results, the report and the explanations into `out`.

    The log of the earlier runs there is kept: what was tried stays tried, and fitted rows stay seen.
    """
    study, out = as_study(study), Path(out)
    Folder(out).check_writable()
    sealed = sealed_data(study)  # Read now, since the files may be edited during a long fit.
    fitted = fit(study, seed, progress=progress, checkpoint=out / folder.CHECKPOINT, scheduler=scheduler)
    results = analyse(fitted, progress=progress).to_dict()
    fitted = as_analysed(fitted, results)
    with Folder(out).locked(progress):
        if progress:
            progress("drawing the report", None)
        results, records = inherit(results, fitted.core.context.data, sealed, Folder(out))
        earlier = written_studies.replaceable(out / folder.EXPLANATIONS, study)
        studies = _studies(fitted, results, out, earlier)
        result = Result(results, fitted, Gallery(fitted.core))
        # The ledger moves first, so that no kill leaves results whose rows it does not know.
        files: dict[Path, Content] = {
            out / folder.LEDGER: lambda file: ledger.write(file, records),
            out / folder.FIT: stored(fitted, out / folder.FIT),
        }
        write_together(files | studies | _files(result, out))
        written_studies.remove(earlier - studies.keys())
    with contextlib.suppress(OSError):  # The results are in place, and a checkpoint left over does no harm.
        (out / folder.CHECKPOINT).unlink()
    return result


def _are_of(results: dict[str, Any], fitted: Fit) -> bool:
    system = fitted.core.context.system
    same = results.get("equations") == as_fitted(system, nets=bool(fitted.adapt))
    return same and describes(results | {"equations": list(system.lines)}, fitted.core)


def load_result(out: Pathlike, study: Study | None = None) -> Result:
    """The result in the folder of a run, with its log."""
    fitted, results = load(out, study), Folder(Path(out)).results()
    if results is None:
        raise StudyError(
            f"{Path(out) / folder.RESULTS} is missing or damaged.\n"
            "Give the folder that `greyscape run` wrote, or run the study again."
        )
    if not _are_of(results, fitted):
        raise StudyError(
            f"{Path(out) / folder.RESULTS} is of another fit than the one beside it. Run the study again."
        )
    try:
        drawn = exhibits_in((Path(out) / folder.REPORT).read_text("utf-8", "replace"), results)
    except OSError:
        drawn = {}
    return Result(with_confirmations(results), fitted, Gallery(fitted.core, drawn))


def update(result: Result, out: Path) -> None:
    """Rewrite the results and the report in the folder of a run. The saved fit stays as it is."""
    write_together(_files(result, out))


def amend(out: Path, change: Callable[[Result], Result], progress: Progress | None = None) -> Result:
    """Open the result in the folder of a run, change it and write it back, while other commands wait."""
    if not (out / folder.FIT).is_file():
        load_result(out)  # It says what is wrong, before a lock is left in a folder that is not a run's.
    Folder(out).check_writable()
    with Folder(out).locked(progress):
        result = change(load_result(out))
        update(result, out)
    return result
