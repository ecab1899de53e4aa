"""The signs that an input runs otherwise between its rows, or acts after a dead time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from greyscape.analysis.explaining.amendments import Amendment, fresh_name, statements_of
from greyscape.analysis.explaining.bench import renamed
from greyscape.analysis.explaining.rivals import Found, Judged
from greyscape.analysis.explaining.search import Search, Trial
from greyscape.analysis.explaining.sites import Place
from greyscape.fitting.context import Context
from greyscape.study.expressions import Expr, name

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
    changes = np.nan_to_num(np.transpose(columns)) * slopes[:, None]
    return judged.posterior.unexplained(judged.posterior.curvature.linear.whitened(changes))


def _course(key: str, context: Context, course: str) -> Amendment:
    keys = {
        f"data.{other}": [own for own in getattr(context.spec.data, other) if own != key]
        + [key] * (other == course)
        for other in STAND_INS
    }
    words = f"the input {key} {COURSE_WORDS[course]}"
    return Amendment("sensor", keys, lambda _, own: words * (key in own.keys["data"].get(course, ())))


def _dead_time(key: str, context: Context, guess: float) -> Amendment:
    lag, model = fresh_name(context, f"lag_{key}"), statements_of(context)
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
