"""Edits that change a study's keys, and so take a fit of their own; and the signs that call for each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from greyscape.analysis.explaining.bench import renamed
from greyscape.analysis.explaining.catalogue import FREE, Edit
from greyscape.analysis.explaining.rivals import Found, Judged
from greyscape.analysis.explaining.screen import basis_of, screen_of
from greyscape.analysis.explaining.search import Search, Trial
from greyscape.analysis.explaining.sites import Place, plus
from greyscape.analysis.misfit import misfit_of, named_rows, wild
from greyscape.analysis.restating import study_of
from greyscape.fitting import thresholds
from greyscape.fitting.context import Context
from greyscape.fitting.explanations import Explanation
from greyscape.fitting.fit import Fit
from greyscape.fitting.objective import Fitted
from greyscape.fitting.observations import most_likely
from greyscape.fitting.posterior import Curvature
from greyscape.model import structure
from greyscape.model.absorption import as_by_default
from greyscape.model.edits import ONE, Shape
from greyscape.model.likelihoods import FAMILIES, Sample
from greyscape.study.errors import counted, listed
from greyscape.study.expressions import Expr, name
from greyscape.study.keys import plain
from greyscape.study.noise import FILTERABLE, noise_keys
from greyscape.study.printing import show
from greyscape.study.statements import Statements

STAND_INS = {"hold": (0.5, 1 / 24), "linear": (0.0, 1 / 12), "smooth": (0.0, 0.0)}
"""Each course of an input acts, to second order, as the smooth one that is this many rows late, plus this
share of its second difference."""
STAND_IN_SIZES = (0.8, 1.5)
"""The factors by which that may be off, for an input that changes much from row to row."""
COURSE_WORDS = {
    "hold": "holds from row to row",
    "linear": "runs straight from row to row",
    "smooth": "runs smoothly between rows",
}
NUDGE = 1e-3
LONGEST_DEAD_TIME = 0.25
"""As a share of the longest series."""
KNOTS = 12
"""Of the broken line that stands for a net of one variable."""
DOMINANT, ROWS_TO_OUTVOTE = 0.9, 10
"""A row that has this leverage decides its own fit, which is suspect among so many rows for each unknown."""


class Amendment(NamedTuple):
    kind: str
    keys: dict[str, Any]
    """Dotted, as overrides."""
    clause: Callable[[Fitted, Explanation], str]
    """What it says, from a fit of the amended study and one of its explanations; nothing if that undoes
    it."""
    unknowns: int = 0
    holds: Callable[[Fitted], bool] = lambda _: True
    """Whether such a fit bears it out."""
    early: bool = False
    """Whether the theory alone must do so too, before any time goes into the nets."""
    slight: bool = False
    """Whether it only weighs the rows anew, which leaves the theory's optimum near."""
    decisive: Callable[[Fitted], bool] = lambda _: False
    """Whether such a fit leaves no room for an explanation without it."""
    aside: Int[np.ndarray, " rows"] = np.zeros(0, int)
    """Rows that the search does without, lest it spend an edit on each."""


def _statements(context: Context) -> Statements:
    return study_of(plain(context.spec)).statements


# The measurements' noise


def _advantage(fitted: Fitted, index: int, family: str, without: Sequence[int] = ()) -> float:
    """Of this family over the normal, in −2 log likelihood, less what its shape costs; `without` some rows.

    Residuals that follow one another count for less.
    """
    objective, solution = fitted
    own, context, observations = (
        objective.compared(solution)[index],
        objective.context,
        objective.observations,
    )
    kept = ~np.isin(observations.row[observations.name == index], without)
    sample = Sample(*(None if part is None else part[kept] for part in own.sample))  # type: ignore[arg-type]
    least = thresholds.NETS_ERROR * context.scale[index] if context.free_level[index] else None
    deviances = []
    for likelihood in (FAMILIES[key].of(sample.measured) for key in ("normal", family)):
        shape = likelihood.shape.first if likelihood.shape else 1.0
        deviances.append(
            likelihood.deviance(
                sample, *most_likely(likelihood, sample, own.level, shape, least, objective.fitted_share)
            )
        )
    rho = observations.autocorrelation(np.sign(objective.residuals(solution)))
    return (deviances[0] - deviances[1]) * (1 - rho**2) / (1 + rho**2) - np.log(len(sample.mean))


def _enough(fitted: Fitted, index: int) -> float:
    return max(
        thresholds.NOISE_EDIT, thresholds.NOISE_EDIT_SHARE * fitted.objective.observations.counts[index]
    )


