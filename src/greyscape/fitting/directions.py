"""The directions in θ in which the nets make up for a change, so that the loss cannot decide."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from greyscape.fitting import thresholds
from greyscape.fitting.linear import responses
from greyscape.fitting.objective import Fitted
from greyscape.fitting.posterior import Curvature
from greyscape.fitting.unknowns import HEADS
from greyscape.model.absorption import absorbed, unconstrained

NEXT_TO_NONE = 1e-7
"""A share of the curvature without nets: the interval would be three thousand times as wide."""
NO_CURVATURE = 1e-3
"""Over a whole range. A direction with less is flat for the theory too, and so not absorbed."""
FOLLOWED = 100
"""An error, in units of the data's variance, beyond which a simulation with the nets at 0 has run away."""


def _held_by_the_prior(fitted: Fitted, rest: Bool[np.ndarray, " parameters"], least: float) -> np.ndarray:
    """Directions among `rest` in which the heads' prior gives `least` of the loss's curvature, or more.

    So are those in which next to none is left of what the data said without the nets.
    """
    curvature, (objective, solution) = Curvature(fitted), fitted
    common = objective.context.space.mean[rest]
    response = curvature.responses(common)
    effects, heads = curvature.linear.effects(response), curvature.unknowns.part(HEADS, response)
    prior = solution.ridge * heads.T @ heads
    # What the study believes of the parameters pins them as data do.
    data = effects.T @ effects + response.T @ (curvature.unknowns.precision[:, None] * response) - prior
    bare = objective.linearise(solution, curvature.unknowns.free({HEADS: True}))
    effects = bare.apply(responses(bare.inverse(curvature.ridge), curvature.by_entries(common.T).T))
    prior += NEXT_TO_NONE * effects.T @ effects
    total = data + prior + NO_CURVATURE * np.eye(len(data))
    whiten = np.linalg.inv(np.linalg.cholesky(total + np.diag(1e-12 * np.diag(total))))
    shares, turns = np.linalg.eigh(whiten @ prior @ whiten.T)
    return np.linalg.qr(whiten.T @ turns[:, shares > least])[0]


def absorbed_directions(fitted: Fitted) -> Float[np.ndarray, "parameters d"]:
    """Orthonormal: the exact parameters, and what the curvature shows of the others.

    A finite net can seem to pin down what a richer one would absorb. Two things guard against that. Where
    the user has ruled nothing out, a small share of the prior is enough. And with hidden states the test is
    made with the nets at 0 too, since a fitted net reacts to a change of those in ways that say nothing.
    """
    objective, solution = fitted
    exact = np.array(absorbed(objective.context.system, objective.model), bool)
    axes = np.eye(len(exact))
    least = (
        thresholds.ABSORBED_IF_FREE if unconstrained(objective.model) else thresholds.ABSORBED_IF_RESTRICTED
    )
    if exact.all():
        return axes
    assert solution.correction
    blank = replace(solution, correction=solution.correction.with_weights(0 * solution.correction.weights))
    followed = not objective.context.all_fixed and objective.error(blank) < FOLLOWED
    tests = [_held_by_the_prior(Fitted(objective, s), ~exact, least) for s in [blank] * followed + [solution]]
    found = max(reversed(tests), key=lambda directions: directions.shape[1])
    return axes if found.shape[1] == len(found) else np.c_[axes[:, exact], axes[:, ~exact] @ found]
