"""The estimate under one regularizer, and how it moves with the noise in the data."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis.approximations import Quadratic
from greyscape.analysis.chart import STEP, Chart
from greyscape.analysis.descent import descend
from greyscape.analysis.intervals import Intervals, first_order
from greyscape.analysis.minima import find_minima, undecided
from greyscape.analysis.misfit import misfit_of, reach_of
from greyscape.analysis.quantities import Range, each_entry
from greyscape.analysis.surface import Surface
from greyscape.analysis.valleys import Minimum
from greyscape.fitting import thresholds
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.fit import Fit, Unfinished
from greyscape.fitting.posterior import Posterior
from greyscape.fitting.unknowns import HEADS, PARAMETERS
from greyscape.model.caching import once
from greyscape.model.terms import Moments, moment_slopes
from greyscape.study.errors import StudyError
from greyscape.study.expressions import Expr, name, number

NORM = name("norm")
DRIFT_MARGIN = 1.5
"""One training's distance from the second-order fit is about a standard error, and this makes it a half-
width."""
NEARLY_LINEAR = 0.05
"""A hybrid's interval within this share of the estimate is not profiled, as its refits are costly."""
PUSH = 0.2
"""In standard deviations of the noise: far above the descent's own error, and still linear."""
SOFTNESS = np.array([10, 1, 0.03])
"""In pushes. A descent stalls on a kink, and finds too small a move, so the kink is rounded and then
sharpened."""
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
    return minima[0].chart.scaled, undecided(surface, minima)


def minima_of(surface: Surface, directions: np.ndarray) -> list[Minimum]:
    minima = surface.adaptation.derived.get(("minima", surface.key), lambda: find_minima(surface, directions))
    if minima:
        return minima
    if not np.isfinite(replace(surface, regularizer=NORM)(surface.adaptation.centre[None])).all():
        raise Unfinished("its correction is not finite at the fitted values")
    raise StudyError(
        "regularizer: it has no finite value anywhere in the parameters' ranges.\nCheck its logs and "
        "divisions."
    )


