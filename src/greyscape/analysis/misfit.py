"""How far a model's residuals are above the noise, whose size is found without trusting that model.

A test that takes the noise from the model's own residuals passes a gross misfit as large, slow noise. So
each measured name is heard by four *witnesses*: a declared sd, replicates, the roughness of the residuals
from row to row, and a better model. Each gives a floor, and the chance of such residuals on noise alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from greyscape.fitting import thresholds
from greyscape.fitting.context import Context
from greyscape.fitting.objective import Fitted
from greyscape.fitting.posterior import Gradients, Posterior
from greyscape.study.errors import listed

MOST_LAGS, ROWS_PER_LAG = 6, 8
"""Of the autoregression that stands for any smooth or periodic misfit under white noise."""
NEIGHBOURS, MOST_NAMED = 10, 12
"""Residuals on each side that one is compared with to be called wild, and how many wild ones are named."""
HEAVY_TAILS = 8


class Misfit(NamedTuple):
    size: Float[np.ndarray, " measured"]
    """The root mean square of the residuals."""
    floor: Float[np.ndarray, " measured"]
    p_value: Float[np.ndarray, " measured"]
    """Allowing for the number of names. It is 1 where the residuals are near the floor."""

    @property
    def fails(self) -> Bool[np.ndarray, " measured"]:
        return self.p_value <= thresholds.MISFITS

    @property
    def ratio(self) -> Float[np.ndarray, " measured"]:
        return self.size / self.floor

    @property
    def excess(self) -> Float[np.ndarray, " measured"]:
        """What is not noise, in the names that misfit."""
        return np.sqrt(np.maximum(self.size**2 - self.floor**2, 0)) * self.fails


class _Witness(NamedTuple):
    floor: float
    p_value: float


def _lagged(values: np.ndarray, follows: np.ndarray, count: int) -> Float[np.ndarray, "residuals count"]:
    """Each value's predecessors in its own chain, and 0 where it has no more."""
    place = np.arange(len(values))
    depth, lags = place - np.maximum.accumulate(np.where(follows, 0, place)), np.arange(1, count + 1)
    return np.where(depth[:, None] >= lags, values[np.maximum(place[:, None] - lags, 0)], 0.0)


