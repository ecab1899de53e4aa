"""What a reading library raises on a damaged file, as a `StudyError`."""

from collections.abc import Generator
from contextlib import contextmanager

from greyscape.study.errors import StudyError


@contextmanager
def reading(place: str, kind: str, extra: str = "") -> Generator[None]:
    """`extra` is the optional part of greyscape that this kind of file needs."""
    try:
        yield
    except StudyError, MemoryError:
        raise
    except ImportError as error:
        raise StudyError(
            f"{place}: reading a {kind} needs {error.name or 'another package'}.\n"
            f"Install it with: pip install 'greyscape[{extra}]'"
        ) from None
    except Exception as error:  # Each library has its own kinds, and none lists them all.
        reason = str(getattr(error, "strerror", None) or error).partition("\n")[0][:200]
        raise StudyError(
            f"{place}: cannot read the {kind} ({reason}).\nCheck it, or save it again."
        ) from None
