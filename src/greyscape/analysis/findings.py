"""Everything that `results.json` says about a fit."""

from __future__ import annotations

import importlib.metadata
import platform
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from greyscape.analysis import missing, quantities
from greyscape.analysis.allowance import Allowance, anchor, tolerances
from greyscape.analysis.estimates import NORM, Estimate, is_structural
from greyscape.analysis.naming import name_terms
from greyscape.analysis.quantities import Range
from greyscape.analysis.regularizers import edge_warnings, entry_range, plain, regularizer_findings
from greyscape.analysis.theory_only import TheoryOnly
from greyscape.analysis.verdicts import Evidence, judge
from greyscape.analysis.windows import window_values
from greyscape.fitting.fit import Fit
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.problem import Fitted
from greyscape.fitting.variants import network_alone, unrestricted
from greyscape.model.absorption import restricted
from greyscape.model.parts import hybrid
from greyscape.model.runtime import together

FORMAT = 1
DETECTED, CONTRADICTED = 0.05, 0.02
"""The p-values at which a missing term is detected, and a restriction rejected."""
NEGLIGIBLE = 1e-4, 2e-3
"""Shares of the data's spread below which what those tests find is rounding, or a net's own error."""


@dataclass(frozen=True, eq=False)
class Findings:
    fit: Fit

    @cached_property
    def theory(self) -> TheoryOnly:
        return TheoryOnly(self.fit)

    @cached_property
    def belief(self) -> str:
        return self.fit.context.spec.analysis.estimate_with

    @cached_property
    def estimate(self) -> Estimate:
        return Estimate(
            self.fit,
            next(tree for key, _, tree in self.fit.context.system.regularizers if key == self.belief),
        )

    @cached_property
    def found(self) -> Range:
        return entry_range(self.estimate)

    @cached_property
    def test(self) -> missing.Test:
        return missing.anything_missing(self.fit)

    @cached_property
    def restricts(self) -> bool:
        return restricted(hybrid(self.fit.context.system))

    @cached_property
    def restriction_test(self) -> missing.Test | None:
        return missing.beyond_the_nets(self.fit) if self.restricts and "hybrid" in self.fit.parts else None

    @cached_property
    def restriction_fails(self) -> bool:
        test = self.restriction_test
        return bool(test and test.p_value <= CONTRADICTED and test.size > NEGLIGIBLE[1])

    @cached_property
    def belief_fails(self) -> bool:
        return Allowance(self.estimate).contradicted

    @property
    def detected(self) -> bool:
        return (self.test.p_value <= DETECTED and self.test.size > NEGLIGIBLE[0]) or self.restriction_fails

    @cached_property
    def allowance(self) -> Allowance:
        """Under the study's restriction and belief, as far as the data do not contradict them."""
        if self.restriction_fails:
            return Allowance(Estimate(unrestricted(self.fit), NORM))
        return Allowance(Estimate(self.fit, NORM) if self.belief_fails else anchor(self.estimate))

    @cached_property
    def terms(self) -> dict[str, list[dict[str, Any]]]:
        return name_terms(self.allowance.estimate) if self.detected and "hybrid" in self.fit.parts else {}

    @cached_property
    def _network_errors(self) -> dict[str, float | None]:
        if self.fit.context.encodes or not self.fit.held.any():
            return dict.fromkeys(self.fit.context.system.equations.measured)
        return network_alone(self.fit).validation

    def _decided_by(self, reach: np.ndarray) -> list[str]:
        context, tangents = self.fit.context, self.estimate.chart.tangents
        if self.fit.adapt == "none":
            return ["penalty"] * len(context.owner)
        moves = np.abs(tangents).max(axis=1, initial=0)[context.owner] > 0.02
        leaves = is_structural(self.estimate.formula) & (reach > 1e-6)
        return [
            ("norm" if left else self.belief) if moved else "data"
            for moved, left in zip(moves, leaves, strict=True)
        ]

    def _rests_on(self, decided_by: str) -> str:
        blind = "nothing missing is shaped nearly like the theory, which no method can see"
        if self.restriction_fails or self.belief_fails:
            return blind
        if decided_by == "data":
            return "nothing is missing but what the nets, as written, may supply"
        if decided_by == self.belief and is_structural(self.estimate.formula):
            return f"your belief `{self.belief}` is true of the missing term"
        return blind

    def _parameters(self) -> dict[str, dict[str, Any]]:
        fit, context, found, theory = self.fit, self.fit.context, self.found, self.theory
        centred, bounds = self.allowance.estimate, quantities.entry_bounds(context)
        centre = found if centred is self.estimate else entry_range(centred)
        centre = Range(*(np.where(np.isnan(end), centre.estimate, end) for end in centre))
        slope = context.slopes(centred.unit)
        unit_reach = self.allowance.reach()
        step, factor = unit_reach * slope, np.sqrt(context.spec.analysis.allowance**2 - 1)
        allowed = Range(
            found.estimate,
            np.fmin(centre.low - factor * step, found.low),
            np.fmax(centre.high + factor * step, found.high),
        )
        if (open_ := centred.undecided[context.owner]).any():
            allowed = Range(found.estimate, *np.where(open_, bounds, allowed[1:]))
        tolerance, point = tolerances(self.estimate), context.values(self.estimate.unit, context.owner)
        noise_reach = np.maximum(
            np.maximum(point - centre.low, centre.high - point),
            np.maximum(point - found.low, found.high - point),
        )
        breakdown = np.sqrt(
            1 + (np.maximum(tolerance - noise_reach, 0) / np.where(unit_reach > 1e-9, step, np.nan)) ** 2
        )
        decided_by = self._decided_by(
            unit_reach if centred is self.estimate else Allowance(self.estimate).reach()
        )
        plain_fit = quantities.entries(context, theory.unit, theory.half).within(*bounds)
        best = [
            f"{entries[0]['formula']} in the equation of {key}"
            for key, entries in self.terms.items()
            if entries[0]["score"] == 0
        ]
        parameters = {}
        for k, key in enumerate(quantities.entry_names(context)):
            parameter = context.system.parameters[context.owner[k]]
            evidence = Evidence(
                failed=tuple(check for check, passed in fit.checks.items() if not passed),
                unidentifiable=theory.unidentifiable.get(k),
                at_bound=not parameter.periodic
                and np.isfinite(found.estimate[k])
                and not 1e-5 < self.estimate.unit[k] < 1 - 1e-5,
                detected=self.detected,
                allowance_alone=factor * step[k] + np.nan_to_num(abs(centre.estimate[k] - point[k])),
                reach=np.max([point[k] - allowed.low[k], allowed.high[k] - point[k], 0 * noise_reach[k]]),
                tolerance=tolerance[k],
                rests_on=self._rests_on(decided_by[k]),
                suggestion=", and ".join(best) or None,
            )
            verdict, next_step = judge(evidence)
            parameters[key] = found.within(*bounds).entry(k) | {
                "decided_by": decided_by[k],
                "allowed": allowed.within(*bounds).pair(k),
                "tolerance": tolerance[k],
                "breakdown": breakdown[k],
                "verdict": verdict,
                "next_step": next_step,
                "unit": parameter.unit,
                "range": [parameter.low, parameter.high],
                "theory_only": plain_fit.entry(k) | {"stderr": theory.stderr[k]},
                "by_regularizer": {},
            }
        for key, values in window_values(fit).items():
            parameters[key]["per_window"] = dict(
                zip(("low", "median", "high"), np.quantile(values, [0.05, 0.5, 0.95]), strict=True)
            )
        return parameters

    def _derived(self) -> dict[str, dict[str, Any]]:
        context, estimate, theory = self.fit.context, self.estimate, self.theory
        names, values, slopes = quantities.derived(
            context, estimate.unit, len(estimate.chart.curvature.unknowns)
        )
        if not names:
            return {}
        _, plain_values, plain_slopes = quantities.derived(
            context, theory.unit, len(theory.noise.curvature.unknowns)
        )
        half, plain_half = estimate.half_widths(slopes), theory.half_widths(plain_slopes)
        values = np.where(
            np.abs(slopes[: len(estimate.unit)].T) @ estimate.undecided[context.owner] > 0, np.nan, values
        )
        centred = self.allowance.estimate
        _, centres, centre_slopes = quantities.derived(
            context, centred.unit, len(centred.chart.curvature.unknowns)
        )
        wide = centred.half_widths(centre_slopes) + np.sqrt(
            context.spec.analysis.allowance**2 - 1
        ) * self.allowance.reach(centre_slopes[: len(centred.unit)])
        found, plain_fit = (
            Range(values, values - half, values + half),
            Range(plain_values, plain_values - plain_half, plain_values + plain_half),
        )
        allowed = Range(values, np.minimum(found.low, centres - wide), np.maximum(found.high, centres + wide))
        return {
            key: found.entry(k) | {"allowed": allowed.pair(k), "theory_only": plain_fit.entry(k)}
            for k, key in enumerate(names)
        }

    def _initial(self) -> dict[str, dict[str, Any]]:
        chart = self.estimate.chart
        found = quantities.starts(
            Fitted(chart.adaptation.fitted.problem, chart.solution), self.estimate.half_widths
        )
        plain_fit = quantities.starts(self.fit.parts["theory"], self.theory.half_widths)
        return {
            key: found.get(key, {"estimate": None, "interval": None}) | {"theory_only": entry}
            for key, entry in plain_fit.items()
        }

    def _correlations(self) -> dict[str, dict[str, float]]:
        """Between the parameters' common values, under the study's belief."""
        estimate, names = self.estimate, self.fit.context.system.equations.parameters
        if "hybrid" not in self.fit.parts or estimate.undecided.any():
            return {}
        factor = estimate.noise.factor(estimate.gradients(estimate.chart.curvature.common.T.copy()))[0]
        factor /= np.linalg.norm(factor, axis=0)
        return {
            key: dict(zip(names, row, strict=True)) for key, row in zip(names, factor.T @ factor, strict=True)
        }

    def _warnings(self) -> list[str]:
        fit, context = self.fit, self.fit.context
        warnings = [*context.system.notes, *context.data.notes, *fit.notes]
        if self.restriction_fails:
            warnings.append(
                "The residuals contradict the restriction on the nets, so `allowed` is that of unrestricted ones."
            )
        if self.belief_fails:
            warnings.append(
                f"The fitted correction contradicts the belief `{self.belief}`, so `allowed` does not rest on it."
            )
        if context.encodes:
            warnings.append(
                "An encoder sees each window's measurements. Errors are of reconstruction, and there are no intervals."
            )
        return warnings + [
            text for _, _, tree in context.system.regularizers for text in edge_warnings(fit, tree)
        ]

    def results(self, monitor: Monitor) -> dict[str, Any]:
        fit, context = self.fit, self.fit.context
        monitor.step("finding the minima, and testing for a missing term")
        together(
            lambda: (self.found, self.detected, self.terms),
            lambda: (self._network_errors, self.theory.unidentifiable, self.theory.half),
        )
        monitor.step("judging the parameters")
        parameters, regularizers = self._parameters(), {}
        for key, text, tree in context.system.regularizers:
            regularizers[key], entries = regularizer_findings(
                fit, text, tree, self.found if key == self.belief else None
            )
            for entry, value in entries.items():
                parameters[entry]["by_regularizer"][key] = value
        restriction = self.restriction_test and {
            "contradicted": self.restriction_fails,
            "p_value": self.restriction_test.p_value,
        }
        versions = {package: importlib.metadata.version(package) for package in ("greyscape", "jax", "numpy")}
        solver = fit.parts["forecast"].problem.solver
        return plain(
            {
                "format": FORMAT,
                "title": context.spec.title,
                "run": {
                    "seed": fit.seed,
                    "adapt": fit.adapt,
                    "solver": solver.method if context.dynamic else None,
                    "estimate_with": self.belief,
                    "level": context.spec.analysis.level,
                    "allowance": context.spec.analysis.allowance,
                    "versions": versions | {"python": platform.python_version()},
                    "data_sha256": context.data.sha256,
                },
                "data": {
                    "series": len(context.data.labels),
                    "rows": context.used.sum(),
                    "validation_rows": fit.held.sum(),
                },
                "equations": context.system.lines,
                "parameters": parameters,
                "correlations": self._correlations(),
                "initial": self._initial(),
                "derived": self._derived(),
                "explored": [],
                "regularizers": regularizers,
                "validation_rmse": fit.validation | {"network": self._network_errors},
                "validation_kind": "reconstruction" if context.encodes else "forecast",
                "validation_loss_range": fit.spread,
                "predict_with": fit.predict_with,
                "missing": {
                    "detected": self.detected,
                    "p_value": self.test.p_value,
                    "terms": self.terms,
                    "restriction": restriction,
                },
                "checks": fit.checks,
                "warnings": list(dict.fromkeys(self._warnings())),
            }
        )
