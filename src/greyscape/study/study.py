"""A whole question: the equations, the parameters and where the data are."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from greyscape.study.callables import Callables
from greyscape.study.dosing import with_layout
from greyscape.study.errors import StudyError, quoted
from greyscape.study.events import read_events
from greyscape.study.formulas import NAME, RESERVED
from greyscape.study.keys import override, plain, put, read_keys, validate
from greyscape.study.regularizers import TERMS
from greyscape.study.schema import DataSpec, Spec
from greyscape.study.statements import Statements, read_statements

Overrides = str | Iterable[str] | Mapping[str, Any]


class Study:
    """A study, built from the same keys as the file.

    `data` is a dict like `[data]`, a path, a pandas frame, a list or dict of frames, an xarray data set or
    a dict of arrays. The keys of `[data]` may stand beside it, as in `time="t"`.

    In place of `equations`, `theory(x, theta)` returns a dict with the derivative of each of `states` and
    the value of each of `outputs`; `x` holds the states, the `inputs` and "t". `combine(theory, net, x)`
    returns the same dict for the hybrid, and is by default a sum. `network` replaces the built-in network.
    """

    spec: Spec
    origin: str
    """The file's name, for messages."""
    folder: Path
    """What the paths of the data are relative to."""
    frame: Any
    """The data, if they were given in memory."""
    network: Any
    callables: Callables | None
    statements: Statements

    def __init__(
        self,
        *,
        theory: Callable[..., Any] | None = None,
        states: Sequence[str] = (),
        outputs: Sequence[str] = (),
        inputs: Sequence[str] = (),
        combine: Callable[..., Any] | None = None,
        network: Any = None,
        **keys: Any,
    ) -> None:
        names = [(group,) if isinstance(group, str) else tuple(group) for group in (states, outputs, inputs)]
        if theory is None and (combine or any(names)):
            raise StudyError("study: `states`, `outputs`, `inputs` and `combine` need a `theory`. Add one.")
        self.origin, self.folder, self.frame, self.network = "study", Path.cwd(), None, network
        self.callables = None if theory is None else Callables(theory, names[0], names[1], names[2], combine)
        self._settle({}, sorted(keys.items(), key=lambda item: item[0] != "data"))

    @classmethod
    def read(cls, path: str | os.PathLike[str], overrides: Overrides = ()) -> Study:
        """The study in a TOML file, changed by `overrides` such as "fit.adapt=learned"."""
        path = Path(path)
        study = cls.__new__(cls)
        study.origin, study.folder = path.name, path.absolute().parent
        study.frame = study.network = study.callables = None
        study._settle(read_keys(path), changes(overrides))
        return study

    def replace(self, overrides: Overrides = (), **keys: Any) -> Study:
        """A changed copy: `replace(["fit.adapt=learned"])`, or `replace({"fit.adapt": "learned"})`.

        A whole table, as in `replace(fit={...})`, replaces the old one. None removes a key. New data keep
        the other keys of `[data]`.
        """
        study = type(self).__new__(type(self))
        vars(study).update(vars(self), network=keys.pop("network", self.network))
        study._settle(plain(self.spec), [*changes(overrides), *keys.items()])
        return study

    def _settle(self, keys: dict[str, Any], edits: Iterable[tuple[str, Any]]) -> None:
        for key, value in edits:
            if key == "data" and _is_table_of_keys(value):
                keys["data"] = plain(value) if isinstance(value, DataSpec) else dict(value)
                value = keys["data"].get("file", self.frame)
            if key in ("data", "file", "data.file"):
                self.frame = None if is_path(value) else value
                key, value = "data.file", value if is_path(value) else None
            put(keys, f"data.{key}" if key in DataSpec.model_fields else key, plain(value))
        self.spec = validate(keys, self.origin)
        parameters = tuple(self.spec.parameters)
        for name in (*parameters, *(codes := self.spec.population.codes)):
            if not re.fullmatch(NAME, name) or name in (*RESERVED, *TERMS):
                raise StudyError(
                    f"{self.origin}, parameters: {quoted(name)} cannot be a parameter's name.\n"
                    f"Use letters, digits and _, and none of {', '.join((*RESERVED, *TERMS))}."
                )
        if self.callables is None:
            self.statements = read_statements(self.spec.equations, parameters, self.origin, codes)
        elif self.spec.equations:
            raise StudyError(f"{self.origin}: `equations` and `theory` both give the theory. Keep one.")
        else:
            timed = bool(self.spec.data.time or self.spec.data.step)
            self.statements = self.callables.statements(parameters, self.origin, timed=timed)
        self.statements = replace(
            self.statements, events=tuple(read_events(self.spec, self.statements, self.origin))
        )
        self.spec = with_layout(self.spec, self.statements, self.origin)

    def __repr__(self) -> str:
        return f"Study({self.spec.title or self.origin!r}, parameters={list(self.spec.parameters)})"


def changes(overrides: Overrides) -> list[tuple[str, Any]]:
    """Overrides in any of their forms, as dotted keys and values."""
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    return [override(text) for text in ([overrides] if isinstance(overrides, str) else overrides)]


def is_path(source: Any) -> bool:
    """Whether `source` names one or more files."""
    paths = source if isinstance(source, list | tuple) else [source]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def _is_table_of_keys(data: Any) -> bool:
    """Whether `data` is like `[data]`, and not a dict of arrays or frames."""
    if not isinstance(data, dict):
        return isinstance(data, DataSpec)
    return data.keys() <= DataSpec.model_fields.keys() or any(
        isinstance(value, str | os.PathLike) for value in data.values()
    )
