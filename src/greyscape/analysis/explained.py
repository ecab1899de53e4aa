"""A fit's best explanation as a model of its own: a study with no nets, on the fit's data."""

from dataclasses import replace

import numpy as np

from greyscape.analysis.diagnosis import HybridDiagnosis
from greyscape.analysis.restating import restated, study_of
from greyscape.analysis.theory_only import TheoryOnly
from greyscape.fitting import accuracy, hybrid
from greyscape.fitting.context import Context
from greyscape.fitting.explanations import Explanation, Explanations
from greyscape.fitting.fit import FAILURES, Fit
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.solution import Solution, Status
from greyscape.fitting.stages import Job, fit_study
from greyscape.fitting.unknowns import PARAMETERS
from greyscape.model.structure import theory_alone
from greyscape.study.errors import StudyError

POLISH = Marquardt(50, 1e-4, fit_noise=True)
"""It begins at the search's optimum, and stops within a hundredth of a standard error of its own."""


def explanations_of(fit: Fit) -> Explanations:
    """The search runs once for a fit. There are none if it fails, as there are none in the results."""
    try:
        return HybridDiagnosis(TheoryOnly(fit)).explanations if fit.adapt else Explanations()
    except FAILURES:
        return Explanations()


def default_model(fit: Fit) -> str:
    """The `predict_with` of the results."""
    return HybridDiagnosis(TheoryOnly(fit)).predict_with if explanations_of(fit).best else fit.predict_with


def best_of(fit: Fit, purpose: str) -> Explanation:
    fit.require_nets(purpose)
    found = explanations_of(fit)
    if found.best:
        return found.best
    cause = (
        "none of those that were tried describes the data.\nSuggest your own in "
        "`analysis.candidates`, and run again"
        if found.listed
        else "this fit has none. They are not sought with `explain = false`, an encoder or a theory in "
        "Python, and a fit of format 1 holds none.\nRun a study with written equations again"
    )
    raise StudyError(f"To {purpose} takes an adequate explanation, and {cause}; or choose another model.")


def restated_for(context: Context, explanation: Explanation) -> Context:
    """The same rows, for the explanation's equations."""
    return restated(context, study_of(explanation.keys).replace({"fit.nets": explanation.has_a_net}))


def _start(fit: Fit, context: Context, explanation: Explanation) -> Solution:
    """At the explanation's estimates, and the states of the hybrid, which follows the data too."""
    space, states = context.space, fit.forecast.solution.states
    values = np.array([explanation.parameters[key]["estimate"] for key in space.names], float)
    if states is not None:
        states = np.pad(states, [(0, 0), (0, context.start_count - states.shape[1])], constant_values=np.nan)
    return Solution(space.inside(space.scaled(values, space.owner), space.owner), context.scale, states)


def _polished(fit: Fit, explanation: Explanation) -> Fit:
    context, theory = restated_for(fit.context, explanation), fit.theory.objective
    if explanation.has_a_net:
        return fit_study(context, Job(fit.seed, Monitor()))
    objective = Objective.of(context, theory_alone(context.system), theory.segments, theory.predictor)
    start = _start(fit, context, explanation)
    objective = replace(objective, predictor=accuracy.for_search(objective, [start]))
    if objective.layout.estimated.any() or context.system.equations.process:
        start = objective.solve(start, replace(POLISH, fixed={PARAMETERS: True}))
    # A long record's estimates come from shorter segments than these, and are the ones that were reported.
    polish = replace(POLISH, fixed={PARAMETERS: len(theory.segments) > len(context.segments(context.used))})
    fitted, accurate = accuracy.checked(
        Fitted(objective, objective.solve(start, polish)),
        hybrid.SOLVER_SHARE,
        lambda o, s: o.solve(s, polish),
    )
    return Fit(
        seed=fit.seed,
        held=np.zeros_like(fit.held),
        theory=fitted,
        tested_theory=fitted,
        forecast=fitted,
        rivals=np.zeros((0, 1 + len(context.space.names))),
        directions=np.eye(context.space.count),
        checks={"optimiser": fitted.status() is Status.CONVERGED, "solver": accurate},
    )


def as_theory(fit: Fit, explanation: Explanation) -> Fit:
    """A fit whose theory is this explanation; or whose hybrid is, if it has a net."""
    return fit.variants.get(explanation, lambda: _polished(fit, explanation))
