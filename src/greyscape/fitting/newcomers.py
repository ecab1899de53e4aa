"""The own values of groups that a fit has not seen, from their first rows.

Under `per` and `varies` alike they are random effects: the groups of the fit say what to expect of another.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from greyscape.fitting import thresholds
from greyscape.fitting.context import Context
from greyscape.fitting.effects import Conditional, from_best_starts
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.population import Effects
from greyscape.fitting.solution import Solution

ANYWHERE = 12**-0.5
"""The sd of a value that may lie anywhere in its range."""
LEAST_SPREAD = 1e-4
"""Of a range, for groups that are all alike."""


def _has_new_groups(source: Context, target: Context, index: int) -> bool:
    return not set(target.space.labels[index]) <= set(source.space.labels[index])


def with_newcomers(source: Context, target: Context) -> Context:
    """`target`, in which a `per` parameter also varies if it has a new group."""
    parameters = tuple(
        replace(own, varies=own.per) if _has_new_groups(source, target, k) else own
        for k, own in enumerate(target.system.parameters)
    )
    same = parameters == target.system.parameters
    return target if same else replace(target, system=replace(target.system, parameters=parameters))


def _spread_of_the_next(seen: Float[np.ndarray, " groups"], level: float) -> float:
    """From a few groups. One says nothing of the next."""
    if (count := len(seen)) < 2:
        return ANYWHERE
    share = (1 + level) / 2
    factor = np.sqrt(1 + 1 / count) * special.stdtrit(count - 1, share) / special.ndtri(share)
    return max(float(seen.std(ddof=1) * factor), LEAST_SPREAD)


def carried_effects(solution: Solution, source: Context, target: Context) -> Effects | None:
    """A group that the fit has seen keeps its effect, and is not fitted again.

    But labels such as 1, 2, 3 come back in every table. So a series with measurements in other data is new.
    """
    if not (population := target.population):
        return None
    values, widths = np.zeros(len(population.owner)), np.ones(len(population.owner))
    covariance, old = np.zeros((len(population.varying),) * 2), source.population
    fitted = np.isin(population.varying, old.varying)
    known = population.places_in(old)
    if effects := solution.effects:
        covariance[np.ix_(fitted, fitted)] = effects.covariance
    for k, (index, own) in enumerate(zip(population.varying, population.members, strict=True)):
        labels, places = population.labels[k], np.flatnonzero(population.owner == k)
        if not fitted[k]:
            seen = solution.scaled[source.space.owner == index]
            covariance[k, k] = _spread_of_the_next(seen, source.spec.analysis.level) ** 2
            widths[places] = ~np.isin(labels, source.space.labels[index])
            continue
        earlier = known[places]
        if own.varies == "series" and target.data.sha256 != source.data.sha256:
            earlier[np.unique(target.data.groups["series"][1][target.used])] = -1
        assert effects
        values[places], widths[places] = np.append(effects.values, 0.0)[earlier], earlier < 0
    return Effects(values, covariance, widths)


def _surprised(here: Conditional) -> Bool[np.ndarray, " clusters"]:
    """Whether the measurements lie further from the typical ones than the population and the noise
    explain."""
    marginal, cluster = here.marginal, here.objective.clusters.cluster
    squares = np.bincount(cluster, marginal.residual**2) + marginal.penalties(marginal.effects)
    return squares > special.chdtri(np.bincount(cluster), thresholds.STRANGER)


def inferred(objective: Objective, solution: Solution, refit: Marquardt) -> Solution:
    """With the effects that these rows show. `refit` fits the unknown starts too.

    The population yields to a group that is far likelier if its values may lie anywhere in the ranges.
    """
    near = Conditional(objective, refit(objective, from_best_starts(objective, solution)))
    if not (np.isfinite(near.solution.loss) and _surprised(near).any()):
        return near.solution
    effects, owner = near.effects, objective.context.population.owner
    wide = near.widths * np.maximum(ANYWHERE / np.sqrt(np.diag(effects.covariance)), 1)[owner]
    free = replace(near.solution, effects=effects._replace(widths=wide))
    far = Conditional(objective, refit(objective, from_best_starts(objective, free)))
    gains = near.deviances + near.marginal.costs - far.deviances - far.marginal.costs
    yields = (gains > -2 * np.log(thresholds.STRANGER))[:, None] * np.ones(objective.clusters.members.shape)
    chosen = objective.clusters.scattered(yields) > 0
    values, widths = np.where(chosen, [far.effects.values, wide], [effects.values, near.widths])
    return refit(objective, replace(near.solution, effects=Effects(values, effects.covariance, widths)))


def outsiders(fitted: Fitted) -> list[str]:
    """The names of the values that lie far outside what the fit's groups lead one to expect."""
    population, effects = fitted.objective.context.population, fitted.solution.effects
    if effects is None or effects.widths is None:
        return []
    limit = -special.ndtri(thresholds.STRANGER / 2) * np.sqrt(np.diag(effects.covariance))[population.owner]
    return np.array(population.names)[(np.abs(effects.values) > limit) & (effects.widths > 0)].tolist()
