"""How far new rows lie from the states and inputs that a fit has seen, in combination too."""

import numpy as np
from jaxtyping import Float

from greyscape.data.segments import evenly

MOST_POINTS = 5000
"""Of the fit's, among which the nearest is sought."""
REFERENCE_POINTS, USUAL_GAP, GAP_FACTOR = 200, 0.95, 2.0
"""A gap is usual up to twice this quantile of those between so many of the fit's points. Rows of one path lie
close together, so all of them would say little of how densely the paths cover the space."""


def distances(
    seen: Float[np.ndarray, "points variables"], new: Float[np.ndarray, "rows variables"]
) -> Float[np.ndarray, " rows"]:
    """From the nearest point that was seen, beyond the usual gap, in standard deviations of the variables."""
    from scipy.spatial import KDTree

    sizes = seen.std(axis=0)
    varying, known = sizes > 1e-9 * np.abs(seen).max(axis=0, initial=0), np.isfinite(new).all(axis=1)
    found = np.zeros(len(new))
    if varying.any():
        seen, new = (own[:, varying] / sizes[varying] for own in (seen, new[known]))
        few = evenly(np.unique(seen, axis=0), REFERENCE_POINTS)
        usual = GAP_FACTOR * np.quantile(KDTree(few).query(few, 2)[0][:, 1], USUAL_GAP)
        found[known] = np.maximum(KDTree(evenly(seen, MOST_POINTS)).query(new)[0] - usual, 0)
    return found
