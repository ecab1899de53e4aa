"""Intervals of the entries: first order where that is good, and else from the profile of the loss."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis.quantities import Range, each_entry
from greyscape.fitting.posterior import Posterior
from greyscape.fitting.profile import EntryProfile
from greyscape.model.caching import once

WIDEST = 2.0
"""Of a first-order half-width, in ranges: enough to reach both edges, and no overflow."""


def first_order(posterior: Posterior, scaled: np.ndarray, half: Float[np.ndarray, " entries"]) -> Range:
    """In scaled values, so that the interval of a parameter on a log scale stays positive."""
    space = posterior.curvature.fitted.objective.context.space
    half = np.minimum(half, np.where(space.periodic[space.owner], 0.5, WIDEST))
    return Range(scaled, scaled - half, scaled + half)


@dataclass(frozen=True, eq=False)
class Intervals:
    """Of a fit that the loss alone decides, but for the posterior's constraint."""

    posterior: Posterior
    half: Float[np.ndarray, " entries"]
    """To first order."""

    @once
    def deviations(self) -> Float[np.ndarray, " entries"]:
        """The textbook ones."""
        return each_entry(self.posterior.deviations, self.posterior.curvature)

    @once
    def flat(self) -> Bool[np.ndarray, " entries"]:
        """Those in a direction along which the predictions do not change: to a hundred ranges, or to
        rounding."""
        curvature = self.posterior.curvature
        return (self.deviations > 100) | (
            self.deviations**2 * curvature.of_entries(curvature.linear.diagonal) > 1e11
        )

    @once
    def rises(self) -> Float[np.ndarray, " entries"]:
        """Of the loss at an interval's end.

        It is larger than χ² says where the noise is correlated or uneven.
        """
        return (self.half / self.deviations) ** 2

    def profile(self, entry: int) -> EntryProfile:
        curvature = self.posterior.curvature
        response = self.posterior.solve(curvature.by_entries(np.arange(len(self.half)) == entry))
        return EntryProfile(
            curvature,
            entry,
            response / self.deviations[entry] ** 2,
            self.rises[entry],
            self.posterior.constraint,
        )

    def profiled(self, start: Range, wanted: Bool[np.ndarray, " entries"]) -> Range:
        """`start`, with the profile's ends for these entries.

        If the plan affords too few, the widest get them.
        """
        (objective, solution), low, high = (
            self.posterior.curvature.fitted,
            start.low.copy(),
            start.high.copy(),
        )
        order = np.argsort(-self.half, kind="stable")
        usable = wanted & ~self.flat & np.isfinite(self.rises)
        for entry in order[usable[order]][: objective.context.plan.profiled_entries]:
            profile, shift = self.profile(entry), start.estimate[entry] - solution.scaled[entry]
            low[entry], high[entry] = (shift + profile.end(side * self.half[entry]) for side in (-1, 1))
        return Range(start.estimate, low, high)
