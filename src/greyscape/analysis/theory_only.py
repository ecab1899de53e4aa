"""The plain fit that the user would otherwise have made, and what even it cannot tell."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy import special

from greyscape.analysis import quantities
from greyscape.analysis.noise import Noise
from greyscape.analysis.valleys import gap
from greyscape.fitting.adaptation import Curvature
from greyscape.fitting.fit import Fit
from greyscape.fitting.marquardt import Marquardt

MOST_PROFILES = 24


@dataclass(frozen=True, eq=False)
class TheoryOnly:
    fit: Fit

    @cached_property
    def noise(self) -> Noise:
        return Noise(Curvature(self.fit.parts["theory"]))

    @property
    def unit(self) -> np.ndarray:
        return self.fit.parts["theory"].solution.unit

    def half_widths(self, of: np.ndarray) -> np.ndarray:
        return self.noise.half_widths(of, self.fit.context.spec.analysis.level)

    def _each_entry(self, function: quantities.HalfWidths) -> Float[np.ndarray, " entries"]:
        return quantities.axis_widths(function, len(self.noise.curvature.unknowns), np.arange(len(self.unit)))

    @cached_property
    def half(self) -> Float[np.ndarray, " entries"]:
        return self._each_entry(self.half_widths)

    @cached_property
    def _deviation(self) -> Float[np.ndarray, " entries"]:
        """√diag (JᵀWJ)⁻¹, in units of the ranges."""
        return self._each_entry(
            lambda axes: np.sqrt(np.maximum(np.sum(axes * self.noise.solve(axes), axis=0), 0))
        )

    @cached_property
    def flat(self) -> np.ndarray:
        """Entries that take part in a direction along which the predictions do not change at all."""
        alone = self.noise.curvature.linear.diagonal[: len(self.unit)]
        return (self._deviation > 100) | (self._deviation**2 * alone > 1e11)

    @cached_property
    def stderr(self) -> Float[np.ndarray, " entries"]:
        """The textbook one, (JᵀWJ)⁻¹·n/(n−p), in the parameters' own units."""
        context, linear = self.fit.context, self.noise.curvature.linear
        count = len(linear.residual)
        factor = (
            1.0 if set(context.system.noise) == {"known"} else count / np.float64(count - linear.unknowns)
        )
        return np.where(self.flat, np.nan, self._deviation * np.sqrt(factor) * context.slopes(self.unit))

    @cached_property
    def _threshold(self) -> float:
        return float(special.ndtri((1 + self.fit.context.spec.analysis.level) / 2) ** 2)

    def _open_side(self, entry: int, edge: int) -> bool:
        """Whether the data cannot tell the best value from the range's edge, nor from values beyond it."""
        problem, solution = self.fit.parts["theory"]
        context, others = problem.context, np.arange(len(self.unit)) != entry
        parameter = context.owner[entry]
        beyond = np.log(30) / context.setting.span[parameter] if context.setting.log[parameter] else 1.0
        optimiser, best = Marquardt(8, 0.02, fit_noise=True, parameters=others), solution.loss
        for place in (*np.linspace(self.unit[entry], edge, 3)[1:], edge + (2 * edge - 1) * beyond):
            solution = optimiser(problem, replace(solution, unit=np.where(others, solution.unit, place)))
            if not abs(solution.loss - best) < self._threshold:
                return False
        return True

    @cached_property
    def unidentifiable(self) -> dict[int, str]:
        """For each entry that the theory alone cannot tell, the reason in words."""
        context, reasons = self.fit.context, {}
        by_entry = replace(
            context,
            system=replace(
                context.system, parameters=tuple(context.system.parameters[k] for k in context.owner)
            ),
        )
        reach = np.sqrt(self._threshold) * self._deviation
        for excess, *unit in self.fit.rivals:
            apart = gap(by_entry, np.array(unit), self.unit)
            for entry in np.flatnonzero((apart > np.maximum(1.5 * reach, 0.01)) & (excess < self._threshold)):
                other = context.values(unit[entry], context.owner[entry])
                reasons[int(entry)] = f"another optimum fits as well, with the value {other:.3g}"
        near = [
            (k, edge)
            for k in np.argsort(-reach)
            for edge in (0, 1)
            if abs(edge - self.unit[k]) < 4 * reach[k]
        ]
        sides: dict[int, list[str]] = {}
        for entry, edge in [(k, edge) for k, edge in near if not (self.flat[k] or by_entry.periodic[k])][
            :MOST_PROFILES
        ]:
            if self._open_side(entry, edge):
                sides.setdefault(int(entry), []).append(("below", "above")[edge])
        reasons |= {
            entry: f"the data set no limit to it from {' or '.join(open_)}" for entry, open_ in sides.items()
        }
        flat = "the predictions stay the same when it changes, alone or together with other unknowns"
        return reasons | dict.fromkeys(np.flatnonzero(self.flat).tolist(), flat)
