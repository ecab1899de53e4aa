"""The edits that are tried. Each has its sizes from the data, so none depends on a unit."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from greyscape.analysis.explaining.sites import Place, Site
from greyscape.model.edits import NUMBERS, ONE, SLOTS, Edits, Shape
from greyscape.study.expressions import Expr

MOST_EDITS = SLOTS - 1
FEW_VARIABLES = 3
"""Up to this many, products of three are tried too."""
JUMP_WIDTH = 0.005
"""Of the ramp that stands for sign(x), as a share of x's size."""
STEP_TIMES, MEMORY_TIMES = 12, 5
"""Starts for a step's time, and for a time constant."""


class Variable(NamedTuple):
    formula: Expr
    low: float
    high: float
    angle: bool = False
    """Whether the theory takes its sine or cosine."""

    @property
    def size(self) -> float:
        return float(f"{max(-self.low, self.high):.3g}")

    @property
    def signed(self) -> bool:
        """Whether it goes below 0 by more than noise would."""
        return self.low < -0.05 * self.size


class Range(NamedTuple):
    low: float
    high: float
    log: bool = False


FREE = Range(-np.inf, np.inf)


@dataclass(frozen=True)
class Edit:
    kind: str
    site: int
    text: str
    """Its formula in x, v, w, z and the numbers a, p and q. That of a factor is all of the factor."""
    words: str
    """What it does, with {x}, {v}, {p} and {period}, and {rises} for the direction."""
    shape: int = Shape.PLAIN
    variables: tuple[int, int, int] = (ONE, ONE, ONE)
    numbers: tuple[float, float, float] = (1.0, 1.0, 1.0)
    ranges: tuple[Range | None, ...] = (FREE, None, None)
    """Of each number that is fitted."""
    offset: float = 0.0
    free_start: bool = False
    """Whether the hidden state starts where it fits best, and not at 0."""

    @property
    def family(self) -> tuple[Any, ...]:
        """Equal for edits that differ only in where their fitted numbers start."""
        known = tuple(value for value, own in zip(self.numbers, self.ranges, strict=True) if not own)
        return self.site, self.text, self.variables, known, self.free_start

    @property
    def unknowns(self) -> int:
        return sum(map(bool, self.ranges))

    @property
    def linear(self) -> bool:
        return self.ranges == (FREE, None, None)

    @property
    def hides_a_state(self) -> bool:
        return self.shape in (Shape.MEMORY, Shape.EXCHANGE)

    def scaled(self, index: int, value: float | None = None) -> float:
        """A number's place in its range; itself if it has none."""
        own, value = self.ranges[index], self.numbers[index] if value is None else value
        if own in (None, FREE):
            return value
        assert own
        low, high, value = np.log([own.low, own.high, value]) if own.log else (own.low, own.high, value)
        return float((value - low) / (high - low))

    def moved(self, index: int, change: float) -> Edit:
        """With that place changed, within the range."""
        own, numbers, place = self.ranges[index], list(self.numbers), self.scaled(index) + change
        if own and own != FREE:
            place = float(np.clip(place, 0, 1))
            place = (
                own.low * (own.high / own.low) ** place if own.log else own.low + place * (own.high - own.low)
            )
        numbers[index] = place
        return replace(self, numbers=(numbers[0], numbers[1], numbers[2]))


def key_of(edits: Sequence[Edit]) -> frozenset[Any]:
    return frozenset(edit.family for edit in edits)


def compiled_edits(edits: Sequence[Edit], own: tuple[Expr, ...]) -> Edits:
    """As the program takes them. An empty slot has no site."""
    slots = [*edits, *[Edit("", -1, "", "", ranges=(None,) * NUMBERS)] * (SLOTS - len(edits))]
    bounded = [[own if own and own != FREE else None for own in edit.ranges] for edit in slots]
    ends = np.array(
        [[(0, 1) if not r else np.log(r[:2]) if r.log else r[:2] for r in row] for row in bounded], float
    )
    table = {
        key: np.array([getattr(edit, key) for edit in slots])
        for key in ("site", "shape", "variables", "offset")
    }
    table |= {
        "low": ends[..., 0],
        "span": ends[..., 1] - ends[..., 0],
        "log": np.array([[bool(r and r.log) for r in row] for row in bounded]),
        "bounded": np.array([[bool(r) for r in row] for row in bounded]),
        "fitted": np.array([[bool(r) for r in edit.ranges] for edit in slots]),
    }
    return Edits([np.array([edit.scaled(k) for edit in slots for k in range(NUMBERS)], float)], table, own)


class Clock(NamedTuple):
    """What the rows resolve in time, or along a regression's input."""

    variable: int
    gap: float
    frequencies: np.ndarray
    """Those at which the residuals have peaks, in radians."""


