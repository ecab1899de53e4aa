"""What doses add to the states: boluses at rows, infusions between them, and both after a lag."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from greyscape.model.structure import Model
from greyscape.model.switches import values_of


class Schedule(NamedTuple):
    """Every row of the data, for the doses that arrive after a lag."""

    clock: Any
    given: Any
    """The sum of the series' boluses up to each row, with its own."""
    infusions: Any

    def at(self, time: Array, begin: Array, state: int) -> tuple[Array, Array]:
        """Just before this time, in the series whose clock starts at `begin`: the sum, and the rate."""
        row = jnp.searchsorted(self.clock, lax.stop_gradient(time)) - 1
        given, rate = (jnp.where(time > begin, jnp.asarray(own)[row, state], 0.0) for own in self[1:])
        return given, rate


class Doses(NamedTuple):
    """Of one gap between rows."""

    schedule: Schedule | None
    fractions: list[Any]
    lags: dict[int, Array]
    """By state."""

    @classmethod
    def of(cls, model: Model, schedule: Schedule | None, names: dict[str, Any]) -> Doses:
        fractions: list[Any] = [1.0] * len(model.equations.states)
        lags = {}
        for state, lag, fraction in model.equations.doses:
            if fraction:
                (fractions[state],) = values_of(model, (fraction,), names)
            if lag:
                lags[state] = jnp.maximum(values_of(model, (lag,), names)[0], 0.0)
        return cls(schedule, fractions, lags)

    def at_once(self, amounts: Any) -> list[Any]:
        """Of a row's boluses or infusions, what reaches each state with no lag."""
        return [0.0 if k in self.lags else amounts[k] * own for k, own in enumerate(self.fractions)]

    def arrived(self, clock: Array, begin: Array) -> dict[int, tuple[Array, Array]]:
        """For each state with a lag: the sum of the boluses that have arrived by then, and the rate."""
        return {k: self.schedule.at(clock - lag, begin, k) for k, lag in self.lags.items() if self.schedule}
