"""Which edits are worth a fit: all are tried at once, to first order around a path that fits the data.

That is the hybrid's at first, so the network guides the search. What its nets or edits add is taken out,
and each candidate is put in. The linearised equations carry both to the measurements.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from greyscape.analysis.explaining.bench import Bench
from greyscape.analysis.explaining.catalogue import FREE, Edit
from greyscape.fitting.objective import Fitted
from greyscape.fitting.solution import Solution
from greyscape.fitting.unknowns import HEADS, PARAMETERS
from greyscape.model import simulation
from greyscape.model.caching import Cache, once
from greyscape.model.corrections import Probe
from greyscape.model.edits import NUMBERS, Shape, own_shape, shape_of
from greyscape.model.equations import Point, Setting, equations_at
from greyscape.model.runtime import compiled
from greyscape.model.structure import Model
from greyscape.study.expressions import functions

NUDGE = 0.01
"""Of a number inside an edit, as a share of its range, for the derivative. It smooths a step's too."""
TRUSTED = 0.15
"""The share of its range by which such a number moves, at most, on the word of that derivative."""
FIELD_POINTS = 4000
DEPENDENT = 1e-6
"""A singular value, among columns of length one, below which a direction is only rounding."""

_NUMPY = functions(np)


class Local(NamedTuple):
    """The rates and then the measured names, at each point."""

    values: Float[np.ndarray, "points targets *grid"]
    by_states: Float[np.ndarray, "points targets states"]
    by_sites: Float[np.ndarray, "points targets *grid sites"]
    by_parameters: Float[np.ndarray, "points targets *grid parameters"]
    added: Float[np.ndarray, "points targets *grid"]
    """What the correction adds, to first order in each site."""


@compiled(0)
def _local(
    model: Model, setting: Setting, correction: Any, scaled: Array, points: Point
) -> tuple[Array, ...]:
    count = 0 if model.equations.grid else points.states.shape[1]
    sizes = [count, len(model.active), scaled.shape[1], 1]

    def at(theta: Array, point: Point) -> tuple[Array, ...]:
        def function(change: Array) -> tuple[Array, Array]:
            states, outputs, moved, gain = jax.lax.split(change, sizes)
            here = point._replace(states=point.states + states) if count else point
            found = equations_at(model, setting, Probe(outputs, correction, 1 + gain[0]), theta + moved, here)
            values = jnp.stack(found.each[: len(model.initial)] + found.measured)
            return values, values

        slopes, values = jax.jacfwd(function, has_aux=True)(jnp.zeros(sum(sizes)))
        by_states, by_sites, by_parameters, added = jax.lax.split(slopes, sizes, axis=slopes.ndim - 1)
        return values, by_states, by_sites, by_parameters, added[..., 0]

    return jax.vmap(at)(scaled, points)


def basis_of(columns: Float[np.ndarray, "rows k"]) -> Float[np.ndarray, "rows rank"]:
    """Orthonormal, and the same whatever the columns' units."""
    basis, strengths, _ = np.linalg.svd(
        columns / (np.linalg.norm(columns, axis=0) + 1e-300), full_matrices=False
    )
    return basis[:, strengths > DEPENDENT]


class Station(NamedTuple):
    local: Local
    variables: Float[np.ndarray, "variables points *grid"]


