"""The search for the experiments that narrow some parameters' ranges most."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis.designing.choices import Experiments
from greyscape.analysis.designing.forecasts import Intervals
from greyscape.model.caching import once
from greyscape.model.runtime import spread_points
from greyscape.study.errors import StudyError

POOL, ROUNDS, LEADERS = 96, 3, 6
"""Experiments that are simulated at once; how often; and the best ones that the next are drawn around."""
OVERSHOOT, FIRST_NUDGE = 0.15, 0.2
"""Of the limits. Points are drawn this far beyond them and put back, since the best is often at a limit."""
MANY = 100
"""Repeats of the best experiments. A range that they leave wide is not a matter of noise."""


class Plan(NamedTuple):
    points: Float[np.ndarray, "experiments size"]
    gains: Float[np.ndarray, " parameters"]
    """How many times narrower each range is expected to be."""
    usual_gains: Float[np.ndarray, " parameters"]
    """The same for experiments at random within the limits."""
    best_gains: Float[np.ndarray, " parameters"]
    """And for many repeats of the plan."""


def _summed(lessons: list[Any], index: Any, times: float = 1.0) -> list[Any]:
    return jax.tree.map(lambda own: times * own[index].sum(axis=0, keepdims=True), lessons)


@dataclass(frozen=True, eq=False)
class Search:
    forecast: Intervals
    wanted: Bool[np.ndarray, " parameters"]
    now: Float[np.ndarray, " parameters"]
    """The ranges' scaled widths."""
    count: int
    """Of experiments."""
    seed: int

    def _lessons(self, points: np.ndarray, seed: int) -> list[Any]:
        return self.forecast.lessons(self.forecast.choices.at(points), seed)

    @once
    def _random(self) -> tuple[np.ndarray, list[Any]]:
        size = self.forecast.choices.size
        points = spread_points(POOL, size, np.random.default_rng(self.seed).random(size))
        points[POOL // 2 :] = np.clip(points[POOL // 2 :] * (1 + 2 * OVERSHOOT) - OVERSHOOT, 0, 1)
        return points, self._lessons(points, self.seed)

    @once
    def _present(self) -> Float[np.ndarray, " parameters"]:
        if not self.forecast.relative:
            return self.now
        return self.forecast.widths(jax.tree.map(lambda own: np.zeros_like(own[:1]), self._random[1]))[0]

    def gains(self, lessons: list[Any]) -> Float[np.ndarray, "count parameters"]:
        return self._present / self.forecast.widths(lessons)

    def _merits(self, lessons: list[Any]) -> Float[np.ndarray, " count"]:
        return np.nan_to_num(np.log(self.gains(lessons)[:, self.wanted]).mean(axis=1), nan=-np.inf)

    def _chosen(self, lessons: list[Any]) -> list[int]:
        """One after another, each the best addition to those before it."""
        chosen: list[int] = []
        for _ in range(self.count):
            merits = self._merits(jax.tree.map(np.add, lessons, _summed(lessons, chosen)))
            if not np.isfinite(merits.max()):
                raise StudyError(
                    "vary: the fitted models blow up everywhere within these limits. Narrow them."
                )
            chosen.append(int(merits.argmax()))
        return chosen

    def run(self) -> Plan:
        (points, lessons), rng = self._random, np.random.default_rng(self.seed)
        draws = rng.integers(POOL // 2, size=(POOL // 2, self.count))
        usual = np.nanmedian([self.gains(_summed(lessons, own))[0] for own in draws], axis=0)
        for later in range(ROUNDS - 1):
            leaders = list(
                dict.fromkeys([*self._chosen(lessons), *np.argsort(-self._merits(lessons))[:LEADERS]])
            )
            nudges = (
                FIRST_NUDGE
                / 2**later
                * rng.normal(size=points.shape)
                * (np.arange(POOL) >= len(leaders))[:, None]
            )
            points = np.clip(points[np.resize(leaders, POOL)] + nudges, 0, 1)
            lessons = self._lessons(points, self.seed)
        points = points[self._chosen(lessons)]
        # Fresh outcomes, since the winner of many was in part lucky with those that it was chosen on.
        lessons = self._lessons(np.resize(points, (POOL, points.shape[1])), self.seed + 1)
        gains, best = (self.gains(_summed(lessons, slice(self.count), times))[0] for times in (1, MANY))
        return Plan(points, gains, usual, best)

    def with_name(self, plan: Plan, name: str, size: float) -> Float[np.ndarray, " parameters"]:
        """The gains of the same plan, if this name were measured too."""
        wider = replace(self, forecast=replace(self.forecast, also={name: size}))
        lessons = wider._lessons(np.resize(plan.points, (POOL, plan.points.shape[1])), self.seed + 1)
        return self.gains(_summed(lessons, slice(self.count)))[0]

    def experiments(self, plan: Plan) -> Experiments:
        return self.forecast.choices.at(plan.points)
