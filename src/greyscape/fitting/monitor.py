"""What watches a long fit: progress, and checkpoints. The numerics know only this interface."""

from collections.abc import Callable
from typing import Any


class Monitor:
    """Shows nothing and keeps nothing."""

    def step(self, stage: str, share: float | None = None) -> None:
        """`share` of this stage is done."""

    def stage[Tree](self, name: str, compute: Callable[[], Tree]) -> Tree:
        """What `compute` gives, or gave in an interrupted run: a tree of fits, arrays and numbers."""
        return compute()

    def about(self, context: Any) -> None:
        """The stages from now on are fits of this context."""

    def keep(self, name: str, arrays: object, *, always: bool = False) -> None:
        """Offer a tree of arrays for a checkpoint."""

    def recall[Tree](self, name: str, default: Tree) -> Tree:
        """The tree that an interrupted run kept under this name, in the structure of `default`."""
        return default


class Reporter(Monitor):
    """Tells a function of each step."""

    def __init__(self, tell: Callable[[str, float | None], object] | None) -> None:
        self._tell = tell

    def step(self, stage: str, share: float | None = None) -> None:
        if self._tell:
            self._tell(stage, share)
