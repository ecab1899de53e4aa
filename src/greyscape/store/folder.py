"""The folder of a run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from greyscape.store import archive, ownership

FIT, RESULTS, REPORT, PARAMETERS = "fit.npz", "results.json", "report.html", "parameters.csv"
CHECKPOINT = "checkpoint.npz"

_RECOGNISERS: dict[str, ownership.Recogniser] = {
    FIT: archive.is_fit,
    RESULTS: ownership.results_in,
    REPORT: ownership.is_page,
    PARAMETERS: ownership.table_with("parameter", "allowed_low", "theory_only", "verdict"),
    CHECKPOINT: archive.is_checkpoint,
}


@dataclass(frozen=True)
class Folder:
    path: Path

    def results(self) -> dict[str, Any] | None:
        """Those of the last run here, if there was one."""
        return ownership.results_in(self.path / RESULTS)

    def check_writable(self) -> None:
        ownership.claim({self.path / name: is_own for name, is_own in _RECOGNISERS.items()})
