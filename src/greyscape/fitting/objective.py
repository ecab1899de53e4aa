"""The one objective: −2 log posterior of a model, on some rows.

The theory alone, the hybrid, the network alone and a candidate formula differ only in their `Model`.
"""

import functools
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
from greyscape.fitting.effects import Conditional, at_modes
from greyscape.fitting.layout import Layout
from greyscape.fitting.linear import Columns, Linear, Weighted
from greyscape.fitting.marginal import Clusters
from greyscape.fitting.observations import Expected, Observations, most_likely
from greyscape.fitting.solution import Compared, Derivatives, Solution, Status
from greyscape.fitting.unknowns import AUXILIARY, HEADS, PARAMETERS, SHAKES, STARTS, Block, Prior, Unknowns
from greyscape.model.caching import Cache, once
from greyscape.model.corrections import Correction
from greyscape.model.edits import Edits
from greyscape.model.likelihoods import Working
from greyscape.model.predictors import Guess, Lanes, Simulation
from greyscape.model.riders import Seen
from greyscape.model.runtime import in_parallel, on_device, together
from greyscape.model.simulation import Trajectory
from greyscape.model.structure import Model
from greyscape.model.terms import Trace

CHUNK = 2_000_000
"""About how many derivatives one call of a program computes. It bounds memory, and changes no result."""
TYPICAL_HEAD, FREE_PADDING = 50, 4096
"""For the shape of a call: about how many weights a net has, and numbers that cost less than a compile."""
MOST_PADDING = 20_000
"""Slots that take about as long to simulate, in all the steps of a fit, as a program does to compile."""
KEPT_PER_EFFECT = 4
"""Jacobians that stay cached for each varying parameter."""
OVERFLOW = 1e100
"""A derivative beyond this has a square that would overflow in a sum."""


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

    @classmethod
    def of(cls, context: Context, model: Model, segments: Segments, predictor: Simulation) -> Objective:
        return cls(model, Layout(context, segments, int(segments.lengths.max())), predictor)

    def on(self, segments: Segments, context: Context | None = None) -> Objective:
        """The same objective on other rows, in the same shape where that wastes little."""
        context, slots = context or self.context, self.layout.slots
        longest, total = segments.lengths.max(), segments.lengths.sum()
        fits = longest == slots or (longest < slots and context.packs)
        padding = np.clip(2 * total, FREE_PADDING / context.width - total, MOST_PADDING)
        if fits and self._lanes * slots <= total + padding:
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
        own, space = solution.correction or Correction({}, [], None), self.context.space
        # A net's weights are all alike, while each number of an edit has its own range and size.
        heads = (
            Block(own.weights, own.bounds, fitted=own.fitted)
            if isinstance(own, Edits)
            else Block(own.weights, damping=(1.0, 1.0))
        )
        return Unknowns(
            {
                PARAMETERS: Block(
                    solution.scaled, space.bounds, space.prior(solution.scaled), damping=(0.01, np.inf)
                ),
                STARTS: Block(self.starts(solution), self.layout.start_bounds, fitted=self.layout.estimated),
                HEADS: heads._replace(prior=Prior(solution.ridge)),
                SHAKES: self.context.shakes._replace(value=self._shakes(solution)),
                AUXILIARY: self.context.auxiliary._replace(value=self._auxiliary(solution)),
            }
        )

    def _shakes(self, solution: Solution) -> np.ndarray:
        return self.context.shakes.value if solution.shakes is None else solution.shakes

    def _auxiliary(self, solution: Solution) -> np.ndarray:
        return self.context.auxiliary.value if solution.auxiliary is None else solution.auxiliary

    def shapes(self, solution: Solution) -> Float[np.ndarray, " measured"]:
        return self.context.first_shapes if solution.shapes is None else solution.shapes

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
        scaled, shakes, auxiliary = (unknowns.part(key, vector) for key in (PARAMETERS, SHAKES, AUXILIARY))
        return replace(
            like, scaled=scaled, states=states, correction=correction, shakes=shakes, auxiliary=auxiliary
        )

    def moved(self, solution: Solution, vector: Float[np.ndarray, " unknowns"]) -> Solution:
        """With these values of its unknowns. Any random effects follow them to first order."""
        unknowns = self.unknowns(solution)
        moved = self.solution(solution, unknowns, vector)
        if not self.context.population:
            return moved
        change = self.conditional(solution, unknowns.free()).effects(vector - unknowns.vector)
        return replace(moved, effects=Conditional(self, solution).following(change))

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
        tangents = max(tangents + context.auxiliary.value.size, 1)
        most = max(CHUNK // (self.layout.slots * context.width * tangents), 1)
        return self.lanes or (lanes if lanes <= most else 2 ** int(math.log2(most)))

    @once
    def _chunks(self) -> list[tuple[np.ndarray, Lanes, np.ndarray]]:
        total, chunks = len(self.layout.rows), []
        for begin in range(0, total, self._lanes):
            index = np.minimum(np.arange(begin, begin + self._lanes), total - 1)
            tape = self.layout.tape(index)
            lanes = on_device(
                Lanes(self.context.setting, self.predictor.accuracy(tape.span / self.segments.stride), tape)
            )
            chunks.append((index, lanes, self.context.space.entries(self.layout.rows[index])))
        return chunks

    def _run(
        self, program: Callable[[Model, Lanes, Guess], Any], solution: Solution, frame_errors: Any = None
    ) -> Any:
        starts, total, auxiliary = self.starts(solution), len(self.layout.rows), self._auxiliary(solution)

        def run(chunk: tuple[np.ndarray, Lanes, np.ndarray]) -> Any:
            index, lanes, entries = chunk
            given = self.layout.given_starts(index, starts)
            given = given if frame_errors is None else given + frame_errors[index, None]
            population, rows = self.context.population, self.layout.rows[index]
            scaled = population.shifted(solution.scaled[entries], solution.effects, rows)
            own = population.coded(auxiliary, solution.effects, rows) if auxiliary.size else None
            return program(
                self.model, lanes, Guess(scaled, given, solution.correction, self._shakes(solution), own)
            )

        results = [run(self._chunks[0]), *in_parallel(run, self._chunks[1:])]
        return jax.tree.map(
            lambda *parts: (np.concatenate(parts) if parts[1:] else parts[0])[:total], *results
        )

    def simulate(self, solution: Solution) -> Trajectory:
        """Arrays of shape (lanes, slots, ...)."""
        return self._run(self.predictor.predict, solution)

    def expected(self, solution: Solution, frame_errors: Any = None) -> Expected:
        """`frame_errors`, of shape (lanes, states, *grid), are added to the starts of fields."""

        def predict(*arguments: Any) -> Seen:
            path = self.predictor.predict(*arguments)
            return Seen(path.predicted, path.spread)

        return self._measured(self._run(predict, solution, frame_errors))

    @property
    def jacobian_work(self) -> float:
        """About how many operations a Jacobian by the parameters and the starts takes."""
        context = self.context
        each = max(context.start_count, 1) * (self.predictor.evaluations if context.dynamic else 1)
        return float(self.layout.rows.size * (context.space.count + context.start_count + 1) * each)

    def slopes(self, solution: Solution, *, heads: bool = True) -> tuple[Any, Any]:
        """The predictions in every slot, and their derivatives."""
        return self._run(functools.partial(self.predictor.differentiate, heads=heads), solution)

    def _measured(self, seen: Any) -> Expected:
        return Expected(*jax.tree.map(lambda own: own.ravel()[self.observations.place], seen))

    def means(self, solution: Solution) -> Float[np.ndarray, " residuals"]:
        return self.expected(solution).mean

    def points(self, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The lanes and slots to average terms over: the used rows, thinned evenly to `most` numbers."""
        count = max((most or self.context.plan.landscape_points) // self.context.cells, 2)
        return np.divmod(evenly(self.layout.slot_of_each_row, count), self.layout.slots)

    def trace(self, solution: Solution, most: int | None = None) -> Trace:
        where = self.points(most)
        points = jax.tree.map(lambda array: array[where], self.simulate(solution).points)
        variables = np.moveaxis(np.concatenate([points.states, points.inputs], axis=1), 1, 0)
        extent = np.array([[v.min(), v.max(), v.std()] for v in variables]).reshape(-1, 3).T
        scaled = solution.scaled_in(self.context, self.layout.rows[where])
        return Trace(self.context.setting, solution.correction, points, scaled, extent)

    # The loss

    def compared(self, solution: Solution, expected: Expected | None = None) -> list[Compared]:
        expected, found = expected or self.expected(solution), []
        for name, level, shape in zip(
            self.observations.names, solution.noise, self.shapes(solution), strict=True
        ):
            sample, given = name.compared(expected)
            found.append(Compared(name.likelihood, sample, level if given is None else given, shape))
        return found

    def residuals(
        self, solution: Solution, expected: Expected | None = None
    ) -> Float[np.ndarray, " residuals"]:
        """Normal, with the noise level as their sd, if the model is right."""
        return self.observations.joined(
            own.standardised(y, level, shape) for own, y, level, shape in self.compared(solution, expected)
        )

    def error(self, solution: Solution) -> float:
        """The mean squared miss, with each measured name in units of its own spread."""
        mean, total = self.means(solution), 0.0
        for name, scale in zip(self.observations.names, self.context.scale, strict=True):
            squares = name.misses(mean) ** 2
            most = (
                np.quantile(squares, 1 - name.likelihood.tail)
                if name.likelihood.tail and squares.size
                else np.inf
            )
            total += float(np.minimum(squares, most).sum() / scale**2)
        return total / max(len(mean), 1) if math.isfinite(total) else math.inf

    @once
    def fitted_share(self) -> float:
        """The parameters and starts, for each measurement."""
        return float(len(self.context.space.owner) + self.layout.estimated.sum()) / max(
            len(self.observations.place), 1
        )

    def most_likely(self, names: list[Compared]) -> list[Compared]:
        context, found = self.context, []
        for own, fits, free, scale in zip(
            names, context.fits_level, context.free_level & ~context.models_sd, context.scale, strict=True
        ):
            level, shape, least = own.level if fits else 1.0, own.shape, thresholds.NOISE_FLOOR * scale
            if len(own.sample.mean):
                level, shape = most_likely(
                    own.likelihood, own.sample, level, shape, least if free else None, self.fitted_share
                )
            found.append(own._replace(level=level, shape=shape))
        return found

    def with_noise(self, solution: Solution, unknowns: float = 0.0) -> Solution:
        """With the most likely noise, once this many unknowns have taken their degrees of freedom, or nine in
        ten."""
        likeliest, context = self.scored(solution, fit_noise=True), self.context
        freedom = max(1 - unknowns / max(len(self.observations.place), 1), thresholds.LEAST_FREEDOM)
        levels = likeliest.noise / np.where(context.free_level & ~context.models_sd, np.sqrt(freedom), 1.0)
        return replace(solution, noise=levels, shapes=likeliest.shapes, effects=likeliest.effects)

    def deviance(self, names: list[Compared]) -> float:
        """−2 log likelihood, but for a constant that is free of units."""
        units = 2 * self.observations.exact_counts @ np.log(self.context.scale)
        return float(sum(own.deviance(y, level, shape) for own, y, level, shape in names) - units)

    @once
    def clusters(self) -> Clusters:
        """Of the random effects, for the rows of `weighted`."""
        population, rows = self.context.population, self.observations.row
        return Clusters.of(population, population.index(np.tile(rows, 1 + self.context.models_sd.any())))

    def _likeliest(
        self, solution: Solution, *, fit_noise: bool, tolerance: float = 0.0
    ) -> tuple[Solution, float]:
        """With its deviance."""
        if self.context.population:
            solution, deviance = at_modes(self, solution, fit_variances=fit_noise, tolerance=tolerance)
            names = self.compared(solution, self.derivatives(solution, heads=False).expected)
        else:
            names = self.most_likely(self.compared(solution)) if fit_noise else self.compared(solution)
            deviance = self.deviance(names)
        noise, shapes = np.array([[own.level, own.shape] for own in names]).T
        return replace(solution, noise=noise, shapes=shapes), deviance

    def scored(self, solution: Solution, *, fit_noise: bool = False, tolerance: float = 0.0) -> Solution:
        """The solution with its loss; and, if asked, with the most likely noise and population.

        Random effects are found well enough for a loss that is right to the `tolerance`.
        """
        (likeliest, loss), prior = (
            self._likeliest(solution, fit_noise=fit_noise, tolerance=tolerance),
            self.context.space.prior(solution.scaled),
        )
        weights = solution.correction.weights if solution.correction else np.zeros(0)
        loss += solution.ridge * float(weights @ weights)
        loss += float(np.sum(prior.precision * (solution.scaled - prior.centre) ** 2))
        return replace(likeliest, loss=loss) if math.isfinite(loss) else replace(solution, loss=math.inf)

    @property
    def constant(self) -> float:
        """What `deviance` lacks."""
        return float(
            2 * self.observations.exact_counts @ np.log(self.context.scale) + self.observations.constant()
        )

    def log_likelihood(self, solution: Solution) -> float:
        """Of the measurements as given, with every constant, at the most likely noise, and without priors."""
        return -(self._likeliest(solution, fit_noise=True)[1] + self.constant) / 2

    def working(self, names: list[Compared], *, stepping: bool = False) -> Working:
        return self._joined(
            [own.working(y, level, shape, stepping=stepping) for own, y, level, shape in names]
        )

    def _joined(self, parts: list[Working]) -> Working:
        residual, slope = map(self.observations.joined, zip(*parts, strict=True))
        return Working(residual, np.where(np.isfinite(slope), slope, 0.0))

    @once
    def _jacobians(self) -> Cache:
        """A population's is asked for again after those at nudged effects, and by each thread in turn."""
        return Cache(1 + KEPT_PER_EFFECT * len(self.context.population.varying))

    def derivatives(self, solution: Solution, *, heads: bool = True) -> Derivatives:
        bodies, heads = (
            solution.correction and solution.correction.bodies,
            heads and bool(solution.correction or self.model.equations.weights),
        )

        def compute() -> Derivatives:
            seen, slopes = self.slopes(solution, heads=heads)
            means, spreads = (None if own is None else self._finite(own) for own in slopes)
            assert means
            return Derivatives(self._measured(seen), means, spreads, bodies)

        effects = solution.effects and solution.effects.values.tobytes()
        return self._jacobians.get(
            (self.unknowns(solution).vector.tobytes(), id(bodies), effects, heads), compute
        )

    def _finite(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        jacobian = slopes.reshape(-1, slopes.shape[-1])[self.observations.place]
        broken = ~(np.abs(jacobian) < OVERFLOW)
        jacobian[broken] = 0
        return jacobian, broken.any(axis=0)

    def weighted(self, solution: Solution, *, stepping: bool = False, heads: bool = True) -> list[Weighted]:
        """The working residuals of the means, and then of any spreads that the model gives."""
        expected, (jacobian, broken), of_spreads, _ = self.derivatives(solution, heads=heads)
        names, observations = self.compared(solution, expected), self.observations
        residual, slope = self.working(names, stepping=stepping)
        found = [Weighted(residual, jacobian, slope, broken)]
        if of_spreads:
            residual, slope = self._joined(
                [own.working_spread(y, level, shape) for own, y, level, shape in names]
            )
            modelled = observations.modelled[observations.name]
            found.append(Weighted(residual, of_spreads[0], slope * modelled / expected.spread, of_spreads[1]))
        return found

    def _columns_of(self, unknowns: Unknowns, free: Bool[np.ndarray, " unknowns"]) -> Columns:
        def compute() -> Columns:
            observations = self.observations
            entries = unknowns.index(PARAMETERS)[self.context.space.entries(observations.row)]
            local = np.concatenate([entries, unknowns.index(STARTS)[observations.segment]], axis=1)
            return Columns(local, free, sum(unknowns.index(key).size for key in (HEADS, SHAKES, AUXILIARY)))

        return self._columns.get(free.tobytes(), compute)

    def conditional(
        self, solution: Solution, free: Bool[np.ndarray, " unknowns"], *, stepping: bool = False
    ) -> Linear:
        """As `linearise`, but any random effects stay as they are."""
        columns, (means, *spreads) = (
            self._columns_of(self.unknowns(solution), free),
            self.weighted(solution, stepping=stepping),
        )
        return Linear(columns, means, *(Linear(columns, own) for own in spreads))

    def linearise(
        self,
        solution: Solution,
        free: Bool[np.ndarray, " unknowns"],
        *,
        stepping: bool = False,
        scoring: bool = False,
    ) -> Linear:
        """The working residuals and their derivatives, in units of the noise.

        An optimiser is `stepping`, and may take other weights than Fisher's. In a population, the gradient is
        right only for that and for a test, which is `scoring`.
        """
        if not self.context.population:
            return self.conditional(solution, free, stepping=stepping)
        return Conditional(self, solution).whiten(
            self.conditional(solution, free), stepping=stepping or scoring
        )

    def prepare(self, solution: Solution) -> None:
        """Compile the two programs side by side."""
        free = self.unknowns(solution).free()
        together(lambda: self.linearise(solution, free), lambda: self.means(solution))
