"""The theory's fit to some data, and what the nets for those data are built on.

Inputs and outputs are standardised, so no result depends on a unit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from greyscape.data.segments import Segments, evenly
from greyscape.fitting import accuracy, shooting
from greyscape.fitting.context import Context
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.solution import Solution
from greyscape.model import structure
from greyscape.model.caching import once
from greyscape.model.corrections import LEAST_UNITS, MOST_UNITS, Body, Correction, Features
from greyscape.model.predictors import Simulation
from greyscape.model.structure import Model
from greyscape.model.terms import Trace, rms, survey, target_slopes
from greyscape.study.errors import StudyError
from greyscape.study.system import CODE_SPAN

SOLVER_SHARE = 0.01
"""Of the theory's residuals, that the error of the solver with which a hybrid begins may be."""
REGRESSION_RIDGE = 1e-6
"""For each point: enough to keep nearly equal features from cancelling with huge weights."""
SAMPLING = 2
"""The stream of random numbers that draws a hybrid's sample."""

BodyMaker = Callable[[Float[np.ndarray, "points inputs"], int], Body]
"""From what a net sees, and how many of those values are the point's own."""


@dataclass(frozen=True, eq=False)
class Baseline:
    theory: Fitted
    seed: int

    @property
    def context(self) -> Context:
        return self.theory.objective.context

    @once
    def segments(self) -> Segments:
        return self.context.segments(self.context.used)

    @once
    def trace(self) -> Trace:
        """The theory's own trace, with each measured state put back to its measurement.

        Codes and owned states stand still in the theory. They are scattered as they will be under the nets.
        """
        (objective, solution), context = self.theory, self.context
        trace = objective.trace(solution, context.plan.surveyed_points)
        rows, states = (
            objective.layout.rows[objective.points(context.plan.surveyed_points)],
            trace.points.states.copy(),
        )
        for state, column in context.state_columns.items():
            measured = context.data.measured[rows, column]
            states[:, state] = np.where(np.isfinite(measured), measured, states[:, state])
        eq, rng, auxiliary = context.system.equations, np.random.default_rng(0), trace.points.auxiliary
        for state in map(eq.states.index, eq.owned):
            states[:, state] = rng.normal(size=states[:, state].shape)
        if eq.codes:
            auxiliary = np.c_[
                auxiliary[:, : eq.weights], rng.normal(size=(len(rows), len(eq.codes))) / CODE_SPAN
            ]
        return trace._replace(points=trace.points._replace(states=states, auxiliary=auxiliary))

    @once
    def scales(self) -> Float[np.ndarray, " targets"]:
        """A typical size of each equation.

        A rate's is the theory's, or what the data do if that is larger.
        """
        context, model = self.context, structure.hybrid(self.context.system)
        targets, eq = survey(model, self.trace)[0], model.equations
        scales = rms(targets)
        duration = float(np.median(context.data.time[context.data.offsets[1:] - 1])) or 1.0
        rows = evenly(np.flatnonzero(context.used), max(context.plan.surveyed_points // context.width, 2))
        for index, key in enumerate(model.formulas):
            if key in eq.states:
                scales[index] = max(scales[index], self.trace.points.states[:, index].std() / duration)
            else:
                # A measured formula's own size says little, as its origin is arbitrary.
                measured = context.data.measured[rows, eq.measured.index(key)]
                scales[index] = np.hypot(
                    np.nanstd(measured), np.nanmean(measured) - np.nanmean(targets[:, index])
                )
        return np.where(scales > 0, scales, 1.0)

    @once
    def predictor(self) -> Simulation:
        """One that suits a hybrid."""
        return accuracy.cheapest(*self.theory, SOLVER_SHARE).predictor

    def objective(self, model: Model, numbers: int) -> Objective:
        """The model on these data, or on a sample of this many numbers."""
        context, space = self.context, self.context.space
        sample = shooting.within(
            context, self.segments, numbers, np.random.default_rng([self.seed, SAMPLING])
        )
        # A group that a sample leaves out would keep the theory's value, while the others move.
        whole = sample is self.segments or len(np.unique(space.entries(sample.first))) < len(space.owner)
        objective = self.theory.objective.on(self.segments if whole else sample)
        lanes = objective.lanes if sample is self.segments else 0
        return replace(objective, model=model, predictor=self.predictor, lanes=lanes)

    def correction(
        self, model: Model, make: BodyMaker | None = None, trace: Trace | None = None
    ) -> Correction:
        """One whose output is zero. Its bodies are fixed features, unless `make` makes others."""
        _, slopes, sights = survey(model, trace or self.trace)
        bodies, widths = {}, {}
        for index in sorted(set(model.bodies)):
            net = model.equations.nets[index]
            seen = np.nan_to_num(sights.get(index, np.zeros((1, len(net.sees)))), posinf=0, neginf=0)
            seen = seen.reshape(seen[..., :1].size or 1, seen.shape[-1])
            # An owned state's scale and shape are arbitrary, so its net needs few units.
            most = LEAST_UNITS if net.home in model.equations.owned else MOST_UNITS
            body = (
                make(seen, len(net.sees))
                if make
                else Features.of(seen, len(net.sees), len(model.active), most)
            )
            try:
                bodies[index], widths[index] = body, body.width()
            except (TypeError, ValueError) as error:
                raise StudyError(
                    f"network: it must take one vector of {seen.shape[1]} numbers, which is what the net on "
                    f"`{net.home}` sees here. Build it with that input size.\n{error}"
                ) from error
        # A net's scale is the output that would change the equations by their own typical size.
        effects = [
            np.linalg.norm(rms(slopes[..., place]) / self.scales) for place in range(len(model.active))
        ]
        scales = np.array([1 / effect if effect > 0 else 0.0 for effect in effects])
        return Correction(bodies, [np.zeros(widths[index]) for index in model.bodies], scales)

    def regressed(self, model: Model, solution: Solution, trace: Trace, wanted: np.ndarray) -> Solution:
        """The solution with the heads whose output comes nearest to `wanted` at the trace's points."""
        assert solution.correction
        slopes = target_slopes(model, trace._replace(correction=solution.correction))[1]
        weight = 1 / self.scales.reshape(-1, *[1] * (wanted.ndim - 2))
        design = np.nan_to_num(slopes * weight[..., None]).reshape(wanted.size, -1)
        gram = design.T @ design + REGRESSION_RIDGE * len(design) * np.eye(design.shape[1])
        weights = np.linalg.solve(gram, design.T @ np.nan_to_num(wanted * weight).ravel())
        return replace(solution, correction=solution.correction.with_weights(weights))
