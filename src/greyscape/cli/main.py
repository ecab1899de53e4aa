"""The process around a command: its compile cache, its errors and its exit status."""

from __future__ import annotations

import gc
import io
import os
import sys
import warnings

import platformdirs

from greyscape.cli.commands import app
from greyscape.study.errors import StudyError, harmless

_INTERRUPTED = 130


def main() -> None:
    """Exit with 0 when done, 2 if the study or the data are at fault, and 1 otherwise."""
    gc.set_threshold(100_000)  # Importing and tracing make millions of objects, few of them in cycles.
    os.environ.setdefault("GREYSCAPE_CACHE", platformdirs.user_cache_dir("greyscape"))
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # With no text held back, a pipe that was closed shows inside the command, where Typer ends quietly.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        app(prog_name="greyscape")
    except StudyError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        sys.exit("Out of memory. Use fewer rows, or a larger machine.")
    except OSError as error:
        cause = f"{error.filename or 'greyscape'}: {error.strerror or error}"
        sys.exit(harmless(f"{cause}. Earlier results are unchanged."))
    except SystemExit as end:
        if end.code == _INTERRUPTED:
            os._exit(_INTERRUPTED)  # Python would first wait for the threads that are still fitting.
        gc.freeze()  # Else a last collection delays the exit.
        raise
