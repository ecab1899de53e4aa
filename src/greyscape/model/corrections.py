"""The networks behind `net(...)`. Each is a *body* that makes features φ(z), and a linear *head* on them.

| body         | φ(z), for standardised inputs z                    | what is fitted           |
|--------------|----------------------------------------------------|--------------------------|
| `Features`   | 1, z, and one fixed layer of smooth units          | the head                 |
| `Perceptron` | 1, z, and the last layer of a perceptron           | all, then the head again |
| `UserModule` | 1, z, and the outputs of the user's Equinox module | all, then the head again |

They are JAX's own dataclass trees. Equinox modules would add a tenth of a second to every command's start.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float

from greyscape.model.runtime import spread_points

Inputs = tuple[list[Array], Array]
"""What a net sees: each value that is its own to the point, and one vector of θ and of a window's code."""
Layers = list[tuple[Any, Any]]
"""Each layer's weights and biases."""

REACH = 3.0
"""A net is constant beyond this many times its inputs' range, so it cannot make a simulation blow up."""
TIME_WAVES = 9
"""With an encoder, a net also sees this many cosines of the time in the window, from the constant up."""
UNITS_PER_INPUT, MIXING_UNITS, NEIGHBOUR_UNITS = 20, 8, 12
"""Of a fixed layer: enough to follow a few bends along each input, their interplay, and a stencil."""
LEAST_UNITS, MOST_UNITS, UNITS_IN_ALL = 24, 128, 300
"""Each unit costs a column of the Jacobian, so many nets share a budget."""
GENTLEST, STEEPEST = 0.4, 2.4
"""The slopes of fixed units, for each standard deviation of their input: nearly a line, and one bend."""
_STATIC = {"static": True}


def _perceptron(layers: Layers, z: Array, activation: str, *, last: bool = True) -> Array:
    """`last` says whether the last layer has an activation too."""
    function = jnp.tanh if activation == "tanh" else getattr(jax.nn, activation)
    for index, (weights, bias) in enumerate(layers):
        z = z @ weights + bias
        z = function(z) if last or index < len(layers) - 1 else z
    return z


def _random_layers(sizes: Sequence[int], rng: np.random.Generator) -> Layers:
    return [
        (rng.normal(size=(before, after)) / np.sqrt(max(before, 1)), 0.3 * rng.normal(size=after))
        for before, after in itertools.pairwise(sizes)
    ]


def joined(inputs: Inputs) -> Float[Array, "*grid inputs"]:
    local, shared = inputs
    return jnp.concatenate([*(value[..., None] for value in local), shared], axis=-1)


def _standardising(seen: Float[np.ndarray, "points inputs"], center: np.ndarray) -> tuple[np.ndarray, ...]:
    size, spread = np.sqrt(np.mean(seen**2, axis=0)), np.sqrt(np.mean((seen - center) ** 2, axis=0))
    spread = np.where(spread > 1e-9 * size, spread, np.where(size > 0, size, 1.0))  # Constant, to rounding.
    return center, spread, REACH * np.maximum(np.abs(seen - center).max(axis=0) / spread, 2.0)


@dataclass(frozen=True, eq=False)
class Body:
    center: Any
    spread: Any
    limit: Any
    trains: ClassVar[bool] = False
    """Whether its hidden layers train on minibatches, and so learn the solver's steps with the dynamics."""

    def hidden(self, z: Float[Array, "*grid inputs"]) -> Float[Array, "*grid units"]:
        raise NotImplementedError

    def features(self, inputs: Inputs) -> Float[Array, "*grid features"]:
        z = jnp.clip((joined(inputs) - self.center) / self.spread, -self.limit, self.limit)
        return jnp.concatenate([jnp.ones((*z.shape[:-1], 1), z.dtype), z, self.hidden(z)], axis=-1)

    def width(self) -> int:
        """How many features it makes."""
        with jax.enable_x64(True):
            return jax.eval_shape(type(self).features, self, ([], self.center)).shape[-1]


