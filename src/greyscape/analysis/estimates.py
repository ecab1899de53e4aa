"""The estimate under one regularizer, and how it moves with the noise in the data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis.approximations import Quadratic
from greyscape.analysis.chart import STEP, Chart
from greyscape.analysis.descent import descend
from greyscape.analysis.minima import find_minima, undecided
from greyscape.analysis.noise import Noise
from greyscape.analysis.surface import Surface
from greyscape.analysis.valleys import Minimum
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.fit import Fit
from greyscape.model.terms import Moments, moment_slopes
from greyscape.study.errors import StudyError
from greyscape.study.expressions import Expr, name, number

NORM = name("norm")
_GENERIC = {"norm", "corr", "normdif", "norm_theory"}


def is_structural(formula: Expr) -> bool:
    return bool(Moments.of(formula).beliefs) and formula.names().isdisjoint(_GENERIC)


def surface_of(fit: Fit, formula: Expr, adaptation: Adaptation | None = None) -> Surface:
    shared = Moments.of(*(tree for _, _, tree in fit.context.system.regularizers))
    return Surface(adaptation or fit.adaptation, formula, fit.weights, shared)


def deciding(surface: Surface) -> Surface:
    """What a structural belief leaves open, a trace of `norm` decides."""
    formula = surface.regularizer
    if not (isinstance(formula, Expr) and is_structural(formula)):
        return surface
    return replace(surface, regularizer=Expr("+", (formula, Expr("*", (number(1e-4), NORM)))))


def lowest(surface: Surface, directions: np.ndarray) -> tuple[np.ndarray, Bool[np.ndarray, " parameters"]]:
    """The lowest point, and the parameters that it leaves undecided."""
    minima = minima_of(surface := deciding(surface), directions)
    return minima[0].chart.unit, undecided(surface, minima)


def minima_of(surface: Surface, directions: np.ndarray) -> list[Minimum]:
    memo, key = surface.adaptation.memo, ("minima", surface.regularizer)
    if key not in memo:
        memo[key] = find_minima(surface, directions)
    if not memo[key]:
        raise StudyError(
            "regularizer: it has no finite value anywhere in the parameters' ranges.\n"
            "Check its logs and divisions."
        )
    return memo[key]


@dataclass(frozen=True, eq=False)
class Estimate:
    fit: Fit
    formula: Expr

    @cached_property
    def surface(self) -> Surface:
        return deciding(surface_of(self.fit, self.formula, self.fit.local))

    @cached_property
    def chart(self) -> Chart:
        """Around the minimum in the second-order fit."""
        return minima_of(self.surface, self.fit.directions)[0].chart

    @cached_property
    def _drawn(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest point of the landscape itself, and the parameters that it leaves undecided."""
        if self.fit.adapt == "none":
            return self.fit.adaptation.centre, np.zeros(len(self.chart.unit), bool)
        return lowest(surface_of(self.fit, self.formula), self.fit.directions)

    @property
    def undecided(self) -> Bool[np.ndarray, " parameters"]:
        return self._drawn[1]

    @cached_property
    def unit(self) -> Float[np.ndarray, " entries"]:
        context, entries = self.fit.context, self.chart.solution.unit
        moved = entries + (self._drawn[0] - context.mean @ entries)[context.owner]
        return np.where(context.periodic[context.owner], moved % 1, np.clip(moved, 0, 1))

    @cached_property
    def drift(self) -> Float[np.ndarray, " entries"]:
        """How far a trained network's answer is from the second-order fit's: training's own randomness."""
        context = self.fit.context
        apart = self._drawn[0] - self.chart.unit
        return np.abs(np.where(context.periodic, (apart + 0.5) % 1 - 0.5, apart))[context.owner]

    @cached_property
    def model(self) -> Quadratic:
        return self.chart.model(self.surface)

    @cached_property
    def noise(self) -> Noise:
        memo, key = self.chart.adaptation.memo, ("noise", self.chart.solution)
        return memo.setdefault(key, Noise(self.chart.curvature, self.chart.hold))

    def slopes(self, x: np.ndarray) -> Float[np.ndarray, "moments unknowns"]:
        """Derivatives of the moments at coordinates `x`, summed over the equations, by the fit's unknowns."""
        chart, adaptation = self.chart, self.chart.adaptation
        solution = chart.near(x)
        moved = adaptation.moves(solution, chart.units(x))
        slopes = moment_slopes(
            adaptation.model, self.surface.function, adaptation.trace(solution), moved, adaptation.shifted
        )
        theta, heads = np.split(
            np.nan_to_num(np.einsum("kts,t->ks", slopes, self.fit.weights)), [len(moved)], axis=1
        )
        result = theta @ chart.curvature.common
        result[:, result.shape[1] - heads.shape[1] :] += heads
        return result

    @cached_property
    def sensitivity(self) -> Float[np.ndarray, "d unknowns"]:
        """Derivatives of the minimum's coordinates by the fit's unknowns.

        Noise reaches the minimum through the moments' values and slopes. Each of their principal
        variations is applied to the quadratic model, which is minimised again. That holds at kinks too.
        """
        chart, size = self.chart, self.chart.directions.shape[1]
        if not size:
            return np.zeros((0, len(chart.curvature.unknowns)))
        steps = STEP * np.eye(size)
        links = np.stack(
            [self.slopes(0 * steps[0]), *((self.slopes(h) - self.slopes(-h)) / (2 * STEP) for h in steps)]
        )
        shape, links = links.shape[:2], links.reshape(-1, links.shape[-1])
        factor = self.noise.factor(np.ascontiguousarray(links.T))[0]
        sizes = np.linalg.norm(factor, axis=0)
        varies = sizes > 1e-7 * sizes.max()  # A moment of held parameters alone varies only by rounding.
        sizes = np.where(varies, sizes, 1.0)
        factor *= varies / sizes
        powers, axes = np.linalg.eigh(factor.T @ factor)
        powers, axes = powers[powers > 1e-12], axes[:, powers > 1e-12] * varies[:, None]
        pushes = 0.2 * (axes * np.sqrt(powers) * sizes[:, None]).T.reshape(-1, *shape)
        pushes = np.r_[pushes, -pushes]
        weights = self.fit.weights
        model = Quadratic(*(part @ weights for part in self.model))
        summed = replace(self.surface, weights=np.ones(1))

        def value(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            means = model(x) + pushes[rows, :1] + x @ pushes[rows, 1:]
            return summed.value(means[..., None], chart.units(x)) + np.where(
                np.abs(x).max(axis=-1) > 10, np.inf, 0
            )

        # Along a valley the minimum would wander off, and take the parameters that it does decide along.
        rises = (
            value(0.01 * np.eye(size)[None], np.zeros(1, int))[0]
            - value(np.zeros((1, 1, size)), np.zeros(1, int))[0]
        )
        tether = 10 * np.abs(rises) * (np.abs(chart.tangents[self.undecided]).sum(axis=0) > 0.02)
        ends = descend(lambda x, rows: value(x, rows) + x**2 @ tether, np.zeros((len(pushes), size)))[0]
        moves = (ends[: len(powers)] - ends[len(powers) :]) / 0.4
        return moves.T @ (axes / np.sqrt(powers) / sizes[:, None]).T @ links

    def gradients(self, of: Float[np.ndarray, "unknowns k"]) -> Float[np.ndarray, "unknowns k"]:
        """From derivatives by the reported entries and starts, to derivatives by what was fitted."""
        chart, context = self.chart, self.fit.context
        shifted = np.flatnonzero(chart.adaptation.shifted[context.owner])
        along = chart.directions[context.owner[shifted]].T @ of[shifted]
        direct = of.copy()
        direct[shifted] = 0
        if chart.refits.any():
            along[chart.refits] += chart.response.T @ direct
        return direct + self.sensitivity.T @ along

    def half_widths(self, of: Float[np.ndarray, "unknowns k"]) -> Float[np.ndarray, " k"]:
        """NaN with an encoder, whose errors are no forecasts and say nothing of the noise."""
        if "hybrid" not in self.fit.parts:
            return np.full(of.shape[1], np.nan)
        half = self.noise.half_widths(self.gradients(of), self.fit.context.spec.analysis.level)
        slopes = np.abs(of[: len(self.drift)])
        return np.maximum(
            np.hypot(half, 1.5 * self.drift @ slopes), (self._resolution[:, None] * slopes).max(axis=0)
        )

    @cached_property
    def _resolution(self) -> Float[np.ndarray, " entries"]:
        """With no noise at all, the nets' and the solver's own errors remain: about 0.05% of a value."""
        context = self.fit.context
        share = np.abs(context.values(self.unit, context.owner) / context.slopes(self.unit))
        return 5e-4 * np.minimum(share, 1.0)
