"""Each parameter's entry in the results: its estimate, its allowed range and its verdict."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from greyscape.analysis import quantities
from greyscape.analysis.allowance import Allowance, tolerances
from greyscape.analysis.diagnosis import Diagnosis
from greyscape.analysis.estimates import is_structural
from greyscape.analysis.quantities import Range
from greyscape.analysis.regularizers import entry_range
from greyscape.analysis.theory_only import TheoryOnly
from greyscape.analysis.verdicts import Evidence, judge
from greyscape.analysis.windows import window_values
from greyscape.fitting.context import Context


@dataclass(frozen=True, eq=False)
class Parameters:
    """Arrays have one place for each entry."""

    diagnosis: Diagnosis
    theory: TheoryOnly

    @property
    def context(self) -> Context:
        return self.diagnosis.fit.context

    @cached_property
    def found(self) -> Range:
        return entry_range(self.diagnosis.estimate)

    @cached_property
    def _point(self) -> Float[np.ndarray, " entries"]:
        """The estimate; in a valley, one of its points."""
        return self.context.values(self.diagnosis.estimate.unit, self.context.owner)

    @cached_property
    def _centre(self) -> Range:
        """`allowed` at an allowance of 1: the smallest correction, with its noise."""
        centred = self.diagnosis.allowance.estimate
        centre = self.found if centred is self.diagnosis.estimate else entry_range(centred)
        return Range(*(np.where(np.isnan(end), centre.estimate, end) for end in centre))

    @cached_property
    def _reach(self) -> Float[np.ndarray, " entries"]:
        return self.diagnosis.allowance.reach()

    @cached_property
    def _step(self) -> Float[np.ndarray, " entries"]:
        """How far `allowed` grows for each unit of √(k²−1), in the parameters' own units."""
        return self._reach * self.context.slopes(self.diagnosis.allowance.estimate.unit)

    def _allowed(self, factor: float) -> Range:
        context, centre, found = self.context, self._centre, self.found
        ends = [
            np.fmin(centre.low - factor * self._step, found.low),
            np.fmax(centre.high + factor * self._step, found.high),
        ]
        undecided = self.diagnosis.allowance.estimate.undecided[context.owner]
        return Range(found.estimate, *np.where(undecided, quantities.entry_bounds(context), ends))

    def _distance(self, factor: float) -> Float[np.ndarray, " entries"]:
        """How far from the estimate `allowed` reaches; NaN with no estimate or no interval."""
        allowed = self._allowed(factor)
        return np.maximum(self._point - allowed.low, allowed.high - self._point) + 0 * self.found.low

    @cached_property
    def _decided_by(self) -> list[str]:
        diagnosis, estimate = self.diagnosis, self.diagnosis.estimate
        if diagnosis.fit.adapt == "none":
            return ["penalty"] * len(self._point)
        moves = np.abs(estimate.chart.tangents).max(axis=1, initial=0)[self.context.owner] > 0.02
        reach = self._reach if diagnosis.allowance.estimate is estimate else Allowance(estimate).reach()
        left_open = is_structural(estimate.formula) & (reach > 1e-6)
        return np.where(moves, np.where(left_open, "norm", diagnosis.belief), "data").tolist()

    def _verdicts(self, factor: float, tolerance: np.ndarray) -> list[tuple[str, str]]:
        diagnosis, context, unit = self.diagnosis, self.context, self.diagnosis.estimate.unit
        at_bound = (
            ~context.periodic[context.owner]
            & np.isfinite(self.found.estimate)
            & (np.abs(unit - 0.5) > 0.5 - 1e-5)
        )
        alone = factor * self._step + np.nan_to_num(np.abs(self._centre.estimate - self._point))
        return [
            judge(
                Evidence(
                    failed=tuple(check for check, passed in diagnosis.fit.checks.items() if not passed),
                    unidentifiable=self.theory.unidentifiable.get(k),
                    at_bound=at_bound[k],
                    detected=diagnosis.detected,
                    allowance_alone=alone[k],
                    reach=reach,
                    tolerance=tolerance[k],
                    rests_on=diagnosis.rests_on(self._decided_by[k]),
                    advice=diagnosis.advice,
                )
            )
            for k, reach in enumerate(self._distance(factor))
        ]

    def entries(self) -> dict[str, dict[str, Any]]:
        context, theory, bounds = self.context, self.theory, quantities.entry_bounds(self.context)
        factor, tolerance = self.diagnosis.allowance.factor, tolerances(self.diagnosis.estimate)
        found, allowed = self.found.within(*bounds), self._allowed(factor).within(*bounds)
        plain_fit = quantities.entries(context, theory.unit, theory.half).within(*bounds)
        room = np.maximum(tolerance - self._distance(0.0), 0)
        breakdown = np.hypot(1, room / np.where(self._reach > 1e-9, self._step, np.nan))
        entries = {}
        for k, (key, (verdict, next_step)) in enumerate(
            zip(quantities.entry_names(context), self._verdicts(factor, tolerance), strict=True)
        ):
            parameter = context.system.parameters[context.owner[k]]
            entries[key] = found.entry(k) | {
                "decided_by": self._decided_by[k],
                "allowed": allowed.pair(k),
                "tolerance": tolerance[k],
                "breakdown": breakdown[k],
                "verdict": verdict,
                "next_step": next_step,
                "unit": parameter.unit,
                "range": [parameter.low, parameter.high],
                "theory_only": plain_fit.entry(k) | {"stderr": theory.stderr[k]},
                "by_regularizer": {},
            }
        for key, values in window_values(self.diagnosis.fit).items():
            low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
            entries[key]["per_window"] = {"low": low, "median": median, "high": high}
        return entries
