"""The guard against reusing data: an estimate made afresh on rows that no fit has seen."""

from dataclasses import replace
from typing import Any

import numpy as np

from greyscape.analysis.estimates import NORM, Estimate
from greyscape.analysis.explained import restated_for
from greyscape.analysis.quantities import Range
from greyscape.analysis.theory_only import TheoryOnly
from greyscape.data.dataset import Dataset
from greyscape.data.splits import sealed_rows, take
from greyscape.fitting.context import Context
from greyscape.fitting.explanations import Explanation
from greyscape.fitting.fit import Fit
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.stages import Job, fit_study
from greyscape.study.errors import StudyError
from greyscape.study.expressions import Expr

Belief = Expr | Explanation
"""What is confirmed: a regularizer, or an explanation."""


def _sealed_context(fit: Fit, source: Dataset, belief: Belief) -> Context:
    context, spec = fit.context, fit.context.spec
    if source.sha256 != context.data.sha256:
        raise StudyError(
            "The data have changed since the fit, so the sealed rows are no longer those that were sealed.\n"
            "Restore the data, or run the study again."
        )
    data, sealed = sealed_rows(source, spec.split.confirm, dynamic=context.dynamic)
    rows = np.flatnonzero(np.isin(data.series, data.series[sealed]) if context.dynamic else sealed)
    context = replace(context, data=take(data, rows))
    if isinstance(belief, Explanation):
        context = restated_for(context, belief)
    spec = context.spec.model_copy(update={"split": type(spec.split)(validation=0)})
    if not fit.adapt:  # A hybrid that failed is not tried again.
        spec = spec.model_copy(update={"fit": type(spec.fit)(nets=False, solver=spec.fit.solver)})
    return Context.of(spec, context.system, context.data, sealed[rows])


def _found(fit: Fit, belief: Belief) -> Range:
    if not fit.adapt:
        found = TheoryOnly(fit).found
    else:
        found = Range(*belief.scaled) if isinstance(belief, Explanation) else Estimate(fit, belief).found
    return found.natural(fit.context.space)


def confirm(
    fit: Fit, source: Dataset, belief: Belief, monitor: Monitor, module: Any = None
) -> dict[str, Any]:
    """For each parameter: the estimate on the sealed rows of `source`, and how it differs from the fit's."""
    context = _sealed_context(fit, source, belief)
    again = fit_study(context, Job(fit.seed, monitor, module))
    monitor.step("finding the minimum")
    before, after = _found(fit, belief), _found(again, NORM if isinstance(belief, Explanation) else belief)
    places, parameters = {key: k for k, key in enumerate(fit.context.space.names)}, {}
    for k, key in enumerate(context.space.names):
        if key not in places:  # It is one of the explanation's own numbers.
            continue
        j, parameter = places[key], context.system.parameters[context.space.owner[k]]
        difference = after.estimate[k] - before.estimate[j]
        if parameter.periodic:
            period = parameter.high - parameter.low
            difference = (difference + period / 2) % period - period / 2
        # The two estimates are independent, so the sides of their intervals add in squares.
        below = np.hypot(after.estimate[k] - after.low[k], before.high[j] - before.estimate[j])
        above = np.hypot(after.high[k] - after.estimate[k], before.estimate[j] - before.low[j])
        known = np.isfinite([below, above]).all() and all(again.checks.values())
        parameters[key] = after.within(context.space).entry(k) | {
            "explored": before.estimate[j],
            "difference": difference,
            "difference_interval": [difference - below, difference + above] if known else None,
            "agrees": bool(difference - below <= 0 <= difference + above) if known else None,
        }
    return {"rows": context.used.sum(), "parameters": parameters}
