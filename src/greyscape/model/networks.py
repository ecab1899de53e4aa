"""The networks behind `net(...)`. Each is a *body* that makes features φ(z), and a linear *head* on them.

| kind       | φ(z), for standardised inputs z                         | what is fitted           |
|------------|---------------------------------------------------------|--------------------------|
| "features" | 1, z, and one fixed layer of smooth units               | the head                 |
| "deep"     | 1, z, and the last layer of a perceptron                | all, then the head again |
| "module"   | 1, z, and the outputs of the user's Equinox module      | all, then the head again |
| "terms"    | z alone: candidate formulas for the missing term        | the head                 |
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from greyscape.model.parts import Kind, Model
from greyscape.model.runtime import spread_points

Body = dict[str, Any]
"""`center`, `spread` and `limit` of the inputs, and `layers`."""
Network = dict[str, Any]
"""`bodies` by the index of the first net that uses each; `heads` and `scales`, one for each active net."""
Inputs = tuple[list[Array], Array]
"""What a net sees: each value that is its own to the point, and one vector of θ and of a window's code."""

REACH = 3.0
"""A net is constant beyond this many times its inputs' range, so it cannot make a simulation blow up."""


def perceptron(layers: Sequence[Any], z: Array, activation: str, *, last: bool = True) -> Array:
    """`last` says whether the last layer has an activation too."""
    function = jnp.tanh if activation == "tanh" else getattr(jax.nn, activation)
    for index, (weights, bias) in enumerate(layers):
        z = z @ weights + bias
        z = function(z) if last or index < len(layers) - 1 else z
    return z


def joined(inputs: Inputs) -> Float[Array, "*grid inputs"]:
    local, shared = inputs
    return jnp.concatenate([*(value[..., None] for value in local), shared], axis=-1)


def features(model: Model, kind: Kind, body: Body, inputs: Inputs) -> Float[Array, "*grid features"]:
    z = (joined(inputs) - body["center"]) / body["spread"]
    if kind == "terms":
        return z
    z = jnp.clip(z, -body["limit"], body["limit"])
    if kind == "module":
        import equinox

        shape, rest, rest_shape = model.module
        module = equinox.combine(shape.unflatten(body["layers"]), rest_shape.unflatten(rest))
        hidden = jax.vmap(lambda point: jnp.ravel(module(point)))(z.reshape(-1, z.shape[-1]))
        hidden = hidden.reshape(*z.shape[:-1], -1)
    elif kind == "deep":
        hidden = perceptron(body["layers"], z, model.activation)
    else:
        hidden = perceptron(body["layers"], z, "tanh") * body["heights"]
    return jnp.concatenate([jnp.ones((*z.shape[:-1], 1), z.dtype), z, hidden], axis=-1)


def width(model: Model, kind: Kind, body: Body) -> int:
    """How many features a body makes."""
    with jax.enable_x64(True):
        return jax.eval_shape(functools.partial(features, model, kind), body, ([], body["center"])).shape[-1]


def output(model: Model, kind: Kind, body: Body, head: Array, inputs: Inputs) -> Array:
    return features(model, kind, body, inputs) @ head


frozen_output = jax.custom_jvp(output, nondiff_argnums=(0, 1))
"""`output` with its body held constant. Many tangents then share one pass through the hidden layers."""


@frozen_output.defjvp
def _frozen_tangent(model: Model, kind: Kind, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (body, head, inputs), (_, head_change, input_changes) = primals, tangents
    phi, pull = jax.vjp(functools.partial(features, model, kind, body), inputs)
    (slopes,) = pull(jnp.broadcast_to(head, phi.shape))
    change = sum(map(jnp.multiply, slopes[0], input_changes[0]), jnp.inner(head_change, phi))
    return phi @ head, change + jnp.sum(slopes[1] * input_changes[1], axis=-1) if slopes[1].size else change


def standardised(kind: Kind, inputs: Float[np.ndarray, "points inputs"]) -> Body:
    size = np.sqrt(np.mean(inputs**2, axis=0))
    center = np.zeros_like(size) if kind == "terms" else inputs.mean(axis=0)
    spread = np.sqrt(np.mean((inputs - center) ** 2, axis=0))
    spread = np.where(spread > 1e-9 * size, spread, np.where(size > 0, size, 1.0))
    limit = REACH * np.maximum(np.abs(inputs - center).max(axis=0) / spread, 2.0)
    return {"center": center, "spread": spread, "limit": limit}


def smooth_units(z: Float[np.ndarray, "points inputs"], own: int, nets: int) -> Body:
    """A fixed layer of tanh units that cut through the data, along single inputs and mixtures of them.

    The first `own` inputs are a point's own values, and the rest its neighbours'. Steeper units are lower,
    so that one prior on the head prefers smooth functions. No seed enters, so no result depends on one.
    """
    total = z.shape[1]
    count = min(20 * own + 8 * (own > 1), 128, max(300 // nets, 24))
    axes = [[axis] for axis in range(own)]
    pairs = [list(pair) for pair in itertools.combinations(range(own), 2)] or axes
    pools = [itertools.cycle(pool) for pool in (axes, pairs, [list(range(own))])]
    supports = [next(pools[unit % 3]) for unit in range(count)] + [list(range(total))] * (12 * (total > own))
    draws = spread_points(len(supports), 2)
    directions = np.random.default_rng(0).normal(size=(len(supports), total))
    for direction, support in zip(directions, supports, strict=True):
        direction[np.setdiff1d(np.arange(total), support)] = 0
    projected = z @ directions.T
    width = np.maximum(projected.std(axis=0), 0.3 * np.linalg.norm(directions, axis=1))
    steepness = 0.4 * 6 ** draws[:, 0] ** 1.5
    low, high = projected.min(axis=0), projected.max(axis=0)
    quantiles = np.array([np.quantile(column, q) for column, q in zip(projected.T, draws[:, 1], strict=True)])
    cuts = (quantiles + low + draws[:, 1] * (high - low)) / 2
    slopes = steepness / width
    heights = 4 * (0.4 / steepness) ** 2 / np.sqrt(max(len(supports), 1))
    return {"layers": [(directions.T * slopes, -cuts * slopes)], "heights": heights}


def random_layers(sizes: Sequence[int], rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    return [
        (rng.normal(size=(before, after)) / np.sqrt(max(before, 1)), 0.3 * rng.normal(size=after))
        for before, after in itertools.pairwise(sizes)
    ]
