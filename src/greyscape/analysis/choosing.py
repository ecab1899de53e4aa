"""The model to predict with, at the parameter values that the user sets."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from greyscape.analysis.estimates import lowest, surface_of
from greyscape.analysis.explained import as_theory, best_of, restated_for
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit, second_order
from greyscape.fitting.objective import Fitted
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.stages import network_alone
from greyscape.fitting.unknowns import PARAMETERS
from greyscape.study.errors import StudyError, quoted
from greyscape.study.regularizers import parse_regularizer


class Choice(NamedTuple):
    """Where a model is to be found."""

    fit: Fit
    part: str
    context: Context
    """The data to predict, as that fit's equations name them."""


def choice(fit: Fit, using: str, context: Context) -> Choice:
    """The best explanation is the theory of a fit of its own. Every other model is a part of this one."""
    if using != "explanation":
        return Choice(fit, using, context)
    best = best_of(fit, "predict with the explanation")
    return Choice(as_theory(fit, best), "hybrid" if best.has_a_net else "theory", restated_for(context, best))


def part(fit: Fit, using: str) -> Fitted:
    """The theory, the hybrid or the network alone."""
    if using not in ("theory", "hybrid", "network"):
        raise StudyError(
            f"There is no {quoted(using)} model to predict with. Choose explanation, hybrid, theory "
            "or network."
        )
    if using == "theory":
        return fit.theory
    fit.require_nets(f"predict with the {using}")
    return fit.forecast if using == "hybrid" else network_alone(fit)


def reported(fit: Fit, fitted: Fitted) -> Float[np.ndarray, " parameters"]:
    """The common values. Along a parameter that the hybrid absorbs exactly, the study's belief decides."""
    (objective, solution), context = fitted, fit.context
    simulated = context.space.mean @ solution.scaled
    if (
        not (objective is fit.forecast.objective and solution.correction)
        or fit.trained
        or not fit.adaptation.shifted.any()
    ):
        return simulated
    belief = parse_regularizer(context.spec.belief, context.system)
    decided, undecided = lowest(surface_of(fit, belief), fit.directions)
    return np.where(fit.adaptation.shifted & ~undecided, decided, simulated)


def chosen(fit: Fit, using: str, at: Mapping[str, float]) -> Fitted:
    """That part with the parameters of `at` set. The hybrid's correction adapts to them."""
    objective, solution = fitted = part(fit, using)
    if not at:
        return fitted
    scaled = fit.context.space.with_values(solution.scaled, at)
    if using != "hybrid" or fit.trained:
        return Fitted(objective, replace(solution, scaled=scaled))
    # Along an exact parameter the correction makes up for any change. Along the others it is refitted.
    adaptation = second_order(fitted)
    scaled = np.where(adaptation.shifted[fit.context.space.owner], solution.scaled, scaled)
    if np.array_equal(scaled, solution.scaled):
        return fitted
    start = replace(adaptation.solution(fit.context.space.mean @ scaled), scaled=scaled)
    return Fitted(
        objective, objective.solve(start, Marquardt(5 * adaptation.steps + 2, 0.05, fixed={PARAMETERS: True}))
    )
