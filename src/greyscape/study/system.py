"""A study's equations once every name has its role."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from greyscape.study.expressions import Expr

CODE_SPAN = 10.0
"""A code's range, in its sd. A population then treats it as it does a parameter."""


class Prior(NamedTuple):
    """A normal belief about a parameter, or about its logarithm."""

    mean: float
    sd: float
    log: bool


@dataclass(frozen=True)
class Scatter:
    """How a measured name scatters around the model."""

    family: str = "normal"
    declared: bool = False
    """Whether `Dataset.sd` holds its size."""
    below: float = float("-inf")
    above: float = float("inf")
    """The limits at and beyond which values are censored."""

    @property
    def limited(self) -> bool:
        return self.below > float("-inf") or self.above < float("inf")


class Process(NamedTuple):
    """What a filter's program depends on."""

    states: tuple[int, ...]
    """Those that are shaken."""
    logs: tuple[bool, ...]
    """For each measured name, whether its noise is even in its logarithm."""


class Dosing(NamedTuple):
    """How the doses of one state reach it. Both formulas are of parameters and inputs."""

    state: int
    lag: Expr | None
    fraction: Expr | None


class Event(NamedTuple):
    when: Expr
    changes: tuple[tuple[int, Expr], ...]
    """Each state's place, and its new value."""

    @property
    def formulas(self) -> list[Expr]:
        return [self.when, *dict(self.changes).values()]


@dataclass(frozen=True)
class Parameter:
    """A fitted parameter. Its range is both its prior and its bounds."""

    name: str
    low: float
    high: float
    log: bool = False
    periodic: bool = False
    per: str | None = None
    """A key of `Dataset.groups`, or "window"."""
    unit: str | None = None
    tolerance: float | None = None
    prior: Prior | None = None
    varies: str | None = None
    """A key of `Dataset.groups`, whose groups draw their values from a population."""
    correlated: bool = False
    """Whether those values may be correlated with those of the other parameters that say so."""

    @property
    def group(self) -> str | None:
        return self.per or self.varies


@dataclass(frozen=True)
class Net:
    """One occurrence of `net(...)`."""

    sees: tuple[Expr, ...]
    """The listed arguments; for a bare `net()`, every state and input in the equations."""
    bare: bool
    reach: int
    """How many neighbours along each axis it sees: 0 off a grid."""
    home: str
    """The state or defined name in whose equation it stands."""


@dataclass(frozen=True)
class Initial:
    """How a state starts."""

    kind: Literal["estimated", "measured", "formula"] = "estimated"
    formula: Expr | None = None
    """Of parameters, constants and `Dataset.extras` at the first row; a number is a formula too."""
    low: float = float("-inf")
    high: float = float("inf")


@dataclass(frozen=True)
class Grid:
    spacing: tuple[float, ...]
    order: int = 2
    boundary: str = "neumann"


@dataclass(frozen=True)
class Equations:
    """All that a compiled program depends on: no range, no constant's value and no data. Hashable."""

    states: tuple[str, ...]
    rates: tuple[Expr, ...]
    """The right-hand side of each state."""
    definitions: tuple[tuple[str, Expr], ...]
    """Every defined name, each after those that it uses."""
    measured: tuple[str, ...]
    """The states and defined names that have a column, in the order of `Dataset.measured`."""
    inputs: tuple[str, ...]
    """In the order of `Dataset.inputs`."""
    linear: tuple[bool, ...]
    """For each input: interpolated between rows, or else held."""
    parameters: tuple[str, ...]
    constants: tuple[str, ...]
    nets: tuple[Net, ...]
    carriers: tuple[str, ...]
    """The states, or else the measured formulas, that get `+ net()` when no net is written."""
    fixed: tuple[str, ...]
    """The states that are measured, or fixed by measurements through equations with no net or parameter."""
    grid: Grid | None = None
    spreads: tuple[tuple[int, Expr], ...] = ()
    """Each formula for an sd, with its place among the measured names."""
    totals: tuple[int, ...] = ()
    """The measured names that are integrals of their formulas, each since its last measurement."""
    process: Process | None = None
    doses: tuple[Dosing, ...] = ()
    weights: int = 0
    """How many numbers the readouts fit."""
    codes: tuple[str, ...] = ()
    """Names for which each series draws its own value, with a mean of 0 and an sd of 1."""
    owned: tuple[str, ...] = ()
    """The hidden states that only nets and readouts know of."""
    events: tuple[Event, ...] = ()

    @property
    def jump_formulas(self) -> list[Expr]:
        """Of the doses and the events."""
        doses = [formula for own in self.doses for formula in (own.lag, own.fraction) if formula]
        return doses + [formula for own in self.events for formula in own.formulas]

    def nodes(self) -> Iterator[Expr]:
        """Of all the formulas."""
        return (
            node for formula in (*self.rates, *dict(self.definitions).values()) for node in formula.walk()
        )

    @property
    def delays(self) -> tuple[Expr, ...]:
        return tuple(dict.fromkeys(node for node in self.nodes() if node.op == "delay"))


@dataclass(frozen=True)
class System:
    """The equations, with the values and settings that belong to their names."""

    equations: Equations
    parameters: tuple[Parameter, ...]
    constants: tuple[float, ...]
    initial: tuple[Initial, ...]
    """One for each state."""
    noise: tuple[Scatter, ...]
    """One for each measured name."""
    derived: tuple[str, ...]
    """The defined names that depend on parameters and constants alone."""
    regularizers: tuple[tuple[str, str, Expr], ...]
    """The name, text and tree of each landscape to draw, `norm` and `corr` first."""
    lines: tuple[str, ...]
    """The equations as fitted, added nets included."""
    roles: tuple[tuple[str, str, str | None], ...]
    """Each name, its role in words, and its column."""
    notes: tuple[str, ...] = ()
    """What the user should know, such as a net that breaks a conserved sum."""
    links: tuple[tuple[str, str], ...] = ()
    """Each name that has a column, with that column: `link(study, dict(links))` rebuilds the system."""

    @property
    def drawn(self) -> tuple[Parameter, ...]:
        """The parameters, and then each code as one that varies by series."""
        ends = (-CODE_SPAN / 2, CODE_SPAN / 2)
        return (*self.parameters, *(Parameter(key, *ends, varies="series") for key in self.equations.codes))
