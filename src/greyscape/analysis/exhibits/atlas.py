"""An *atlas* is the grids that landscapes of the same rows share, with the loss and the splits on them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from greyscape.analysis.exhibits import titles
from greyscape.analysis.exhibits.lists import compact
from greyscape.analysis.exhibits.split import splits
from greyscape.analysis.landscape import BUDGET, COARSEST, Slice, slices
from greyscape.analysis.surface import Surface
from greyscape.data.segments import evenly
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.context import Context
from greyscape.model.caching import once

MOST_SLICES, MOST_NODES, MOST_SPLITS = 45, 25_000, 4000
MOST_REFITS = 15
"""Along one axis. On small data a refit costs more in overhead than in operations."""
WORSE = 1.25
"""Where the error is this many times the estimate's, the data speak against the parameters."""


@dataclass(frozen=True, eq=False)
class _Anchored(Slice):
    """An axis that takes refits has few nodes, so one is on `through` and the others crowd around it."""

    refits: tuple[bool, ...] = ()

    @once
    def axes(self) -> list[np.ndarray]:
        places = np.clip(self.through[list(self.which)], 0, 1)
        return [
            _crowded(place, points) if refits else np.linspace(0, 1, points)
            for place, points, refits in zip(places, self.shape, self.refits, strict=True)
        ]


def _crowded(place: float, points: int) -> np.ndarray:
    below = int(np.clip(round(place * (points - 1)), place > 0, points - 1 - (place < 1)))
    left, right = (np.linspace(0, 1, count + 1)[1:] ** 1.6 for count in (below, points - 1 - below))
    return np.r_[place * (1 - left[::-1]), place, place + (1 - place) * right]


def anchored(adaptation: Adaptation, grid: Slice) -> Slice:
    return _Anchored(grid.through, grid.which, grid.shape, tuple(~adaptation.shifted[list(grid.which)]))


def loss_at(adaptation: Adaptation, scaled: Float[np.ndarray, " parameters"]) -> float:
    return float(adaptation.loss(scaled[None], frozen=adaptation.model.cancels is not None)[0])


def _place(adaptation: Adaptation, values: dict[str, float]) -> Float[np.ndarray, " parameters"]:
    """In units of the ranges. A rounding error away from the fit's own place would cost a refit."""
    scaled = adaptation.context.space.scaled(np.array(list(values.values()), float))
    return np.where(np.abs(scaled - adaptation.centre) < 1e-9, adaptation.centre, scaled)


def _work(adaptation: Adaptation) -> float:
    """Of one simulation of the rows that the landscape is on."""
    return Adaptation(adaptation.placed(adaptation.fitted.solution), adaptation.shifted).work


def _pace(adaptation: Adaptation) -> int:
    """The operations of nets that see θ are products of matrices, which run this much faster than others."""
    return 1 if adaptation.model.cancels is None else 8


def affordable(surface: Surface, directions: np.ndarray, most: int = MOST_SLICES) -> list[tuple[int, ...]]:
    """The slices to draw. Each parameter is in one before any is in two, and absorbed ones come first."""
    adaptation, absorbed = surface.adaptation, np.sum(directions**2, axis=1)
    left, seen, spent = slices(len(absorbed)), np.zeros(len(absorbed)), 0.0
    chosen: list[tuple[int, ...]] = []
    simulated = _work(adaptation) * (adaptation.model.cancels is not None)
    while left and len(chosen) < most:
        which = min(left, key=lambda pair: np.sum((seen - 0.4 * absorbed)[list(pair)]))
        side, slow = COARSEST[len(which)], int(np.sum(~adaptation.shifted[list(which)]))
        spent += bool(slow) * side**slow * adaptation.refit_work
        spent += side ** len(which) * (surface.cost / _pace(adaptation) + simulated)
        if chosen and spent > BUDGET:
            break
        left.remove(which)
        chosen.append(which)
        seen[list(which)] += 1
    return sorted(chosen)


def _axes(context: Context, grid: Slice) -> list[list[float]]:
    return [context.space.values(axis, k).tolist() for k, axis in zip(grid.which, grid.axes, strict=True)]


def _percent(loss: np.ndarray) -> np.ndarray:
    """The root mean square error, in percent of the data's spread."""
    return 100 * np.sqrt(loss)


