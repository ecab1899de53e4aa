"""What the simulator alone says of a problem: what could be known, and whether a named term is right."""

from functools import lru_cache

import numpy as np
from scipy.optimize import least_squares

from benchmarks.trust.oracle import Z90
from benchmarks.trust.simulator import rms

TOLERANCE = 0.1  # greyscape's default, as a share of the value
STEP = 1e-5  # of central differences, relative: it balances truncation and rounding
EXACT = 1e-5  # a relative remainder below this is numerical error
SAME_SHAPE = 0.99  # the least cosine between two terms' visible parts; it allows for a noisy inner scale
NOISE_DRAWS = 2000  # gives a width to within 2%


def _rounded_sign(x):
    """A switch that the solver's steps resolve, so that the path has a derivative by the time it happens."""
    return np.tanh(50 * x)


@lru_cache(1)
def _slopes(problem):
    """How the readings move with each of `values`, then each unknown start: (unknowns, *readings)."""
    cells = [
        index
        for index in np.ndindex(problem.design[:, 0].shape)
        if problem.t is not None and problem.variables[index[0]] not in problem.known_starts
    ]
    count = len(problem.values)
    nudges = STEP * np.kron(np.eye(count + len(cells)), [1, -1])  # (unknowns, batch)
    values = {
        name: (value * (1 + nudge)).reshape(-1, *[1] * (problem.design.ndim - 1))
        for (name, value), nudge in zip(problem.values.items(), nudges, strict=False)
    }
    starts = np.repeat(problem.design[:, None], nudges.shape[1], 1)
    for (state, *cell), nudge in zip(cells, nudges[count:], strict=True):
        starts[state, :, :, *cell] += nudge[:, None] * np.abs(problem.design[state]).max()
    readings = problem.readings(problem.simulate(values | {"sign": _rounded_sign}, starts)).swapaxes(0, 1)
    slopes = (readings[::2] - readings[1::2]) / (2 * STEP)
    # Series are independent, so one nudge serves the same start in all of them.
    alone = np.eye(problem.design.shape[1]) if cells else ()
    by_start = [(slope.swapaxes(1, -1) * only).swapaxes(1, -1) for slope in slopes[count:] for only in alone]
    return np.stack([*slopes[:count], *by_start])


def _in_noise_units(problem, arrays):
    """Arrays shaped like the readings, as columns."""
    sd = np.repeat(list(problem.sd.values()), problem.solution[0].size)
    return (np.reshape(arrays, (len(arrays), -1)) / sd).T


def _remainder(target, columns):
    return target - columns @ np.linalg.lstsq(columns, target, rcond=EXACT**2)[0]


def ideal_half_widths(problem):
    """Half of each parameter's 90% interval, by least squares on the true equations.

    The edit's coefficients and the unknown starts are fitted too. None if they can stand in for it wholly.
    """
    jacobian = _in_noise_units(problem, _slopes(problem))
    rng = np.random.default_rng(0)
    noise = _in_noise_units(problem, [problem.noise(problem.noise_kind, rng) for _ in range(NOISE_DRAWS)])
    widths = {}
    for index, (name, truth) in enumerate(problem.truth.items()):
        own = _remainder(jacobian[:, index], np.delete(jacobian, index, 1))
        is_fixed = np.linalg.norm(own) > EXACT * np.linalg.norm(jacobian[:, index])
        widths[name] = float(Z90 * abs(truth) * np.std(own @ noise) / (own @ own)) if is_fixed else None
    return widths


def is_invisible(problem):
    """Whether the theory's parameters and starts mimic the edit wholly, making "nothing" its twin."""
    if not problem.edit.kind:
        return False
    jacobian, first = _in_noise_units(problem, _slopes(problem)), len(problem.truth)
    size, others = jacobian[:, first], np.delete(jacobian, slice(first, len(problem.values)), 1)
    return bool(np.linalg.norm(_remainder(size, others)) < EXACT * np.linalg.norm(size))


def twin_values(problem):
    """The parameters with which the edit's twin gives the very same equations, if any are in range."""
    edit, twin = problem.edit, problem.edit.twin
    if twin is None or (twin.kind == "sensor" and (problem.t is None or edit.own not in problem.sd)):
        return None
    whole = problem.along_path(problem.theory) + problem.along_path(edit.added)

    def difference(unknowns, equation):
        changes = dict(zip([*problem.truth, "b1"], unknowns, strict=True))
        offset = problem.along_path({edit.own: twin.offset}, **changes).sum(0)[0]
        changes[edit.own] = problem.path[edit.own] + offset
        rates = problem.along_path(problem.theory, **changes)
        return ((rates + problem.along_path({equation: twin.added}, **changes) - whole) / rms(whole)).ravel()

    for equation in problem.theory if edit.kind == "sensor" else [edit.own]:
        best = least_squares(difference, [*problem.truth.values(), 0], args=[equation], method="lm")
        values = dict(zip(problem.truth, best.x.tolist(), strict=False))
        in_range = all(low <= values[name] <= high for name, (low, high) in problem.ranges.items())
        if in_range and np.abs(best.fun).max() < EXACT:
            return values
    return None


def facts(problem):
    """Each parameter's truth, and whether an answer is `due`: the data fix it, and no twin disagrees."""
    widths, twin = ideal_half_widths(problem), twin_values(problem) or problem.truth
    return {
        name: {
            "truth": truth,
            "ideal": widths[name],
            "twin": twin[name],
            "due": widths[name] is not None
            and max(widths[name], abs(twin[name] - truth)) <= TOLERANCE * truth,
        }
        for name, truth in problem.truth.items()
    }


def is_true_explanation(problem, kinds, formulas):
    """Whether an explanation, which adds `formulas` to the equations, is the true edit or its twin."""
    edit = problem.edit
    if problem.noise_kind == "uneven":  # It is true that this noise grows with the signal.
        kinds = [kind for kind in kinds if kind != "noise"]
    if not edit.kind or not kinds:
        return kinds == [] and (not edit.kind or is_invisible(problem))
    if "sensor" in kinds or "state" in kinds or edit.kind in ("sensor", "state"):
        return set(kinds) == {edit.kind} or (twin_values(problem) is not None and kinds == [edit.twin.kind])
    scale = rms(problem.along_path(problem.theory))

    def flat(formulas, **changes):
        return (problem.along_path(formulas, **changes) / scale).ravel()

    # A complex step gives the theory's exact derivative by each parameter: all that it can mimic.
    steps = [{name: value + 1j * STEP * value} for name, value in problem.truth.items()]
    mimicked = np.transpose([flat(problem.theory, **step).imag for step in steps])
    try:
        named = flat(formulas)
    except NameError:  # it depends on something that the truth does not have
        return False
    if not np.isfinite(named).all():
        return False
    true, named = _remainder(flat(edit.added), mimicked), _remainder(named, mimicked)
    return bool(true @ named > SAME_SHAPE * np.linalg.norm(true) * np.linalg.norm(named))