def _wild(fitted: Fitted, index: int) -> list[int]:
    return wild(fitted, index, thresholds.OUTLYING / special.ndtri(0.75))


def _has_outliers(fitted: Fitted, index: int) -> bool:
    """Lone rows must be most of why heavy tails fit better.

    Else those would only excuse stretches of misfit.
    """
    if not (rows := _wild(fitted, index)):
        return False
    advantage = _advantage(fitted, index, "student")
    return bool(advantage > max(_enough(fitted, index), 2 * _advantage(fitted, index, "student", rows)))


def _grows(fitted: Fitted, index: int) -> bool:
    return bool(_advantage(fitted, index, "combined") > _enough(fitted, index))


def _dominant(theory: Fitted) -> np.ndarray:
    """The residuals of a regression that decide their own fit, as one at a wild input does."""
    linear = Curvature(theory).linear
    if theory.objective.context.dynamic or len(linear.residual) < ROWS_TO_OUTVOTE * linear.unknowns:
        return np.zeros(0, int)
    return np.flatnonzero(np.sum(basis_of(linear.dense) ** 2, axis=1) > DOMINANT)


def _of_the_noise(context: Context, families: dict[int, str], aside: np.ndarray, *, clear: bool) -> Amendment:
    """Unless the signs are `clear`, the theory alone must bear it out before the nets are fitted."""
    names, study = context.system.equations.measured, study_of(plain(context.spec))
    signs = {"student": _has_outliers, "combined": _grows}

    def whole(fitted: Fitted) -> Fitted:
        objective, solution = fitted
        if not aside.size:
            return fitted
        own = replace(objective.context, data=replace(objective.context.data, measured=context.data.measured))
        return Fitted(objective.on(own.segments(own.used), own), solution)

    def borne_out(fitted: Fitted) -> list[int]:
        return [index for index, family in families.items() if signs[family](whole(fitted), index)]

    def clause(fitted: Fitted, index: int) -> str:
        if families[index] == "combined":
            return f"the noise of {names[index]} grows with its size"
        rows = _wild(whole(fitted), index)
        count, places = counted(len(rows), "outlier"), named_rows(context, rows, index)
        return f"the measurement of {names[index]} has {count} ({places})"

    def gross(fitted: Fitted, index: int) -> bool:
        """Mild outliers may be a misfit where rows are sparse, as at the start of an absorption."""
        least = thresholds.GROSS_SHARE * fitted.objective.observations.counts[index]
        return families[index] == "combined" or _advantage(fitted, index, "student") > least

    def entry(index: int) -> Any:
        keys = noise_keys(study, names[index])
        return keys | {"family": families[index]} if keys else families[index]

    return Amendment(
        "noise",
        {f"noise.{names[k]}": entry(k) for k in families},
        lambda fitted, _: ", and ".join(clause(fitted, k) for k in borne_out(fitted)),
        len(families),
        lambda fitted: bool(borne_out(fitted)),
        early=not clear,
        slight="student" not in families.values(),
        decisive=lambda fitted: any(gross(whole(fitted), index) for index in borne_out(fitted)),
        aside=aside,
    )


def before_the_search(fit: Fit) -> Iterator[Amendment]:
    """Noise that would mislead the search, as the hybrid's residuals show it.

    Among few rows an outlier drags the theory and draws the net, so a faint sign of one is followed up too.
    """
    context, hybrid, observations = fit.context, fit.forecast, fit.theory.objective.observations
    if misfit_of(hybrid).fails.any():  # What it leaves is then no noise. Gross outliers hide any misfit.
        return
    dominant, clear, faint = _dominant(fit.theory), {}, {}
    for index, noise in enumerate(context.system.noise):
        if (
            noise.family != "normal"
            or context.models_sd[index]
            or not hybrid.objective.observations.counts[index]
        ):
            continue
        grows = context.free_level[index] and _grows(hybrid, index)
        due = ["combined"] * bool(grows) + ["student"] * _has_outliers(hybrid, index)
        if due:
            clear[index] = max(due, key=lambda family: _advantage(hybrid, index, family))
        elif index in observations.name[dominant] or (
            _wild(fit.theory, index) and _advantage(fit.theory, index, "student") > 0
        ):
            faint[index] = "student"
    if clear or faint:
        yield _of_the_noise(context, clear | faint, observations.row[dominant], clear=bool(clear))


