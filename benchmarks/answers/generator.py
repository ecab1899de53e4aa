"""`draw(seed)` gives one problem. Nothing here looks at greyscape or at an oracle."""

from dataclasses import replace

import numpy as np

from benchmarks.answers.edits import INSIDE, OUTSIDE, SHAPES, Edit, applicable
from benchmarks.answers.problem import Problem, evaluate
from benchmarks.answers.theories import THEORIES

GROUPS = {"nothing": 0.15, "inside": 0.39, "outside": 0.46}  # most of what is missing is outside the edits
NOISES = {"independent": 0.7, "uneven": 0.15, "ar1": 0.15}
NOISE_LEVELS = {"strong": (0.007, 0.014), "weak": (0.05, 0.1)}  # as shares of each measured name's spread
SIZES = (0.05, 0.5)  # from a term that barely matters to one that rivals the theory
RANGE_WIDTHS = (12, 80)  # high over low: a user knows a value to one or two orders of magnitude
RANGE_PLACES = (0.15, 0.85)  # where the truth lies in its range, on a log scale: anywhere but at an end
BLOWN_UP = 10  # times the largest value that the theory alone reaches
HELD_ROWS = 10  # between an input's steps: about one time constant
FIELD_WAVES = 6  # in a field's start; the shortest spans five cells, and so decays over several frames
ATTEMPTS = 200  # far more than any seed needs


def outline(seed):
    """The theory, the group and the shapes. They come before any rejection, so the shares hold."""
    rng = np.random.default_rng([seed, 0])
    name, group = _pick(rng, THEORIES), str(rng.choice(list(GROUPS), p=list(GROUPS.values())))
    shapes = applicable({"inside": INSIDE, "outside": OUTSIDE, "nothing": {}}[group], THEORIES[name])
    if group == "inside":
        kinds = sorted({SHAPES[shape].kind for shape in shapes})
        kind = _pick(rng, [*kinds, "term"])  # terms have half of the shapes, so they count twice
        shapes = [shape for shape in shapes if SHAPES[shape].kind == kind]
    return name, group, shapes


def draw(seed):
    name, _, shapes = outline(seed)
    theory, rng = THEORIES[name], np.random.default_rng([seed, 1])
    strength, noise = _pick(rng, NOISE_LEVELS), str(rng.choice(list(NOISES), p=list(NOISES.values())))
    if noise == "ar1" and not theory.step:  # a regression's rows have no order in time
        noise = "independent"
    for _ in range(ATTEMPTS):
        with np.errstate(all="ignore"):
            complete = _complete(name, rng)
            problem = _lacking(complete, _pick(rng, shapes), rng) if shapes else complete
            if problem is None or not _is_sound(problem, complete):
                continue
        level = _log_uniform(rng, *NOISE_LEVELS[strength])
        sd = {each: level * float(np.std(y)) for each, y in zip(problem.sd, problem.solution, strict=True)}
        return replace(problem, sd=sd, strength=strength, noise_kind=noise)
    raise RuntimeError(f"Every draw of seed {seed} blew up or left its domain")


def _pick(rng, options):
    return list(options)[rng.integers(len(options))]


def _log_uniform(rng, low, high):
    return float(low * (high / low) ** rng.random())


def _rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def _range(rng, truth):
    width = _log_uniform(rng, *RANGE_WIDTHS)
    low = truth / width ** rng.uniform(*RANGE_PLACES)
    digit = 10 ** np.floor(np.log10([low, low * width]))
    ends = np.floor(low / digit[0]) * digit[0], np.ceil(low * width / digit[1]) * digit[1]
    return [float(f"{end:.1g}") for end in ends]


def _starts(theory, rng):
    low, high = np.transpose(list(theory.starts.values()))[..., None]
    if not theory.step:
        return low + (high - low) * np.linspace(0, 1, theory.rows)
    if not theory.cells:
        return rng.uniform(low, high, (len(low), theory.series))
    spectrum = rng.standard_normal((theory.series, FIELD_WAVES + 1, 2)) @ [1, 1j]
    waves = np.fft.irfft(spectrum, theory.cells)
    return (low + (high - low) * (waves - waves.min()) / np.ptp(waves))[None]


