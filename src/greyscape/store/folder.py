"""The folder of a run."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from greyscape.store import archive, ledger, ownership

FIT, RESULTS, REPORT, PARAMETERS = "fit.npz", "results.json", "report.html", "parameters.csv"
CHECKPOINT, LEDGER, LOCK = "checkpoint.npz", ".greyscape-rows.npz", ".greyscape-lock"
EXPLANATIONS = "explanations"

_RECOGNISERS: dict[str, ownership.Recogniser] = {
    FIT: archive.is_fit,
    RESULTS: ownership.results_in,
    REPORT: ownership.is_page,
    PARAMETERS: ownership.table_with("parameter", "allowed_low", "theory_only", "verdict"),
    CHECKPOINT: archive.is_checkpoint,
    LEDGER: ledger.read,
}


@dataclass(frozen=True)
class Folder:
    path: Path

    def results(self) -> dict[str, Any] | None:
        """Those of the last run here, if there was one."""
        return ownership.results_in(self.path / RESULTS)

    def check_writable(self) -> None:
        ownership.claim({self.path / name: is_own for name, is_own in _RECOGNISERS.items()})
        ownership.claim_folder(self.path / EXPLANATIONS)

    @contextmanager
    def locked(self, progress: Callable[[str, float | None], object] | None = None) -> Generator[None]:
        """Held from reading the log until it is rewritten. The system frees the lock of a killed process."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / LOCK)
        try:
            held = lock.acquire(blocking=False)
        except filelock.Timeout:
            if progress:
                progress("waiting for another command in this folder", None)
            held = lock.acquire()
        with held:
            yield
