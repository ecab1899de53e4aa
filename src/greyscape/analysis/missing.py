"""Is anything missing from the theory, and is anything missing that the nets as written cannot supply?"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from greyscape.data.segments import Segments
from greyscape.fitting import shooting
from greyscape.fitting.evidence import Spectrum, with_pull
from greyscape.fitting.fit import Fit
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.posterior import Curvature, Posterior
from greyscape.fitting.unknowns import HEADS
from greyscape.model import structure
from greyscape.model.absorption import suspects
from greyscape.model.corrections import Correction
from greyscape.model.structure import Model

DRAWS = 199
"""Of noise, so that p-values are multiples of 0.005."""
SIMULATED_FRAMES = 16
"""Errors of the first frames that are simulated. The draws are mixtures of them."""


class Test(NamedTuple):
    p_value: float
    size: float
    """The root mean square of what the nets explain, as a share of the data's spread."""


def apart(segments: Segments) -> Segments:
    """Windows that share no more than their ends, so that no measurement is counted twice."""
    if np.all(segments.first[1:] >= segments.stop[:-1] - 1):
        return segments
    kept, free = [], 0
    for index, (first, stop) in enumerate(zip(segments.first.tolist(), segments.stop.tolist(), strict=True)):
        if first >= free:
            kept.append(index)
            free = stop - 1
    return segments.select(np.array(kept))


def smaller(objective: Objective, residuals: int) -> Objective:
    segments = shooting.within(
        objective.context, apart(objective.segments), residuals, np.random.default_rng(0)
    )
    return objective if segments is objective.segments else objective.on(segments)


def _start_errors(posterior: Posterior, rng: np.random.Generator) -> np.ndarray | float:
    """What the noise that is left in the first frames of fields does to the residuals, for each draw.

    In each cell it is taken to be as large as in the next frame, since noise may vary in space and time.
    """
    objective, solution = posterior.curvature.fitted
    context, observations = objective.context, objective.observations
    if not context.data.grid:
        return 0.0
    first, lanes = ~observations.follows, len(objective.layout.rows)
    slot, what = np.divmod(observations.place[first], context.width)
    levels = posterior.noise.sizes * solution.noise[observations.name] / observations.weight
    slopes = observations.joined(own.likelihood.slope(own.measured) for own in observations.names)
    by_name = np.zeros((lanes, context.width))
    by_name[slot // objective.layout.slots, what] = (levels / slopes)[first]
    sizes = np.zeros((lanes, len(context.system.initial), *context.data.grid))
    for state, column in context.state_columns.items():
        sizes[:, state] = by_name.reshape(lanes, -1, *context.data.grid)[:, column] * bool(
            context.read_off[state]
        )
    errors = (rng.normal(0, sizes) for _ in range(SIMULATED_FRAMES))
    effects = np.array(
        [objective.residuals(solution, objective.expected(solution, error)) for error in errors]
    )
    effects = np.nan_to_num(effects - objective.residuals(solution)) / solution.noise[observations.name]
    return effects.T @ rng.normal(size=(SIMULATED_FRAMES, DRAWS)) / np.sqrt(SIMULATED_FRAMES)


def _test(base: Fitted, model: Model, correction: Correction) -> Test:
    """The gain in evidence from the heads that `correction` adds to `base`, against that on mere noise.

    The noise is drawn in two ways, by flipping the residuals' signs and as AR(1), and the larger p counts.
    """
    objective = smaller(base.objective, base.objective.context.plan.tested_sample)
    posterior = Posterior(Curvature(Fitted(objective, base.solution)))
    wider, solution = replace(objective, model=model), replace(base.solution, correction=correction)
    known = np.arange(len(correction.weights)) < posterior.curvature.unknowns.index(HEADS).size
    free = wider.unknowns(solution).only(HEADS, ~known)
    linear, rng = posterior.curvature.linear, np.random.default_rng(0)
    residual, freedom = linear.residual[:, None], len(linear.residual)
    if not known.any():
        residual, freedom = posterior.unexplained(residual), freedom - linear.unknowns
    heads = wider.linearise(solution, free, scoring=True)
    effects = posterior.unexplained(heads.dense)
    spectrum, seen = Spectrum.of(effects, freedom), with_pull(residual, effects, posterior.unseen_by(heads))
    (gain,), _, (left,) = spectrum.best(seen)
    draws = (
        residual * rng.choice([-1.0, 1.0], size=(len(residual), DRAWS)),
        posterior.noise.draw(DRAWS, rng),
    )
    starts = _start_errors(posterior, rng)
    beaten = max(
        np.sum(spectrum.best(posterior.unexplained(draw + starts))[0] >= gain - 1e-9) for draw in draws
    )
    share = np.sqrt(np.mean((solution.noise / objective.context.scale) ** 2))
    size = share * np.sqrt(max(np.sum(seen**2) - left, 0) / len(residual))
    return Test((1 + beaten) / (1 + DRAWS), float(size))


def anything_missing(fit: Fit) -> Test:
    model = structure.hybrid(fit.context.system)
    return _test(fit.theory, model, fit.baseline.correction(model))


def beyond_the_nets(fit: Fit) -> Test:
    """The test of a restriction: on the hybrid's residuals, with bare nets."""
    assert fit.hybrid and fit.hybrid.solution.correction
    carriers, old = suspects(fit.hybrid.objective.model), fit.hybrid.solution.correction
    new = fit.baseline.correction(structure.add_nets(structure.theory_alone(fit.context.system), carriers))
    model, bodies = structure.add_nets(fit.hybrid.objective.model, carriers), new.bodies | old.bodies
    # A new net shares the body of an old one that sees the same.
    heads = [np.zeros(bodies[k].width()) for k in model.bodies[len(old.heads) :]]
    return _test(fit.hybrid, model, Correction(bodies, old.heads + heads, np.r_[old.scales, new.scales]))
