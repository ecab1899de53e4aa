"""`Problem.solve` is the only way anything is fitted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from greyscape.data.pieces import Pieces, evenly
from greyscape.fitting.context import Context
from greyscape.fitting.layout import Layout, Residuals
from greyscape.fitting.linear import Columns, Linear
from greyscape.model import simulation
from greyscape.model.integration import Method
from greyscape.model.networks import Network
from greyscape.model.parts import Model
from greyscape.model.runtime import in_parallel, on_device, together
from greyscape.model.simulation import Trajectory
from greyscape.model.terms import Trace

CHUNK = 2_000_000
"""About how many derivatives one call of a program computes."""


class Solver(NamedTuple):
    """RK4 takes 2^`level` steps in each `step` of time; an adaptive method's tolerance falls with `level`."""

    method: Method
    level: int
    step: float

    def accuracy(self, spans: Float[np.ndarray, "lanes slots"]) -> np.ndarray:
        if self.method != "rk4":
            return np.full(spans.shape[1], 10.0 ** (-4 - self.level))
        longest = spans.max(axis=0) / self.step
        return (np.clip(np.round(longest + 1e-6), longest > 0, 1000) * 2**self.level).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Solution:
    """Values of the unknowns. It does not depend on how rows are cut, so it can start another problem."""

    unit: Float[np.ndarray, " entries"]
    noise: Float[np.ndarray, " measured"]
    states: Float[np.ndarray, "rows states"] | None = None
    """NaN in the rows that were not simulated."""
    network: Network | None = None
    prior: float = 0.0
    """The precision of the heads' prior."""
    loss: float = math.inf
    """Twice the negative logarithm of the posterior, up to a constant."""
    converged: bool = True


class Fitted(NamedTuple):
    problem: Problem
    solution: Solution