@register_dataclass
@dataclass(frozen=True, eq=False)
class Features(Body):
    layers: Layers
    heights: Any

    def hidden(self, z: Array) -> Array:
        return _perceptron(self.layers, z, "tanh") * self.heights

    @classmethod
    def of(
        cls, seen: Float[np.ndarray, "points inputs"], own: int, nets: int, most: int = MOST_UNITS
    ) -> Features:
        """Units that cut through the data, along single inputs and mixtures of them.

        The first `own` inputs are a point's own values, and the rest its neighbours'. Steeper units are
        lower, so that one prior on the head prefers smooth functions. No seed enters.
        """
        center, spread, limit = _standardising(seen, seen.mean(axis=0))
        total = seen.shape[1]
        wanted = UNITS_PER_INPUT * own + MIXING_UNITS * (own > 1)
        count = min(wanted, most, max(UNITS_IN_ALL // nets, LEAST_UNITS))
        axes = [[axis] for axis in range(own)]
        pairs = [list(pair) for pair in itertools.combinations(range(own), 2)] or axes
        pools = [itertools.cycle(pool) for pool in (axes, pairs, [list(range(own))])]
        supports = [next(pools[unit % len(pools)]) for unit in range(count)]
        supports += [list(range(total))] * (NEIGHBOUR_UNITS * (total > own))
        directions = np.random.default_rng(0).normal(size=(len(supports), total))
        for direction, support in zip(directions, supports, strict=True):
            direction[np.setdiff1d(np.arange(total), support)] = 0
        projected = (seen - center) / spread @ directions.T
        # Across data that lie on a thin sheet, a unit is kept from becoming a step.
        width = np.maximum(projected.std(axis=0), 0.3 * np.linalg.norm(directions, axis=1))
        sharpness, place = spread_points(len(supports), 2).T
        steepness = GENTLEST * (STEEPEST / GENTLEST) ** sharpness**1.5
        low, high = projected.min(axis=0), projected.max(axis=0)
        quantiles = np.array([np.quantile(column, q) for column, q in zip(projected.T, place, strict=True)])
        cuts, slopes = (quantiles + low + place * (high - low)) / 2, steepness / width
        heights = 4 * (GENTLEST / steepness) ** 2 / np.sqrt(max(len(supports), 1))
        return cls(center, spread, limit, [(directions.T * slopes, -cuts * slopes)], heights)


@register_dataclass
@dataclass(frozen=True, eq=False)
class Perceptron(Body):
    layers: Layers
    activation: str = field(metadata=_STATIC)
    trains: ClassVar[bool] = True

    def hidden(self, z: Array) -> Array:
        return _perceptron(self.layers, z, self.activation)

    @classmethod
    def of(
        cls, seen: np.ndarray, own: int, sizes: Sequence[int], activation: str, rng: np.random.Generator
    ) -> Perceptron:
        """At first it leans on the point's own values, and less on its neighbours, θ and the code."""
        layers = _random_layers([seen.shape[1], *sizes], rng)
        layers[0][0][own:] *= 0.3
        center, spread, limit = _standardising(seen, seen.mean(axis=0))
        return cls(center, spread, limit, layers, activation)


@register_dataclass
@dataclass(frozen=True, eq=False)
class UserModule(Body):
    layers: list[Any]
    skeleton: Any = field(metadata=_STATIC)
    """All of the module but its weights."""
    trains: ClassVar[bool] = True

    def hidden(self, z: Array) -> Array:
        import equinox

        shape, rest, rest_shape = self.skeleton
        module = equinox.combine(shape.unflatten(self.layers), rest_shape.unflatten(rest))
        hidden = jax.vmap(lambda point: jnp.ravel(module(point)))(z.reshape(-1, z.shape[-1]))
        return hidden.reshape(*z.shape[:-1], -1)

    @staticmethod
    def split(module: Any) -> tuple[list[np.ndarray], Any]:
        """Its weights, and its skeleton."""
        import equinox

        weights, static = equinox.partition(module, equinox.is_inexact_array)
        leaves, shape = jax.tree.flatten(weights)
        rest, rest_shape = jax.tree.flatten(static)
        return [np.asarray(leaf, float) for leaf in leaves], (shape, tuple(rest), rest_shape)

    @classmethod
    def of(cls, seen: np.ndarray, module: Any) -> UserModule:
        center, spread, limit = _standardising(seen, seen.mean(axis=0))
        return cls(center, spread, limit, *cls.split(module))


@register_dataclass
@dataclass(frozen=True, eq=False)
class Encoder:
    """Reads a few numbers off a window of measurements."""

    center: Any
    spread: Any
    layers: Layers
    direct: Any
    """A linear path past the layers."""
    activation: str = field(metadata=_STATIC)

    def __call__(self, window: Float[Array, "slots measured"]) -> Float[Array, " code"]:
        z = jnp.ravel((window - self.center) / self.spread)
        return _perceptron(self.layers, z, self.activation, last=False) + z @ self.direct

    @classmethod
    def of(
        cls, windows: np.ndarray, sizes: Sequence[int], activation: str, rng: np.random.Generator
    ) -> Encoder:
        """At first it gives the whitened principal components of a window's changes."""
        center, spread = windows.mean(axis=(0, 1)), windows.std(axis=(0, 1)) + 1e-300
        z = ((windows - center) / spread).reshape(len(windows), -1)
        changes = np.diff(np.eye(z.shape[1]).reshape(-1, *windows.shape[1:]), axis=1).reshape(z.shape[1], -1)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((z @ changes).T)))
        components = (changes @ axes / np.sqrt(np.maximum(variances, 1e-3 * variances[-1]) + 1e-300))[:, ::-1]
        direct = np.pad(components, [(0, 0), (0, sizes[-1])])[:, : sizes[-1]]
        layers = _random_layers([z.shape[1], *sizes], rng)
        layers[-1] = (0.1 * layers[-1][0], 0 * layers[-1][1])
        return cls(center, spread, layers, direct, activation)


