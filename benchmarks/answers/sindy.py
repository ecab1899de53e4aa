"""PySINDy, as a practised user would apply it to a theory that may lack terms.

The library is the theory's own terms, which are never dropped, and a polynomial. Derivatives are avoided
by the weak form, taken here so that a held input and a field's stencil are exact. BIC chooses the threshold.
It needs every state measured, and equations that are linear in their coefficients. It gives no interval.
"""

import re
import warnings

import numpy as np
import pysindy
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import convolve1d
from scipy.optimize import least_squares

from benchmarks.answers.problem import evaluate
from benchmarks.answers.theories import THEORIES

DEGREE = 3  # the usual library
THRESHOLDS = np.geomspace(0.003, 3, 19)  # of a term's size over the target's: from keeping all to none
WINDOW = np.hanning(11)[1:-1]  # the test function in time: about a third of an oscillation
STRIDE = 4  # windows overlap by half, so that their errors are nearly independent, as BIC assumes
SPATIAL_WINDOW = np.hanning(5)[1:-1]  # a field's test function, narrower than its shortest wave


def _weak(problem, values):
    """Values on each interval between rows, integrated against the test functions."""
    if problem.spacing:
        values = convolve1d(values, SPATIAL_WINDOW, axis=-2, mode="wrap")[..., ::2, :]
    return (sliding_window_view(values, len(WINDOW), -1)[..., ::STRIDE, :] @ WINDOW).ravel()


def _columns(problem, data, formulas):
    shape = next(iter(data.values())).shape

    def at(rows):
        scope = {name: values[..., rows] for name, values in data.items()}
        if problem.held is not None:
            scope["u"] = problem.held[:, :-1]
        return [evaluate(formula, scope) + np.zeros(shape)[..., rows] for formula in formulas]

    if problem.t is None:
        return np.transpose([column.ravel() for column in at(slice(None))])
    ends = zip(at(slice(-1)), at(slice(1, None)), strict=True)
    return np.transpose([_weak(problem, (left + right) / 2) for left, right in ends])


def _theory_part(target, own, extra):
    """The part of `target` that goes to the theory's columns, beside a sparse choice of the extra ones."""
    basis = np.linalg.qr(own)[0]
    extra = extra / np.linalg.norm(extra, axis=0)
    left, free = target - basis @ (basis.T @ target), extra - basis @ (basis.T @ extra)
    is_new = np.linalg.norm(free, axis=0) > 1e-8  # the polynomial repeats some of the theory's terms

    def refit(threshold):
        optimiser = pysindy.STLSQ(threshold=threshold, alpha=1e-5)
        with warnings.catch_warnings(action="ignore"):  # it warns when it keeps nothing
            optimiser.fit(free[:, is_new], left / np.linalg.norm(target))
        design = np.hstack([own, extra[:, is_new][:, optimiser.coef_[0] != 0]])
        weights = np.linalg.lstsq(design, target)[0]
        rows, misfit = len(target), np.sum((target - design @ weights) ** 2)
        return rows * np.log(misfit) + len(weights) * np.log(rows), weights[: own.shape[1]]

    return own @ min(map(refit, THRESHOLDS), key=lambda fit: fit[0])[1]


def estimates(problem, seed):
    """Each parameter's estimate from the data that greyscape gets, or None if the method does not apply."""
    library = THEORIES[problem.name].library
    if not library:
        return None
    noisy = problem.solution + problem.noise(problem.noise_kind, np.random.default_rng(seed))
    data = dict(zip(problem.sd, noisy[:, None], strict=True))
    if problem.t is None:
        data["x"] = problem.design
    names = problem.variables + ["u"] * (problem.held is not None)
    polynomial = pysindy.PolynomialLibrary(DEGREE).fit(np.ones((2, len(names)))).get_feature_names(names)
    extra = _columns(problem, data, [term.replace(" ", "*") for term in polynomial])
    parts = {}
    for name, terms in library.items():
        rate = (
            data[name][0] if problem.t is None else _weak(problem, np.diff(data[name]) / np.diff(problem.t))
        )
        parts[name] = _theory_part(rate, _columns(problem, data, terms), extra)

    def difference(values):
        """Coefficients become parameters here: one may stand in two equations, or as r/K."""
        texts = [problem.theory[name] for name in parts]
        for name, value in zip(problem.ranges, values, strict=True):
            texts = [re.sub(rf"\b{name}\b", f"({float(value)!r})", text) for text in texts]
        return (_columns(problem, data, texts) - np.transpose(list(parts.values()))).ravel()

    low, high = np.transpose(list(problem.ranges.values()))
    best = least_squares(difference, np.sqrt(low * high), bounds=(low, high), x_scale="jac")
    return dict(zip(problem.ranges, best.x.tolist(), strict=True))
