"""One study made ready for edits: its sites and variables, the edits that it allows, and their one
program."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from greyscape.analysis.explaining import sites as places
from greyscape.analysis.explaining.catalogue import (
    FREE,
    Catalogue,
    Clock,
    Edit,
    Range,
    Variable,
    compiled_edits,
)
from greyscape.analysis.explaining.sites import HIDDEN_NAME, UNITY, ZERO, Place, Site
from greyscape.analysis.missing import smaller
from greyscape.data.segments import cut
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.solution import Solution
from greyscape.model import structure
from greyscape.model.absorption import additive_nets
from greyscape.model.caching import Cache, once
from greyscape.model.edits import Shape
from greyscape.model.equations import Point, codes_at
from greyscape.model.predictors import Simulation
from greyscape.model.structure import Model
from greyscape.study.candidates import Candidate, candidates
from greyscape.study.expressions import Expr, evaluate, functions, name, number
from greyscape.study.printing import show
from greyscape.study.system import Initial

ALL_VARIABLES = 4
"""Up to this many, any may appear in any equation. With more, an equation keeps to those that it has."""
PEAKS, MOST_FREQUENCIES, OVERSAMPLING = 5, 1200, 4
"""Of a periodogram: peaks that are tried, and its size, which is this much finer than the record resolves."""
OWN_STARTS, OWN_DECADES = (0.05, 0.3, 1.0), 1e4
"""For a number inside a user's candidate, as shares of its variable's size or the inverse; and its range."""

_NUMPY = functions(np)


def _pointwise(formula: Expr) -> bool:
    """Whether one point's values are enough for it: it has no derivative in space, delay or call."""
    return all(node.op in ("name", "number", *_NUMPY) for node in formula.walk())


