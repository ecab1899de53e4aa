"""The experiments that the user's limits allow. Each is a point in the unit cube.

An *experiment* is one new series, or one row of a regression. What is not varied is as in the series that
has the most rows, or in the first row of a regression.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from greyscape.analysis.scenarios import among, finite
from greyscape.data.planned import planned
from greyscape.fitting.context import Context
from greyscape.fitting.forecast import carried_entries
from greyscape.fitting.objective import Fitted, Objective
from greyscape.model.caching import once
from greyscape.study.errors import StudyError
from greyscape.study.system import Initial

LEVELS = 4
"""That a varied input takes in turn, if it may change within a series."""
SHORTEST, MOST_CROWDED = 0.05, 2.5
"""The least share of the allowed time that a series lasts; and the power that crowds its rows at the
start."""
MOST_ROWS = 400


class Experiments(NamedTuple):
    time: Float[np.ndarray, "count rows"]
    inputs: Float[np.ndarray, "count rows inputs"]
    jumps: Float[np.ndarray, "count rows states"]
    starts: dict[str, Float[np.ndarray, " count"]]
    """Of the states that are varied."""
    extras: dict[str, Float[np.ndarray, " count"]]


def dose_names(context: Context) -> dict[str, int]:
    """The column of each state that is dosed."""
    states = context.system.equations.states
    return {str(column): states.index(state) for state, column in context.spec.data.jumps.items()}


def checked_limits(context: Context, vary: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    eq, data = context.system.equations, context.data
    given = {key for key, own in zip(eq.states, context.system.initial, strict=True) if own.formula}
    for key in given.intersection(vary) - data.extras.keys():
        raise StudyError(
            f"vary: [initial] sets the start of `{key}` for every series.\nLet it read a column there, run "
            "the study again, and vary that column."
        )
    timed = ["t"] * bool(context.dynamic or data.time.any())
    names = [*eq.states, *eq.inputs, *data.extras, *dose_names(context), *timed]
    among(vary, list(dict.fromkeys(names)), "vary", "a state, an input, a dose or the time t")
    if not vary:
        raise StudyError(f"vary: say what the experiment may change, as in --vary {(names or ['x'])[0]}=0:1.")
    found = {}
    for key, ends in vary.items():
        if np.shape(ends) != (2,) or finite(ends[0], f"vary, {key}") > finite(ends[1], f"vary, {key}"):
            raise StudyError(f"vary, {key}: give the least and the greatest value, in that order.")
        found[key] = (float(ends[0]), float(ends[1]))
    if "t" in found and context.spec.data.step:
        raise StudyError("vary, t: the data have a fixed `step`, and no column of times. Set `rows` instead.")
    if context.dynamic and "t" in found and found["t"][0] == found["t"][1]:
        raise StudyError("vary, t: give the time of the start, and the latest time to measure at.")
    return found


@dataclass(frozen=True, eq=False)
class Choices:
    context: Context
    limits: dict[str, tuple[float, float]]
    rows: int | None
    """Of a series, if not as many as the model series has."""

    @once
    def model_rows(self) -> np.ndarray:
        """Those of the series that stands for what is not varied."""
        context, offsets = self.context, self.context.data.offsets
        if not context.dynamic:
            return np.zeros(1, int)
        longest = np.diff(offsets).argmax()
        return np.arange(offsets[longest], offsets[longest + 1])[:MOST_ROWS]

    def _width(self, key: str) -> int:
        if not self.context.dynamic:
            return 1
        return 2 if key == "t" else LEVELS if self.context.spec.data.course(key) else 1

    @property
    def size(self) -> int:
        return sum(map(self._width, self.limits))

    def _times(self, own: np.ndarray, places: Float[np.ndarray, "count k"] | None) -> np.ndarray:
        if places is None and (step := self.context.spec.data.step):
            return own[0] + step * np.arange(self.rows or len(own))[None]
        if places is None:
            return np.interp(np.linspace(0, 1, self.rows or len(own)), np.linspace(0, 1, len(own)), own)[None]
        low, high = self.limits["t"]
        if not self.context.dynamic:
            return low + (high - low) * places
        length, crowding = SHORTEST ** (1 - places[:, :1]), MOST_CROWDED ** places[:, 1:]
        return low + (high - low) * length * np.linspace(0, 1, self.rows or len(own)) ** crowding

    def at(self, points: Float[np.ndarray, "count size"]) -> Experiments:
        context, rows, count = self.context, self.model_rows, len(points)
        data, eq = context.data, context.system.equations
        places = dict(
            zip(
                self.limits,
                np.split(points, np.cumsum([*map(self._width, self.limits)]), axis=1),
                strict=False,
            )
        )
        values = {key: low + (high - low) * places[key] for key, (low, high) in self.limits.items()}
        usual = data.time[rows] + data.origin[context.series[rows[0]]]
        time = self._times(usual, places.get("t"))
        time = np.broadcast_to(time, (count, time.shape[1]))
        before = np.maximum(np.searchsorted(usual, time, side="right") - 1, 0)
        inputs, stage = data.inputs[rows][before], np.arange(time.shape[1]) / time.shape[1]
        for k, key in enumerate(eq.inputs):
            if key in values:
                inputs[..., k] = values[key][:, (stage * values[key].shape[1]).astype(int)]
        doses = np.tile(data.jumps[rows], (count, 1, 1))
        for key, k in dose_names(context).items():
            if key in values:
                dosed = doses[0, :, k] != 0
                doses[..., k] = values[key] * (dosed if dosed.any() else np.arange(len(rows)) == 0)
        jumps = np.zeros((*time.shape, doses.shape[2]))
        for own, times, given in zip(jumps, time, doses, strict=True):  # Each goes to the last row before it.
            np.add.at(own, np.maximum(np.searchsorted(times, usual, side="right") - 1, 0), given)
        extras = {
            key: values[key][:, 0] if key in values else own[rows[:1]]
            for key, own in data.extras.items()
            if key != "t"
        }
        return Experiments(
            time, inputs, jumps, {key: values[key][:, 0] for key in eq.states if key in values}, extras
        )

    def under(self, fitted: Fitted, experiments: Experiments, also: tuple[str, ...] = ()) -> Fitted:
        """A fitted model on these experiments, each in a lane. It predicts the names `also` too."""
        (objective, solution), source = fitted, fitted.objective.context
        (count, rows), eq = experiments.time.shape, source.system.equations
        known = self.context.system.equations.inputs
        columns = [
            experiments.inputs[..., known.index(key)]
            if key in known
            else np.full((count, rows), source.data.inputs[self.model_rows[0], k])
            for k, key in enumerate(eq.inputs)
        ]
        inputs = np.moveaxis(np.reshape(columns, (-1, count, rows)), 0, -1)
        jumps = np.pad(experiments.jumps, [(0, 0), (0, 0), (0, len(eq.states) - experiments.jumps.shape[2])])
        labels = [f"planned {k}" for k in range(count)]
        data = planned(source.data, labels, experiments.time, inputs, experiments.extras, jumps)
        initial = tuple(own if own.formula else Initial() for own in source.system.initial)
        system = replace(source.system, initial=initial, equations=replace(eq, process=None))
        context = replace(
            source,
            spec=source.spec.model_copy(update={"windows": None}),
            system=system,
            data=replace(data, measured=np.ones_like(data.measured)),
            plan=replace(source.plan, chaotic_window=0),
            only=None,
        )
        equations = objective.model.equations
        model = objective.model.but(
            equations=replace(equations, process=None, measured=equations.measured + also)
        )
        starts = np.tile(self._usual_start(fitted), (count, 1))
        for key, own in experiments.starts.items():
            starts[:, eq.states.index(key)] = own
        moved = replace(
            solution,
            scaled=carried_entries(solution.scaled, source, context),
            states=starts.repeat(rows, axis=0),
            effects=None,
            shakes=None,
        )
        return Fitted(Objective.of(context, model, context.kind.to_predict(), objective.predictor), moved)

    def _usual_start(self, fitted: Fitted) -> Float[np.ndarray, " states"]:
        objective, solution = fitted
        nearest = np.abs(objective.segments.first - self.model_rows[0]).argmin()
        return objective.starts(solution)[nearest]
