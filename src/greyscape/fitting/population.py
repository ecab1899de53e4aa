"""Parameters that vary at random: each group has the typical value plus an *effect*, and effects are normal.

Effects are on the scaled parameters, so they are normal in the logarithm of one that has a log scale.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from greyscape.data.rows import Labelled
from greyscape.model.caching import once
from greyscape.study.system import CODE_SPAN, Parameter

FIRST_SPREAD = 0.1
"""Of each range: wide enough that a first fit lets the groups differ."""
INNER_JACOBIANS = 4
"""That it takes, as a rule, to find the most likely effects."""


class Effects(NamedTuple):
    values: Float[np.ndarray, " effects"]
    covariance: Float[np.ndarray, "varying varying"]
    widths: Float[np.ndarray, " effects"] | None = None
    """In a prediction, factors on the spreads: 0 for an effect that is known, and more for an outsider's."""


@dataclass(frozen=True, eq=False)
class Population:
    """The effects lie end to end: first one parameter's for all its groups, then the next one's."""

    parameters: tuple[Parameter, ...]
    groups: Mapping[str, Labelled]
    codes: int
    """How many of the last `parameters` are codes. Their mean and their spread are not fitted."""

    def __bool__(self) -> bool:
        return bool(self.varying)

    @once
    def varying(self) -> list[int]:
        return [k for k, own in enumerate(self.parameters) if own.varies]

    @once
    def is_code(self) -> Bool[np.ndarray, " varying"]:
        return np.arange(len(self.varying)) >= len(self.varying) - self.codes

    @once
    def columns(self) -> list[int]:
        """Of the varying values in a Jacobian, where the parameters come first and the codes last."""
        return [
            k - code * len(self.parameters)
            for k, code in zip(self.varying, self.is_code.tolist(), strict=True)
        ]

    @once
    def members(self) -> list[Parameter]:
        return [self.parameters[k] for k in self.varying]

    @once
    def labels(self) -> list[tuple[str, ...]]:
        return [self.groups[own.varies or ""][0] for own in self.members]

    @once
    def names(self) -> list[str]:
        pairs = zip(self.members, self.labels, strict=True)
        return [f"{own.name}[{label}]" for own, labels in pairs for label in labels]

    @once
    def owner(self) -> Int[np.ndarray, " effects"]:
        """Each effect's place among the varying parameters."""
        return np.repeat(np.arange(len(self.varying)), [len(own) for own in self.labels])

    @once
    def grouping(self) -> Int[np.ndarray, " varying"]:
        """A number that parameters share if they vary by the same groups."""
        return np.unique([own.varies or "" for own in self.members], return_inverse=True)[1]

    @once
    def _first(self) -> Int[np.ndarray, " varying"]:
        return np.searchsorted(self.owner, np.arange(len(self.varying)))

    @once
    def group(self) -> Int[np.ndarray, " effects"]:
        """A number that the effects of one group share."""
        rank = np.arange(len(self.owner)) - self._first[self.owner]
        return rank * len(self.varying) + self.grouping[self.owner]

    @once
    def free(self) -> Bool[np.ndarray, "varying varying"]:
        """The covariances that are fitted. The others are 0."""
        correlated = np.array([own.correlated for own in self.members])
        same = self.grouping == self.grouping[:, None]
        return np.eye(len(same), dtype=bool) | (same & correlated & correlated[:, None])

    @property
    def unknowns(self) -> int:
        return int(np.triu(self.free).sum()) - self.codes if self else 0

    @property
    def effort(self) -> int:
        """How many times longer an optimiser's step takes than with no population."""
        return INNER_JACOBIANS + len(self.varying) if self else 1

    @once
    def first_effects(self) -> Effects:
        return Effects(
            np.zeros(len(self.owner)), self.with_unit_codes(FIRST_SPREAD**2 * np.eye(len(self.varying)))
        )

    def with_unit_codes(self, covariance: np.ndarray) -> Float[np.ndarray, "varying varying"]:
        return np.where(np.diag(self.is_code), CODE_SPAN**-2, covariance)

    def index(self, rows: np.ndarray) -> Int[np.ndarray, "*rows varying"]:
        """The effects that act in these rows."""
        return self._first + np.stack([self.groups[own.varies or ""][1][rows] for own in self.members], -1)

    def shifted(
        self, scaled: Float[np.ndarray, "*rows parameters"], effects: Effects | None, rows: np.ndarray
    ) -> Float[np.ndarray, "*rows parameters"]:
        """The typical values of these rows, with their own effects."""
        if effects is None:
            return scaled
        scaled = scaled.copy()
        count = len(self.varying) - self.codes
        scaled[..., self.varying[:count]] += effects.values[self.index(rows)[..., :count]]
        return scaled

    def coded(
        self, auxiliary: Float[np.ndarray, " auxiliary"], effects: Effects | None, rows: np.ndarray
    ) -> Float[np.ndarray, "*rows auxiliary"]:
        """With these rows' own codes."""
        found = np.tile(auxiliary, (*rows.shape, 1))
        if self.codes and effects:
            found[..., -self.codes :] += effects.values[self.index(rows)[..., -self.codes :]]
        return found

    def drawn(
        self, covariance: np.ndarray, count: int, rng: np.random.Generator
    ) -> Float[np.ndarray, "effects count"]:
        """The effects of so many other samples of groups from the population."""
        white = rng.normal(size=(self.group.max() + 1, len(self.varying), count))
        return (np.linalg.cholesky(covariance) @ white)[self.group, self.owner]

    def places_in(self, other: Population) -> Int[np.ndarray, " effects"]:
        """Of each effect among those of other data, by its name; -1 if it is not there."""
        known = {key: place for place, key in enumerate(other.names)}
        return np.array([known.get(key, -1) for key in self.names], int)