@dataclass(frozen=True)
class Catalogue:
    sites: list[Site]
    variables: list[Variable]
    clocks: list[Clock]
    time: int | None
    """The variable that is the time."""
    shortest_time: float
    """Of a hidden state that the solver's steps can follow."""

    def terms(self, site: int, among: Sequence[int]) -> Iterator[Edit]:
        def term(text: str, words: str, *variables: int, **keys: Any) -> Edit:
            x, v, w = (*variables, ONE, ONE, ONE)[:3]
            return Edit("term", site, text, words, variables=(x, v, w), **keys)

        few = len(among) <= FEW_VARIABLES
        yield term("a", "{rises} by a constant")
        for x in among:
            yield term("a*x", "{rises} in proportion to {x}", x)
            yield term("a*x^2", "{rises} with the square of {x}", x, x)
            yield term("a*x^3", "{rises} with the cube of {x}", x, x, x)
            yield from (replace(edit, site=site) for edit in self._curves(x))
            for v in (v for v in among if v != x):
                if v > x:
                    yield term("a*x*v", "{rises} with {x} times {v}", x, v)
                if few:
                    yield term("a*x^2*v", "{rises} with {v} times the square of {x}", x, v, x)
                    for edit in self._saturations(x):
                        text, words = (
                            edit.text.replace("a*", "a*v*"),
                            "{rises} with {v}, and with {x} until that saturates near {p}",
                        )
                        yield replace(edit, site=site, text=text, words=words, variables=(x, v, ONE))

    def _saturations(self, x: int) -> Iterator[Edit]:
        own = self.variables[x]
        text = "a*x/(p + abs(x))" if own.signed else "a*x/(p + x)"
        ranges = (FREE, Range(own.size / 1000, own.size * 100, True), None)
        for share in (0.03, 0.2, 1.0):
            words, numbers = "{rises} with {x}, and saturates near {p}", (1.0, share * own.size, 1.0)
            yield Edit("term", 0, text, words, Shape.SATURATION, (x, ONE, ONE), numbers, ranges)

    def _hills(self, x: int) -> Iterator[Edit]:
        own = self.variables[x]
        ranges = (FREE, Range(own.size / 100, own.size * 10, True), Range(1, 8))
        for share in (0.25, 0.6) * (not own.signed):
            words, numbers = (
                "{rises} along an S-shaped curve in {x}, by half at {p}",
                (1.0, share * own.size, 3.0),
            )
            yield Edit("term", 0, "a/(1 + (p/abs(x))^q)", words, Shape.HILL, (x, ONE, ONE), numbers, ranges)

    def _exponentials(self, x: int, origins: Sequence[float]) -> Iterator[Edit]:
        """Far from 0, a variable counts from these shares of its range, lest the exponential overflow."""
        own = self.variables[x]
        width = own.high - own.low
        near_zero = own.size <= 2 * width
        for origin in [0.0] if near_zero else [float(f"{own.low + share * width:.4g}") for share in origins]:
            for rate in (-4, -1.2, 1.2, 4):
                yield Edit(
                    "term",
                    0,
                    "a*exp(p*(x - q))" if origin else "a*exp(p*x)",
                    "{rises} by an exponential of {x}",
                    Shape.EXP,
                    (x, ONE, ONE),
                    (1.0, rate / width, origin),
                    (FREE, Range(-20 / width, 20 / width), None),
                )

    def _curves(self, x: int) -> Iterator[Edit]:
        own, alone, twice = self.variables[x], (x, ONE, ONE), (x, x, ONE)

        def curve(
            text: str,
            words: str,
            shape: Shape,
            variables: Any = alone,
            p: float = 1,
            q: float = 1,
            **fitted: Range,
        ) -> Edit:
            return Edit(
                "term",
                0,
                text,
                words,
                shape,
                variables,
                (1.0, p, q),
                (FREE, fitted.get("ps"), fitted.get("qs")),
            )

        if own.signed and own.high > 0:
            yield curve("a*x*abs(x)", "{rises} with {x} times its size, as drag does", Shape.ABS, twice)
            yield curve("a*abs(x)", "{rises} with the size of {x}", Shape.ABS)
            yield curve(
                "a*sign(x)",
                "{rises} with the sign of {x}, as dry friction does",
                Shape.SIGN,
                q=JUMP_WIDTH * own.size,
            )
        elif own.signed:
            yield curve("a*x*abs(x)", "{rises} with {x} times its size, as drag does", Shape.ABS, twice)
        for power in (0.5, 1.5, 3.5):
            words = "{rises} with a power of {x}"
            if own.signed:
                yield curve(
                    "a*x*(abs(x)/p)^q", words, Shape.POWER, twice, own.size, power - 1, qs=Range(-0.9, 5)
                )
            else:
                yield curve("a*(abs(x)/p)^q", words, Shape.POWER, alone, own.size, power, qs=Range(0.1, 6))
        for edge in np.linspace(own.low, own.high, 6)[1:-1].tolist():
            within = Range(own.low, own.high)
            yield curve("a*max(x - p, 0)", "{rises} once {x} is above {p}", Shape.ABOVE, p=edge, ps=within)
            yield curve("a*max(p - x, 0)", "{rises} once {x} is below {p}", Shape.BELOW, p=edge, ps=within)
        if own.angle:
            yield curve("a*sin(x)", "{rises} with the sine of {x}", Shape.WAVE, q=0.0)
            yield curve("a*cos(x)", "{rises} with the cosine of {x}", Shape.WAVE, q=np.pi / 2)
        yield from (*self._saturations(x), *self._hills(x), *self._exponentials(x, [0.5]))

    def factors(self, site: int, among: Sequence[int]) -> Iterator[Edit]:
        """One that has no natural origin or scale comes twice, from both ends of the data: they are twins."""

        def factor(edit: Edit, text: str, words: str, a: float, offset: float = 0.0) -> Edit:
            numbers, ranges = (a, *edit.numbers[1:]), (None, *edit.ranges[1:])
            return replace(
                edit,
                kind="factor",
                site=site,
                text=text,
                words=words,
                numbers=numbers,
                ranges=ranges,
                offset=offset,
            )

        for x in among:
            own = self.variables[x]
            kind = "time" if x == self.time else "factor"
            yield Edit(kind, site, "1 + a*x", "{grows} with {x}", variables=(x, ONE, ONE))
            if x == self.time:
                continue
            for edit in self._exponentials(x, [0, 1]):
                yield factor(edit, edit.text.removeprefix("a*"), "{grows} exponentially with {x}", 1.0, 1.0)
            if own.signed:
                continue
            for edit in self._saturations(x):
                yield factor(edit, "1/(1 + x/p)", "saturates: it is halved where {x} is {p}", -1.0)
            for edit in self._hills(x):
                yield factor(edit, "1/(1 + (abs(x)/p)^q)", "shuts off as {x} passes {p}", -1.0)
            for scale, power in itertools.product(
                (own.size, float(f"{max(own.low, own.size / 100):.3g}")), (-0.4, 0.7)
            ):
                edit = Edit(
                    "",
                    0,
                    "",
                    "",
                    Shape.POWER,
                    (x, ONE, ONE),
                    (1.0, scale, power),
                    (None, None, Range(-0.9, 3)),
                )
                yield factor(edit, "(abs(x)/p)^q", "{grows} as a power of {x}", 1.0, 1.0)

    def _memories(self, x: int) -> Iterator[Edit]:
        assert self.time is not None
        clock = self.variables[self.time]
        times = Range(self.shortest_time, max(3 * (clock.high - clock.low), 10 * self.shortest_time), True)
        for time in np.geomspace(times.low, times.high, MEMORY_TIMES + 2)[1:-1].tolist():
            yield Edit(
                "state", 0, "", "", Shape.EXCHANGE, (x, ONE, ONE), (1.0, time, 1.0), (FREE, times, None)
            )

    def states(self, site: int, among: Sequence[int]) -> Iterator[Edit]:
        """The two shapes differ by a*x. Where the theory has that term they fit equally, and disagree."""
        for x, free_start in itertools.product(among, (False, True)):
            for edit in self._memories(x):
                edit = replace(edit, site=site, free_start=free_start)
                yield replace(
                    edit, text="a*(z - x)", words="exchanges with a hidden store that follows {x} within {p}"
                )
                yield replace(
                    edit, text="a*z", words="{rises} with a memory of {x} over about {p}", shape=Shape.MEMORY
                )

    def in_time(self, site: int, among: Sequence[int]) -> Iterator[Edit]:
        for clock in (clock for clock in self.clocks if clock.variable in among):
            x, own = clock.variable, self.variables[clock.variable]
            kind, alone = "time" if x == self.time else "term", (x, ONE, ONE)
            if x == self.time:
                yield Edit(kind, site, "a*x", "{rises} steadily with time", variables=alone)
            for time in np.linspace(own.low, own.high, STEP_TIMES + 2)[1:-1].tolist():
                numbers, ranges = (1.0, time, clock.gap), (FREE, Range(own.low, own.high), None)
                yield Edit(
                    kind,
                    site,
                    "a*(x > p)",
                    "{rises} by a step at {x} = {p}",
                    Shape.STEP,
                    alone,
                    numbers,
                    ranges,
                )
            waves = (
                FREE,
                Range(np.pi / (own.high - own.low), np.pi / clock.gap),
                Range(-3 * np.pi, 3 * np.pi),
            )
            for frequency in clock.frequencies.tolist():
                words = "has a wave in {x}, of period {period}"
                yield Edit(
                    kind, site, "a*sin(p*x + q)", words, Shape.WAVE, alone, (1.0, frequency, 0.0), waves
                )

    def sensors(self, site: int, x: int) -> Iterator[Edit]:
        """`x` is what is measured, or the input."""
        yield Edit("sensor", site, "a", "has an offset")
        yield Edit("sensor", site, "a*x", "has a wrong gain", variables=(x, ONE, ONE))
        if self.sites[site].place is Place.SENSOR:
            yield Edit("sensor", site, "a*x^2", "bends with its size", variables=(x, x, ONE))
        for free_start in (False, True):
            for edit in self._memories(x):
                keys: dict[str, Any] = {
                    "text": "z - x",
                    "words": "lags by about {p}",
                    "ranges": (None, *edit.ranges[1:]),
                }
                yield replace(edit, kind="sensor", site=site, free_start=free_start, **keys)
