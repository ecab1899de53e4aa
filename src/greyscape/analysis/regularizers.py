"""What the results say of one regularizer: its minima, its estimates, and warnings about it."""

from typing import Any

import numpy as np

from greyscape.analysis.estimates import Estimate, minima_of, surface_of
from greyscape.analysis.valleys import Minimum
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit
from greyscape.study.expressions import Expr, evaluate, functions


def plain(value: Any) -> Any:
    """Only JSON's own types, with None for what is not finite."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def describe_minima(context: Context, minima: list[Minimum]) -> list[dict[str, Any]]:
    def named(scaled: np.ndarray) -> dict[str, float]:
        return dict(zip(context.system.equations.parameters, context.space.values(scaled), strict=True))

    return plain(
        [
            {"at": named(m.chart.scaled), "value": m.value, "isolated": not m.loose.any()}
            | ({"valley": [named(scaled) for scaled in m.valley]} if m.loose.any() else {})
            for m in minima
        ]
    )


def regularizer_findings(
    fit: Fit, text: str, formula: Expr, estimate: Estimate | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its entry under `regularizers`, and each parameter's under `by_regularizer`."""
    space = fit.context.space
    found = (estimate or Estimate(fit, formula)).found.natural(space).within(space)
    minima = describe_minima(fit.context, minima_of(surface_of(fit, formula), fit.directions))
    return {"formula": text, "minima": minima}, plain(
        {key: found.entry(k) for k, key in enumerate(space.names)}
    )


def edge_warnings(fit: Fit, formula: Expr) -> list[str]:
    """For each `norm_where` that looks at or past the edge of the data."""
    adaptation, eq, warnings = fit.adaptation, fit.context.system.equations, []
    for node in (node for node in formula.walk() if node.op == "norm_where"):
        extent = np.asarray(adaptation.trace(adaptation.fitted.solution).extent)
        for key, arg in zip(node.value, node.args, strict=True):
            low, high, _ = extent[:, (eq.states + eq.inputs).index(key)]
            value = evaluate(arg, fit.context.space.known(adaptation.centre), functions(np))
            if min(value - low, high - value) < 0.05 * (high - low):
                warnings.append(
                    f"norm_where looks at {key} = {value:.4g}, at or past the edge of the data "
                    f"({low:.4g} to {high:.4g}), where the correction is least sure."
                )
    return warnings
