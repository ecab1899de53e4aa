"""Ending quietly on Ctrl-C and SIGTERM, whatever the command is doing."""

import os
import signal
import sys
import traceback
from collections.abc import Generator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NoReturn

_BY_SIGNAL = 128
"""A shell gives a process that a signal ended this status plus the signal's number."""
_SHOW_CURSOR = b"\x1b[?25h"


@contextmanager
def stoppable() -> Generator[None]:
    """Inside, either signal unwinds the command, so that it cleans up, and then ends the process."""
    received: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if _importing(frame):  # An exception inside an extension module's start can abort the process.
            _end(number)
        raise KeyboardInterrupt

    def unraisable(lost: Any) -> None:
        """Python drops an exception that is raised in a finaliser or in JAX's callback of the collector."""
        if received:
            _end(received[0])
        earlier_hook(lost)

    heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    earlier_handlers = {number: signal.signal(number, stop) for number in heeded}
    earlier_hook, sys.unraisablehook = sys.unraisablehook, unraisable
    try:
        yield
    finally:
        if received:  # A library may have turned the interrupt into any other exception.
            _end(received[0])
        sys.unraisablehook = earlier_hook
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def _importing(frame: FrameType | None) -> bool:
    files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
    return any(file.startswith("<frozen importlib") for file in files)


def _end(number: int) -> NoReturn:
    """At once: Python would first wait for the threads that are still fitting."""
    with suppress(OSError):
        if os.isatty(descriptor := 2):  # The line of progress on standard error hides the cursor.
            os.write(descriptor, _SHOW_CURSOR)
    os._exit(_BY_SIGNAL + number)
