"""One regularizer over the parameters' ranges."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from greyscape.analysis.estimates import lowest, minima_of
from greyscape.analysis.exhibits.atlas import affordable, anchored, loss_at, sheet
from greyscape.analysis.exhibits.lists import compact
from greyscape.analysis.landscape import BUDGET, Slice, posterior, slices
from greyscape.analysis.regularizers import describe_minima
from greyscape.analysis.surface import Surface
from greyscape.api.numerics import computing
from greyscape.fitting.fit import Fit
from greyscape.report.figures import landscapes, wrapping
from greyscape.report.figures.style import Figure
from greyscape.report.figures.tiling import tiled
from greyscape.study.errors import StudyError, guess, listed, quoted

if TYPE_CHECKING:
    import plotly.graph_objects as go
    import xarray as xr

MOST_PANELS = 6


@dataclass(frozen=True, eq=False, repr=False)
class Landscape:
    """Everything is computed on first use.

    With one or two parameters, `values` and `loss` are arrays over their whole ranges. With more, they are
    data sets with an array for each pair, named "a, b": a slice through the lowest minimum.
    """

    name: str
    _fit: Fit
    _surface: Surface

    @property
    def parameters(self) -> tuple[str, ...]:
        return self._fit.context.system.equations.parameters

    @cached_property
    @computing()
    def minima(self) -> list[dict[str, Any]]:
        """Lowest first, each with `at`, `value` and `isolated`. One that is not has a `valley` of points."""
        return describe_minima(self._fit.context, minima_of(self._surface, self._fit.directions))

    @cached_property
    @computing()
    def estimate(self) -> dict[str, float | None]:
        """The lowest point; None for a parameter that a valley, or a tie between minima, leaves open."""
        scaled, undecided = lowest(self._surface, self._fit.directions)
        values = self._fit.context.space.values(scaled).tolist()
        return {
            key: None if open_ else v
            for key, v, open_ in zip(self.parameters, values, undecided, strict=True)
        }

    @cached_property
    def values(self) -> xr.DataArray | xr.Dataset:
        return self._every_slice(self.slice)

    @cached_property
    def loss(self) -> xr.DataArray | xr.Dataset:
        """The mean squared error of the adapted hybrid, in units of the data's spread."""
        return self._every_slice(self.loss_slice)

    def weights(self, beta: float) -> xr.DataArray | xr.Dataset:
        """prior × exp(−βR), summing to 1 over each grid. It is no calibrated posterior."""

        def weigh(*names: str) -> xr.DataArray:
            values = self.slice(*names)
            return values.copy(data=posterior(values.to_numpy(), beta)).rename("weight")

        return self._every_slice(weigh)

    @computing()
    def __call__(self, **values: float) -> float:
        """The regularizer at these parameter values. The others are those of the lowest minimum."""
        scaled, which = self._through.copy(), list(self._which(tuple(values)))
        scaled[which] = self._fit.context.space.scaled(
            np.array(list(values.values()), float), np.array(which, int)
        )
        return float(self._surface(scaled[None])[0])

    @computing()
    def slice(self, *names: str) -> xr.DataArray:
        """The regularizer over one or two parameters."""
        grid = self._grid(names)
        return self._labelled(grid, grid.values(self._surface), self.name)

    @computing()
    def loss_slice(self, *names: str) -> xr.DataArray:
        return self._labelled(*self._grid(names).loss(self._surface.adaptation), "loss")

    def plot(self, *names: str, log: bool = False) -> go.Figure:
        """The slice over these parameters, beside the hybrid's error. With no names, up to six slices."""
        return wrapping.wrapped(self._figure(names, log))

    @computing()
    def _figure(self, names: tuple[str, ...] = (), log: bool = False) -> Figure:
        adaptation, directions = self._surface.adaptation, self._fit.directions
        chosen = (
            [names]
            if names
            else [
                tuple(self.parameters[k] for k in which)
                for which in affordable(self._surface, directions, MOST_PANELS)
            ]
        )
        loss, panels = loss_at(adaptation, self._through), []
        for grid in (anchored(adaptation, self._grid(own, BUDGET / len(chosen))) for own in chosen):
            own, values = sheet(adaptation, directions, grid, loss), compact(grid.values(self._surface).T)
            panels.append(landscapes.landscape(own, self.name, values, self.minima, log=log))
        return tiled(panels if panels[1:] else [*panels, landscapes.error(own)])

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return {wrapping.MIME_TYPE: self._figure(), "text/plain": repr(self)}

    @cached_property
    def _through(self) -> np.ndarray:
        return minima_of(self._surface, self._fit.directions)[0].chart.scaled

    def _which(self, names: tuple[str, ...]) -> tuple[int, ...]:
        for key in set(names) - set(self.parameters):
            raise StudyError(
                f"{quoted(key)} is not a fitted parameter.{guess(key, self.parameters)} "
                f"Those are {listed(self.parameters)}."
            )
        return tuple(map(self.parameters.index, names))

    def _grid(self, names: tuple[str, ...], budget: float = BUDGET) -> Slice:
        which = self._which(names)
        if len(which) not in (1, 2) or len(set(which)) < len(which):
            raise StudyError("A slice is over one parameter, or two different ones. Name them.")
        through = self._through if len(which) < len(self.parameters) else self._surface.adaptation.centre
        return Slice.of(self._surface, through, which, budget)

    def _labelled(self, grid: Slice, values: np.ndarray, name: str) -> xr.DataArray:
        import xarray as xr

        axes = zip(grid.which, grid.axes, strict=True)
        coords = [(self.parameters[k], self._fit.context.space.values(axis, k)) for k, axis in axes]
        return xr.DataArray(values, coords, name=name)

    def _every_slice(self, draw: Callable[..., xr.DataArray]) -> xr.DataArray | xr.Dataset:
        import xarray as xr

        pairs = [[self.parameters[k] for k in which] for which in slices(len(self.parameters))]
        if len(pairs) == 1:
            return draw(*pairs[0])
        arrays = {", ".join(pair): draw(*pair) for pair in pairs}
        # A data set has one axis for each parameter, so a coarse slice is interpolated to the finest.
        finest = {
            key: max((a[key] for a in arrays.values() if key in a.dims), key=len) for key in self.parameters
        }
        return xr.Dataset({key: _on_axes(array, finest) for key, array in arrays.items()})

    def __repr__(self) -> str:
        return f"Landscape({self.name!r}, parameters={list(self.parameters)})"


def _on_axes(array: xr.DataArray, axes: dict[str, Any]) -> xr.DataArray:
    finer = {
        key: axis.to_numpy() for key, axis in axes.items() if array.sizes.get(key, len(axis)) != len(axis)
    }
    return array.interp(finer) if finer else array
