"""The one objective: −2 log posterior of a model, on some rows.

The theory alone, the hybrid, the network alone and a candidate formula differ only in their `Model`.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from greyscape.data.segments import Segments, evenly
from greyscape.fitting import thresholds
from greyscape.fitting.context import Context
from greyscape.fitting.layout import Layout, Observations
from greyscape.fitting.linear import Columns, Linear
from greyscape.fitting.unknowns import HEADS, PARAMETERS, STARTS, Block, Prior, Unknowns
from greyscape.model.caching import Cache, once
from greyscape.model.corrections import Correction
from greyscape.model.edits import Edits
from greyscape.model.predictors import Guess, Lanes, Simulation
from greyscape.model.runtime import in_parallel, on_device, together
from greyscape.model.simulation import Trajectory
from greyscape.model.structure import Model
from greyscape.model.terms import Trace

CHUNK = 2_000_000
"""About how many derivatives one call of a program computes. It bounds memory, and changes no result."""
TYPICAL_HEAD, FREE_PADDING = 50, 4096
"""For the shape of a call: about how many weights a net has, and numbers that cost less than a compile."""
OVERFLOW = 1e100
"""A derivative beyond this has a square that would overflow in a sum."""


class Status(enum.Enum):
    """How an optimiser ended."""

    CONVERGED = "converged"
    NOT_RUN = "it took no step"
    MAX_STEPS = "it was still improving when its steps ran out"
    STALLED = "no step lowered the loss, though the derivatives said that one should"
    NOT_FINITE = "the model or its derivatives are not finite at the best values found"


@dataclass(frozen=True, eq=False)
class Solution:
    """Values of the unknowns. It does not depend on how rows are cut, so it can start another objective."""

    scaled: Float[np.ndarray, " entries"]
    noise: Float[np.ndarray, " measured"]
    states: Float[np.ndarray, "rows states"] | None = None
    """NaN in the rows that were not simulated."""
    correction: Any = None
    """The nets' `Correction`, or an explanation's `Edits`."""
    ridge: float = 0.0
    """The precision of the heads' prior."""
    loss: float = math.inf
    status: Status = Status.NOT_RUN


class Fitted(NamedTuple):
    objective: Objective
    solution: Solution

    def error(self) -> float:
        return self.objective.error(self.solution)

    def sizes(self) -> Float[np.ndarray, " measured"]:
        """The root mean square of each name's residuals."""
        observations = self.objective.observations
        return np.sqrt(
            observations.squares(self.objective.residuals(self.solution)) / np.maximum(observations.counts, 1)
        )

    def status(self) -> Status:
        """The optimiser's, but an exact fit has converged: below its error there is only the solver's."""
        status = self.solution.status
        settles = status in (Status.MAX_STEPS, Status.STALLED) and self.error() < thresholds.EXACT
        return Status.CONVERGED if settles else status