class Shortcut(NamedTuple):
    """For nets that see θ: a linear path from the change in f_T to the output, which layers learn slowly."""

    reference: Any
    """The scaled parameters from which that change is taken."""
    gains: Any


class Coding(NamedTuple):
    """Gives each window a correction of its own."""

    encoder: Encoder
    courses: list[Any]
    """For each net, a linear path from the code to a course in time."""


class Correction(NamedTuple):
    """The weights of all of a model's active nets."""

    bodies: dict[int, Body]
    """By the index of the first net that uses each."""
    heads: list[Any]
    scales: Any
    """The unit of each net's output."""
    shortcut: Shortcut | None = None
    coding: Coding | None = None

    @property
    def trains(self) -> bool:
        return any(body.trains for body in self.bodies.values())

    @property
    def weights(self) -> np.ndarray:
        """All heads, end to end."""
        return np.concatenate([[], *self.heads])

    def with_weights(self, weights: Any) -> Correction:
        ends = np.cumsum([0, *map(len, self.heads)])
        return self._replace(heads=[weights[begin:end] for begin, end in itertools.pairwise(ends)])


class Probe(NamedTuple):
    """For derivatives by the nets' outputs: each has the one given here, and a multiple of a correction's."""

    outputs: Any
    correction: Any = None
    gain: Any = 1.0


def output(body: Body, head: Array, inputs: Inputs) -> Array:
    return body.features(inputs) @ head


frozen_output = jax.custom_jvp(output)
"""`output` with its body held constant. Many tangents then share one pass through the hidden layers."""


@frozen_output.defjvp
def _frozen_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (body, head, inputs), (_, head_change, input_changes) = primals, tangents
    phi, backward = jax.vjp(body.features, inputs)
    (slopes,) = backward(jnp.broadcast_to(head, phi.shape))
    change = sum(map(jnp.multiply, slopes[0], input_changes[0], strict=False), jnp.inner(head_change, phi))
    return phi @ head, change + jnp.sum(slopes[1] * input_changes[1], axis=-1) if slopes[1].size else change