def _peaks(x: np.ndarray, residuals: np.ndarray, name: np.ndarray, gap: float) -> np.ndarray:
    step = 2 * np.pi / np.ptp(x) / OVERSAMPLING
    frequencies = step * np.arange(OVERSAMPLING // 2, min(np.pi / gap / step, MOST_FREQUENCIES))
    places, index = np.unique(x - x.min(), return_inverse=True)
    sums = np.array([np.bincount(index, residuals * (name == k)) for k in np.unique(name)])
    power = np.sum(np.abs(sums @ np.exp(1j * np.outer(places, frequencies).astype(np.float32))) ** 2, axis=0)
    tops = np.flatnonzero((power >= np.roll(power, 1)) & (power >= np.roll(power, -1)))
    return frequencies[tops[np.argsort(-power[tops])[:PEAKS]]]


@dataclass(frozen=True, eq=False)
class Bench:
    fit: Fit
    predictor: Simulation
    numbers: int
    """In its sample."""
    longest: int = 0
    """If given, the rows to which its segments are cut."""

    @property
    def context(self) -> Context:
        return self.fit.context

    @once
    def sites(self) -> list[Site]:
        return places.sites_of(self.context)

    @once
    def sample(self) -> Objective:
        """Of the theory: the rows on which explanations are compared."""
        sample = smaller(self.fit.theory.objective, self.numbers)
        return sample.on(cut(sample.segments, self.longest)) if self.longest else sample

    @once
    def guide(self) -> Fitted:
        """The hybrid, on as many rows."""
        assert self.fit.hybrid
        return Fitted(smaller(self.fit.hybrid.objective, self.numbers), self.fit.hybrid.solution)

    def without_nets(self, key: str) -> Expr:
        return places.filled_nets(places.formulas_of(self.context.system.equations)[key], lambda _: ZERO)

    # Variables

    @once
    def _time(self) -> Expr | None:
        """It counts from the first row if it is far from 0."""
        data = self.context.data
        times = data.time + data.origin[self.context.series]
        if not np.ptp(times):
            return None
        return Expr("-", (name("t"), number(times.min()))) if abs(times.min()) > np.ptp(times) else name("t")

    @property
    def _sensed(self) -> list[str]:
        return [site.home for site in self.sites if site.place is Place.SENSOR]

    @once
    def formulas(self) -> list[Expr]:
        """Of the variables, as the user would write them."""
        eq = self.context.system.equations
        found = [*map(name, eq.states + eq.inputs), *[self._time] * bool(self._time)]
        found += [self._time if arg == name("t") else arg for net in eq.nets for arg in net.sees]
        found += map(name, self._sensed)
        pointwise = [own for own in dict.fromkeys(found) if own and _pointwise(places.written_out(eq, own))]
        return [UNITY, name(HIDDEN_NAME) if self.context.start_count else ZERO, *pointwise]

    def values(self, points: Point, scaled: np.ndarray) -> Float[np.ndarray, "variables points *grid"]:
        """At points that have, or lack, the hidden state."""
        eq, shape = self.context.system.equations, points.states.shape[:1] + points.inputs.shape[2:]
        spread = (slice(None), *[None] * (len(shape) - 1))
        known: dict[str, Any] = {
            key: np.asarray(value)[spread]
            for key, value in self.context.space.known(scaled).items()
            if np.ndim(value)
        }
        known |= dict(zip(eq.constants, self.context.system.constants, strict=True))
        known |= {"t": points.t[spread], HIDDEN_NAME: 0.0}
        known |= dict(zip((*eq.states, HIDDEN_NAME), np.moveaxis(points.states, 1, 0), strict=False))
        known |= {key: own[spread] for key, own in codes_at(eq, points.auxiliary).items()}
        known |= dict(zip(eq.inputs, np.moveaxis(points.inputs, 1, 0), strict=True))
        return np.array([np.broadcast_to(evaluate(own, known, _NUMPY), shape) for own in self._written_out])

    @once
    def _written_out(self) -> list[Expr]:
        return [places.written_out(self.context.system.equations, formula) for formula in self.formulas]

    @once
    def surveyed(self) -> Float[np.ndarray, "variables points *grid"]:
        """Where the data lie."""
        trace = self.fit.baseline.trace
        return self.values(trace.points, trace.scaled)

    def _number(self, formula: Expr | None) -> int | None:
        formula = self._time if formula == name("t") else formula
        return self.formulas.index(formula) if formula in self.formulas else None

    @once
    def catalogue(self) -> Catalogue:
        context, eq = self.context, self.context.system.equations
        angles = {node.args[0] for node in eq.nodes() if node.op in ("sin", "cos")}
        variables = [
            Variable(formula, float(np.nanmin(own)), float(np.nanmax(own)), formula in angles)
            for formula, own in zip(self.formulas, self.surveyed, strict=True)
        ]
        time, observations, clocks = self._number(self._time), self.sample.observations, []
        along = {time: context.data.time + context.data.origin[context.series]}
        if not context.dynamic:
            along |= {
                self._number(name(key)): column
                for key, column in zip(eq.inputs, context.data.inputs.T, strict=True)
            }
        residuals = (
            self.sample.residuals(self.fit.theory.solution)
            / self.fit.theory.solution.noise[observations.name]
        )
        for index, column in list(along.items())[: 1 + ALL_VARIABLES]:
            if (
                index is not None
                and len(gaps := np.diff(np.unique(column[:: self.sample.segments.stride]))) > 2 * OVERSAMPLING
            ):
                gap = float(np.mean(gaps))
                clocks.append(
                    Clock(
                        index,
                        gap,
                        _peaks(column[observations.row], np.nan_to_num(residuals), observations.name, gap),
                    )
                )
        # RK4 is stable up to 2.8 time constants a step, and a gap between rows may be one and a half steps.
        return Catalogue(
            self.sites,
            variables,
            clocks,
            time,
            0.6 * context.step * self.sample.segments.stride / 2**self.predictor.level,
        )

    def varying(self, formulas: Sequence[Expr]) -> list[int]:
        found = [index for index in dict.fromkeys(map(self._number, formulas)) if index is not None]
        return [k for k in found if (own := self.catalogue.variables[k]).high - own.low > 1e-9 * own.size]

    # Edits

    @once
    def candidates(self) -> list[Candidate]:
        return candidates(self.context.spec, self.context.system)

    @once
    def own(self) -> tuple[Expr, ...]:
        """The user's candidates, in the numbers of the variables."""
        constants = dict(
            zip(
                self.context.system.equations.constants,
                map(number, self.context.system.constants),
                strict=True,
            )
        )
        numbered = {f.value: name(str(k)) for k, f in enumerate(self.formulas) if f.op == "name"}
        if self._time and self._time.op == "-":
            numbered["t"] = Expr("+", (name(str(self._number(self._time))), self._time.args[1]))
        return tuple(
            renamed(own.formula, constants | numbered | dict(zip(own.numbers, map(name, "pq"), strict=False)))
            for own in self.candidates
        )

    def _own_edits(self, site: int, among: Sequence[int]) -> Iterator[Edit]:
        for index, own in enumerate(self.candidates):
            used = self.varying([name(key) for key in sorted(own.formula.names())])
            if set(used) <= set(among):
                size = self.catalogue.variables[used[0]].size if used else 1.0
                # A number inside may be a size, a rate or a power.
                starts = sorted({share * scale for share in OWN_STARTS for scale in (size, 1 / size, 2.0)})
                inner = Range(starts[0] / OWN_DECADES, starts[-1] * OWN_DECADES, True)
                for p in starts if own.numbers else [1.0]:
                    for q in starts[1::3] if own.numbers[1:] else [1.0]:
                        ranges = (FREE, *[inner] * len(own.numbers), None, None)[:3]
                        words = "{rises} by " + show(own.formula).replace("{", "{{").replace("}", "}}")
                        yield Edit(
                            "term",
                            site,
                            f"candidate {index}",
                            words,
                            len(Shape) + index,
                            numbers=(1.0, p, q),
                            ranges=ranges,
                        )

    def _terms(self, site: int, among: list[int]) -> Iterator[Edit]:
        yield from self._own_edits(site, among)
        yield from self.catalogue.terms(
            site, [k for k in among if k != self.catalogue.time or self._time_alone]
        )
        yield from self.catalogue.in_time(site, among)

    @property
    def _time_alone(self) -> bool:
        """In a regression on the time, that is an input like any other."""
        return not self.context.dynamic and any(
            "t" in node.names() for node in self.context.system.equations.nodes()
        )

    def in_the_nets(self) -> list[Edit]:
        """In place of the study's nets, and in what they see; and factors that come to the same."""
        eq, model = self.context.system.equations, structure.hybrid(self.context.system)
        edits: list[Edit] = []
        for index, site in enumerate(self.sites):
            if site.place is Place.NET:
                edits += self._terms(index, self.varying(eq.nets[index].sees))
            elif site.term:
                used = places.written_out(eq, site.term)
                variables = set(map(name, used.names() - {*eq.parameters, *eq.constants}))
                homes = [
                    key for key, formula in model.formulas.items() if site.term in places.terms_of(formula)
                ]
                nets = [net for net in additive_nets(model, site.home) if variables <= set(net.sees)]
                nets = places.scaling_nets(eq, site.term) or nets * _pointwise(used)
                if nets and len(homes) == 1:
                    edits += self.catalogue.factors(index, self.varying(nets[0].sees))
        return edits

    def anywhere(self) -> list[Edit]:
        eq, model, catalogue = (
            self.context.system.equations,
            structure.hybrid(self.context.system),
            self.catalogue,
        )
        every, time = self.varying([*map(name, eq.states + eq.inputs)]), self.varying([name("t")])
        additive = {net for key in model.formulas for net in additive_nets(model, key)}
        edits: list[Edit] = []
        for index, site in enumerate(self.sites):
            near = {site.home, *model.reached.get(site.home, ())}
            among = [k for k in every if len(every) <= ALL_VARIABLES or self.formulas[k].value in near]
            if site.place is Place.NET and eq.nets[index] not in additive:
                edits += self._terms(index, self.varying(eq.nets[index].sees))
            elif site.place is Place.EQUATION:
                edits += self._terms(index, among + time)
                edits += catalogue.states(index, among) if self.context.start_count else ()
            elif site.place is Place.FACTOR:
                edits += catalogue.factors(index, among + time)
            elif site.place in (Place.SENSOR, Place.INPUT):
                for x in self.varying([name(site.home)]):
                    edits += catalogue.sensors(index, x)
        return edits

    # The program

    @once
    def model(self) -> Model:
        return places.editable_model(self.context, self.sites, self._written_out)

    @once
    def _objectives(self) -> Cache:
        return Cache(2)

    def objective(self, edits: Sequence[Edit]) -> Objective:
        free_start = any(edit.free_start for edit in edits)
        return self._objectives.get(free_start, lambda: self._objective(free_start))

    def _objective(self, free_start: bool) -> Objective:
        context, system = self.context, self.context.system
        if context.start_count:
            eq, start = system.equations, Initial() if free_start else Initial("formula", ZERO)
            eq = replace(eq, states=(*eq.states, HIDDEN_NAME), rates=(*eq.rates, ZERO))
            context = replace(
                context,
                system=replace(system, equations=eq, initial=(*system.initial, start)),
                data=context.data.with_states(len(eq.states)),
            )
        return Objective.of(context, self.model, self.sample.segments, self.predictor)

    def start(self, edits: Sequence[Edit], like: Solution, **changes: Any) -> Fitted:
        """These edits, with the parameters and states of a solution of any model of the study."""
        objective, states = self.objective(edits), like.states
        if states is not None and states.shape[1] < objective.context.start_count:
            states = np.pad(states, [(0, 0), (0, 1)])
        correction = compiled_edits(edits, self.own)
        return Fitted(
            objective, replace(like, states=states, correction=correction, ridge=0.0, loss=np.inf, **changes)
        )


def renamed(formula: Expr, names: dict[str, Expr]) -> Expr:
    """Each name is replaced once, so a new one may be the same as another old one."""
    if formula.op == "name":
        return names.get(formula.value, formula)
    return Expr(formula.op, tuple(renamed(arg, names) for arg in formula.args), formula.value)
