"""How far a parameter could be off because part of the missing term looks like the theory.

If an equation's missing term may be k times the smallest correction m, the part that mimics the theory is
at most m·√(k²−1). With B the derivative of f_T along the absorbed directions, and G = BᵀB/n, that part
moves θⱼ by at most m·√(k²−1)·√(G⁻¹)ⱼⱼ. Each equation has its own allowance, and their effects add.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from greyscape.analysis.chart import STEP
from greyscape.analysis.estimates import NORM, Estimate, is_structural
from greyscape.fitting import thresholds
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit
from greyscape.model.caching import once
from greyscape.model.structure import theory_alone
from greyscape.model.terms import Trace, pointwise, rms, target_slopes


@dataclass(frozen=True, eq=False)
class Allowance:
    estimate: Estimate
    """Under `norm`, or under a structural belief."""

    @once
    def _grams(self) -> Float[np.ndarray, "targets d d"]:
        chart = self.estimate.chart
        steps = STEP * np.eye(chart.directions.shape[1])
        slopes = np.array([np.subtract(*chart.means(pointwise, np.array([h, -h]))[:, 1]) for h in steps]) / (
            2 * STEP
        )
        slopes = np.nan_to_num(
            np.moveaxis(slopes, 2, 0).reshape(len(self.estimate.fit.weights), len(steps), -1)
        )
        return slopes @ slopes.transpose(0, 2, 1) / slopes.shape[-1]

    @once
    def _belief(self) -> tuple[np.ndarray, np.ndarray]:
        """Directions, each of which changes `norm` alike, and how strongly the belief resists each."""
        estimate, weights = self.estimate, self.estimate.fit.weights
        gram = np.tensordot(weights, self._grams, 1)
        size = np.sqrt(np.diag(gram)) + 1e-150
        powers, axes = np.linalg.eigh(gram / size / size[:, None])
        whiten = axes / np.sqrt(np.maximum(powers, 1e-12)) / size[:, None]
        if not is_structural(estimate.formula):
            return whiten, np.zeros(len(gram))
        hessian = (estimate.model.hessian @ weights)[..., 3:][..., self._own_beliefs].sum(axis=-1) / 2
        strengths, turns = np.linalg.eigh(whiten.T @ hessian @ whiten)
        return whiten @ turns, strengths

    @property
    def _own_beliefs(self) -> list[bool]:
        nodes = set(self.estimate.formula.walk())
        return [belief in nodes for belief in self.estimate.surface.function.beliefs]

    def _entry_tangents(self) -> Float[np.ndarray, "entries d"]:
        chart, context = self.estimate.chart, self.estimate.fit.context
        tangents = chart.tangents[context.space.owner]
        if chart.refits.any():
            rest = np.flatnonzero(~chart.adaptation.shifted[context.space.owner])
            tangents[np.ix_(rest, chart.refits)] = chart.curvature.of_entries(chart.response)[rest]
        return tangents

    def reach(self, of: Float[np.ndarray, "entries k"]) -> Float[np.ndarray, " k"]:
        """How far quantities with these derivatives move for each unit of √(k²−1)."""
        estimate, weights = self.estimate, self.estimate.fit.weights
        tangents = of.T @ self._entry_tangents()
        if not tangents.shape[1]:
            return np.zeros(len(tangents))
        directions, strengths = self._belief
        left_open = directions[:, strengths < 1e-3]
        pulls = tangents @ left_open @ left_open.T
        sizes = np.sqrt(np.maximum(np.einsum("ki,tij,kj->kt", pulls, self._grams, pulls), 0))
        return sizes @ (weights * np.sqrt(np.maximum(estimate.model.value[0], 0)))

    @once
    def contradicted(self) -> bool:
        """Whether a structural belief is violated by clearly more than noise, wherever the parameters are."""
        estimate, chart = self.estimate, self.estimate.chart
        if not is_structural(estimate.formula) or not estimate.fit.hybrid:
            return False
        posterior, function, adaptation = (
            estimate.posterior,
            estimate.surface.function,
            replace(chart.adaptation, wide=None),
        )

        def violation(change: np.ndarray) -> float:
            means = adaptation.at(function, chart.curvature.moved(change, bounded=False), chart.scaled[None])[
                0
            ]
            return float((means @ estimate.fit.weights)[3:][self._own_beliefs].sum())

        draws = posterior.draws(8, np.random.default_rng(0))
        seen = violation(0 * draws[:, 0])
        by_noise = np.mean([violation(d / 10) + violation(-d / 10) - 2 * seen for d in draws.T]) * 50
        return bool(
            seen > 5 * by_noise
            and seen
            > 1e-3 * estimate.model.value[0] @ estimate.fit.weights
            + 1e-7 * estimate.model.value[2] @ estimate.fit.weights
        )


def allowance_factor(context: Context) -> float:
    """√(k²−1)"""
    return float(np.sqrt(context.spec.analysis.allowance**2 - 1))


def tolerances(fit: Fit, trace: Trace, scaled: np.ndarray) -> Float[np.ndarray, " entries"]:
    """10% of the estimate; if zero is inside the range, at least the change that moves f_T by 10%."""
    space, parameters = fit.context.space, fit.context.system.parameters
    least = np.zeros(space.count)
    if unsigned := [k for k, p in enumerate(parameters) if p.low <= 0 <= p.high and p.tolerance is None]:
        trace = trace.thinned(fit.context.plan.surveyed_points)._replace(correction=None)
        slopes, _, theory = target_slopes(theory_alone(fit.context.system), trace)
        scales = fit.scales if fit.scales.size else fit.baseline.scales
        for index in unsigned:
            if (slope := rms(slopes[..., index]) / scales / space.span[index]).any():
                least[index] = np.linalg.norm((rms(theory) / scales)[slope > 0]) / np.linalg.norm(slope)
    default = thresholds.TOLERANCE * np.maximum(np.abs(space.values(scaled, space.owner)), least[space.owner])
    given = np.array([p.tolerance or np.nan for p in parameters])[space.owner]
    return np.where(np.isnan(given), default, given)


def anchor(estimate: Estimate) -> Estimate:
    """What `allowed` is centred on: the smallest correction, within a structural belief if there is one."""
    return (
        estimate
        if is_structural(estimate.formula) or estimate.formula == NORM
        else Estimate(estimate.fit, NORM)
    )
