"""A long fit's progress on disk, so that running it again resumes."""

import contextlib
import hashlib
import importlib.metadata
import json
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from greyscape.fitting.context import Context
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.objective import Fitted
from greyscape.store import archive, ownership
from greyscape.store.files import write_atomically
from greyscape.store.parts import part_from_tree, part_to_tree
from greyscape.study.errors import StudyError
from greyscape.study.keys import plain

INTERVAL = 5.0
"""The least number of seconds between two writes, and before the first."""


class Checkpoints(Monitor):
    """Keeps finished stages and the state of training in one file. A file of another fit is not used."""

    def __init__(self, path: Path, context: Context, seed: int, shown: Monitor) -> None:
        ownership.claim({path: archive.is_checkpoint})
        self._path, self._context, self._shown = path, context, shown
        versions = [importlib.metadata.version(package) for package in ("greyscape", "jax", "optax")]
        identity = json.dumps([archive.FORMAT, versions, plain(context.spec), context.data.sha256, seed])
        self._identity = hashlib.sha256(identity.encode()).hexdigest()
        self._kept: dict[str, Any] = {}
        self._lock, self._written = threading.Lock(), time.monotonic()
        with contextlib.suppress(StudyError):
            found = archive.read(path, archive.CHECKPOINT)
            self._kept = found["kept"] if found.get("identity") == self._identity else {}
        if self._kept:
            self.step("resuming an interrupted run")

    def step(self, stage: str, share: float | None = None) -> None:
        self._shown.step(stage, share)

    def about(self, context: Context) -> None:
        self._context = context

    def stage[Tree](self, name: str, compute: Callable[[], Tree]) -> Tree:
        def is_part(value: Any) -> bool:
            return isinstance(value, dict) and "solver" in value

        if name in self._kept:
            return jax.tree.map(
                lambda value: part_from_tree(value, self._context) if is_part(value) else value,
                self._kept[name],
                is_leaf=is_part,
            )
        result = compute()
        tree = jax.tree.map(
            lambda value: part_to_tree(value) if isinstance(value, Fitted) else value,
            result,
            is_leaf=lambda value: isinstance(value, Fitted),
        )
        self._put(name, tree)
        return result

    def keep(self, name: str, arrays: object, *, always: bool = False) -> None:
        if always or self._due:
            self._put(name, [np.asarray(leaf) for leaf in jax.tree.leaves(arrays)])

    def recall[Tree](self, name: str, default: Tree) -> Tree:
        return (
            jax.tree.unflatten(jax.tree.structure(default), self._kept[name])
            if name in self._kept
            else default
        )

    @property
    def _due(self) -> bool:
        return time.monotonic() - self._written >= INTERVAL

    def _put(self, name: str, tree: Any) -> None:
        with self._lock:
            self._kept[name] = tree
            if self._due:
                contents = {"identity": self._identity, "kept": self._kept}
                write_atomically(self._path, lambda file: archive.write(file, contents, archive.CHECKPOINT))
                self._written = time.monotonic()
