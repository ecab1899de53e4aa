"""The directions in θ in which the nets make up for a change, so that the loss cannot decide."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from greyscape.fitting.adaptation import Curvature
from greyscape.fitting.linear import responses
from greyscape.fitting.problem import Fitted
from greyscape.model.absorption import absorbed, unconstrained


def _held_by_the_prior(fitted: Fitted, rest: Bool[np.ndarray, " parameters"], least: float) -> np.ndarray:
    """Directions among `rest` in which the heads' prior gives `least` of the loss's curvature, or more.

    So are those in which next to none is left of what the data said without the nets.
    """
    curvature, (problem, solution) = Curvature(fitted), fitted
    response = curvature.responses(np.eye(len(rest))[rest])
    effects = curvature.linear.apply(response)
    data, prior = effects.T @ effects, response.T @ (curvature.prior[:, None] * response)
    bare = problem.linearise(curvature.unknowns, solution, problem.free(len(response), heads=False))
    effects = bare.apply(responses(bare.inverse(curvature.ridge), curvature.common[rest]))
    prior += 1e-7 * effects.T @ effects
    total = data + prior + 1e-3 * np.eye(len(data))
    whiten = np.linalg.inv(np.linalg.cholesky(total + np.diag(1e-12 * np.diag(total))))
    shares, turns = np.linalg.eigh(whiten @ prior @ whiten.T)
    return np.linalg.qr(whiten.T @ turns[:, shares > least])[0]


def absorbed_directions(fitted: Fitted) -> Float[np.ndarray, "parameters d"]:
    """Orthonormal: the exact parameters, and what the curvature shows of the others.

    A finite net can seem to pin down what a richer one would absorb. Two things guard against that. Where
    the user has ruled nothing out, a small share of the prior is enough. And the test is made with the nets
    at 0 too, since a fitted net reacts to a change of a hidden state in ways that say nothing.
    """
    problem, solution = fitted
    exact = np.array(absorbed(problem.context.system, problem.model))
    axes, least = np.eye(len(exact)), 0.1 if unconstrained(problem.model) else 0.5
    if exact.all():
        return axes
    assert solution.network
    blank = replace(
        solution, network=solution.network | {"heads": [0 * h for h in solution.network["heads"]]}
    )
    followed = problem.error(blank) < 100
    tests = [_held_by_the_prior(Fitted(problem, s), ~exact, least) for s in [blank] * followed + [solution]]
    found = max(reversed(tests), key=lambda directions: directions.shape[1])
    return axes if found.shape[1] == len(found) else np.c_[axes[:, exact], axes[:, ~exact] @ found]
