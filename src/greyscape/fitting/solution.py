"""Values of a fit's unknowns, and what an objective computes from them."""

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from greyscape.fitting.context import Context
from greyscape.fitting.observations import Expected
from greyscape.fitting.population import Effects
from greyscape.model.likelihoods import Likelihood, Sample


class Status(enum.Enum):
    """How an optimiser ended."""

    CONVERGED = "converged"
    NOT_RUN = "it took no step"
    MAX_STEPS = "it was still improving when its steps ran out"
    STALLED = "no step lowered the loss, though the derivatives said that one should"
    NOT_FINITE = "the model or its derivatives are not finite at the best values found"


@dataclass(frozen=True, eq=False)
class Solution:
    """Values of the unknowns. It does not depend on how rows are cut, so it can start another objective."""

    scaled: Float[np.ndarray, " entries"]
    noise: Float[np.ndarray, " measured"]
    states: Float[np.ndarray, "rows states"] | None = None
    """NaN in the rows that were not simulated."""
    correction: Any = None
    """The nets' `Correction`, or an explanation's `Edits`."""
    ridge: float = 0.0
    """The precision of the heads' prior."""
    loss: float = math.inf
    status: Status = Status.NOT_RUN
    shapes: Float[np.ndarray, " measured"] | None = None
    """Of each family that has one beside its level, once they are fitted."""
    shakes: Float[np.ndarray, " shakes"] | None = None
    """The same for `Context.shakes`."""
    effects: Effects | None = None
    """The same for a population."""
    auxiliary: Float[np.ndarray, " auxiliary"] | None = None
    """The same for `Context.auxiliary`."""

    def scaled_in(self, context: Context, rows: np.ndarray) -> Float[np.ndarray, "*rows parameters"]:
        """The parameters that act in these rows."""
        return context.population.shifted(self.scaled[context.space.entries(rows)], self.effects, rows)


class Derivatives(NamedTuple):
    """Each Jacobian comes with a mask of its columns that are not finite."""

    expected: Expected
    of_means: tuple[np.ndarray, np.ndarray]
    of_spreads: tuple[np.ndarray, np.ndarray] | None
    bodies: Any
    """They are kept, so that their `id` stays theirs."""

    @property
    def by_log_spread(self) -> Float[np.ndarray, "residuals k"] | None:
        if self.of_spreads is None or self.expected.spread is None:
            return None
        return self.of_spreads[0] / self.expected.spread[:, None]


class Compared(NamedTuple):
    """One measured name under a solution."""

    likelihood: Likelihood
    sample: Sample
    level: float
    shape: float
