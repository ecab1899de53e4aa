"""The best fit under a linear constraint on the parameters.

A refitted landscape, a prediction at other values, an open side and a lopsided interval are all this.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from greyscape.fitting import thresholds
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.posterior import Constraint, Curvature
from greyscape.fitting.solution import Solution
from greyscape.fitting.unknowns import PARAMETERS
from greyscape.model.caching import once

TOLERANCE = 0.05
"""Of a refit's loss: a fiftieth of what bounds a 90% interval."""
STEPS, SECANTS = 8, 8
"""Of each refit on the way to an interval's end, and how many such refits there may be."""


@dataclass(frozen=True, eq=False)
class Profile:
    curvature: Curvature
    constraint: Constraint

    @once
    def response(self) -> Float[np.ndarray, "unknowns constraints"]:
        return self.curvature.responses(self.constraint)

    def at(self, change: Float[np.ndarray, " constraints"], steps: int) -> Solution:
        """The best fit whose constrained values differ from this one's by `change`; to first order with no
        steps."""
        curvature, objective = self.curvature, self.curvature.fitted.objective
        whole = self.response @ change
        if not steps:
            # Effects that followed would undo the change, and hide what it costs.
            return curvature.moved(whole, with_effects=False)
        # Far away, it can be better to leave the starts and the nets as they are.
        bare = curvature.by_entries(curvature.of_entries(whole))
        start = min((objective.scored(curvature.moved(each)) for each in (whole, bare)), key=lambda s: s.loss)
        return Marquardt(steps, TOLERANCE, constraint=self.constraint)(objective, start)


@dataclass(frozen=True, eq=False)
class EntryProfile:
    """The loss along one entry, with all else refitted."""

    curvature: Curvature
    entry: int
    response: Float[np.ndarray, " unknowns"]
    """How all unknowns follow it, to first order."""
    rise: float
    """Of the loss at the end of an interval."""
    held: Constraint | None = None
    """Combinations of the entries that are not fitted."""

    @property
    def _best(self) -> Solution:
        return self.curvature.fitted.solution

    def _first_order(self, change: float) -> Solution:
        return self.curvature.fitted.objective.scored(self.curvature.moved(change * self.response))

    def _refit(self, place: float, *starts: Solution) -> Solution:
        objective, own = self.curvature.fitted.objective, np.arange(len(self._best.scaled)) == self.entry
        placed = [objective.scored(replace(s, scaled=np.where(own, place, s.scaled))) for s in starts]
        optimiser = Marquardt(STEPS, TOLERANCE * self.rise / 3, fixed={PARAMETERS: own}, constraint=self.held)
        return optimiser(objective, min(placed, key=lambda s: s.loss))

    @once
    def _least(self) -> float:
        return self.curvature.fitted.objective.scored(self._best).loss

    def end(self, change: float) -> float:
        """The scaled value at which the loss has risen enough, on the side where first order has `change`.

        It is the range's edge if the loss has not risen enough by then.
        """
        centre = self._best.scaled[self.entry]
        low, high = self.curvature.fitted.objective.context.space.bounds[:, self.entry]
        room = min(high - centre if change > 0 else centre - low, 1.0 if np.isfinite(high) else 0.5)
        distance, side = min(abs(change), room), np.sign(change)
        if not distance > 0:
            return centre
        solution, expected = self._first_order(side * distance), self.rise * (distance / change) ** 2
        if (
            abs(solution.loss - self._least - expected) <= thresholds.QUADRATIC * self.rise
            and distance < room
        ):
            return centre + change
        inner, outer = 0.0, np.inf
        for _ in range(SECANTS):
            solution = self._refit(
                centre + side * distance, solution, self._best, self._first_order(side * distance)
            )
            share = np.sqrt(
                max(solution.loss - self._least, 0) / self.rise
            )  # About in step with the distance.
            if abs(share - 1) < thresholds.QUADRATIC / 8:
                return centre + side * min(distance / share, room)
            if share < 1 and distance >= room:
                break
            inner, outer = (distance, outer) if share < 1 else (inner, distance)
            distance = min(distance / np.clip(share, 1 / 4, 4), room)
            distance = distance if inner < distance < outer else (inner + outer) / 2
        return centre + side * distance

    def is_open(self, edge: int) -> bool:
        """Whether the loss stays as low up to this edge of the range, and far beyond it."""
        space, solution = self.curvature.fitted.objective.context.space, self._best
        parameter = space.owner[self.entry]
        beyond = np.log(thresholds.FAR_BEYOND) / space.span[parameter] if space.log[parameter] else 1.0
        for place in (*np.linspace(solution.scaled[self.entry], edge, 3)[1:], edge + (2 * edge - 1) * beyond):
            solution = self._refit(place, solution)
            if not abs(solution.loss - self._least) < self.rise:
                return False
        return True
