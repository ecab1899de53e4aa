"""A regularizer and the loss on grids: the whole range of one or two parameters, or slices of more."""

import itertools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from greyscape.analysis.surface import Surface
from greyscape.fitting.adaptation import Adaptation
from greyscape.model.caching import once

BUDGET = 1e9
"""Operations for one slice, which is about two seconds on one core."""
FINEST = {1: 401, 2: 61}
COARSEST = {1: 9, 2: 5}


def slices(count: int) -> list[tuple[int, ...]]:
    """The parameters of each slice, among `count`."""
    return list(itertools.combinations(range(count), min(count, 2)))


def _odd(points: float, dimensions: int) -> int:
    return int(np.clip(points, COARSEST[dimensions], FINEST[dimensions]) - 1) // 2 * 2 + 1


def _resolution(moves: np.ndarray, move_cost: float, value_cost: float, budget: float) -> tuple[int, ...]:
    """Points on each axis, where a step along one that `moves` costs a new simulation."""
    size, slow = len(moves), int(moves.sum())
    coarse = _odd((budget / move_cost) ** (1 / max(slow, 1)), size)
    fine = _odd((budget / (value_cost + 1) / coarse**slow) ** (1 / max(size - slow, 1)), size)
    return tuple(coarse if moved else fine for moved in moves)


@dataclass(frozen=True, eq=False)
class Slice:
    """A grid over the whole ranges of the parameters `which`. The others stay at `through`."""

    through: Float[np.ndarray, " parameters"]
    which: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(
        cls, surface: Surface, through: np.ndarray, which: tuple[int, ...], budget: float = BUDGET
    ) -> Slice:
        """As fine as the budget allows. The cost is counted, not timed, so every machine draws the same."""
        adaptation = surface.adaptation
        refits = ~adaptation.shifted[list(which)]
        return cls(through, which, _resolution(refits, adaptation.refit_work, surface.cost, budget))

    @once
    def axes(self) -> list[np.ndarray]:
        """In units of the ranges."""
        return [np.linspace(0, 1, points) for points in self.shape]

    @once
    def scaled_points(self) -> Float[np.ndarray, "points parameters"]:
        scaled_points = np.tile(self.through, (*self.shape, 1))
        scaled_points[..., self.which] = np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1)
        return scaled_points.reshape(-1, len(self.through))

    def values(self, surface: Surface) -> Float[np.ndarray, " *shape"]:
        return _finite(surface(self.scaled_points)).reshape(self.shape)

    def loss(self, adaptation: Adaptation, budget: float = BUDGET / 2) -> tuple[Slice, np.ndarray]:
        """The mean squared error in units of the data's spread, and the grid that it is on.

        That is this grid, unless the nets see θ: then each point takes a simulation, and there are fewer.
        """
        if adaptation.model.cancels is None:
            return self, _finite(adaptation.loss(self.scaled_points)).reshape(self.shape)
        shape = _resolution(np.ones(len(self.which), bool), adaptation.work, 0.0, budget)
        coarse = Slice(
            self.through, self.which, tuple(np.minimum(shape, 41 if len(shape) == 1 else 11).tolist())
        )
        return coarse, _finite(adaptation.loss(coarse.scaled_points, frozen=True)).reshape(coarse.shape)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def posterior(values: np.ndarray, beta: float) -> np.ndarray:
    """prior × exp(−βR), summing to 1. The grid is even in the prior's own scale, so the prior is constant."""
    weights = np.nan_to_num(np.exp(-beta * (values - np.nanmin(values))))
    return weights / weights.sum()
