"""What watches a long fit: progress, and checkpoints. The numerics know only this interface."""

from __future__ import annotations

from typing import TypeVar

Tree = TypeVar("Tree")


class Monitor:
    """Shows nothing and keeps nothing."""

    def step(self, stage: str, share: float | None = None) -> None:
        """`share` of this stage is done."""

    def keep(self, name: str, arrays: object, *, always: bool = False) -> None:
        """Offer a tree of arrays for a checkpoint."""

    def recall(self, name: str, default: Tree) -> Tree:
        """The tree that an interrupted run kept under this name, in the structure of `default`."""
        return default
