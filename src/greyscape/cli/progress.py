"""Progress on standard error: one live line in a terminal, and a line for each stage elsewhere."""

import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress

QUIET = 10.0
"""Seconds between the lines of one stage, when standard error is no terminal."""


@contextmanager
def shown() -> Generator[Callable[[str, float | None], None]]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import console, progress

    columns = (progress.SpinnerColumn(), "{task.description}", progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("reading the study", total=None)
        yield lambda stage, share: bar.update(task, description=_text(stage, share))


def _text(stage: str, share: float | None) -> str:
    return stage if share is None else f"{stage}: {share:.0%}"


class _Lines:
    def __init__(self) -> None:
        self._stage, self._printed = "", 0.0

    def __call__(self, stage: str, share: float | None) -> None:
        if stage != self._stage or time.monotonic() - self._printed > QUIET:
            self._stage, self._printed = stage, time.monotonic()
            with suppress(BrokenPipeError):  # The fit is worth finishing when nobody watches.
                print(_text(stage, share), file=sys.stderr, flush=True)
