"""The signs that the series differ in a parameter: at random, or with a column that the study does not
use."""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from greyscape.analysis.explaining.amendments import Amendment, fresh_name, statements_of
from greyscape.analysis.explaining.bench import renamed
from greyscape.analysis.explaining.rivals import Found, Judged
from greyscape.analysis.explaining.search import Search
from greyscape.analysis.population import spreads
from greyscape.data.soundness import LEAST_GROUPS
from greyscape.fitting.context import Context
from greyscape.fitting.explanations import Explanation
from greyscape.fitting.objective import Fitted
from greyscape.fitting.unknowns import STARTS
from greyscape.study.errors import listed
from greyscape.study.expressions import Expr, name, number

VARIANCES = np.logspace(-2, 10, 49)
"""Those tried, over the mean variance with which one series shows the parameter."""
LEAST_FOR_A_COVARIATE = 6
"""Series. Among fewer, any column follows the parameter by chance."""
STRONGEST = 10.0
"""Of a covariate's coefficient, in spreads of the parameter for each of its own. No more is left to
explain."""


def _subjects(context: Context) -> Int[np.ndarray, " rows"]:
    return context.data.groups.get("series", ((), context.series))[1]


def _slopes(judged: Judged) -> Float[np.ndarray, "residuals parameters"]:
    """Of the weighted means, by each parameter in the series of that row."""
    objective, solution = judged.trial.fitted
    return objective.weighted(solution)[0].columns(slice(objective.context.space.count))


def _varying(judged: Judged, among: list[int], temperature: float) -> Iterator[tuple[int, float]]:
    """The parameters in turn, each with what it gains by varying once those before it do; to first order."""
    (objective, solution), linear = judged.trial.fitted, judged.posterior.curvature.linear
    series = _subjects(objective.context)[objective.observations.row]
    starts = objective.linearise(solution, objective.unknowns(solution).only(STARTS))
    columns = np.c_[starts.unexplained(linear.whitened(_slopes(judged))), linear.residual]
    while among:
        residual, found = columns[:, -1], []
        for k in among:
            scores, sizes = (np.bincount(series, columns[:, k] * own) for own in (residual, columns[:, k]))
            tried = VARIANCES[:, None] / (sizes.mean() + 1e-300)
            share = np.sum(scores**2 * tried / (1 + tried * sizes), axis=1) / (residual @ residual)
            gains = -len(residual) * np.log1p(-share.clip(0, 1 - 1e-12)) / temperature
            gains -= np.log1p(tried * sizes).sum(axis=1)
            found.append((gains.max(), k, tried[gains.argmax(), 0], sizes))
        gain, best, variance, sizes = max(found, key=lambda own: own[0])
        yield best, gain
        roots, slope = np.sqrt(1 + variance * sizes), columns[:, best]
        scores = np.transpose([np.bincount(series, slope * own) for own in columns.T])
        columns = columns - slope[:, None] * (variance / (roots * (1 + roots)))[series, None] * scores[series]
        among = [k for k in among if k != best]


def _differ(search: Search, judged: Judged, behind: float) -> Iterator[Amendment]:
    context = search.bench.context
    parameters, count = context.system.parameters, len(np.unique(_subjects(context)))
    among = [k for k, own in enumerate(parameters) if not own.group and not _in_an_sd(context, own.name)]
    ranked = _varying(judged, among * (count >= LEAST_GROUPS), search.temperature)
    chosen = list(itertools.takewhile(lambda own: own[1] > np.log(count), ranked))
    if not chosen or sum(gain for _, gain in chosen) < search.cost(len(chosen)) + behind / 2:
        return
    # Where a net that all series share fits far better, their differences must close half of that gap.
    fall = sum(gain for _, gain in chosen) * search.temperature / len(search.bench.sample.observations.place)
    guide = search.bench.guide
    if judged.far_off(guide) and 2 * fall < np.log(judged.trial.fitted.error() / guide.error()):
        return
    names = [parameters[k].name for k, _ in sorted(chosen)]

    def differing(fitted: Fitted) -> list[str]:
        found = spreads(fitted)
        return [key for key in names if found[key]["spread"]["interval"][0] > 0]

    yield Amendment(
        "noise",
        {f"parameters.{key}.varies": "series" for key in names},
        lambda fitted, _: f"the series differ in {listed(own)}" if (own := differing(fitted)) else "",
        len(names),
    )


