"""A fit's best explanation as a model of its own: a study with no nets, on the fit's data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from greyscape.analysis.diagnosis import HybridDiagnosis
from greyscape.analysis.theory_only import TheoryOnly
from greyscape.data.matching import linkable
from greyscape.fitting import accuracy, hybrid
from greyscape.fitting.context import Context
from greyscape.fitting.explanations import Explanation, Explanations
from greyscape.fitting.fit import FAILURES, Fit
from greyscape.fitting.objective import Fitted, Objective, Solution, Status
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.unknowns import PARAMETERS
from greyscape.model.structure import theory_alone
from greyscape.study.errors import StudyError
from greyscape.study.keys import plain, validate
from greyscape.study.linking import link
from greyscape.study.study import Study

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


def study_of(explanation: Explanation) -> Study:
    """With no data.

    An input that only a net saw may be gone from its equations, and so goes from `[data]`.
    """
    study = Study(**plain(validate(explanation.keys, "explanation")))
    data, names = study.spec.data, linkable(study)
    return study.replace(
        file=None,
        columns={key: column for key, column in data.columns.items() if key in names},
        hold=[key for key in data.hold if key in names],
        linear=[key for key in data.linear if key in names],
    )


def _places(names: Sequence[str], among: Sequence[str]) -> list[int]:
    return [among.index(key) for key in names]


def restated(context: Context, explanation: Explanation) -> Context:
    """The same rows, for the explanation's equations. States keep their order, and a new one comes last."""
    study = study_of(explanation).replace({"fit.nets": False})
    names = linkable(study)
    system = link(study, {key: column for key, column in context.system.links if key in names})
    old, new, data = context.system.equations, system.equations, context.data
    measured = _places(new.measured, old.measured)
    data = replace(
        data,
        measured=data.measured[:, measured],
        sd=data.sd[:, measured],
        inputs=data.inputs[:, _places(new.inputs, old.inputs)],
        jumps=np.pad(data.jumps, [(0, 0), (0, len(new.states) - len(old.states))]),
        joined=data.joined[:, measured] if data.joined.size else data.joined,
    )
    return replace(context, spec=study.spec, system=system, data=data)


def _start(fit: Fit, context: Context, explanation: Explanation) -> Solution:
    """At the explanation's estimates, and the states of the hybrid, which follows the data too."""
    space, states = context.space, fit.forecast.solution.states
    values = np.array([explanation.parameters[key]["estimate"] for key in space.names], float)
    if states is not None:
        states = np.pad(states, [(0, 0), (0, context.start_count - states.shape[1])], constant_values=np.nan)
    return Solution(space.inside(space.scaled(values, space.owner), space.owner), context.scale, states)


def _polished(fit: Fit, explanation: Explanation) -> Fit:
    context, theory = restated(fit.context, explanation), fit.theory.objective
    objective = Objective.of(context, theory_alone(context.system), theory.segments, theory.predictor)
    start = _start(fit, context, explanation)
    objective = replace(objective, predictor=accuracy.for_search(objective, [start]))
    if objective.layout.estimated.any():
        start = objective.solve(start, replace(POLISH, fixed={PARAMETERS: True}))
    fitted, accurate = accuracy.checked(
        Fitted(objective, objective.solve(start, POLISH)),
        hybrid.SOLVER_SHARE,
        lambda o, s: o.solve(s, POLISH),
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
    """A fit whose theory is this explanation."""
    return fit.variants.get(explanation, lambda: _polished(fit, explanation))
