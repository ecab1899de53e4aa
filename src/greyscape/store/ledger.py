"""The file in which a folder remembers the rows that each of its runs has fitted."""

import zipfile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from greyscape.data.dataset import Dataset
from greyscape.data.fingerprints import Fingerprints, fingerprints
from greyscape.store import archive
from greyscape.study.errors import StudyError

_INDEX = "data_sha256"
_OF_ROWS = ("labels", "offsets", "time", "origin", "measured", "sd", "inputs", "jumps", "source")
"""The fields that a `Dataset` needs, all of which a saved fit of format 1 has."""


class Record(NamedTuple):
    """Of one run."""

    sha256: str
    """Of all its data, sealed rows included."""
    fitted: Fingerprints

    def same_as(self, other: Record) -> bool:
        return self.sha256 == other.sha256 and all(
            map(np.array_equal, self.fitted, other.fitted, strict=False)
        )


def record_of(fitted: Dataset) -> Record:
    return Record(fitted.sha256, fingerprints(fitted))


def record_in_fit(path: Path) -> Record | None:
    """From the data in a saved fit, for a folder that has no ledger. None if they cannot be read."""
    try:
        saved = archive.read(path)["data"]
        return record_of(Dataset(**{key: saved[key] for key in _OF_ROWS}, sha256=saved["sha256"]))
    except StudyError, LookupError:
        return None


def write(file: IO[bytes], records: list[Record]) -> None:
    arrays = {_INDEX: np.array([record.sha256 for record in records])}
    for k, record in enumerate(records):
        arrays |= {f"{k}/{kind}": hashes for kind, hashes in record.fitted._asdict().items()}
    np.savez(file, **arrays)  # type: ignore[arg-type]  # NumPy's stubs fear a key named allow_pickle.


def read(path: Path) -> list[Record]:
    """Oldest first. Empty if the file is absent, damaged or something else."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return [
                Record(str(sha256), Fingerprints(*(arrays[f"{k}/{kind}"] for kind in Fingerprints._fields)))
                for k, sha256 in enumerate(arrays[_INDEX])
            ]
    except OSError, ValueError, LookupError, EOFError, NotImplementedError, zipfile.BadZipFile:
        return []
