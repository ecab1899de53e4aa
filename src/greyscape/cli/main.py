"""The process around a command: its compile cache, its errors and its exit status."""

import gc
import io
import os
import sys
import warnings

from greyscape.cli.signals import stoppable


def main() -> None:
    """Exit with 0 when done, 2 if the study or the data are at fault, and 1 otherwise."""
    gc.set_threshold(100_000)  # Importing and tracing make millions of objects, few of them in cycles.
    with stoppable():
        _run()


def _run() -> None:
    # Imported here, so that Ctrl-C is already in hand.
    import platformdirs

    from greyscape.cli.commands import app
    from greyscape.study.errors import StudyError, harmless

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
        cause = f"{error.filename or 'greyscape'}: {error.strerror or error}".removesuffix(".")
        # Only the code that was writing knows what became of the files, and it says so in a note.
        sys.exit(harmless(" ".join([f"{cause}.", *getattr(error, "__notes__", ())])))
    except SystemExit:
        gc.freeze()  # Else a last collection delays the exit.
        raise
