"""First weights for the nets that could not leave 0.

A net that only acts through a code has no effect while the codes are 0, and they none while it is. The same
holds for a state that a net owns, and whatever reads it. From that saddle no step leads anywhere.
"""

from dataclasses import replace

import numpy as np

from greyscape.fitting.objective import Objective
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.solution import Solution
from greyscape.fitting.unknowns import HEADS
from greyscape.model.corrections import Correction
from greyscape.model.structure import Model
from greyscape.model.terms import Trace, survey
from greyscape.study.expressions import name

RIDGE, READING_STEPS, STEPS = 10.0, 4, Marquardt(30, 1.0, fit_noise=True)
FAINT = 0.03
"""Of an equation's size, that a code changes it by at first."""
TURNOVERS = 3.0
"""How often an owned state forgets its past in the course of a series, at first."""


def _seeded(model: Model, correction: Correction, trace: Trace, seed: int) -> Correction:
    """An owned state follows a random mixture of what its net sees, and a code gets a random slope."""
    eq, heads, rng = model.equations, [], np.random.default_rng(seed)
    auxiliary = trace.points.auxiliary
    typical = (
        trace.points._replace(auxiliary=auxiliary * (np.arange(len(auxiliary.T)) < eq.weights))
        if eq.codes
        else trace.points
    )
    slopes = survey(model, trace._replace(points=typical))[1]
    for place, net in enumerate(eq.nets[k] for k in model.active):
        head = np.zeros_like(correction.heads[place])
        linear, sees = head[1 : 1 + len(net.sees)], np.array([own.value for own in net.sees], object)
        mixture = rng.normal(size=len(sees)) / np.sqrt(len(sees))
        if net.home in eq.owned:
            own = np.array([seen == name(net.home) for seen in net.sees])
            linear[:] = TURNOVERS * np.where(own, -1.0, mixture * ~np.isin(sees, eq.owned))
        else:
            linear[:] = FAINT * mixture * (np.isin(sees, eq.codes) | ~slopes[..., place].any())
        heads.append(head)
    return correction._replace(heads=heads)


def woken(objective: Objective, start: Solution, trace: Trace, seed: int) -> Solution:
    """`start`, far enough from the saddle for the evidence to judge its nets.

    First all else learns to read the owned states as they are. Then the nets follow, under a loose ridge.
    """
    eq = objective.model.equations
    if not (eq.codes or eq.owned):
        return start
    correction = _seeded(objective.model, start.correction, trace, seed)
    owning = np.repeat(
        [eq.nets[k].home in eq.owned for k in objective.model.active], list(map(len, correction.heads))
    )
    solution = replace(start, correction=correction, ridge=RIDGE)
    if eq.owned:
        solution = objective.solve(solution, replace(STEPS, iterations=READING_STEPS, fixed={HEADS: owning}))
    return objective.solve(solution, STEPS)