# The inputs


def _differences(context: Context, index: int) -> Float[np.ndarray, "2 rows"]:
    """What a delay of one row does to an input, and its second difference."""
    rows, ends = np.arange(len(context.series)), context.data.offsets
    neighbours = (
        np.maximum(rows - 1, ends[context.series]),
        rows,
        np.minimum(rows + 1, ends[context.series + 1] - 1),
    )
    before, now, after = (context.data.inputs[own, index] for own in neighbours)
    return np.array([(before - after) / 2, before - 2 * now + after])


def _input_effects(judged: Judged, index: int) -> Float[np.ndarray, "residuals 2"]:
    """Of those differences on the residuals, as far as no refit takes them out."""
    objective, solution = judged.trial.fitted
    context, columns = objective.context, []
    for change in _differences(context, index):
        inputs = context.data.inputs.astype(float)
        inputs[:, index] += NUDGE * change
        moved = objective.on(objective.segments, replace(context, data=replace(context.data, inputs=inputs)))
        columns.append((moved.means(solution) - objective.means(solution)) / NUDGE)
    slopes = objective.working(objective.compared(solution)).slope
    return judged.posterior.unexplained(np.nan_to_num(np.transpose(columns)) * slopes[:, None])


def _course(key: str, context: Context, course: str) -> Amendment:
    keys = {
        f"data.{other}": [own for own in getattr(context.spec.data, other) if own != key]
        + [key] * (other == course)
        for other in STAND_INS
    }
    words = f"the input {key} {COURSE_WORDS[course]}"
    return Amendment("sensor", keys, lambda _, own: words * (key in own.keys["data"].get(course, ())))


def _dead_time(key: str, context: Context, guess: float) -> Amendment:
    taken, model = {own.casefold() for own, _, _ in context.system.roles}, _statements(context)
    lag = next(
        own for count in itertools.count() if (own := f"lag_{key}{'_' * count}").casefold() not in taken
    )
    longest, unit = LONGEST_DEAD_TIME * float(context.data.time.max()), context.spec.data.time_unit
    delayed = {key: Expr("delay", (name(key), name(lag)))}
    keys = {
        "equations": "\n".join(
            [*model.lines({k: renamed(f, delayed) for k, f in model.formulas.items()}), ""]
        ),
        f"parameters.{lag}": {"range": [0, longest], "guess": min(guess, longest)},
    }
    return Amendment(
        "sensor",
        keys,
        lambda _, own: (
            f"the input {key} acts after a dead time of {own.common[lag]:.3g}{f' {unit}' if unit else ''}"
        ),
        1,
    )


def _input_signs(search: Search, judged: Judged, key: str) -> Iterator[tuple[float, str | float]]:
    """What each other course of an input would gain in score, and a dead time; with that course, or time."""
    context, residual = search.bench.context, judged.posterior.curvature.linear.residual
    effects = _input_effects(judged, context.system.equations.inputs.index(key))
    course = context.spec.data.course(key) or "hold"

    def gain(change: np.ndarray, unknowns: int) -> float:
        share = np.sum((residual + effects @ change) ** 2) / (residual @ residual)
        return -len(residual) * np.log(share) / search.temperature - search.cost(unknowns)

    def size(change: np.ndarray) -> float:
        return -residual @ effects @ change / (np.sum((effects @ change) ** 2) + 1e-300)

    for other in (other for other in STAND_INS if other != course):
        change = np.subtract(STAND_INS[other], STAND_INS[course])
        yield gain(change * np.clip(size(change), *STAND_IN_SIZES), 0), other
    if (rows := size(late := np.array([1.0, 0.0]))) > 0:
        yield gain(rows * late, 1), rows * context.step


def _of_an_input(search: Search, trials: list[Judged], key: str) -> Iterator[Amendment]:
    """Edits may have stood in for it. So it is also tried on the best explanation of each smaller size,
    where it must gain half as much as the further edits do."""
    bench, best, due = search.bench, trials[0].trial, []
    for judged in trials:
        behind = search.score(judged.trial) - search.score(best)
        due += [
            (behind - gain, own)
            for gain, own in _input_signs(search, judged, key)
            if gain > max(behind / 2, 0)
        ]
    options = [own for _, own in sorted(due, key=lambda pair: pair[0])]
    yield from [_course(key, bench.context, own) for own in options if isinstance(own, str)][:1]
    memories = [edit for edit in best.edits if edit.hides_a_state]
    lags = [
        e.numbers[1] for e in memories if e.kind == "sensor" or bench.formulas[e.variables[0]] == name(key)
    ]
    yield from [_dead_time(key, bench.context, own) for own in (*lags, *options) if not isinstance(own, str)][
        :1
    ]