@dataclass(frozen=True, eq=False)
class Screen:
    """Of a regression, whose rows are all the points there are. The other kinds build on it."""

    bench: Bench
    path: Fitted
    """The hybrid, or an explanation."""

    def _station(self, points: Point, scaled: np.ndarray) -> Station:
        local = _local(
            self.bench.model, self.bench.context.setting, self.path.solution.correction, scaled, points
        )
        return Station(Local(*map(np.nan_to_num, local)), self.bench.values(points, scaled))

    @once
    def _rows(self) -> tuple[Point, np.ndarray]:
        """A point for each slot of the path's tape, with the hidden state, and its parameters."""
        objective, solution = self.path
        points = jax.tree.map(
            lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]), objective.simulate(solution).points
        )
        if lacking := len(self.bench.model.initial) - points.states.shape[1]:
            points = points._replace(states=np.pad(points.states, [(0, 0), (0, lacking)]))
        return points, solution.scaled_in(objective.context, objective.layout.rows.ravel())

    @once
    def stations(self) -> list[Station]:
        """The first is at the rows."""
        return [self._station(*self._rows)]

    def _hidden(self, edit: Edit) -> Sequence[Any]:
        """The hidden state that this edit would have, at each station."""
        return [0.0] * len(self.stations)

    def outputs(self, edit: Edit) -> Float[np.ndarray, "stations points *grid"]:
        """What the edit puts in its site; for each unit of its coefficient, if that is fitted."""
        (a, p, q), found = edit.numbers, []
        hidden = self._hidden(edit) if edit.hides_a_state else [0.0] * len(self.stations)
        for station, z in zip(self.stations, hidden, strict=True):
            x, v, w = (station.variables[k] for k in edit.variables)
            if edit.shape < len(Shape):
                h = shape_of(edit.shape, x, p, q, z, np)
            else:
                h = own_shape(self.bench.own[edit.shape - len(Shape)], station.variables, p, q, _NUMPY)
            found.append((1.0 if edit.ranges[0] else a) * h * v * w - edit.offset)
        return np.array(found)

    def _carried(
        self, directions: list[np.ndarray], sizes: Float[np.ndarray, "stations points k"]
    ) -> np.ndarray:
        """What it does to the residuals if each station's targets move along these directions, by these
        sizes."""
        return self._weighted(directions[0][:, :, None] * sizes[0][:, None])

    def _weighted(self, changes: Float[np.ndarray, "slots measured k"]) -> Float[np.ndarray, "residuals k"]:
        changes = changes.reshape(-1, changes.shape[-1])[self.path.objective.observations.place]
        return self._linear.whitened(self._weights[:, None] * changes)

    @once
    def _weights(self) -> Float[np.ndarray, " residuals"]:
        objective, solution = self.path
        return objective.working(objective.compared(solution)).slope

    @once
    def _linear(self) -> Any:
        objective, solution = self.path
        return objective.linearise(solution, objective.unknowns(solution).free({HEADS: True}))

    @once
    def _solve(self) -> Callable[[np.ndarray], np.ndarray]:
        return self._linear.inverse(0.0)

    def unexplained(self, vectors: np.ndarray) -> np.ndarray:
        """What the theory's parameters and the starts cannot mimic."""
        return vectors - self._linear.apply(self._solve(self._linear.transposed(vectors)))

    @property
    def count(self) -> int:
        """Of independent residuals."""
        return len(self.target)

    @once
    def target(self) -> Float[np.ndarray, " residuals"]:
        """What edits must supply, once the path's own correction is out."""
        added = [station.local.added.copy() for station in self.stations]
        for own in added if self.bench.context.start_count else ():
            own[:, len(self.bench.model.initial) - 1] = 0  # The hidden state goes on as it was.
        return (
            self._carried(added, np.ones((len(added), *self.stations[0].variables[0].shape, 1)))[:, 0]
            - self._residual
        )

    @property
    def _residual(self) -> Any:
        return self._linear.residual

    def effects(self, edits: Sequence[Edit]) -> Float[np.ndarray, "edits 3 residuals"]:
        """Of each edit, and of a change in each of the numbers inside it."""
        result, known = np.zeros((len(edits), NUMBERS, len(self.target))), {}
        for site in {edit.site for edit in edits}:
            sizes: list[np.ndarray] = []
            where = []
            for index, edit in enumerate(edits):
                if edit.site == site:
                    key = (
                        edit.shape,
                        edit.variables,
                        edit.numbers,
                        edit.ranges,
                        edit.offset,
                        edit.free_start,
                    )
                    if key not in known:
                        known[key] = self._with_slopes(edit)
                    sizes += known[key].values()
                    where += [(index, number) for number in known[key]]
            directions = [station.local.by_sites[..., site] for station in self.stations]
            result[*np.transpose(where)] = self._carried(directions, np.stack(sizes, axis=-1)).T
        return np.where(np.isfinite(result).all(axis=2, keepdims=True), result, 0.0)

    def _with_slopes(self, edit: Edit) -> dict[int, np.ndarray]:
        own = self.outputs(edit)
        # A wave's range holds many cycles, so it is nudged by much less.
        nudge = NUDGE**3 if edit.shape == Shape.WAVE else NUDGE
        steps = {k: nudge if edit.scaled(k) < 0.5 else -nudge for k in range(1, NUMBERS) if edit.ranges[k]}
        return {0: own} | {k: (self.outputs(edit.moved(k, step)) - own) / step for k, step in steps.items()}

    def _following(self, left: Float[np.ndarray, " residuals"]) -> tuple[Solution, np.ndarray]:
        """The path's solution with the starts that supply what is left, and the change in its parameters."""
        objective, solution = self.path
        unknowns, change = objective.unknowns(solution), self._solve(self._linear.transposed(left))
        moved = objective.solution(solution, unknowns, (unknowns.vector + change).clip(*unknowns.bounds))
        states = (
            None if moved.states is None else np.where(np.isnan(moved.states), self._states, moved.states)
        )
        return replace(solution, states=states), unknowns.part(PARAMETERS, change)

    @once
    def _states(self) -> np.ndarray:
        objective, solution = self.path
        return objective.layout.by_row(objective.simulate(solution).points.states)

    def start(
        self, edits: Sequence[Edit], effects: np.ndarray, unexplained: np.ndarray
    ) -> tuple[list[Edit], Solution]:
        """The edits with the numbers that first order gives, and the parameters and states that go with
        them."""
        columns = unexplained.reshape(-1, len(self.target)).T
        lengths = np.linalg.norm(effects, axis=2).ravel() + 1e-300
        sizes = (
            np.linalg.lstsq(columns / lengths, self.unexplained(self.target[:, None])[:, 0], 1e-4)[0]
            / lengths
        )
        solution, change = self._following(self.target - sizes @ effects.reshape(-1, len(self.target)))
        space = self.bench.context.space
        # Most theories are linear in their parameters, and not in the logarithms of those.
        values = space.values(solution.scaled, space.owner) + space.slopes(solution.scaled) * change
        scaled = space.inside(space.scaled(values, space.owner), space.owner)
        return list(map(_adjusted, edits, sizes.reshape(-1, NUMBERS), strict=False)), replace(
            solution, scaled=scaled
        )

    def visible_share(self, edit: Edit) -> float:
        """Of the edit in its equations, the share that no change of the theory's parameters can mimic."""
        station, basis, weights = self.stations[0], *self._mimicry
        own = (station.local.by_sites[..., edit.site] * self.outputs(edit)[0][:, None] * weights).ravel()
        return float(np.linalg.norm(own - basis @ (basis.T @ own)) / (np.linalg.norm(own) + 1e-300))

    def vanishes(self, edit: Edit, at: dict[str, float]) -> bool:
        """Whether the edit adds nothing where these states and inputs have these values."""
        there = self._set.get(tuple(at.items()), lambda: _Set(self.bench, self.path, self._rows, at))
        sizes = [
            np.abs(own.stations[0].local.by_sites[..., edit.site] * own.outputs(edit)[0][:, None]).max()
            for own in (there, self)
        ]
        return bool(sizes[0] <= 1e-6 * sizes[1])

    @once
    def _set(self) -> Cache:
        return Cache(8)

    @once
    def _mimicry(self) -> tuple[np.ndarray, np.ndarray]:
        local = self.stations[0].local
        others = (0, *range(2, local.values.ndim))
        sizes = np.sqrt(np.mean(local.values**2, axis=others, keepdims=True))
        weights = np.where(sizes > 0, 1 / sizes, 0.0)
        columns = (local.by_parameters * weights[..., None]).reshape(local.by_sites[..., 0].size, -1)
        return basis_of(columns), weights


