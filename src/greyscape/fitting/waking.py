"""First weights for the nets that could not leave 0.

A net that only acts through a code has no effect while the codes are 0, and they none while it is. The same
holds for a state that a net owns, and whatever reads it. From that saddle no step leads anywhere.
"""

import numpy as np

from greyscape.model.corrections import Correction
from greyscape.model.structure import Model
from greyscape.model.terms import Trace, survey
from greyscape.study.expressions import name

FAINT = 0.03
"""Of an equation's size, that a code changes it by at first."""
TURNOVERS = 3.0
"""How often an owned state forgets its past in the course of a series, at first."""


def woken(model: Model, correction: Correction, trace: Trace, seed: int) -> Correction:
    """An owned state follows a random mixture of what its net sees, and a code gets a random slope."""
    eq, heads, rng = model.equations, [], np.random.default_rng(seed)
    if not (eq.codes or eq.owned):
        return correction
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
