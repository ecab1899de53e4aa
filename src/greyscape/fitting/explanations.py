"""What the search for explanations found, as plain values that a saved fit holds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float


@dataclass(frozen=True, eq=False)
class Explanation:
    says: str
    condition: str
    """The same, to follow "if"."""
    kinds: list[str]
    equations: list[str]
    terms: dict[str, str]
    """What it adds to each equation, with numbers."""
    adequate: bool
    rival: bool
    score: float
    error: float
    """The mean squared residual, in units of the data's spread."""
    parameters: dict[str, dict[str, Any]]
    """The theory's entries and its own numbers, each with `estimate` and `interval`."""
    common: dict[str, float]
    """The theory's parameters; with `per`, the common value."""
    scaled: Float[np.ndarray, "3 entries"]
    """The estimates, and the ends of their intervals."""
    keys: dict[str, Any]
    """Of its study."""

    @property
    def has_a_net(self) -> bool:
        return "net" in self.kinds

    @property
    def estimates_a_start(self) -> bool:
        """Of a hidden state, which then takes measurements to predict from."""
        return bool(set(self.keys.get("data", {}).get("hidden", ())) - set(self.keys.get("initial", {})))


@dataclass(frozen=True, eq=False)
class Explanations:
    listed: list[Explanation] = field(default_factory=list)
    """Best first."""
    likely: Float[np.ndarray, "2 entries"] | None = None
    """Scaled. None if no explanation is adequate; the rest is then empty too, and else of the best one."""
    at_noise: bool = False
    """Whether it leaves only noise."""
    amended: bool = False
    """Whether it changes the noise, an input or the nets, so that the study's own hybrid is no witness."""
    initial: dict[str, Any] = field(default_factory=dict)
    derived: dict[str, Any] = field(default_factory=dict)
    correlations: dict[str, Any] = field(default_factory=dict)
    population: dict[str, Any] = field(default_factory=dict)
    unidentifiable: list[str | None] = field(default_factory=list)

    @property
    def best(self) -> Explanation | None:
        """If it is adequate."""
        return None if self.likely is None else self.listed[0]
