"""Networks made to measure: inputs and outputs are standardised, so no result depends on a unit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from greyscape.data.pieces import evenly
from greyscape.fitting.context import Context
from greyscape.fitting.problem import Fitted, Problem, Solution
from greyscape.model import networks
from greyscape.model.networks import Network
from greyscape.model.parts import Model
from greyscape.model.terms import Trace, over_parameters, pointwise, survey, target_slopes
from greyscape.study.errors import StudyError

SURVEYED = 40_000


def observed_trace(theory: Fitted) -> Trace:
    """The theory's own trace, with each measured state put back to its measurement."""
    problem, solution = theory
    context, trace = problem.context, problem.trace(solution, SURVEYED)
    rows, states = problem.layout.rows[problem.points(SURVEYED)], trace.points.states.copy()
    for state, column in context.state_columns.items():
        measured = context.data.measured[rows, column]
        states[:, state] = np.where(np.isfinite(measured), measured, states[:, state])
    return trace._replace(points=trace.points._replace(states=states))


def thinned(trace: Trace, most: int) -> Trace:
    """The trace at evenly spaced points that hold about `most` numbers."""
    cells = trace.points.states[0, :1].size or trace.points.inputs[0, :1].size or 1
    return trace.taken(evenly(np.arange(len(trace.unit)), max(most // cells, 4)))


def rms(array: np.ndarray) -> np.ndarray:
    """Over points and the grid, for each place on the second axis."""
    return np.sqrt(np.mean(np.nan_to_num(array, posinf=0, neginf=0) ** 2, axis=(0, *range(2, array.ndim))))


def target_scales(context: Context, model: Model, trace: Trace) -> Float[np.ndarray, " targets"]:
    """A typical size of each equation. A rate's is the theory's, or what the data do if that is larger."""
    targets, eq = targets_at(model, trace), model.equations
    scales = rms(targets)
    duration = float(np.median(context.data.time[context.data.offsets[1:] - 1])) or 1.0
    rows = np.linspace(0, len(context.series) - 1, max(SURVEYED // context.width, 2)).astype(int)
    for index, key in enumerate(model.formulas):
        if key in eq.states:
            scales[index] = max(scales[index], trace.points.states[:, index].std() / duration)
        else:
            # A measured formula's own size says little, as its origin is arbitrary.
            measured = context.data.measured[np.unique(rows), eq.measured.index(key)]
            offset = np.nanmean(measured) - np.nanmean(targets[:, index])
            scales[index] = np.hypot(np.nanstd(measured), offset)
    return np.where(scales > 0, scales, 1.0)


def split_module(module: Any) -> tuple[list[np.ndarray], Any]:
    """The weights of the user's Equinox module, and the rest of it."""
    import equinox

    weights, static = equinox.partition(module, equinox.is_inexact_array)
    leaves, shape = jax.tree.flatten(weights)
    rest, rest_shape = jax.tree.flatten(static)
    return [np.asarray(leaf, float) for leaf in leaves], (shape, tuple(rest), rest_shape)


def make_network(
    context: Context,
    model: Model,
    trace: Trace,
    scales: np.ndarray,
    *,
    sizes: tuple[int, ...] = (),
    rng: np.random.Generator | None = None,
    module: list[np.ndarray] | None = None,
) -> Network:
    """A network whose output is zero. `sizes` are the hidden layers of a deep one."""
    rng = rng or np.random.default_rng(0)
    if model.cancels is not None:
        trace = trace._replace(unit=rng.random(trace.unit.shape))
    if model.latent:
        latent = np.c_[rng.random(len(trace.unit)), rng.normal(size=(len(trace.unit), model.latent))]
        trace = trace._replace(points=trace.points._replace(latent=latent))
    _, slopes, sights = survey(model, trace)
    bodies, widths = {}, {}
    for index in set(model.bodies):
        kind, own = model.kinds[index], len(model.equations.nets[index].sees)
        seen = np.nan_to_num(sights.get(index, np.zeros((1, own))), posinf=0, neginf=0)
        seen = seen.reshape(seen[..., :1].size or 1, seen.shape[-1])
        body = networks.standardised(kind, seen)
        if kind == "features":
            body |= networks.smooth_units((seen - body["center"]) / body["spread"], own, len(model.active))
        elif kind == "deep":
            body["layers"] = networks.random_layers([seen.shape[1], *sizes], rng)
            body["layers"][0][0][:] *= np.where(np.arange(seen.shape[1]) < own, 1.0, 0.3)[:, None]
        elif kind == "module":
            body["layers"] = module
        try:
            widths[index] = networks.width(model, kind, body)
        except (TypeError, ValueError) as error:
            raise StudyError(
                f"network: it must take one vector of {seen.shape[1]} numbers, which is what the net on "
                f"`{model.equations.nets[index].home}` sees here. Build it with that input size.\n{error}"
            ) from error
        bodies[str(index)] = body
    # A net's scale is the output that would change the equations by their own typical size.
    effects = [np.linalg.norm(rms(slopes[..., place]) / scales) for place in range(len(model.active))]
    return {
        "bodies": bodies,
        "heads": [np.zeros(widths[index]) for index in model.bodies],
        "scales": np.array([1 / effect if effect > 0 else 0.0 for effect in effects]),
    }


def targets_at(model: Model, trace: Trace) -> Float[np.ndarray, "points targets *grid"]:
    """f_T at the trace's points."""
    return survey(model, trace)[0]


def terms_at(model: Model, trace: Trace, moved: np.ndarray) -> Float[np.ndarray, "2 points targets *grid"]:
    """f_T and f_D at the trace's points, with its parameters moved by this much."""
    return over_parameters(model, pointwise, trace, moved[None])[0]


def imitate(
    problem: Problem, solution: Solution, trace: Trace, wanted: np.ndarray, scales: np.ndarray
) -> Solution:
    """The solution with the heads whose output comes nearest to `wanted` at the trace's points."""
    assert solution.network
    slopes = target_slopes(problem.model, trace._replace(network=solution.network))[
        ..., trace.unit.shape[1] :
    ]
    weight = 1 / scales.reshape(-1, *[1] * (wanted.ndim - 2))
    design = np.nan_to_num(slopes * weight[..., None]).reshape(wanted.size, -1)
    gram = design.T @ design
    heads = np.linalg.solve(
        gram + 1e-6 * len(design) * np.eye(len(gram)), design.T @ np.nan_to_num(wanted * weight).ravel()
    )
    ends = np.cumsum([len(head) for head in solution.network["heads"]])[:-1]
    return replace(solution, network=solution.network | {"heads": np.split(heads, ends)})


def make_encoder(windows: np.ndarray, sizes: tuple[int, ...], rng: np.random.Generator) -> dict[str, Any]:
    """Reads `sizes[-1]` numbers off a window (slots, measured): at first, whitened principal components."""
    center, spread = windows.mean(axis=(0, 1)), windows.std(axis=(0, 1)) + 1e-300
    z = ((windows - center) / spread).reshape(len(windows), -1)
    changes = np.diff(np.eye(z.shape[1]).reshape(-1, *windows.shape[1:]), axis=1).reshape(z.shape[1], -1)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((z @ changes).T)))
    components = (changes @ axes / np.sqrt(np.maximum(variances, 1e-3 * variances[-1]) + 1e-300))[:, ::-1]
    direct = np.pad(components, [(0, 0), (0, sizes[-1])])[:, : sizes[-1]]
    layers = networks.random_layers([z.shape[1], *sizes], rng)
    layers[-1] = (0.1 * layers[-1][0], 0 * layers[-1][1])
    return {"center": center, "spread": spread, "layers": layers, "direct": direct}