@dataclass(frozen=True, eq=False)
class Estimate:
    fit: Fit
    formula: Expr

    @once
    def surface(self) -> Surface:
        return deciding(surface_of(self.fit, self.formula, self.fit.local))

    @once
    def chart(self) -> Chart:
        """Around the minimum in the second-order fit."""
        return minima_of(self.surface, self.fit.directions)[0].chart

    @once
    def _drawn(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest point of the landscape itself, and the parameters that it leaves undecided."""
        if self.fit.adapt == "none":
            return self.fit.adaptation.centre, np.zeros(len(self.chart.scaled), bool)
        return lowest(surface_of(self.fit, self.formula), self.fit.directions)

    @property
    def undecided(self) -> Bool[np.ndarray, " parameters"]:
        return self._drawn[1]

    @once
    def scaled(self) -> Float[np.ndarray, " entries"]:
        context, entries = self.fit.context, self.chart.solution.scaled
        moved = entries + (self._drawn[0] - context.space.mean @ entries)[context.space.owner]
        return context.space.inside(moved, context.space.owner)

    @once
    def moves(self) -> Bool[np.ndarray, " entries"]:
        """Those that the regularizer decides, and not the data."""
        return (
            np.abs(self.chart.tangents).max(axis=1, initial=0)[self.fit.context.space.owner]
            > thresholds.MOVES
        )

    @once
    def drift(self) -> Float[np.ndarray, " entries"]:
        """How far a trained network's answer is from the second-order fit's: training's own randomness."""
        space = self.fit.context.space
        return space.gap(self._drawn[0], self.chart.scaled)[space.owner]

    @once
    def model(self) -> Quadratic:
        return self.chart.model(self.surface)

    @once
    def posterior(self) -> Posterior:
        chart, adaptation = self.chart, self.chart.adaptation
        if not chart.refits.any():
            return adaptation.posterior
        return adaptation.derived.get(
            ("posterior", chart.solution), lambda: Posterior(chart.curvature, chart.constraint)
        )

    def slopes(self, x: np.ndarray) -> Float[np.ndarray, "moments unknowns"]:
        """Derivatives of the moments at coordinates `x`, summed over the equations, by the fit's unknowns."""
        chart, adaptation = self.chart, self.chart.adaptation
        solution = chart.near(x)
        moved = adaptation.moves(solution, chart.scaled_points(x))
        slopes = moment_slopes(
            adaptation.model, self.surface.function, adaptation.trace(solution), moved, adaptation.shifted
        )
        theta, heads = (np.nan_to_num(np.einsum("kts,t->sk", part, self.fit.weights)) for part in slopes)
        return chart.curvature.unknowns.whole(
            {PARAMETERS: self.fit.context.space.mean.T @ theta, HEADS: heads}
        ).T

    @once
    def sensitivity(self) -> Float[np.ndarray, "d unknowns"]:
        """Derivatives of the minimum's coordinates by the fit's unknowns.

        Noise reaches the minimum through the moments' values and slopes. Each of their principal
        variations is applied to the quadratic model, which is minimised again. That holds at kinks too.
        """
        chart, size = self.chart, self.chart.directions.shape[1]
        if not size:
            return np.zeros((0, chart.curvature.unknowns.size))
        steps = STEP * np.eye(size)
        links = np.stack(
            [self.slopes(0 * steps[0]), *((self.slopes(h) - self.slopes(-h)) / (2 * STEP) for h in steps)]
        )
        shape, links = links.shape[:2], links.reshape(-1, links.shape[-1])
        factor = self.posterior.factor(np.ascontiguousarray(links.T))[0]
        sizes = np.linalg.norm(factor, axis=0)
        varies = sizes > 1e-7 * sizes.max()  # A moment of held parameters alone varies only by rounding.
        sizes = np.where(varies, sizes, 1.0)
        factor *= varies / sizes
        powers, axes = np.linalg.eigh(factor.T @ factor)
        powers, axes = powers[powers > 1e-12], axes[:, powers > 1e-12] * varies[:, None]
        pushes = PUSH * (axes * np.sqrt(powers) * sizes[:, None]).T.reshape(-1, *shape)
        pushes = np.r_[pushes, -pushes]
        weights = self.fit.weights
        model = Quadratic(*(part @ weights for part in self.model))
        summed = replace(self.surface, weights=np.ones(1))

        def value(x: np.ndarray, rows: np.ndarray, softness: float = 0.0) -> np.ndarray:
            means = model(x) + pushes[rows, :1] + x @ pushes[rows, 1:]
            return summed.value(means[..., None], chart.scaled_points(x), softness) + np.where(
                np.abs(x).max(axis=-1) > 10, np.inf, 0
            )

        # Along a valley the minimum would wander off, and take the parameters that it does decide along.
        rises = (
            value(0.01 * np.eye(size)[None], np.zeros(1, int))[0]
            - value(np.zeros((1, 1, size)), np.zeros(1, int))[0]
        )
        tether = 10 * np.abs(rises) * (np.abs(chart.tangents[self.undecided]).sum(axis=0) > thresholds.MOVES)
        ends, kinked = np.zeros((len(pushes), size)), not self.formula.names().isdisjoint(("corr", "normdif"))
        for softness in np.abs(pushes[:, 0]).max(initial=0) * (SOFTNESS if kinked else np.zeros(1)):
            ends = descend(lambda x, rows, soft=softness: value(x, rows, soft) + x**2 @ tether, ends)[0]  # type: ignore[misc]
        moves = (ends[: len(powers)] - ends[len(powers) :]) / (2 * PUSH)
        return moves.T @ (axes / np.sqrt(powers) / sizes[:, None]).T @ links

    def gradients(self, of: Float[np.ndarray, "unknowns k"]) -> Float[np.ndarray, "unknowns k"]:
        """From derivatives by the reported entries and starts, to derivatives by what was fitted."""
        chart, context = self.chart, self.fit.context
        shifted, entries = chart.adaptation.shifted[context.space.owner, None], chart.curvature.of_entries(of)
        along = chart.directions[context.space.owner].T @ (shifted * entries)
        direct = of - chart.curvature.by_entries(shifted * entries)
        if chart.refits.any():
            along[chart.refits] += chart.response.T @ direct
        return direct + self.sensitivity.T @ along

    def half_widths(self, of: Float[np.ndarray, "unknowns k"]) -> Float[np.ndarray, " k"]:
        """NaN with an encoder, whose errors are no forecasts and say nothing of the noise."""
        if not self.fit.hybrid:
            return np.full(of.shape[1], np.nan)
        space, slopes = self.fit.context.space, np.abs(self.chart.curvature.of_entries(of))
        gradients = self.gradients(of)
        training = DRIFT_MARGIN * self.drift @ slopes + reach_of(self._untrained, self.posterior, gradients)
        half = np.hypot(self.posterior.half_widths(gradients), training)
        share = np.abs(space.values(self.scaled, space.owner) / space.slopes(self.scaled))
        return np.maximum(
            half, (thresholds.RESOLUTION * np.minimum(share, 1.0)[:, None] * slopes).max(axis=0, initial=0)
        )

    @once
    def _untrained(self) -> Float[np.ndarray, " measured"]:
        """What a trained network has left above the noise. Another training would leave something else."""
        fitted = self.chart.adaptation.fitted
        if not (fitted.solution.correction and fitted.solution.correction.trains):
            return np.zeros(len(fitted.solution.noise))
        misfit, counts = misfit_of(fitted), np.maximum(fitted.objective.observations.counts, 1)
        # The floor is itself unsure by about 1/√n, and three times that is not held against the training.
        return np.sqrt(np.maximum(misfit.size**2 - (misfit.floor * (1 + 3 / np.sqrt(counts))) ** 2, 0))

    @once
    def intervals(self) -> Intervals:
        known = self.fit.hybrid and not self.undecided.all()
        half = (
            each_entry(self.half_widths, self.chart.curvature) if known else np.full(len(self.scaled), np.nan)
        )
        return Intervals(self.posterior, half)

    @once
    def found(self) -> Range:
        """The scaled entries with their intervals; NaN where the regularizer does not decide."""
        space, intervals = self.fit.context.space, self.intervals
        found = first_order(
            self.posterior, np.where(self.undecided[space.owner], np.nan, self.scaled), intervals.half
        )
        share = intervals.half * np.abs(space.slopes(self.scaled) / space.values(self.scaled, space.owner))
        wanted = ~self.moves & (share > NEARLY_LINEAR) & np.isfinite(found.estimate)
        if not (wanted.any() and self.chart.adaptation.steps):
            return found
        return self.chart.adaptation.derived.get(
            ("profiled", self.chart.solution, found.low.tobytes()), lambda: intervals.profiled(found, wanted)
        )
