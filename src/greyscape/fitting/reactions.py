"""Which reaction does not fit? Each is given a small factor of its own in turn, before any gets a whole net.

One program has a net on every reaction. Its Jacobian ranks them all, and the best few are then fitted.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from greyscape.fitting import thresholds
from greyscape.fitting.baseline import Baseline
from greyscape.fitting.context import Context
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.solution import Solution
from greyscape.fitting.unknowns import HEADS
from greyscape.model import structure
from greyscape.model.corrections import Features
from greyscape.model.runtime import in_parallel
from greyscape.study.keys import plain
from greyscape.study.linking import link
from greyscape.study.study import Study

RIDGE = 1.0
"""A factor is expected to change by about e for each standard deviation of what it sees."""
REFITTED, MOST_REFITTED = 4, 16
"""Reactions that are fitted after the screen; and in all, before one is blamed."""
STEPS, REFIT_WORK, TOLERANCE = 20, 2e6, 0.01
"""Of those fits, up to a Jacobian of this size. The tolerance is fine enough to get them off a plateau."""
TESTED = 0.1
"""The degrees of freedom of its net that the data must decide. A reaction that limits nothing has none."""
MOST_SUSPECTS = 2
BENDS = 2
"""Units of a reaction's small net for each thing that it sees, beside the straight line."""


def with_suspects(context: Context, suspects: tuple[str, ...]) -> Context:
    """With a net on each of these reactions, and on no other."""
    spec = context.spec.model_copy(
        update={"analysis": context.spec.analysis.model_copy(update={"suspects": suspects})}
    )
    return replace(context, spec=spec, system=link(Study(**plain(spec)), dict(context.system.links)))


def _gain(objective: Objective, solution: Solution, own: np.ndarray, base: float) -> float:
    """The fall in −2 log posterior from fitting these heads, and the theory with them."""
    work = objective.layout.rows.size * objective.context.start_count * len(own)
    steps = int(np.clip(STEPS * REFIT_WORK / max(work, 1), 2, STEPS))
    return base - Marquardt(steps, TOLERANCE, fit_noise=True, fixed={HEADS: ~own})(objective, solution).loss


def screened(theory: Fitted, seed: int) -> list[dict[str, Any]]:
    """Each reaction's `gain` in −2 log likelihood and more, as in the results; the likeliest first."""
    (objective, solution), names = theory, theory.objective.context.spec.analysis.reactions
    context = with_suspects(objective.context, names)
    base, model = (
        Baseline(Fitted(objective.on(objective.segments, context), solution), seed),
        structure.hybrid(context.system),
    )
    correction = base.correction(model, lambda seen, own: Features.of(seen, own, 1, most=BENDS * own))
    correction = correction._replace(scales=np.ones(len(names)))
    objective = base.objective(model, context.plan.named_sample)
    solution = objective.scored(replace(solution, correction=correction, ridge=RIDGE), fit_noise=True)
    unknowns = objective.unknowns(solution)
    heads, rest = (
        objective.linearise(solution, free, scoring=True)
        for free in (unknowns.only(HEADS), unknowns.free({HEADS: True}))
    )
    left = rest.unexplained(
        np.c_[heads.dense, rest.residual], unknowns.precision + thresholds.RANGE_PRECISION
    )
    owner = np.repeat(np.arange(len(names)), [len(own) for own in correction.heads])
    gains, freedom = np.zeros((2, len(names)))
    for k in range(len(names)):
        effects = left[:, :-1][:, owner == k]
        inverse = np.linalg.inv(
            (gram := effects.T @ heads.dense[:, owner == k]) + RIDGE * np.eye(effects.shape[1])
        )
        gains[k], freedom[k] = (
            left[:, -1] @ heads.dense[:, owner == k] @ inverse @ effects.T @ rest.residual,
            np.trace(inverse @ gram),
        )
    # Bartlett's correction: with few measurements, a fitted noise level makes every gain too large.
    spare = 1 - (len(context.space.owner) + freedom) / len(objective.observations.place)
    ranked, refitted = np.argsort(-gains), np.zeros(len(names), bool)
    for some in (ranked[:REFITTED], ranked[REFITTED:MOST_REFITTED]):
        gains[some] = in_parallel(lambda k: _gain(objective, solution, owner == k, solution.loss), some)
        chances = special.chdtrc(np.maximum(freedom, 1), gains.clip(0) * spare.clip(0)) * len(names)
        refitted[some] = True
        if chances[refitted].min() > thresholds.DETECTED:
            break
    return [
        {
            "name": model.equations.nets[k].home,
            "gain": float(gains[k]),
            "p_value": float(min(chances[k], 1)),
            "tested": bool(freedom[k] > TESTED or gains[k] > 1),
        }
        for k in sorted(range(len(names)), key=lambda k: (not refitted[k], freedom[k] - gains[k]))
    ]


def contenders(ranked: Sequence[dict[str, Any]]) -> list[str]:
    """The first, and the others that are within the rivals' margin of it."""
    return [own["name"] for own in ranked if own["gain"] >= ranked[0]["gain"] - thresholds.RIVALS]


def suspects_of(ranked: list[dict[str, Any]]) -> tuple[str, ...]:
    return tuple(contenders(ranked[:MOST_SUSPECTS]))