@dataclass(frozen=True, eq=False)
class Objective:
    model: Model
    layout: Layout
    predictor: Simulation
    lanes: int = 0
    """Lanes in one call. Objectives with equal `lanes` and `slots` share their compiled programs."""
    _columns: Cache = field(default_factory=lambda: Cache(4), init=False)
    _jacobians: Cache = field(default_factory=lambda: Cache(1), init=False)

    @classmethod
    def of(cls, context: Context, model: Model, segments: Segments, predictor: Simulation) -> Objective:
        return cls(model, Layout(context, segments, int(segments.lengths.max())), predictor)

    def on(self, segments: Segments, context: Context | None = None) -> Objective:
        """The same objective on other rows, in the same shape where that wastes little."""
        context, slots = context or self.context, self.layout.slots
        longest, total = segments.lengths.max(), segments.lengths.sum()
        fits = longest == slots or (longest < slots and context.packs)
        if fits and self._lanes * slots <= max(3 * total, FREE_PADDING / context.width):
            return Objective(self.model, Layout(context, segments, slots), self.predictor, self._lanes)
        return Objective.of(context, self.model, segments, self.predictor)

    @property
    def context(self) -> Context:
        return self.layout.context

    @property
    def segments(self) -> Segments:
        return self.layout.segments

    @property
    def observations(self) -> Observations:
        return self.layout.observations

    # The unknowns

    def unknowns(self, solution: Solution) -> Unknowns:
        own = solution.correction or Correction({}, [], None)
        # A net's weights are all alike, while each number of an edit has its own range and size.
        heads = (
            Block(own.weights, own.bounds, fitted=own.fitted)
            if isinstance(own, Edits)
            else Block(own.weights, damping=(1.0, 1.0))
        )
        return Unknowns(
            {
                PARAMETERS: Block(solution.scaled, self.context.space.bounds, damping=(0.01, np.inf)),
                STARTS: Block(self.starts(solution), self.layout.start_bounds, fitted=self.layout.estimated),
                HEADS: heads._replace(prior=Prior(solution.ridge)),
            }
        )

    def starts(self, solution: Solution) -> Float[np.ndarray, "segments states"]:
        layout = self.layout
        if solution.states is None:
            return layout.first_starts
        known = solution.states[self.segments.first]
        return np.where(np.isfinite(known) & layout.estimated, known, layout.first_starts).clip(
            *layout.start_bounds
        )

    def solution(
        self, like: Solution, unknowns: Unknowns, vector: Float[np.ndarray, " unknowns"]
    ) -> Solution:
        """`like`, with these values of its unknowns."""
        states = None
        if count := self.context.start_count:
            states = np.full((len(self.segments.used), count), np.nan)
            states[self.segments.first] = unknowns.part(STARTS, vector)
        correction = like.correction and like.correction.with_weights(unknowns.part(HEADS, vector))
        return replace(like, scaled=unknowns.part(PARAMETERS, vector), states=states, correction=correction)

    def solve(self, start: Solution, optimiser: Callable[[Objective, Solution], Solution]) -> Solution:
        """The optimiser's solution, with the states of every row."""
        solution = optimiser(self, start)
        if not self.context.start_count or not math.isfinite(solution.loss):
            return solution
        return replace(solution, states=self.layout.by_row(self.simulate(solution).points.states))

    # Predictions

    @once
    def _lanes(self) -> int:
        lanes, context = len(self.layout.rows), self.context
        tangents = context.space.count + context.start_count + TYPICAL_HEAD * len(self.model.active)
        most = max(CHUNK // (self.layout.slots * context.width * tangents), 1)
        return self.lanes or (lanes if lanes <= most else 2 ** int(math.log2(most)))

    @once
    def _chunks(self) -> list[tuple[np.ndarray, Lanes, np.ndarray]]:
        total, chunks = len(self.layout.rows), []
        for begin in range(0, total, self._lanes):
            index = np.minimum(np.arange(begin, begin + self._lanes), total - 1)
            tape = self.layout.tape(index)
            lanes = on_device(Lanes(self.context.setting, self.predictor.accuracy(tape.span), tape))
            chunks.append((index, lanes, self.context.space.entries(self.layout.rows[index])))
        return chunks

    def _run(
        self, program: Callable[[Model, Lanes, Guess], Any], solution: Solution, frame_errors: Any = None
    ) -> Any:
        starts, total = self.starts(solution), len(self.layout.rows)

        def run(chunk: tuple[np.ndarray, Lanes, np.ndarray]) -> Any:
            index, lanes, entries = chunk
            given = self.layout.given_starts(index, starts)
            given = given if frame_errors is None else given + frame_errors[index, None]
            return program(self.model, lanes, Guess(solution.scaled[entries], given, solution.correction))

        results = [run(self._chunks[0]), *in_parallel(run, self._chunks[1:])]
        return jax.tree.map(
            lambda *parts: (np.concatenate(parts) if parts[1:] else parts[0])[:total], *results
        )

    def simulate(self, solution: Solution) -> Trajectory:
        """Arrays of shape (lanes, slots, ...)."""
        return self._run(self.predictor.predict, solution)

    def means(self, solution: Solution, frame_errors: Any = None) -> Float[np.ndarray, " residuals"]:
        """`frame_errors`, of shape (lanes, states, *grid), are added to the starts of fields."""
        predicted = self._run(lambda *args: self.predictor.predict(*args).predicted, solution, frame_errors)
        return predicted.ravel()[self.observations.place]

    def points(self, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The lanes and slots to average terms over: the used rows, thinned evenly to `most` numbers."""
        count = max((most or self.context.plan.landscape_points) // self.context.cells, 2)
        return np.divmod(evenly(self.layout.slot_of_each_row, count), self.layout.slots)

    def trace(self, solution: Solution, most: int | None = None) -> Trace:
        where = self.points(most)
        points = jax.tree.map(lambda array: array[where], self.simulate(solution).points)
        variables = np.moveaxis(np.concatenate([points.states, points.inputs], axis=1), 1, 0)
        extent = np.array([[v.min(), v.max(), v.std()] for v in variables]).reshape(-1, 3).T
        scaled = solution.scaled[self.context.space.entries(self.layout.rows[where])]
        return Trace(self.context.setting, solution.correction, points, scaled, extent)

    # The loss

    def residuals(self, solution: Solution) -> Float[np.ndarray, " residuals"]:
        """Over any known sd, but not yet over the noise level."""
        return self.observations.residuals(self.means(solution))

    def error(self, solution: Solution) -> float:
        """The mean squared residual, with each measured name in units of its own spread."""
        squares = self.observations.squares(self.residuals(solution)) / self.context.scale**2
        error = float(squares.sum() / max(len(self.observations.place), 1))
        return error if math.isfinite(error) else math.inf

    def noise_levels(self, residuals: np.ndarray, unknowns: float = 0.0) -> Float[np.ndarray, " measured"]:
        """The most likely, once this many unknowns have taken their degrees of freedom, or nine in ten."""
        counts, scale = self.observations.counts, self.context.scale
        freedom = counts * max(1 - unknowns / max(counts.sum(), 1), 0.1)
        levels = np.sqrt(self.observations.squares(residuals) / np.where(counts > 0, freedom, 1))
        levels = np.where(counts > 0, np.maximum(levels, thresholds.NOISE_FLOOR * scale), scale)
        return np.where(self.context.fits_level, levels, 1.0)

    def deviance(self, residuals: np.ndarray, noise: np.ndarray) -> float:
        """−2 log likelihood, but for a constant that is free of units."""
        observations = self.observations
        fit = observations.squares(residuals) @ noise**-2.0
        return float(fit + 2 * observations.counts @ np.log(noise / self.context.scale))

    def scored(self, solution: Solution, *, fit_noise: bool = False) -> Solution:
        """The solution with its loss; and, if asked, with the most likely noise levels."""
        residuals = self.residuals(solution)
        noise = self.noise_levels(residuals) if fit_noise else solution.noise
        weights = solution.correction.weights if solution.correction else np.zeros(0)
        loss = self.deviance(residuals, noise) + solution.ridge * float(weights @ weights)
        return replace(solution, noise=noise, loss=loss if math.isfinite(loss) else math.inf)

    def log_likelihood(self, solution: Solution) -> float:
        """Of the measurements as given, with every constant, at the most likely noise levels."""
        observations, residuals = self.observations, self.residuals(solution)
        units = 2 * observations.counts @ np.log(self.context.scale)
        return -(self.deviance(residuals, self.noise_levels(residuals)) + units + observations.constant()) / 2

    def linearise(self, solution: Solution, free: Bool[np.ndarray, " unknowns"]) -> Linear:
        """The working residuals and their derivatives, in units of the noise."""
        observations, unknowns = self.observations, self.unknowns(solution)

        def differentiate() -> tuple[Any, ...]:
            mean, jacobian = self._run(self.predictor.differentiate, solution)
            jacobian = jacobian.reshape(-1, jacobian.shape[-1])[observations.place]
            residual, slope = observations.working(mean.ravel()[observations.place])
            jacobian *= slope[:, None]
            broken = ~(np.abs(jacobian) < OVERFLOW)
            jacobian[broken] = 0
            return residual, jacobian, broken.any(axis=0), bodies  # Kept, so that their `id` stays theirs.

        def columns() -> Columns:
            entries = unknowns.index(PARAMETERS)[self.context.space.entries(observations.row)]
            local = np.concatenate([entries, unknowns.index(STARTS)[observations.segment]], axis=1)
            return Columns(local, free, unknowns.index(HEADS).size)

        bodies = solution.correction and solution.correction.bodies
        residual, jacobian, broken, _ = self._jacobians.get(
            (unknowns.vector.tobytes(), id(bodies)), differentiate
        )
        weight = observations.weight / solution.noise[observations.name]
        return Linear(self._columns.get(free.tobytes(), columns), residual, jacobian, weight, broken)

    def prepare(self, solution: Solution) -> None:
        """Compile the two programs side by side."""
        free = self.unknowns(solution).free()
        together(lambda: self.linearise(solution, free), lambda: self.means(solution))
