"""The process around a command: its compile cache, its errors and its exit status."""

from __future__ import annotations

import io
import os
import sys

import platformdirs

from greyscape.cli.commands import app
from greyscape.study.errors import StudyError, harmless


def main() -> None:
    """Exit with 0 when done, 2 if the study or the data are at fault, and 1 otherwise."""
    os.environ.setdefault("GREYSCAPE_CACHE", platformdirs.user_cache_dir("greyscape"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except StudyError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        sys.exit("Out of memory. Fit fewer rows, with `where` under [data], or use a larger machine.")
    except OSError as error:
        sys.exit(
            harmless(
                f"{error.filename or 'greyscape'}: {error.strerror or error}. Earlier results are unchanged."
            )
        )