def _complete(name, rng):
    """The theory with nothing missing."""
    theory = THEORIES[name]
    truth = {parameter: _log_uniform(rng, *span) for parameter, span in theory.values.items()}
    levels = rng.random((theory.series, theory.rows // HELD_ROWS))
    return Problem(
        theory=theory.equations,
        nets={},
        missing={},
        truth=truth,
        ranges={parameter: _range(rng, value) for parameter, value in truth.items()},
        design=_starts(theory, rng),
        sd={each: 1.0 for each in theory.equations if each not in theory.hidden},
        t=theory.step * np.arange(theory.rows) if theory.step else None,
        spacing=1.0 if theory.cells else None,
        known_starts=theory.known_starts,
        name=name,
        held=np.repeat(levels, HELD_ROWS, 1) if theory.driven else None,
    )


def _inner_coefficients(problem, x, rng):
    """Scales that put a shape's bend, cycles or switch within what the data visit."""
    duration = 1.0 if problem.t is None else float(problem.t[-1])
    return {
        "K1": _rms(problem.path[x]) * _log_uniform(rng, 0.5, 1.3),
        "p1": rng.uniform(1.3, 3),
        "T1": duration * rng.uniform(0.15, 0.6),
        "w1": 2 * np.pi * rng.uniform(1.5, 5) / duration,
        "f1": rng.uniform(1, 1 + 2 * np.pi),
    }


def _placed(problem, name, rng):
    """The shape on drawn variables in a drawn equation, with a1 still 1."""
    shape, theory = SHAPES[name], THEORIES[problem.name]
    term = _pick(rng, theory.terms)
    fitted = [each for each, text in problem.theory.items() if text not in problem.variables]
    holders = [each for each in fitted if term in problem.theory[each]]
    own = _pick(rng, {"sensor": problem.sd, "factor": holders}.get(shape.kind, fitted))
    x, *others = map(str, rng.permutation(problem.variables))
    names = {"x": x, "y": others and others[0], "m": f"abs({x})" if theory.signed else x, "own": own}
    formula = shape.formula.format(**names)
    hidden_rate = shape.hidden_rate and shape.hidden_rate.format(**names)
    inner = _inner_coefficients(problem, x, rng)
    used = {each: value for each, value in inner.items() if each in f"{formula} {hidden_rate}"}
    twin = shape.twin and replace(shape.twin, added=shape.twin.added.format(**names))
    edit = Edit(name, own, formula, hidden_rate=hidden_rate, coefficients={"a1": 1.0, **used}, twin=twin)
    if shape.kind == "sensor":
        return replace(edit, readings={own: formula})
    if shape.kind != "factor":
        return replace(edit, added={own: formula})
    formula = f"{term}*({formula})"  # wherever the term stands, so that what is conserved stays so
    texts = {each: problem.theory[each] for each in holders}
    added = {each: f"{text.replace(term, formula)} - ({text})" for each, text in texts.items()}
    return replace(edit, formula=formula, added=added)


def _lacking(complete, name, rng):
    """The problem with that shape missing, or None if no coefficient gives it the drawn size."""
    edit, size = _placed(complete, name, rng), _log_uniform(rng, *SIZES)
    sign = 1 if SHAPES[name].positive else _pick(rng, [-1, 1])
    path = complete.path | edit.coefficients
    if edit.kind == "state":
        path = replace(complete, edit=replace(edit, added={})).path
    rate = evaluate(complete.theory[edit.own], path)

    def share(a1):
        if edit.kind != "sensor":
            return _rms(evaluate(edit.added[edit.own], path | {"a1": a1})) / _rms(rate)
        # A sensor that lags by a1 errs by about a1 times the rate.
        error = a1 * rate if edit.hidden_rate else evaluate(edit.formula, path | {"a1": a1}) - path[edit.own]
        return _rms(error) / np.std(path[edit.own])

    # A factor's size is neither linear nor monotonic in a1, so scan, in steps of 3%, for the first crossing.
    a1 = next((float(a1) for a1 in sign * np.geomspace(1e-10, 1e3, 1000) if share(a1) >= size), None)
    if a1 is None:
        return None
    edit = replace(edit, coefficients=edit.coefficients | {"a1": a1})
    return replace(complete, edit=edit, missing=edit.added, size=size)


def _is_sound(problem, complete):
    """Whether nothing blew up, and no amount fell below zero."""
    may_be_negative = THEORIES[problem.name].signed or problem.t is None
    return all(
        np.abs(problem.path[name]).max() < BLOWN_UP * np.abs(complete.path[name]).max()
        and (may_be_negative or problem.path[name].min() >= 0)
        for name in problem.theory
    )
