"""The plain fit that the user would otherwise have made, and what even it cannot tell."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis.intervals import Intervals, first_order
from greyscape.analysis.quantities import Range, each_entry
from greyscape.fitting.fit import Fit
from greyscape.fitting.posterior import Curvature, Posterior
from greyscape.model.caching import once

DISTINCT, LEAST_DISTINCT = 1.5, 0.01
"""Another optimum differs in an entry if it is this many half-widths away, and this share of the range."""
FLAT = "the predictions stay the same when it changes, alone or together with other unknowns"


@dataclass(frozen=True, eq=False)
class TheoryOnly:
    fit: Fit

    @once
    def posterior(self) -> Posterior:
        return Posterior(Curvature(self.fit.theory))

    @property
    def scaled(self) -> np.ndarray:
        return self.fit.theory.solution.scaled

    @once
    def intervals(self) -> Intervals:
        return Intervals(self.posterior, each_entry(self.posterior.half_widths, self.posterior.curvature))

    @once
    def found(self) -> Range:
        """In scaled values."""
        start = first_order(self.posterior, self.scaled, self.intervals.half)
        return self.intervals.profiled(start, np.ones(len(self.scaled), bool))

    def stderr(self) -> Float[np.ndarray, " entries"]:
        """The textbook one, (JᵀWJ)⁻¹·n/(n−p), in the parameters' own units."""
        context, linear, intervals = self.fit.context, self.posterior.curvature.linear, self.intervals
        count = len(linear.residual)
        factor = count / np.float64(count - linear.unknowns) if context.fits_level.any() else 1.0
        errors = intervals.deviations * np.sqrt(factor) * context.space.slopes(self.scaled)
        return np.where(intervals.flat, np.nan, errors)

    @once
    def twins(self) -> Float[np.ndarray, "optima entries"]:
        """Other optima that fit as well, under the same noise as the intervals; NaN where one does not
        differ."""
        space, intervals = self.fit.context.space, self.intervals
        excess, others = self.fit.rivals[:, :1], self.fit.rivals[:, 1:]
        own = np.fmin(intervals.half, np.maximum(self.found.high - self.scaled, self.scaled - self.found.low))
        differs = space.gap(others, self.scaled, space.owner) > np.maximum(DISTINCT * own, LEAST_DISTINCT)
        return np.where(differs & (excess < intervals.rises), space.inside(others, space.owner), np.nan)

    def twin_reasons(self) -> dict[int, str]:
        space = self.fit.context.space
        return {
            int(entry): f"another optimum fits as well, with the value {twin[entry]:.3g}"
            for twin in space.values(self.twins[::-1], space.owner)
            for entry in np.flatnonzero(np.isfinite(twin))
        }

    @once
    def open_sides(self) -> dict[int, str]:
        return open_sides(self.intervals, self.found, np.ones(len(self.scaled), bool))

    def unidentifiable(self) -> dict[int, str]:
        """For each entry that the theory alone cannot tell, the reason in words."""
        return (
            self.twin_reasons()
            | self.open_sides
            | dict.fromkeys(np.flatnonzero(self.intervals.flat).tolist(), FLAT)
        )


def open_sides(intervals: Intervals, found: Range, among: Bool[np.ndarray, " entries"]) -> dict[int, str]:
    """For each entry whose interval reaches an edge of its range, and would go on without it, the reason."""
    low, high = intervals.posterior.curvature.fitted.objective.context.space.bounds
    reaches, reasons = np.array([found.low <= low + 1e-9, found.high >= high - 1e-9]), {}
    for entry in np.flatnonzero(among & reaches.any(axis=0) & ~intervals.flat).tolist():
        profile = intervals.profile(entry)
        if sides := [
            word
            for edge, word in enumerate(("below", "above"))
            if reaches[edge, entry] and profile.is_open(edge)
        ]:
            reasons[entry] = f"the data set no limit to it from {' or '.join(sides)}"
    return reasons
