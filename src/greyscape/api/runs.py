"""A whole run, with its folder of results."""

from __future__ import annotations

from pathlib import Path

from greyscape.analysis.exhibits.gallery import Gallery
from greyscape.api.fit import Pathlike, Progress, as_study, fit, load, stored
from greyscape.api.result import Result, analyse
from greyscape.report.embedding import exhibits_in
from greyscape.report.tables import csv_text
from greyscape.store import folder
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


def run(study: Study | Pathlike, out: Pathlike, seed: int = 0, *, progress: Progress | None = None) -> Result:
    """Fit and analyse, and write the saved fit, the results and the report into the folder `out`.

    The log of an earlier run there on the same data is kept: what was tried on them stays tried.
    """
    study, out = as_study(study), Path(out)
    Folder(out).check_writable()
    fitted = fit(study, seed, progress=progress, checkpoint=out / folder.CHECKPOINT)
    results, earlier = analyse(fitted, progress=progress).to_dict(), Folder(out).results()
    if earlier and earlier["run"].get("data_sha256") == results["run"]["data_sha256"]:
        results["explored"] = [entry | {"earlier_run": True} for entry in earlier.get("explored", [])]
    if progress:
        progress("drawing the report", None)
    result = Result(fitted, results, Gallery(fitted.core))
    write_together({out / folder.FIT: stored(fitted, out / folder.FIT)} | _files(result, out))
    (out / folder.CHECKPOINT).unlink(missing_ok=True)
    return result


def load_result(out: Pathlike, study: Study | None = None) -> Result:
    """The result in the folder of a run, with its log."""
    fitted, results = load(out, study), Folder(Path(out)).results()
    if results is None:
        raise StudyError(
            f"{Path(out) / folder.RESULTS} is missing or damaged.\n"
            "Give the folder that `greyscape run` wrote, or run the study again."
        )
    if not describes(results, fitted.core):
        raise StudyError(
            f"{Path(out) / folder.RESULTS} is of another fit than the one beside it. Run the study again."
        )
    try:
        drawn = exhibits_in((Path(out) / folder.REPORT).read_text("utf-8", "replace"), results)
    except OSError:
        drawn = {}
    return Result(fitted, results, Gallery(fitted.core, drawn))


def update(result: Result, out: Path) -> None:
    """Rewrite the results and the report in the folder of a run. The saved fit stays as it is."""
    write_together(_files(result, out))