def of_the_inputs(found: Found) -> Iterator[Amendment]:
    search, context = found.search, found.search.bench.context
    delayed = {delay.args[0].value for delay in context.system.equations.delays}
    keys = [
        site.home for site in search.bench.sites if site.place is Place.INPUT and site.home not in delayed
    ]
    by_size: dict[int, Trial] = {len(trial.edits): trial for trial in reversed(search.ranked())}
    smaller = [trial for size, trial in by_size.items() if size < len(found.best.trial.edits)]
    trials = [found.best, *(Judged(search.bench.fit, trial) for trial in smaller if keys)]
    for key in keys:
        yield from _of_an_input(search, trials, key)


# If no formula describes the data


def _white(fitted: Fitted) -> bool:
    """Whether no name's innovations follow one another."""
    observations, residuals = fitted.objective.observations, fitted.objective.residuals(fitted.solution)
    limits = np.maximum(
        -special.ndtri(thresholds.MISFITS / 2) / np.sqrt(np.maximum(observations.counts, 1)), thresholds.WHITE
    )
    return all(
        abs(observations.autocorrelation(residuals * (observations.name == k))) < own
        for k, own in enumerate(limits)
    )


def _shaken(found: Found) -> Iterator[Amendment]:
    context = found.search.bench.context
    eq, plain_noise = context.system.equations, all(own.family in FILTERABLE for own in context.system.noise)
    if context.cuttable and plain_noise and not (eq.process or eq.totals or context.data.censored.size):
        states = [site.home for site in found.search.bench.sites if site.place is Place.EQUATION]
        clause = f"there is process noise, which shakes {listed(states)} at random"
        yield Amendment(
            "noise",
            {"process": dict.fromkeys(states, "estimate")},
            lambda *_: clause,
            len(states),
            _white,
            early=True,
        )


def _broken_line(site: int, x: int, values: np.ndarray) -> list[Edit]:
    knots = np.quantile(values, np.arange(KNOTS) / KNOTS).tolist()
    hinges = [
        Edit("net", site, "", "", Shape.ABOVE, (x, ONE, ONE), (1.0, knot, 1.0), (FREE, None, None))
        for knot in knots
    ]
    return [Edit("net", site, "", ""), *hinges]


def _smaller_net(found: Found) -> Iterator[Amendment]:
    """The one equation and variable in which a free curve comes nearest to the hybrid's correction."""
    bench = found.search.bench
    context, eq = bench.context, bench.context.system.equations
    written = not as_by_default(structure.hybrid(context.system)) or not all(net.bare for net in eq.nets)
    if written or len(eq.states + eq.inputs) < 2:
        return
    screen, left = screen_of(bench, bench.guide), {}
    target = screen.unexplained(screen.target[:, None])[:, 0]
    for (index, site), x in itertools.product(
        enumerate(bench.sites), bench.varying([*map(name, eq.states + eq.inputs)])
    ):
        if site.place is Place.EQUATION:
            basis = basis_of(
                screen.unexplained(screen.effects(_broken_line(index, x, bench.surveyed[x]))[:, 0].T)
            )
            left[site.home, bench.formulas[x]] = np.sum((target - basis @ (basis.T @ target)) ** 2)
    noise = np.sum(Curvature(bench.guide).linear.residual ** 2)
    for (home, variable), squares in sorted(left.items(), key=lambda item: item[1])[:1]:
        if squares < thresholds.NET_FINDS_MORE**2 * noise + thresholds.NET_LEAVES * target @ target:
            model = _statements(context)
            formulas = {key: bench.without_nets(key) for key in model.formulas}
            formulas[home] = plus(formulas[home], Expr("net", (variable,)))
            subject = f"the rate of {home}" if home in eq.states else f"the value of {home}"
            clause = f"{subject} has a term in {show(variable)} alone, which no simple formula fits"
            yield Amendment(
                "net",
                {"equations": "\n".join([*model.lines(formulas), ""])},
                lambda *_, clause=clause: clause,
                KNOTS,
            )  # type: ignore[misc]


def if_inadequate(found: Found) -> Iterator[Amendment]:
    yield from _smaller_net(found)
    yield from _shaken(found)
