"""How far a parameter could be off because part of the missing term looks like the theory.

If an equation's missing term may be k times the smallest correction m, the part that mimics the theory is
at most m·√(k²−1). With B the derivative of f_T along the absorbed directions, and G = BᵀB/n, that part
moves θⱼ by at most m·√(k²−1)·√(G⁻¹)ⱼⱼ. Each equation has its own allowance, and their effects add.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from greyscape.analysis.chart import STEP
from greyscape.analysis.estimates import NORM, Estimate, is_structural
from greyscape.fitting.building import rms, thinned
from greyscape.model.parts import theory_alone
from greyscape.model.terms import pointwise, target_slopes


@dataclass(frozen=True, eq=False)
class Allowance:
    estimate: Estimate
    """Under `norm`, or under a structural belief."""

    @property
    def factor(self) -> float:
        """√(k²−1)"""
        return float(np.sqrt(self.estimate.fit.context.spec.analysis.allowance**2 - 1))

    @cached_property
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

    @cached_property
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
        tangents = chart.tangents[context.owner]
        if chart.refits.any():
            rest = np.flatnonzero(~chart.adaptation.shifted[context.owner])
            tangents[np.ix_(rest, chart.refits)] = chart.response[rest]
        return tangents

    def reach(self, of: Float[np.ndarray, "entries k"] | None = None) -> Float[np.ndarray, " k"]:
        """How far the entries, or quantities with these derivatives, move for each unit of √(k²−1)."""
        estimate, weights = self.estimate, self.estimate.fit.weights
        tangents = self._entry_tangents() if of is None else of.T @ self._entry_tangents()
        if not tangents.shape[1]:
            return np.zeros(len(tangents))
        directions, strengths = self._belief
        left_open = directions[:, strengths < 1e-3]
        pulls = tangents @ left_open @ left_open.T
        sizes = np.sqrt(np.maximum(np.einsum("ki,tij,kj->kt", pulls, self._grams, pulls), 0))
        return sizes @ (weights * np.sqrt(np.maximum(estimate.model.value[0], 0)))

    @cached_property
    def contradicted(self) -> bool:
        """Whether a structural belief is violated by clearly more than noise, wherever the parameters are."""
        estimate, chart = self.estimate, self.estimate.chart
        if not is_structural(estimate.formula) or "hybrid" not in estimate.fit.parts:
            return False
        noise, function, adaptation = (
            estimate.noise,
            estimate.surface.function,
            replace(chart.adaptation, wide=None),
        )

        def violation(change: np.ndarray) -> float:
            means = adaptation.at(function, chart.curvature.moved(change, bounded=False), chart.unit[None])[0]
            return float((means @ estimate.fit.weights)[3:][self._own_beliefs].sum())

        draws = noise.posterior_draws(8, np.random.default_rng(0))
        seen = violation(0 * draws[:, 0])
        by_noise = np.mean([violation(d / 10) + violation(-d / 10) - 2 * seen for d in draws.T]) * 50
        return bool(
            seen > 5 * by_noise
            and seen
            > 1e-3 * estimate.model.value[0] @ estimate.fit.weights
            + 1e-7 * estimate.model.value[2] @ estimate.fit.weights
        )


def tolerances(estimate: Estimate) -> Float[np.ndarray, " entries"]:
    """10% of the estimate; if zero is inside the range, at least the change that moves f_T by 10%."""
    context, parameters = estimate.fit.context, estimate.fit.context.system.parameters
    least = np.zeros(len(parameters))
    if any(p.low <= 0 <= p.high and p.tolerance is None for p in parameters):
        chart = estimate.chart
        trace = thinned(chart.adaptation.trace(chart.solution), 20_000)
        trace = trace._replace(
            network=None, unit=trace.unit + chart.adaptation.moves(chart.solution, chart.unit)
        )
        slopes = target_slopes(theory_alone(context.system), trace)
        theory = np.sqrt(estimate.model.value[2]) / estimate.fit.scales
        for index, parameter in enumerate(parameters):
            slope = rms(slopes[..., index]) / estimate.fit.scales / context.setting.span[index]
            if parameter.low <= 0 <= parameter.high and slope.any():
                least[index] = 0.1 * np.linalg.norm(theory[slope > 0]) / np.linalg.norm(slope)
    default = np.maximum(0.1 * np.abs(context.values(estimate.unit, context.owner)), least[context.owner])
    given = np.array([p.tolerance or np.nan for p in parameters])[context.owner]
    return np.where(np.isnan(given), default, given)


def anchor(estimate: Estimate) -> Estimate:
    """What `allowed` is centred on: the smallest correction, within a structural belief if there is one."""
    return (
        estimate
        if is_structural(estimate.formula) or estimate.formula == NORM
        else Estimate(estimate.fit, NORM)
    )