def _in_an_sd(context: Context, key: str) -> bool:
    return any(key in formula.names() for _, formula in context.system.equations.spreads)


def _transformed(values: np.ndarray, *, log: bool) -> tuple[np.ndarray, float, bool]:
    """The column about its middle; that middle; and whether it acts by a power, as sizes usually do."""
    middle = float(f"{np.median(values):.3g}")
    power = log and values.min() > 0 and len(np.unique(values)) > 2
    return np.log(values / middle) if power else values - middle, middle, power


def _with_covariate(context: Context, index: int, column: str, spread: float) -> Amendment:
    parameter, model = context.system.parameters[index], statements_of(context)
    values, middle, power = _transformed(context.data.covariates[column], log=parameter.log)
    key, own = fresh_name(context, f"{parameter.name}_{column}"), name(parameter.name)
    change = Expr("*", (name(key), Expr("-", (name(column), number(middle))) if middle else name(column)))
    factor = (
        Expr("^", (Expr("/", (name(column), number(middle))), name(key))) if power else Expr("exp", (change,))
    )
    formula = Expr("*", (own, factor)) if parameter.log else Expr("+", (own, change))
    lines = model.lines({home: renamed(f, {parameter.name: formula}) for home, f in model.formulas.items()})
    reach = float(f"{STRONGEST * spread / values.std():.2g}")

    def clause(_: Fitted, explanation: Explanation) -> str:
        size = explanation.common[key]
        how = (
            f"by its power {size:.2g}"
            if power
            else f"by {np.expm1(size):+.2%} for each unit"
            if parameter.log
            else f"by {size:+.3g} for each unit"
        )
        trend = "rises" if size > 0 else "falls"
        return (
            f"the value of {parameter.name} {trend} with {column} ({how}; it is given at {column} = "
            f"{middle:g})"
        )

    keys = {
        "equations": "\n".join([*lines, ""]),
        f"parameters.{key}": {"range": [-reach, reach], "guess": 0.0},
    }
    return Amendment("factor", keys, clause, 1)


def _covariate(search: Search, judged: Judged) -> Iterator[Amendment]:
    """The one that gains most, to first order. It needs a parameter that only the equations use."""
    context, (objective, solution) = search.bench.context, judged.trial.fitted
    eq, linear, found = context.system.equations, judged.posterior.curvature.linear, []
    if not solution.effects or len(np.unique(_subjects(context))) < LEAST_FOR_A_COVARIATE:
        return
    others = [
        *(own.formula for own in context.system.initial if own.formula),
        *eq.jump_formulas,
        *(d.args[1] for d in eq.delays),
    ]
    elsewhere, slopes = set().union(*(own.names() for own in others)), _slopes(judged)
    for (place, index), (column, values) in itertools.product(
        enumerate(k for k in context.population.varying if k < context.space.count),
        context.data.covariates.items(),
    ):
        parameter = context.system.parameters[index]
        if parameter.name in elsewhere or column in eq.inputs or not np.ptp(values):
            continue
        by_row = _transformed(values, log=parameter.log)[0][context.series[objective.observations.row]]
        effect = linear.whitened((slopes[:, index] * by_row)[:, None])
        left = judged.posterior.unexplained(effect)[:, 0]
        gain = (left @ linear.residual) ** 2 / (left @ left + 1e-12 * np.sum(effect**2) + 1e-300)
        spread = context.space.span[index] * np.sqrt(solution.effects.covariance[place, place])
        found.append((gain, index, column, spread))
    if found and (best := max(found))[0] > search.cost(1) * search.temperature:
        yield _with_covariate(context, *best[1:])


def of_the_series(found: Found) -> Iterator[Amendment]:
    """Edits may have stood in for it. So the theory alone is asked first, where it must gain half as much."""
    search, best = found.search, found.best
    if len(search.bench.context.data.labels) < LEAST_GROUPS:
        return
    yield from _covariate(search, best)
    due = []
    if best.trial.edits and (plain := search.trials.get(frozenset())):
        behind = search.score(plain) - search.score(best.trial)
        due = list(_differ(search, Judged(search.bench.fit, plain), behind))
    yield from due or _differ(search, best, 0.0)