def _loss(adaptation: Adaptation, grid: Slice, own: float, budget: float) -> tuple[Slice, np.ndarray]:
    """The loss, and the grid that it is on. Along exact parameters it is `own` throughout."""
    size = len(grid.which)
    if adaptation.model.cancels is not None:
        # The work counts only a net's last layer, which is about a tenth of a deep one.
        side = int(np.clip((budget / 10 / _work(adaptation)) ** (1 / size), 3, 9))
        coarse = Slice(grid.through, grid.which, (side,) * size)
        return coarse, adaptation.loss(coarse.scaled_points, frozen=True).reshape(coarse.shape)
    if adaptation.shifted[list(grid.which)].all():
        return Slice(grid.through, grid.which, (2,) * size), np.full((2,) * size, own)
    return grid.loss(adaptation)


def sheet(
    adaptation: Adaptation, directions: np.ndarray, grid: Slice, own_loss: float, budget: float = BUDGET / 2
) -> dict[str, Any]:
    """One slice's axes and error. `own_loss` is the loss at `grid.through`."""
    context, which = adaptation.context, list(grid.which)
    coarse, loss = _loss(adaptation, grid, own_loss, budget)
    shares = np.sum(directions[which] ** 2, axis=1)
    decides = "belief" if (shares > 0.98).all() else "data" if (shares < 0.02).all() else "both"
    worse = ~(loss <= WORSE**2 * own_loss) & bool(np.isfinite(own_loss))
    if decides == "belief":
        # Along a shifted parameter, what unevenness the loss has comes from training.
        worse &= not adaptation.shifted[which].all()
        decides = "belief nearby" if worse.any() else decides
    nearest = [np.abs(a[:, None] - b).argmin(axis=1) for a, b in zip(grid.axes, coarse.axes, strict=True)]
    worse = worse[np.ix_(*nearest)]
    return {
        "which": which,
        "names": [context.system.parameters[k].name for k in which],
        "titles": [titles.parameter(context, k) for k in which],
        "log": context.space.log[which].tolist(),
        "axes": _axes(context, grid),
        "decides": decides,
        "worse": np.where(worse.T, np.array(1, object), np.array(None)).tolist() if worse.any() else None,
        "error": {"axes": _axes(context, coarse), "values": compact(_percent(loss).T, 4)},
    }


def _most_splits(adaptation: Adaptation) -> int:
    """Nets that see θ are run anew for each split, and a field has every cell of a frame to compute."""
    cells = math.prod(adaptation.context.data.grid)
    return int(
        np.clip(
            MOST_SPLITS * (1 if adaptation.model.cancels is None else 0.25) * 1024 / cells, 25, MOST_SPLITS
        )
    )


def atlas(surface: Surface, directions: np.ndarray, at: dict[str, float]) -> dict[str, Any]:
    """Slices through the parameters `at`. Split 0 is there, and a slice's own start at its `first_split`."""
    adaptation = surface.adaptation
    through = _place(adaptation, at)
    chosen = affordable(surface, directions)
    budget, power = BUDGET / 3 / len(chosen), 1 / len(chosen[0])
    side, picked = (int((most / len(chosen)) ** power) for most in (MOST_NODES, _most_splits(adaptation)))
    own_loss = loss_at(adaptation, through)
    sheets, scaled_points = [], [through[None]]
    for which in chosen:
        most = np.where(adaptation.shifted[list(which)], side, min(side, MOST_REFITS))
        shape = np.minimum(Slice.of(surface, through, which, budget * _pace(adaptation)).shape, most).tolist()
        grid = anchored(adaptation, Slice(through, which, tuple(shape)))
        picks = [evenly(np.arange(size), max(picked, 5)) for size in shape]
        own = {"picks": [pick.tolist() for pick in picks], "first_split": sum(map(len, scaled_points))}
        sheets.append(sheet(adaptation, directions, grid, own_loss, budget) | own)
        scaled_points.append(grid.scaled_points.reshape(*shape, -1)[np.ix_(*picks)].reshape(-1, len(through)))
    return {
        "at": at,
        "through": through.tolist(),
        "sheets": sheets,
        "slices": len(slices(len(through))),
        "split": splits(adaptation, np.concatenate(scaled_points)),
    }


def maps(found: dict[str, Any], surfaces: list[Surface]) -> list[list[Any]]:
    """For each regularizer, its values on each slice of an atlas, with the first parameter along a row."""
    values: list[list[Any]] = [[] for _ in surfaces]
    for own in found["sheets"] if surfaces else ():
        even = Slice(np.array(found["through"]), tuple(own["which"]), tuple(map(len, own["axes"])))
        grid = anchored(surfaces[0].adaptation, even)
        means: dict[Any, np.ndarray] = {}
        for surface, sheets in zip(surfaces, values, strict=True):
            if surface.function not in means:
                means[surface.function] = surface.means(grid.scaled_points)
            sheets.append(
                compact(surface.value(means[surface.function], grid.scaled_points).reshape(grid.shape).T)
            )
    return values