@dataclass(frozen=True, eq=False)
class Problem:
    """Some rows, and a model with some parts switched on. The unknowns are entries, starts and heads."""

    model: Model
    layout: Layout
    solver: Solver
    lanes: int = 0
    """Lanes in one call. Problems with equal `lanes` and `slots` share their compiled programs."""

    @classmethod
    def of(cls, context: Context, model: Model, pieces: Pieces, solver: Solver) -> Problem:
        return cls(model, Layout(context, pieces, int(pieces.lengths.max())), solver)

    def on(self, pieces: Pieces, context: Context | None = None) -> Problem:
        """The same problem on other rows, in the same shape where that wastes little."""
        context, slots = context or self.context, self.layout.slots
        longest, total = pieces.lengths.max(), pieces.lengths.sum()
        packs = not context.data.grid and (not context.encodes or longest == slots)
        small = self._lanes * slots * context.width <= max(3 * total * context.width, 4096)
        if longest <= slots and small and (packs or longest == slots):
            return Problem(self.model, Layout(context, pieces, slots), self.solver, self._lanes)
        return Problem.of(context, self.model, pieces, self.solver)

    def solve(self, start: Solution, optimiser: Callable[[Problem, Solution], Solution]) -> Solution:
        solution = optimiser(self, start)
        if not self.count or self.context.data.grid or not math.isfinite(solution.loss):
            return solution
        return replace(solution, states=self.layout.by_row(self.simulate(solution).points.states))

    @property
    def context(self) -> Context:
        return self.layout.context

    @property
    def pieces(self) -> Pieces:
        return self.layout.pieces

    @property
    def residuals(self) -> Residuals:
        return self.layout.residuals

    @property
    def count(self) -> int:
        """How many starts a piece has among the unknowns."""
        return 0 if self.context.data.grid else len(self.model.initial)

    @cached_property
    def _lanes(self) -> int:
        lanes = len(self.layout.rows)
        tangents = len(self.model.equations.parameters) + self.count + 50 * len(self.model.active)
        most = max(CHUNK // (self.layout.slots * self.context.width * tangents), 1)
        return self.lanes or (lanes if lanes <= most else 2 ** int(math.log2(most)))

    @cached_property
    def _chunks(self) -> list[tuple[np.ndarray, Any, np.ndarray]]:
        total, chunks = len(self.layout.rows), []
        for begin in range(0, total, self._lanes):
            lanes = np.minimum(np.arange(begin, begin + self._lanes), total - 1)
            tape = self.layout.tape(lanes)
            fixed = on_device((self.context.setting, self.solver.accuracy(tape.span), tape))
            chunks.append((lanes, fixed, self.context.entries(self.layout.rows[lanes])))
        return chunks

    @cached_property
    def _frames(self) -> np.ndarray:
        return self.context.start_frames(self.layout.rows[:, 0])[:, None]

    def _run(self, program: Any, unknowns: np.ndarray, network: Network | None, keep: Any = None) -> Any:
        unit, starts, network = self._split(unknowns, network)

        def run(chunk: tuple[np.ndarray, Any, np.ndarray]) -> Any:
            lanes, (setting, accuracy, tape), entries = chunk
            given = self._frames[lanes] if self.context.data.grid else starts[self.layout.piece[lanes]]
            result = program(
                self.model, self.solver.method, setting, network, accuracy, tape, unit[entries], given
            )
            return keep(result) if keep else result

        total = len(self.layout.rows)
        results = [run(self._chunks[0]), *in_parallel(run, self._chunks[1:])]
        return jax.tree.map(
            lambda *parts: (np.concatenate(parts) if parts[1:] else parts[0])[:total], *results
        )

    def starts(self, solution: Solution) -> Float[np.ndarray, "pieces states"]:
        context, first = self.context, self.pieces.first
        if not self.count:
            return np.zeros((len(first), 0))
        starts = guess = context.guess[first]
        if solution.states is not None:
            known = solution.states[first]
            starts = np.where(np.isfinite(known) & ~self.layout.given, known, guess)
        low, high = self._start_bounds
        middle = np.where(np.isfinite(high - low), np.nan_to_num(low) / 2 + np.nan_to_num(high) / 2, 0.0)
        return np.clip(np.where(np.isfinite(starts), starts, middle), low, high)

    @cached_property
    def _start_bounds(self) -> np.ndarray:
        """A range in `[initial]` bounds the start of a series, but not of a later piece."""
        context, first = self.context, self.pieces.first
        ends = np.array([[start.low, start.high] for start in context.system.initial[: self.count]]).reshape(
            -1, 2
        )
        at_start = first == context.data.offsets[context.series[first]]
        return np.where(at_start[:, None], ends.T[:, None], np.array([-np.inf, np.inf])[:, None, None])

    def pack(self, solution: Solution) -> Float[np.ndarray, " unknowns"]:
        heads = solution.network["heads"] if solution.network else []
        return np.concatenate([solution.unit, self.starts(solution).ravel(), *heads])

    def _split(self, unknowns: np.ndarray, network: Network | None) -> tuple[np.ndarray, np.ndarray, Any]:
        entries = len(self.context.owner)
        if network:
            ends = self.first_head + np.cumsum([0, *map(len, network["heads"])])
            network = network | {"heads": [unknowns[a:b] for a, b in itertools.pairwise(ends)]}
        return (
            unknowns[:entries],
            unknowns[entries : self.first_head].reshape(len(self.pieces), self.count),
            network,
        )

    def unpack(self, unknowns: np.ndarray, like: Solution, **changes: Any) -> Solution:
        unit, starts, network = self._split(unknowns, like.network)
        states = None
        if self.count:
            states = np.full(self.context.guess.shape, np.nan)
            states[self.pieces.first] = starts
        return replace(like, unit=unit, states=states, network=network, **changes)

    @property
    def first_head(self) -> int:
        return len(self.context.owner) + len(self.pieces) * self.count

    def bounds(self, size: int) -> Float[np.ndarray, "2 unknowns"]:
        bounds = np.repeat([[-np.inf], [np.inf]], size, axis=1)
        bounded = np.flatnonzero(~self.context.periodic[self.context.owner])
        bounds[:, bounded] = [[0], [1]]
        bounds[:, len(self.context.owner) : self.first_head] = self._start_bounds.reshape(2, -1)
        return bounds

    def free(self, size: int, parameters: Any = True, heads: Any = True) -> Bool[np.ndarray, " unknowns"]:
        """A mask of the unknowns to fit; `parameters` and `heads` are masks themselves."""
        starts = ~self.layout.given[:, : self.count].ravel()
        entries, heads = (
            np.broadcast_to(parameters, len(self.context.owner)),
            np.broadcast_to(heads, size - self.first_head),
        )
        return np.concatenate([entries, starts, heads])

    def common(self, size: int) -> Float[np.ndarray, "parameters unknowns"]:
        """Takes the unknowns to each parameter's common value."""
        return np.pad(self.context.mean, [(0, 0), (0, size - len(self.context.owner))])

    @cached_property
    def _memo(self) -> dict[Any, Any]:
        return {}

    def columns(self, free: np.ndarray) -> Columns:
        if (key := free.tobytes()) not in self._memo:
            residuals = self.residuals
            starts = len(self.context.owner) + self.count * residuals.piece[:, None] + np.arange(self.count)
            local = np.concatenate([self.context.entries(residuals.row), starts], axis=1)
            self._memo[key] = Columns(local, free, len(free) - self.first_head)
        return self._memo[key]

    def simulate(self, solution: Solution) -> Trajectory:
        """Arrays of shape (lanes, slots, ...)."""
        return self._run(simulation.simulate, self.pack(solution), solution.network)

    def misfit(self, unknowns: np.ndarray, network: Network | None) -> Float[np.ndarray, " residuals"]:
        predicted = self._run(simulation.simulate, unknowns, network, lambda result: result.comparable)
        return (predicted.ravel()[self.residuals.place] - self.residuals.target) * self.residuals.weight

    def squares(self, misfit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each measured name, the sum of squares and the number of residuals."""
        name, size = self.residuals.name, len(self.model.log)
        if "counts" not in self._memo:
            self._memo["counts"] = np.bincount(name, minlength=size)
        return np.bincount(name, misfit**2, size), self._memo["counts"]

    def error(self, solution: Solution) -> float:
        """The mean squared residual, with each measured name in units of its own spread."""
        squares, counts = self.squares(self.misfit(self.pack(solution), solution.network))
        return float(
            np.nan_to_num(
                (squares / self.context.scale**2).sum() / max(counts.sum(), 1), nan=np.inf, posinf=np.inf
            )
        )

    def linearise(self, unknowns: np.ndarray, like: Solution, free: np.ndarray) -> Linear:
        """The residuals and their derivatives, in units of the noise of `like`."""
        residuals = self.residuals
        key = (unknowns.tobytes(), id(like.network and like.network["bodies"]))
        last = self._memo.get("last")
        if last is None or last[0] != key:
            value, jacobian = self._run(simulation.differentiate, unknowns, like.network)
            jacobian = jacobian.reshape(-1, jacobian.shape[-1])[residuals.place]
            jacobian[~np.isfinite(jacobian) | (np.abs(jacobian) > 1e100)] = 0
            last = self._memo["last"] = (
                key,
                value.ravel()[residuals.place] - residuals.target,
                jacobian,
                like.network,
            )
        return Linear(self.columns(free), last[1], last[2], residuals.weight / like.noise[residuals.name])

    def prepare(self, solution: Solution) -> None:
        """Compile the problem's two programs side by side."""
        unknowns, _ = self.pack(solution), self._chunks
        free = self.free(len(unknowns))
        together(
            lambda: self.linearise(unknowns, solution, free), lambda: self.misfit(unknowns, solution.network)
        )

    def points(self, most: int = 250_000) -> tuple[np.ndarray, np.ndarray]:
        """The lanes and slots to average terms over: the used rows, thinned evenly to `most` numbers."""
        count = max(most // math.prod(self.context.data.grid), 2)
        return np.divmod(evenly(self.layout.slot_of_each_row, count), self.layout.slots)

    def trace(self, solution: Solution, most: int = 250_000) -> Trace:
        where = self.points(most)
        points = jax.tree.map(lambda array: array[where], self.simulate(solution).points)
        variables = np.moveaxis(np.concatenate([points.states, points.inputs], axis=1), 1, 0)
        extent = np.array([[v.min(), v.max(), v.std()] for v in variables]).reshape(-1, 3).T
        unit = solution.unit[self.context.entries(self.layout.rows[where])]
        return Trace(self.context.setting, solution.network, points, unit, extent)