@dataclass(frozen=True, eq=False)
class _Set(Screen):
    """The same points, with some states and inputs set."""

    rows: tuple[Point, np.ndarray]
    at: dict[str, float]

    @once
    def stations(self) -> list[Station]:
        (points, scaled), eq = self.rows, self.bench.context.system.equations
        states, inputs = points.states.copy(), points.inputs.copy()
        for key, value in self.at.items():
            array, names = (states, eq.states) if key in eq.states else (inputs, eq.inputs)
            array[:, names.index(key)] = value
        return [self._station(points._replace(states=states, inputs=inputs), scaled)]


def _adjusted(edit: Edit, sizes: np.ndarray) -> Edit:
    a = float(sizes[0])
    if edit.shape == Shape.WAVE and edit.ranges[2]:  # The derivative by the phase is the cosine.
        span = edit.ranges[2].high - edit.ranges[2].low
        cosine = float(sizes[2]) * span
        phase = edit.numbers[2] + float(np.arctan2(cosine, a))
        return replace(
            edit, numbers=(float(np.hypot(a, cosine)), edit.numbers[1], (phase + np.pi) % (2 * np.pi) - np.pi)
        )
    for k in range(1, NUMBERS):
        if edit.ranges[k] and a:
            edit = edit.moved(k, float(np.clip(sizes[k] / a, -TRUSTED, TRUSTED)))
    return replace(edit, numbers=(a, *edit.numbers[1:])) if edit.ranges[0] == FREE else edit


