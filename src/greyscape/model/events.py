"""Events: when a condition turns true, some states are set to other values."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from greyscape.model.integration import States
from greyscape.model.structure import Model
from greyscape.model.switches import values_of


def _known(model: Model, names: Mapping[str, Any], y: States) -> dict[str, Any]:
    return {**names, **dict(zip(model.equations.states, y, strict=False))}


def holding(model: Model, names: Mapping[str, Any], y: States) -> Bool[Array, " events"]:
    """Whether each condition is true. `names` are all but the states and the defined ones."""
    conditions = tuple(event.when for event in model.equations.events)
    return jnp.array([value != 0 for value in values_of(model, conditions, _known(model, names, y))], bool)


def applied(model: Model, index: int, names: Mapping[str, Any], y: States, fires: Array) -> States:
    """All of one event's formulas see the states as they were before it."""
    changes, y = dict(model.equations.events[index].changes), list(y)
    for state, value in zip(
        changes, values_of(model, tuple(changes.values()), _known(model, names, y)), strict=True
    ):
        y[state] = jnp.where(fires, value, y[state])
    return y


def fired(
    model: Model, names: Mapping[str, Any], y: States, held: Array
) -> tuple[States, Bool[Array, " events"]]:
    """The states after the events whose conditions have turned true since they were as `held`.

    They are taken in the order written, so one can set off a later one.
    """
    for index in range(len(model.equations.events)):
        y = applied(model, index, names, y, holding(model, names, y)[index] & ~held[index])
    return y, holding(model, names, y)
