"""States that ride along with a model's own through the solver: running totals, and a filter's covariance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from greyscape.model.equations import Values
from greyscape.model.integration import States
from greyscape.study.system import Equations

TINY = 1e-300


class Seen(NamedTuple):
    """What the model says of a row's measurements."""

    mean: Float[Array, "measured *grid"]
    spread: Float[Array, "measured *grid"] | None
    """Their sd, over any that the study declares; None if the model gives none."""


class Row(NamedTuple):
    """What riders need of a row."""

    closes: Any
    """For each total, whether it starts again after this row."""
    heard: Any
    """The measurements that a filter may use; NaN for the others."""
    sd: Any
    opens: Any
    """Whether a start is estimated here."""


@dataclass(frozen=True)
class Riders:
    """None at all."""

    equations: Equations

    @property
    def count(self) -> int:
        return 0

    def rates(self, values_at: Callable[[States], Values], states: States, own: States) -> States:
        """Of the model's states, and then of the riders."""
        return values_at(states).each[: len(states)]

    def at_row(
        self, seen_at: Callable[[States], Seen], states: States, own: States, row: Row
    ) -> tuple[States, Any]:
        """All the states after the row, and what to record of it."""
        return states, None

    def reading(self, seen: Seen, record: Any) -> tuple[Seen, Any]:
        """The prediction, and for a filter the share of a change in the states that outlasts the row."""
        return seen, None


class Totals(Riders):
    """The integrals of some measured formulas."""

    @property
    def count(self) -> int:
        return len(self.equations.totals)

    def rates(self, values_at: Callable[[States], Values], states: States, own: States) -> States:
        values = values_at(states)
        return [*values.each[: len(states)], *(values.measured[k] for k in self.equations.totals)]

    def at_row(
        self, seen_at: Callable[[States], Seen], states: States, own: States, row: Row
    ) -> tuple[States, Any]:
        return [
            *states,
            *(jnp.where(closes, 0.0, total) for closes, total in zip(row.closes, own, strict=True)),
        ], jnp.stack(own)

    def reading(self, seen: Seen, record: Any) -> tuple[Seen, Any]:
        return seen._replace(mean=seen.mean.at[np.array(self.equations.totals)].set(record)), None


@dataclass(frozen=True)
class KalmanFilter(Riders):
    """The continuous-discrete extended Kalman filter. The covariance P obeys dP/dt = FP + PFᵀ + Q, and is 0
    where a segment starts, since starts are unknowns of the fit."""

    shakes: Float[Array, " shakes"]
    """The variances of the process noise; of each measured name's doubt where it `opens`; and of its
    noise."""

    @property
    def _triangle(self) -> tuple[np.ndarray, np.ndarray]:
        return np.triu_indices(len(self.equations.states))

    @property
    def count(self) -> int:
        return len(self._triangle[0])

    def _covariance(self, own: States) -> Float[Array, "states states"]:
        place = np.zeros((len(self.equations.states),) * 2, int)
        place[self._triangle] = place.T[self._triangle] = np.arange(self.count)
        return jnp.stack(own)[place]

    def rates(self, values_at: Callable[[States], Values], states: States, own: States) -> States:
        assert self.equations.process
        shaken, count = np.array(self.equations.process.states), len(states)
        drift, slope = jax.linearize(lambda y: jnp.stack(values_at(list(y)).each[:count]), jnp.stack(states))
        spreading = jax.vmap(slope)(self._covariance(own))
        shaking = jnp.zeros(count).at[shaken].set(self.shakes[: len(shaken)])
        return [*drift, *(spreading + spreading.T + jnp.diag(shaking))[self._triangle]]

    def at_row(
        self, seen_at: Callable[[States], Seen], states: States, own: States, row: Row
    ) -> tuple[States, Any]:
        """The measurements are taken one by one, so each one's error is independent of all before it."""
        assert self.equations.process
        logs, (doubts, levels) = (
            np.array(self.equations.process.logs),
            self.shakes[-2 * len(row.sd) :].reshape(2, -1),
        )

        def even(values: Array) -> Array:
            return jnp.where(logs, jnp.log(jnp.where(logs, jnp.maximum(values, TINY), 1.0)), values)

        def observe(y: Array) -> tuple[Array, tuple[Array, Any]]:
            seen = seen_at(list(y))
            return even(seen.mean), (even(seen.mean), 1.0 if seen.spread is None else seen.spread)

        before, covariance = jnp.stack(states), self._covariance(own)
        slopes, (expected, spread) = jax.jacfwd(observe, has_aux=True)(before)
        variances, heard = levels * (spread * row.sd) ** 2 + row.opens * doubts, ~jnp.isnan(row.heard)
        measured = even(jnp.where(heard, row.heard, 1.0))
        y, kept, means, spreads = before, jnp.eye(len(before)), [], []
        for k, slope in enumerate(slopes):
            shared = jnp.sum(covariance * slope, axis=1)
            variance = jnp.maximum(jnp.sum(slope * shared), 0) + variances[k]
            means.append(expected[k] + jnp.sum(slope * (y - before)))
            spreads.append(jnp.sqrt(variance))
            gain = heard[k] * shared / variance
            y += gain * (measured[k] - means[k])
            covariance -= jnp.outer(gain, shared)
            kept -= jnp.outer(gain, jnp.sum(slope[:, None] * kept, axis=0))
        mean = jnp.stack(means)
        seen = Seen(jnp.where(logs, jnp.exp(jnp.where(logs, mean, 0.0)), mean), jnp.stack(spreads) / row.sd)
        return [*y, *covariance[self._triangle]], (seen, kept)

    def reading(self, seen: Seen, record: Any) -> tuple[Seen, Any]:
        return record


def riders_of(equations: Equations, shakes: Any) -> Riders:
    return (
        KalmanFilter(equations, shakes)
        if equations.process
        else (Totals if equations.totals else Riders)(equations)
    )
