"""The one error that means the user's study or data are at fault, and the parts of its messages."""

import difflib
from collections.abc import Generator, Iterable
from contextlib import contextmanager


class StudyError(ValueError):
    """The message names the place, the cause and the remedy. The commands exit with status 2."""

    def __init__(self, message: str = "") -> None:
        super().__init__("\n".join(harmless(line) for line in message.split("\n")))


@contextmanager
def at(place: str) -> Generator[None]:
    """Put `place` before the message of a `StudyError` raised inside."""
    try:
        yield
    except StudyError as error:
        raise StudyError(f"{place}: {error}") from None


def harmless(text: str) -> str:
    """`text` with its control characters spelt out, so that a file cannot steer the terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def quoted(value: object) -> str:
    text = harmless(str(value))
    return f"`{text if len(text) <= 60 else text[:57] + '...'}`"


def listed(items: Iterable[object], most: int = 20) -> str:
    words = [harmless(str(item))[:60] for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 or noun.endswith("s") else "s")


def guess(word: object, options: Iterable[str]) -> str:
    """A sentence, with a space before it, that offers the nearest option; empty if none is near."""
    text = str(word)[:100].casefold()
    folded = {option.casefold(): option for option in options if option != word}
    near = difflib.get_close_matches(text, folded, n=1)
    near += [option for option in folded if option.startswith((f"{text} ", f"{text}(", f"{text}["))]
    return f" Did you mean {quoted(folded[near[0]])}?" if near else ""
