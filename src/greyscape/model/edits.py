"""Edits of a theory as data, so that one compiled program fits every candidate explanation.

A model has *sites* at which something may be put in, each written as a net. An edit puts

    a · h(x; p, q) · v · w − offset

into one site, where h is one of a few shapes, and x, v and w are among the model's variables.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float

from greyscape.model.functions import FUNCTIONS
from greyscape.study.expressions import Expr, evaluate

SLOTS = 5
"""Edits in one model: four, and one more to try."""
NUMBERS = 3
"""Of an edit: a, p and q."""
ONE, HIDDEN = 0, 1
"""The first two variables: the number 1, and the one hidden state z that an edit may use."""
LARGEST_EXPONENT = 50.0


class Shape(enum.IntEnum):
    """The user's own candidates are numbered on from these."""

    PLAIN = 0
    ABS = enum.auto()
    STEP = enum.auto()
    SIGN = enum.auto()
    ABOVE = enum.auto()
    BELOW = enum.auto()
    SATURATION = enum.auto()
    POWER = enum.auto()
    HILL = enum.auto()
    EXP = enum.auto()
    WAVE = enum.auto()
    MEMORY = enum.auto()
    EXCHANGE = enum.auto()


def shape_of(shape: int, x: Any, p: Any, q: Any, z: Any, xp: Any) -> Any:
    """h(x; p, q).

    A jump is a ramp of width q, so that it has a derivative. With z, p is its time constant.
    """

    def power() -> Any:
        return xp.exp(q * xp.log(xp.abs(x / p) + 1e-12))

    shapes: dict[int, Callable[[], Any]] = {
        Shape.PLAIN: lambda: x,
        Shape.ABS: lambda: xp.abs(x),
        Shape.STEP: lambda: xp.clip((x - p) / q + 0.5, 0, 1),
        Shape.SIGN: lambda: xp.clip(x / q, -1, 1),
        Shape.ABOVE: lambda: xp.maximum(x - p, 0),
        Shape.BELOW: lambda: xp.maximum(p - x, 0),
        Shape.SATURATION: lambda: x / (p + xp.abs(x)),
        Shape.POWER: power,
        Shape.HILL: lambda: 1 - 1 / (1 + power()),
        Shape.EXP: lambda: xp.exp(xp.minimum(p * (x - q), LARGEST_EXPONENT)),
        Shape.WAVE: lambda: xp.sin(p * x + q),
        Shape.MEMORY: lambda: z,
        Shape.EXCHANGE: lambda: z - x,
    }
    return shapes[shape]()


def own_shape(formula: Expr, variables: Any, p: Any, q: Any, table: Any) -> Any:
    """A candidate of the user's, whose names are "p", "q" and the numbers of variables."""
    return evaluate(formula, {"p": p, "q": q} | {str(k): value for k, value in enumerate(variables)}, table)


@register_dataclass
@dataclass(frozen=True, eq=False)
class Edits:
    """A correction that is a few edits. The last site is the rate of z, and its net sees the variables."""

    heads: list[Any]
    """One array of each slot's numbers, scaled as parameters are."""
    bodies: dict[str, Any]
    """By slot: the `site`, `shape`, `variables` and `offset`; and for each number `low`, `span`, `log`,
    `fitted` and `bounded`."""
    own: tuple[Expr, ...] = field(metadata={"static": True})
    trains: ClassVar[bool] = False

    @property
    def weights(self) -> np.ndarray:
        return self.heads[0]

    def with_weights(self, weights: Any) -> Edits:
        return replace(self, heads=[weights])

    @property
    def fitted(self) -> np.ndarray:
        return self.bodies["fitted"].ravel()

    @property
    def bounds(self) -> np.ndarray:
        return np.where(self.bodies["bounded"].ravel(), [[0.0], [1.0]], [[-np.inf], [np.inf]])

    def numbers(self, xp: Any = np) -> Float[np.ndarray, "slots 3"]:
        table = self.bodies
        value = table["low"] + table["span"] * self.heads[0].reshape(SLOTS, NUMBERS)
        return xp.where(table["log"], xp.exp(xp.where(table["log"], value, 0.0)), value)

    def outputs(self, variables: list[Array], sites: int) -> Float[Array, "sites *grid"]:
        table, stacked = self.bodies, jnp.stack(variables)

        def by_slot(array: Any) -> Array:
            return array.reshape(-1, *[1] * (stacked.ndim - 1))

        (a, p, q), (x, v, w) = (
            map(by_slot, self.numbers(jnp).T),
            (stacked[index] for index in table["variables"].T),
        )
        shape, z = by_slot(table["shape"]), variables[HIDDEN]
        every = [shape_of(k, x, p, q, z, jnp) for k in Shape]
        every += [own_shape(formula, variables, p, q, FUNCTIONS) for formula in self.own]
        h = x
        for k, value in enumerate(every):
            h = jnp.where(shape == k, value, h)
        values = a * h * v * w - by_slot(table["offset"])
        hidden = jnp.where((shape == Shape.MEMORY) | (shape == Shape.EXCHANGE), (x - z) / p, 0.0).sum(axis=0)
        chosen = table["site"] == jnp.arange(sites - 1)[:, None]
        # XLA would fuse a masked sum with the shapes, and compute them anew for each site and tangent.
        added = jnp.tensordot(chosen.astype(values.dtype), values, 1)
        return jnp.concatenate([added, hidden[None]])
