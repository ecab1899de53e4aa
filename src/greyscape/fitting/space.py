"""The fitted parameters. Each is handled *scaled*: as its place from 0 to 1 on its range's own scale."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
from jaxtyping import Bool, Float, Int

from greyscape.fitting.unknowns import Prior
from greyscape.model.caching import once
from greyscape.model.equations import Setting, natural
from greyscape.study.errors import StudyError, guess, listed, quoted
from greyscape.study.system import System

Which = np.ndarray | int | slice
"""The parameter of each place on an array's last axis."""


@dataclass(frozen=True, eq=False)
class Space:
    """A parameter has one *entry*, or with `per` one for each group."""

    system: System
    groups: dict[str, tuple[tuple[str, ...], Int[np.ndarray, " rows"]]]

    @property
    def count(self) -> int:
        return len(self.system.parameters)

    @once
    def labels(self) -> list[tuple[str, ...]]:
        """For each parameter, the labels of its groups; none if it has one value."""
        return [self.groups.get(p.per or "", ((),))[0] for p in self.system.parameters]

    @once
    def names(self) -> list[str]:
        """Of the entries. A group's is `ka[LABEL]`."""
        return [
            f"{parameter.name}[{label}]" if labels else parameter.name
            for parameter, labels in zip(self.system.parameters, self.labels, strict=True)
            for label in labels or [""]
        ]

    @once
    def owner(self) -> Int[np.ndarray, " entries"]:
        return np.repeat(
            np.arange(self.count), np.array([max(len(labels), 1) for labels in self.labels], int)
        )

    @once
    def mean(self) -> Float[np.ndarray, "parameters entries"]:
        """Takes entries to each parameter's common value."""
        member = self.owner == np.arange(self.count)[:, None]
        return member / member.sum(axis=1, keepdims=True)

    @once
    def periodic(self) -> Bool[np.ndarray, " parameters"]:
        return np.array([p.periodic for p in self.system.parameters], bool)

    @once
    def log(self) -> Bool[np.ndarray, " parameters"]:
        return np.array([p.log for p in self.system.parameters], bool)

    @once
    def setting(self) -> Setting:
        ends = np.array(
            [np.log([p.low, p.high]) if p.log else [p.low, p.high] for p in self.system.parameters]
        ).reshape(-1, 2)
        constants = np.array(self.system.constants, float)
        return Setting(ends[:, 0], ends[:, 1] - ends[:, 0], self.log, constants, None)

    @property
    def span(self) -> Float[np.ndarray, " parameters"]:
        return self.setting.span

    @once
    def bounds(self) -> Float[np.ndarray, "2 entries"]:
        """Of the scaled entries. A periodic one has none."""
        return np.where(self.periodic[self.owner], [[-np.inf], [np.inf]], [[0.0], [1.0]])

    @once
    def ranges(self) -> Float[np.ndarray, "2 entries"]:
        """The same in the parameters' own units."""
        ends = np.array([[p.low, p.high] for p in self.system.parameters]).reshape(-1, 2)[self.owner].T
        return np.where(np.isfinite(self.bounds), ends, self.bounds)

    def inside(self, scaled: np.ndarray, which: Which = slice(None)) -> np.ndarray:
        return np.where(self.periodic[which], scaled % 1, np.clip(scaled, 0, 1))

    def gap(self, a: np.ndarray, b: np.ndarray, which: Which = slice(None)) -> np.ndarray:
        return np.abs(np.where(self.periodic[which], (a - b + 0.5) % 1 - 0.5, a - b))

    def entries(self, rows: np.ndarray) -> Int[np.ndarray, "*rows parameters"]:
        first = np.searchsorted(self.owner, np.arange(self.count))
        groups = [self.groups.get(p.per or "") for p in self.system.parameters]
        own = np.array([group[1][rows] if group else 0 * rows for group in groups], int)
        return first + np.moveaxis(own.reshape(self.count, *rows.shape), 0, -1)

    def values(self, scaled: np.ndarray, which: Which = slice(None)) -> np.ndarray:
        """Parameters in their own units."""
        s = self.setting
        return natural(s._replace(offset=s.offset[which], span=s.span[which], log=s.log[which]), scaled, np)

    def scaled(self, values: np.ndarray, which: Which = slice(None)) -> np.ndarray:
        stretched = np.where(self.log[which], np.log(np.maximum(values, 1e-300)), values)
        return (stretched - self.setting.offset[which]) / self.span[which]

    def slopes(self, scaled: Float[np.ndarray, " entries"]) -> Float[np.ndarray, " entries"]:
        """The derivative of each entry's value by its scaled one."""
        return self.span[self.owner] * np.where(self.log[self.owner], self.values(scaled, self.owner), 1)

    @once
    def _priors(self) -> Float[np.ndarray, "3 entries"] | None:
        priors = [own.prior for own in self.system.parameters]
        return (
            np.array([own or (0, np.inf, False) for own in priors], float)[self.owner].T
            if any(priors)
            else None
        )

    def prior(self, scaled: Float[np.ndarray, " entries"]) -> Prior:
        """The study's priors, as normal ones on the scaled entries that have the same value and slope
        here."""
        if self._priors is None:
            return Prior()
        (mean, sd, log), values = self._priors, self.values(scaled, self.owner)
        positive = np.where(log, np.maximum(values, 1e-300), 1.0)
        slopes = self.slopes(scaled) / positive
        return Prior((slopes / sd) ** 2, scaled - (np.where(log, np.log(positive), values) - mean) / slopes)

    def known(self, scaled: Float[np.ndarray, "*rows parameters"]) -> dict[str, np.ndarray]:
        """Parameters and constants by name."""
        eq = self.system.equations
        values = [*np.moveaxis(self.values(scaled), -1, 0), *self.setting.constants]
        return dict(zip(eq.parameters + eq.constants, values, strict=True))

    def with_values(self, scaled: np.ndarray, at: Mapping[str, float]) -> Float[np.ndarray, " entries"]:
        """The entries with those that the user names set. `k[a]` is one group, and prevails over `k`."""
        scaled, parameters = scaled.copy(), np.array(self.system.equations.parameters)[self.owner]
        for key, value in sorted(at.items(), key=lambda item: item[0] in self.names):
            entries = np.flatnonzero((np.array(self.names) == key) | (parameters == key))
            if not len(entries):
                raise StudyError(
                    f"at: {quoted(key)} is not a fitted parameter.{guess(key, self.names)} Those are "
                    f"{listed(self.names)}."
                )
            if not (isinstance(value, Real) and np.isfinite(value)):
                raise StudyError(f"at: {quoted(key)} is set to {quoted(value)}. Give a finite number.")
            parameter = self.system.parameters[which := self.owner[entries[0]]]
            if not (parameter.periodic or parameter.low <= value <= parameter.high):
                raise StudyError(
                    f"at: {key} = {value:g} is outside its range, {parameter.low:g} to {parameter.high:g}, "
                    "and the fit knows nothing there. Widen the range, and fit again."
                )
            scaled[entries] = self.scaled(np.array(float(value)), which)
        return self.inside(scaled, self.owner)
