"""Everything that `results.json` says about a fit."""

from __future__ import annotations

import importlib.metadata
import platform
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from greyscape.analysis import quantities
from greyscape.analysis.diagnosis import Diagnosis
from greyscape.analysis.parameters import Parameters
from greyscape.analysis.quantities import Range
from greyscape.analysis.regularizers import edge_warnings, plain, regularizer_findings
from greyscape.analysis.theory_only import TheoryOnly
from greyscape.fitting.fit import Fit
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.problem import Fitted
from greyscape.fitting.variants import network_alone
from greyscape.model.runtime import together

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Findings:
    fit: Fit

    @cached_property
    def theory(self) -> TheoryOnly:
        return TheoryOnly(self.fit)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis(self.fit)

    @cached_property
    def _network_errors(self) -> dict[str, float | None]:
        if self.fit.context.encodes or not self.fit.held.any():
            return dict.fromkeys(self.fit.context.system.equations.measured)
        return network_alone(self.fit).validation

    def _derived(self) -> dict[str, dict[str, Any]]:
        context, allowance = self.fit.context, self.diagnosis.allowance
        estimate, centred = self.diagnosis.estimate, allowance.estimate
        if not context.system.derived:
            return {}

        def ranged(
            unit: np.ndarray, unknowns: np.ndarray, half_widths: quantities.HalfWidths
        ) -> tuple[Any, ...]:
            names, values, slopes = quantities.derived(context, unit, len(unknowns))
            half = half_widths(slopes)
            return names, Range(values, values - half, values + half), slopes[: len(unit)]

        names, found, slopes = ranged(estimate.unit, estimate.chart.curvature.unknowns, estimate.half_widths)
        found = Range(*np.where(np.abs(slopes.T) @ estimate.undecided[context.owner] > 0, np.nan, found))
        plain_fit = ranged(self.theory.unit, self.theory.noise.curvature.unknowns, self.theory.half_widths)[1]
        _, centre, slopes = ranged(centred.unit, centred.chart.curvature.unknowns, centred.half_widths)
        reach = allowance.factor * allowance.reach(slopes)
        allowed = Range(
            found.estimate,
            np.minimum(found.low, centre.low - reach),
            np.maximum(found.high, centre.high + reach),
        )
        return {
            key: found.entry(k) | {"allowed": allowed.pair(k), "theory_only": plain_fit.entry(k)}
            for k, key in enumerate(names)
        }

    def _initial(self) -> dict[str, dict[str, Any]]:
        estimate = self.diagnosis.estimate
        adapted = Fitted(estimate.chart.adaptation.fitted.problem, estimate.chart.solution)
        found = quantities.starts(adapted, estimate.half_widths)
        return {
            key: found.get(key, {"estimate": None, "interval": None}) | {"theory_only": entry}
            for key, entry in quantities.starts(self.fit.parts["theory"], self.theory.half_widths).items()
        }

    def _correlations(self) -> dict[str, dict[str, float]]:
        """Between the parameters' common values, under the study's belief."""
        estimate, names = self.diagnosis.estimate, self.fit.context.system.equations.parameters
        if "hybrid" not in self.fit.parts or estimate.undecided.any():
            return {}
        factor = estimate.noise.factor(estimate.gradients(estimate.chart.curvature.common.T.copy()))[0]
        factor /= np.linalg.norm(factor, axis=0)
        rows = (dict(zip(names, row, strict=True)) for row in factor.T @ factor)
        return dict(zip(names, rows, strict=True))

    def _warnings(self) -> list[str]:
        fit, context = self.fit, self.fit.context
        warnings = [*context.system.notes, *context.data.notes, *fit.notes, *self.diagnosis.warnings()]
        if context.encodes:
            warnings.append(
                "An encoder sees each window's measurements. "
                "Errors are of reconstruction, and there are no intervals."
            )
        return warnings + [
            text for *_, tree in context.system.regularizers for text in edge_warnings(fit, tree)
        ]

    def results(self, monitor: Monitor) -> dict[str, Any]:
        fit, context, diagnosis = self.fit, self.fit.context, self.diagnosis
        judged = Parameters(diagnosis, self.theory)
        monitor.step("finding the minima, and testing for a missing term")
        together(
            lambda: (judged.found, diagnosis.terms),
            lambda: (diagnosis.detected, self._network_errors, self.theory.unidentifiable, self.theory.half),
        )
        monitor.step("judging the parameters")
        parameters, regularizers = judged.entries(), {}
        for key, text, tree in context.system.regularizers:
            known = judged.found if key == diagnosis.belief else None
            regularizers[key], entries = regularizer_findings(fit, text, tree, known)
            for entry, value in entries.items():
                parameters[entry]["by_regularizer"][key] = value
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
                    "estimate_with": diagnosis.belief,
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
                "missing": diagnosis.summary(),
                "checks": fit.checks,
                "warnings": list(dict.fromkeys(self._warnings())),
            }
        )
