"""The folder of a run. Only files that greyscape wrote are ever replaced or removed."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from greyscape.store import archive
from greyscape.study.errors import StudyError

FIT, RESULTS, REPORT, PARAMETERS = "fit.npz", "results.json", "report.html", "parameters.csv"
CHECKPOINT = "checkpoint.npz"


@dataclass(frozen=True)
class Folder:
    path: Path

    def results(self) -> dict[str, Any] | None:
        """Those of the last run here, if there was one."""
        try:
            results = json.loads((self.path / RESULTS).read_bytes())
            return results if results["run"]["versions"]["greyscape"] else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def check_writable(self) -> None:
        """Refuse, before any work is done, a folder in which a run would replace someone else's file."""
        existing = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise StudyError(f"{existing} is not a folder that can be written to. Choose another with --out.")
        has_run = archive.is_archive(self.path / FIT) or self.results() is not None
        for name in (FIT, RESULTS, REPORT, PARAMETERS, CHECKPOINT):
            path = self.path / name
            if path.exists() and not (
                path.is_file() and (archive.is_archive(path) if name == CHECKPOINT else has_run)
            ):
                raise StudyError(
                    f"{path} was not written by greyscape, and a run would replace it.\n"
                    "Move it away, or choose another folder with --out."
                )
