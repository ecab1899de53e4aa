"""From a tape of rows to the model's value of each measurement, and to its derivatives."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from greyscape.model.corrections import Correction
from greyscape.model.edits import Edits
from greyscape.model.equations import Setting
from greyscape.model.integration import Method
from greyscape.model.riders import Seen
from greyscape.model.runtime import compiled
from greyscape.model.simulation import Tape, Trajectory, named_values, simulate_lane
from greyscape.model.structure import Model
from greyscape.model.switches import switches_in, values_of
from greyscape.study.expressions import Expr

COARSEST_TOLERANCE = 1e-4
"""Of an adaptive method at level 0. Each level divides it by ten."""
MOST_STEPS = 1000
"""Of RK4 across one gap between rows, at level 0."""
RK4_STAGES = 4
ROUNDING_UP = 1e-6
"""Rounds a gap of exactly one and a half steps up, whatever the times' rounding errors."""
ADAPTIVE_EVALUATIONS = 200
"""About how often an adaptive method evaluates the rates between two rows."""


class Lanes(NamedTuple):
    """All that a predictor needs of some lanes, but for the unknowns."""

    setting: Setting
    accuracy: Any
    tape: Tape


class Guess(NamedTuple):
    """The unknowns, as each slot of a tape sees them. Derivatives come in the same five parts."""

    parameters: Float[np.ndarray, "lanes slots parameters"]
    starts: Float[np.ndarray, "lanes slots states *grid"]
    correction: Correction | Edits | None
    shakes: Float[np.ndarray, " shakes"]
    """The variances of a filter's noises."""
    auxiliary: Any
    """Of shape (lanes, slots, auxiliary), if the model has any."""


class Simulation(NamedTuple):
    """It follows each segment from its start. Only with process noise does it heed the measurements.

    RK4 takes 2^`level` steps in each `step` of time; an adaptive method's tolerance falls with `level`.
    """

    method: Method
    level: int
    step: float

    @property
    def evaluations(self) -> int:
        """Of the rates, between two rows."""
        return RK4_STAGES * 2**self.level if self.method == "rk4" else ADAPTIVE_EVALUATIONS

    def accuracy(self, spans: Float[np.ndarray, "lanes slots"]) -> np.ndarray:
        if self.method != "rk4":
            return np.full(spans.shape[1], COARSEST_TOLERANCE / 10**self.level)
        longest = spans.max(axis=0) / self.step
        return (np.clip(np.round(longest + ROUNDING_UP), longest > 0, MOST_STEPS) * 2**self.level).astype(
            np.int32
        )

    def predict(self, model: Model, lanes: Lanes, guess: Guess) -> Trajectory:
        return _simulate(model, self.method, lanes, guess)

    def differentiate(
        self, model: Model, lanes: Lanes, guess: Guess, *, heads: bool = True
    ) -> tuple[Seen, Seen]:
        """The predictions, and their derivatives by the parts of `guess`. Those by the `heads`, and with
        them the readouts' weights, cost most."""
        return _differentiate(model, self.method, heads, lanes, guess)


def _steps_for_waves(model: Model, phases: tuple[Expr, ...], lanes: Lanes, guess: Guess) -> Array:
    """RK4's steps to each slot, times the whole half-periods in its gap of the fastest wave in time.

    Steps that span whole periods would see a constant, and so would steps half as long.
    """

    def at(scaled: Array, t: Array, inputs: Array) -> Array:
        return jnp.stack(values_of(model, phases, named_values(model, lanes.setting, scaled, t, inputs)))

    tape = lanes.tape
    angles = jax.vmap(jax.vmap(at))(jax.lax.stop_gradient(jnp.asarray(guess.parameters)), tape.t, tape.inputs)
    turned = jnp.abs(jnp.diff(angles, axis=1, prepend=angles[:, :1])).max(axis=2)
    halves = jnp.where((tape.span > 0) & jnp.isfinite(turned), turned / jnp.pi, 0.0).max(axis=0)
    return lanes.accuracy * jnp.clip(halves, 1, MOST_STEPS).astype(jnp.int32)


def _over_lanes(model: Model, method: Method, lanes: Lanes, guess: Guess, *, frozen: bool) -> Trajectory:
    """`vmap`, but a single lane runs unbatched, where an adaptive loop needs no masks."""
    if method == "rk4" and (phases := switches_in(model).phases):
        lanes = lanes._replace(accuracy=_steps_for_waves(model, phases, lanes, guess))

    def lane(*own: Any) -> Trajectory:
        return simulate_lane(
            model,
            method,
            lanes.setting,
            guess.correction,
            lanes.accuracy,
            *own,
            shakes=guess.shakes,
            frozen=frozen,
        )

    arrays = (lanes.tape._replace(auxiliary=guess.auxiliary), guess.parameters, guess.starts)
    if len(guess.starts) > 1:
        return jax.vmap(lane)(*arrays)
    return jax.tree.map(lambda a: a[None], lane(*jax.tree.map(lambda a: a[0], arrays)))


@compiled(0, 1)
def _simulate(model: Model, method: Method, lanes: Lanes, guess: Guess) -> Trajectory:
    return _over_lanes(model, method, lanes, guess, frozen=False)


@compiled(0, 1, 2)
def _differentiate(
    model: Model, method: Method, heads: bool, lanes: Lanes, guess: Guess
) -> tuple[Seen, Seen]:
    """A prediction depends on the parameters and start of its own segment alone. So one tangent that moves a
    value in all segments at once gives all their derivatives, however many segments there are."""
    correction = guess.correction
    weights = jnp.concatenate(correction.heads) if correction and heads else jnp.zeros(0)
    starts = 0 if model.equations.grid else guess.starts.shape[2]
    readouts, codes = model.equations.weights, len(model.equations.codes)
    sizes = [guess.parameters.shape[-1], starts, len(weights), len(guess.shakes), codes]

    def predict(moved: Guess) -> tuple[Seen, Seen]:
        path = _over_lanes(model, method, lanes, moved, frozen=True)
        return Seen(path.predicted, path.spread), Seen(path.predicted, path.spread)

    def moved(change: Array) -> Guess:
        theta, start, changes, shakes, code = jax.lax.split(change, sizes)
        return Guess(
            guess.parameters + theta,
            guess.starts + start if starts else guess.starts,
            correction.with_weights(weights + changes) if correction and heads else correction,
            guess.shakes + shakes,
            guess.auxiliary + jnp.pad(code, (readouts, 0)) if codes else guess.auxiliary,
        )

    def read_out(change: Array) -> Seen:
        return predict(guess._replace(auxiliary=guess.auxiliary + jnp.pad(change, (0, codes))))[0]

    jacobian, value = jax.jacfwd(lambda change: predict(moved(change)), has_aux=True)(jnp.zeros(sum(sizes)))
    if not (heads and readouts):
        return value, jacobian
    # Apart from the others, these tangents need not pass through the solver.
    more, place = jax.jacfwd(read_out)(jnp.zeros(readouts)), sum(sizes) - codes
    return value, jax.tree.map(
        lambda a, b: jnp.concatenate([a[..., :place], b, a[..., place:]], -1), jacobian, more
    )