def _roughness(residuals: np.ndarray, follows: np.ndarray) -> Iterator[_Witness]:
    """Whether the residuals foretell one another better than AR(1) noise would."""
    count = int(follows.sum())
    if count < ROWS_PER_LAG:
        return
    order = int(np.clip(count // ROWS_PER_LAG, 2, MOST_LAGS))
    past, now = _lagged(residuals, follows, order)[follows], residuals[follows]
    rho = min(now @ past[:, 0] / (past[:, 0] @ past[:, 0] + 1e-300), thresholds.SLOWEST_NOISE)
    as_noise = np.sum((now - rho * past[:, 0]) ** 2)
    left = np.sum((now - past @ np.linalg.lstsq(past, now)[0]) ** 2) + 1e-300
    p_value = special.fdtrc(order, count - order, max(as_noise / left - 1, 0) * (count - order) / order)
    deep = past[:, 1] != 0
    bends = (
        np.mean((now - 2 * past[:, 0] + past[:, 1])[deep] ** 2) / 6 if deep.sum() >= ROWS_PER_LAG else np.inf
    )
    yield _Witness(np.sqrt(min(left / (count - order), bends)), p_value)
    # Few rows cannot tell slow noise from a misfit under white noise. It is then taken for the misfit.
    # The largest step may be the misfit's own; a wild value, which makes two, still counts as noise.
    steps, squares = np.mean(np.sort((now - past[:, 0]) ** 2)[:-1]) / 2, np.mean(residuals**2)
    if count < thresholds.TELLING_ROWS and squares >= thresholds.SMOOTH_RATIO**2 * steps:
        yield _Witness(np.sqrt(steps), special.ndtr((steps / squares - 1) * np.sqrt(count)))


def _replicates(residuals: np.ndarray, groups: np.ndarray) -> Iterator[_Witness]:
    """The textbook test of lack of fit."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if freedom := len(residuals) - len(sizes):
        means = np.bincount(group, residuals) / sizes
        # Rows that are equal to the last digit are copies or rounded, and say nothing of the noise.
        if (within := np.sum((residuals - means[group]) ** 2) / freedom) > 1e-20 * np.mean(residuals**2):
            yield _Witness(
                np.sqrt(within), special.fdtrc(len(sizes), freedom, sizes @ means**2 / len(sizes) / within)
            )


def misfit_of(fitted: Fitted, better: Posterior | None = None) -> Misfit:
    """`better` is of a more flexible model of the same data."""
    objective, solution = fitted
    observations, context = objective.observations, objective.context
    residuals, cell = objective.residuals(solution), observations.place % context.cells
    least = context.scale * (thresholds.NETS_ERROR if solution.correction else thresholds.ROUNDING)
    levels = better.noise_levels() * better.curvature.fitted.solution.noise if better else least
    found = []
    for name, count in enumerate(observations.counts):
        own = observations.name == name
        size = np.sqrt(np.mean(residuals[own] ** 2)) if count else 0.0
        witnesses = [*_roughness(residuals[own], observations.follows[own])]
        if context.replicates is not None and not context.spec.windows:
            witnesses += _replicates(
                residuals[own], (context.replicates[observations.row] * context.cells + cell)[own]
            )
        if not context.fits_level[name]:
            witnesses.append(_Witness(1.0, special.chdtrc(count, count * size**2)))
        elif better and count:
            freedom = max(better.noise.freedom * count / observations.counts.sum(), 1)
            witnesses.append(
                _Witness(levels[name], special.fdtrc(freedom, freedom, (size / levels[name]) ** 2))
            )
        gross = [w for w in witnesses if size >= thresholds.MISFIT_RATIO * max(w.floor, least[name])]
        p_value = min([w.p_value * len(least) for w in gross] + [1.0])
        # A witness that is unsure of itself has a floor that may be far too low.
        floors = [
            w.floor for w in witnesses if w not in gross or w.p_value * len(least) <= thresholds.MISFITS
        ]
        found.append((size, max(min(floors, default=size), least[name]), p_value))
    return Misfit(*np.array(found).T)


def reach_of(sizes: Float[np.ndarray, " measured"], posterior: Posterior, gradients: Gradients) -> np.ndarray:
    """How far k quantities could move if errors of these sizes in the measurements mimicked them.

    This is `allowed`'s formula, among the measurements. Each name has its own errors, and their effects add.
    """
    (objective, solution), reach = posterior.curvature.fitted, np.zeros(gradients.shape[1])
    if sizes.any():
        observations, influence = (
            objective.observations,
            posterior.curvature.linear.apply(posterior.solve(gradients)),
        )
        for name in np.flatnonzero(sizes):
            length = sizes[name] / solution.noise[name] * np.sqrt(observations.counts[name])
            reach += length * np.linalg.norm(influence[observations.name == name], axis=0)
    return reach


def wild(fitted: Fitted, name: int, limit: float) -> list[int]:
    """The rows in which a name misses by `limit` times the median, both overall and nearby; the worst
    first."""
    objective, solution = fitted
    own = objective.observations.names[name]
    sizes = np.abs(own.misses(objective.means(solution)))
    typical = max(
        np.median(sizes) if len(sizes) else 0, thresholds.NETS_ERROR * objective.context.scale[name]
    )
    if not (sizes > limit * typical).any():
        return []
    from scipy import ndimage

    nearby = ndimage.maximum_filter1d(ndimage.median_filter(sizes, NEIGHBOURS + 1), NEIGHBOURS + 1)
    found = np.flatnonzero(sizes > limit * np.maximum(nearby, typical))
    worst_first = found[np.argsort(-sizes[found])]
    rows = objective.observations.row[own.index][worst_first]
    return list(dict.fromkeys(rows.tolist()))


def named_rows(context: Context, rows: list[int], name: int) -> str:
    more = f", and {len(rows) - MOST_NAMED:,} more rows" * (len(rows) > MOST_NAMED)
    places: dict[str, list[str]] = {}
    for row in sorted(rows[:MOST_NAMED]):
        counting, _, number = context.data.where(row, name).rpartition(" ")
        places.setdefault(counting, []).append(number)
    return "; ".join(f"{key}{'s' * (len(own) > 1)} {listed(own)}" for key, own in places.items()) + more


def wild_rows(fitted: Fitted) -> list[str]:
    """A warning for each measured name that has residuals far beyond those around them."""
    context, count = fitted.objective.context, len(fitted.objective.observations.place)
    limit = -special.stdtrit(HEAVY_TAILS, thresholds.WILD / 2 / count) / special.stdtrit(HEAVY_TAILS, 0.75)
    return [
        f"`{key}` is far further from the fit than in the rows around it at "
        f"{named_rows(context, rows, name)}. "
        + (
            "Its noise gives such values little weight."
            if context.likelihoods[name].tail
            else "Such a value can move every estimate. Correct it, or empty its cell."
        )
        for name, key in enumerate(context.system.equations.measured)
        if (rows := wild(fitted, name, limit))
    ]