class PathScreen(Screen):
    """Of an ODE.

    A change is carried from row to row by Hermite and Simpson's rule, which is of fourth order.
    """

    @once
    def _tape(self) -> Any:
        layout = self.path.objective.layout
        return layout.tape(np.arange(len(layout.rows)))

    @once
    def stations(self) -> list[Station]:
        """At each row; and at the beginning, the middle and the end of the step that leads to it."""
        (rows, scaled), tape, eq = self._rows, self._tape, self.bench.context.system.equations
        span, jumps = tape.span.reshape(-1, 1), tape.jumps.reshape(len(rows.t), -1)
        first = jax.tree.map(lambda array: np.roll(array, 1, axis=0), rows)
        jumps = np.pad(np.roll(jumps, 1, axis=0), [(0, 0), (0, rows.states.shape[1] - jumps.shape[1])])
        first = first._replace(states=first.states + jumps)
        last = rows._replace(inputs=np.where(np.array(eq.linear, bool), rows.inputs, first.inputs))
        begin, end = self._station(first, scaled), self._station(last, scaled)
        middle = jax.tree.map(lambda a, b: (a + b) / 2, first, last)
        bend = span / 8 * (begin.local.values - end.local.values)[:, : rows.states.shape[1]]
        # Across a gap that is long for the dynamics, the cubic would swing far outside them.
        most = np.ptp(rows.states, axis=0) / 2
        middle = middle._replace(states=middle.states + bend.clip(-most, most))
        if tape.bends is not None:
            bends = np.roll(tape.bends.reshape(len(rows.t), *tape.bends.shape[2:]), 1, axis=0)
            middle = middle._replace(inputs=middle.inputs + simulation.bend(bends.swapaxes(0, 1), 0.5))
        return [self._station(rows, scaled), begin, self._station(middle, scaled), end]

    @once
    def _steps(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """For each slot: the matrix that carries a change of the states to it, and those that add the
        rates'."""
        count, h = len(self.bench.model.initial), self._tape.span.reshape(-1, 1, 1)
        (begin, middle, end), one = (
            (station.local.by_states[:, :count] for station in self.stations[1:]),
            np.eye(count),
        )
        inverse = np.linalg.pinv(one - h / 6 * end - 2 * h / 3 * middle @ (one / 2 - h / 8 * end))
        carry = inverse @ (one + h / 6 * begin + 2 * h / 3 * middle @ (one / 2 + h / 8 * begin))
        adds = [h / 6 * one + h**2 / 12 * middle, 2 * h / 3 * one, h / 6 * one - h**2 / 12 * middle]
        if self.bench.model.equations.process:  # A filter takes part of a change out at each measurement.
            kept = np.roll(self.path.objective.simulate(self.path.solution).kept, 1, axis=1)
            own = kept.shape[-1]
            carry[:, :, :own] = carry[:, :, :own] @ kept.reshape(-1, own, own)
        return carry * ~self._tape.begins.reshape(-1, 1, 1), [inverse @ own for own in adds]

    def _carried(self, directions: list[np.ndarray], sizes: np.ndarray) -> np.ndarray:
        (carry, adds), count, shape = self._steps, len(self.bench.model.initial), self._tape.span.shape
        pushes = np.concatenate(
            [add @ own[:, :count, None] for add, own in zip(adds, directions[1:], strict=True)], axis=2
        )
        changes = (pushes @ np.moveaxis(sizes[1:], 0, 1)).reshape(*shape, count, -1)
        carry = carry.reshape(*shape, count, count)
        for slot in range(1, shape[1]):
            changes[:, slot] += carry[:, slot] @ changes[:, slot - 1]
        changes = changes.reshape(-1, count, changes.shape[-1])

        def seen(station: int, change: np.ndarray) -> np.ndarray:
            by_states = self.stations[station].local.by_states[:, count:] @ change
            return by_states + directions[station][:, count:, None] * sizes[station][:, None]

        found = seen(0, changes)
        if totals := list(self.bench.model.equations.totals):
            before = np.roll(changes, 1, axis=0)
            simpson = (seen(1, before) + 4 * seen(2, (before + changes) / 2) + seen(3, changes)) / 6
            found[:, totals] = self._totalled(self._tape.span.reshape(-1, 1, 1) * simpson[:, totals])
        return self._weighted(found)

    def _totalled(self, gaps: Float[np.ndarray, "slots totals k"]) -> np.ndarray:
        """The sums since each total last began."""
        begins = np.roll(
            self._tape.row.closes.reshape(gaps.shape[:2]), 1, axis=0
        ) | self._tape.begins.reshape(-1, 1)
        first = np.maximum.accumulate(np.where(begins, np.arange(len(gaps))[:, None], 0))
        sums = np.cumsum(gaps, axis=0)
        return sums - np.take_along_axis(sums - gaps, first[..., None], axis=0)

    @once
    def _memories(self) -> dict[Any, Sequence[np.ndarray]]:
        return {}

    def _hidden(self, edit: Edit) -> Sequence[Any]:
        """A free start is taken to be the value that the state follows."""
        if (key := (edit.variables[0], edit.numbers[1], edit.free_start)) not in self._memories:
            tape, layout, time = self._tape, self.path.objective.layout, edit.numbers[1]
            row, begin, middle, end = (
                s.variables[edit.variables[0]].reshape(tape.span.shape) for s in self.stations
            )
            half = np.maximum(tape.span / 2 / time, 1e-12)
            kept, mean = np.exp(-half), -np.expm1(-half) / half
            early, late = ((mean - kept) * a + (1 - mean) * b for a, b in ((begin, middle), (middle, end)))
            empty = (layout.context.data.time[layout.rows] == 0) & (not edit.free_start)
            z, factor = np.where(tape.begins, row * ~empty, kept * early + late), kept**2 * ~tape.begins
            shift = 1
            while shift < z.shape[1]:  # The recurrence z ← factor·z + z, in strides that double.
                z[:, shift:] += factor[:, shift:] * z[:, :-shift]
                factor[:, shift:] = factor[:, shift:] * factor[:, :-shift]
                shift *= 2
            before = np.roll(z, 1, axis=1)
            self._memories[key] = [own.ravel() for own in (z, before, kept * before + early, z)]
        return self._memories[key]


class FieldScreen(Screen):
    """Of a field. Its cells show the rates well, so edits are matched to the hybrid's correction itself."""

    INDEPENDENT = 300
    """The correction is smooth, so its cells count as no more than this many."""

    @once
    def _rows(self) -> tuple[Point, np.ndarray]:
        trace = self.path.objective.trace(self.path.solution).thinned(FIELD_POINTS)
        return trace.points, trace.scaled

    @property
    def count(self) -> int:
        return self.INDEPENDENT

    @property
    def _residual(self) -> Any:
        return 0.0

    def _carried(self, directions: list[np.ndarray], sizes: np.ndarray) -> np.ndarray:
        changes = (directions[0] * self._mimicry[1])[..., None] * sizes[0][:, None]
        return changes.reshape(-1, sizes.shape[-1])

    def unexplained(self, vectors: np.ndarray) -> np.ndarray:
        return vectors - self._mimicry[0] @ (self._mimicry[0].T @ vectors)

    def _following(self, left: np.ndarray) -> tuple[Solution, np.ndarray]:
        slopes = self.stations[0].local.by_parameters * self._mimicry[1][..., None]
        change = np.linalg.lstsq(slopes.reshape(len(left), -1), left)[0]
        return self.path.solution, change[self.bench.context.space.owner]


def screen_of(bench: Bench, path: Fitted) -> Screen:
    context = bench.context
    return (FieldScreen if context.data.grid else PathScreen if context.dynamic else Screen)(bench, path)
