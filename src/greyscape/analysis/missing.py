"""Is anything missing from the theory, and is anything missing that the nets as written cannot supply?"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from greyscape.analysis.noise import Noise
from greyscape.data.pieces import Pieces
from greyscape.fitting import building, shooting
from greyscape.fitting.adaptation import Curvature
from greyscape.fitting.evidence import Spectrum
from greyscape.fitting.fit import Fit
from greyscape.fitting.problem import Fitted, Problem
from greyscape.model import parts
from greyscape.model.absorption import suspects
from greyscape.model.networks import Network, width
from greyscape.model.parts import Model

DRAWS = 199
TESTED_RESIDUALS = 25_000


class Test(NamedTuple):
    p_value: float
    size: float
    """The root mean square of what the nets explain, as a share of the data's spread."""


def apart(pieces: Pieces) -> Pieces:
    """Windows that share no more than their ends, so that no measurement is counted twice."""
    if np.all(pieces.first[1:] >= pieces.stop[:-1] - 1):
        return pieces
    kept, free = [], 0
    for index, (first, stop) in enumerate(zip(pieces.first.tolist(), pieces.stop.tolist(), strict=True)):
        if first >= free:
            kept.append(index)
            free = stop - 1
    return pieces.select(np.array(kept))


def smaller(problem: Problem, residuals: int) -> Problem:
    pieces = shooting.within(problem.context, apart(problem.pieces), residuals, np.random.default_rng(0))
    return problem if pieces is problem.pieces else problem.on(pieces)


def _test(base: Fitted, model: Model, network: Network) -> Test:
    """The gain in evidence from the heads that `network` adds to `base`, against that on mere noise.

    The noise is drawn in two ways, by flipping the residuals' signs and as AR(1), and the larger p counts.
    """
    problem = smaller(base.problem, TESTED_RESIDUALS)
    noise = Noise(Curvature(Fitted(problem, base.solution)))
    wider, solution = replace(problem, model=model), replace(base.solution, network=network)
    unknowns = wider.pack(solution)
    effects = wider.linearise(
        unknowns, solution, np.arange(len(unknowns)) >= len(noise.curvature.unknowns)
    ).dense
    linear, rng = noise.curvature.linear, np.random.default_rng(0)
    residual = linear.residual[:, None]
    if not base.solution.network:
        residual = noise.unexplained(residual)
    spectrum = Spectrum.of(
        noise.unexplained(effects), len(residual) - linear.unknowns * (not base.solution.network)
    )
    (gain,), _, (left,) = spectrum.best(residual)
    draws = (residual * rng.choice([-1.0, 1.0], size=(len(residual), DRAWS)), noise.draw(DRAWS, rng))
    beaten = max(np.sum(spectrum.best(noise.unexplained(draw))[0] >= gain - 1e-9) for draw in draws)
    share = np.sqrt(np.mean((solution.noise / problem.context.scale) ** 2))
    return Test(
        (1 + beaten) / (1 + DRAWS), float(share * np.sqrt(max(np.sum(residual**2) - left, 0) / len(residual)))
    )


def _new_network(fit: Fit, model: Model) -> Network:
    return building.make_network(fit.context, model, building.observed_trace(fit.parts["theory"]), fit.scales)


def anything_missing(fit: Fit) -> Test:
    model = parts.hybrid(fit.context.system)
    return _test(fit.parts["theory"], model, _new_network(fit, model))


def beyond_the_nets(fit: Fit) -> Test:
    """The test of a restriction: on the hybrid's residuals, with bare nets."""
    system, hybrid = fit.context.system, fit.parts["hybrid"]
    carriers, old = suspects(hybrid.problem.model), hybrid.solution.network
    new = _new_network(fit, parts.add_nets(parts.theory_alone(system), carriers))
    assert old
    model, bodies = parts.add_nets(hybrid.problem.model, carriers), new["bodies"] | old["bodies"]
    # A new net shares the body of an old one that sees the same.
    heads = [np.zeros(width(model, "features", bodies[str(k)])) for k in model.bodies[len(old["heads"]) :]]
    scales = np.r_[old["scales"], new["scales"]]
    return _test(hybrid, model, {"bodies": bodies, "heads": old["heads"] + heads, "scales": scales})
