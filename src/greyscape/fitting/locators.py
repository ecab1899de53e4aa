"""Parameters that locate something along the time or an input: a position, a frequency, a phase or a lag.

Such a parameter has as many local optima as the data have widths or cycles, so scattered starts miss the
best. This module finds them in the equations, and says which of their values are worth trying.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from greyscape.data.segments import evenly
from greyscape.fitting.context import Context
from greyscape.study.expressions import Expr, evaluate, functions, number

WAVES = ("sin", "cos", "tan")
SWITCHES = ("<", "<=", ">", ">=", "min", "max")
SUMS = ("+", "-", "neg")
OPAQUE = ("net", "delay", "call", "laplacian", "diff")
"""Operations whose value the data and the parameters alone do not give."""
BISECTIONS = 36
"""They place a value to 1e-11 of its range, which is finer than any data."""
NEIGHBOURS = np.unique(np.geomspace(1, 4096, 24).round().astype(int))
"""Distances in rows at which a position is tried on both sides. A step has no derivative to lead it there."""
PHASE_STEP = np.pi / 2
"""The most that any row's phase changes between two values tried: four to a cycle."""
PHASE_BIN, OVERSAMPLING, MOST_BINS = 0.5, 4, 2**21
"""Of a periodogram: the radians that rows are rounded to, its values to a peak, and a cap on memory."""

_NUMPY = functions(np)


class Places(NamedTuple):
    """Scaled values to try."""

    even: np.ndarray
    """As densely as the data resolve them, if the plan affords that."""
    hinted: np.ndarray
    """Where the residuals show something, the strongest first."""
    complete: bool = True
    """Whether the two together have looked over the whole range."""


Signals = Float[np.ndarray, "signals rows"]
"""Series in which to look for a bump or a wave."""


class Argument(NamedTuple):
    """A formula at some rows, as a function of one parameter's scaled value. States count as 0."""

    formula: Expr
    parameter: int
    context: Context
    scaled: Float[np.ndarray, " entries"]
    rows: np.ndarray

    def function(self) -> Callable[[np.ndarray | float], np.ndarray]:
        context, rows = self.context, self.rows
        data, eq, space = context.data, context.system.equations, context.space
        values = space.known(self.scaled[space.entries(rows)]) | dict.fromkeys(eq.states, np.zeros(1))
        values |= dict(zip(eq.inputs, data.inputs[rows].astype(float).T, strict=True))
        values["t"] = data.time[rows] + data.origin[context.series[rows]]

        def at(place: np.ndarray | float) -> np.ndarray:
            own = {eq.parameters[self.parameter]: space.values(np.asarray(place), self.parameter)}
            return evaluate(self.formula, values | own, _NUMPY) + np.zeros(len(rows))

        return at

    def reaching(self, target: np.ndarray | float) -> np.ndarray:
        """The scaled values at which it equals `target`, by bisection; NaN where the range has none."""
        at = self.function()
        below, above = np.sign(at(0.0) - target), np.sign(at(1.0) - target)
        root = np.where(below * above < 0, 0.5, np.nan)
        for halving in range(BISECTIONS if np.isfinite(root).any() else 0):
            root += np.where(np.sign(at(root) - target) == below, 0.25, -0.25) / 2**halving
        return root


@dataclass(frozen=True)
class Locator:
    parameter: int
    companions: tuple[int, ...]
    """The other parameters of its term, such as a peak's height and width."""
    formula: Expr

    def places(self, argument: Argument, signals: Signals, now: float, most: int, hints: int) -> Places:
        """A lag may be anywhere."""
        return Places(np.linspace(0, 1, min(most, 2 * signals.shape[1])), np.zeros(0))


class Position(Locator):
    """Its formula is zero where the peak or the switch is."""

    def places(self, argument: Argument, signals: Signals, now: float, most: int, hints: int) -> Places:
        crossings = argument.reaching(0.0)
        order = np.argsort(crossings)[: np.isfinite(crossings).sum()]
        distinct = np.unique(crossings[order])
        if len(distinct) < 2:
            return Places(np.zeros(0), np.zeros(0))
        between = (np.r_[0, distinct] + np.r_[distinct, 1]) / 2
        near = np.searchsorted(distinct, now) + np.r_[-NEIGHBOURS, NEIGHBOURS]
        even = np.union1d(evenly(between, most), between[near.clip(0, len(distinct))])
        bumps = [_strongest(_bumps(signal[order]), hints) for signal in signals]
        return Places(even, crossings[order[_in_turn(bumps, hints)]])


class Phase(Locator):
    """Its formula is an angle. A frequency turns each row by a different one, and a phase by the same."""

    def places(self, argument: Argument, signals: Signals, now: float, most: int, hints: int) -> Places:
        first, last = map(argument.function(), (0.0, 1.0))
        turn = last - first
        if not (np.isfinite(turn).all() and turn.any()):
            return super().places(argument, signals, now, most, hints)
        # At any value of the parameter, all rows have made the same share of their turn.
        row = np.abs(turn).argmax()

        def scaled(shares: np.ndarray) -> np.ndarray:
            found = argument._replace(rows=argument.rows[[row]]).reaching(first[row] + shares * turn[row])
            return found[np.isfinite(found)]

        count = min(int(np.abs(turn[row]) / PHASE_STEP) + 1, most)
        even = scaled((np.arange(count) + 0.5) / count)
        if np.ptp(turn) > MOST_BINS * PHASE_BIN:
            return Places(even, np.zeros(0), complete=False)
        shares, powers = _periodograms(signals * np.exp(1j * first), turn)
        return Places(even, scaled(shares[_in_turn([_strongest(power, hints) for power in powers], hints)]))


def _periodograms(waves: Signals, turn: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """|Σ wave·exp(i·share·turn)| for shares from 0 to 1, by an FFT of the rows in bins."""
    bins = np.round((turn - turn.min()) / PHASE_BIN).astype(int)
    size = 2 ** int(np.ceil(np.log2(OVERSAMPLING * (bins.max() + 1))))
    shares = np.arange(0, 1, 2 * np.pi / (size * PHASE_BIN))
    binned = (np.bincount(bins, wave.real) + 1j * np.bincount(bins, wave.imag) for wave in waves)
    return shares, [np.abs(np.fft.ifft(wave, size)[: len(shares)]) for wave in binned]


def _bumps(signal: np.ndarray) -> np.ndarray:
    """How far a run of rows around each row stands out from the runs beside it, at the best of all widths."""
    total, rows = np.r_[0, np.cumsum(signal)], np.arange(len(signal))
    best, half = np.zeros(len(signal)), 0
    while half < len(signal) // 2:
        ends = [
            (rows + offset).clip(0, len(signal)) for offset in (-3 * half - 1, -half, half + 1, 3 * half + 2)
        ]
        inside, around = ends[2] - ends[1], ends[3] - ends[0]
        contrast = total[ends[2]] - total[ends[1]] - (total[ends[3]] - total[ends[0]]) * inside / around
        best, half = np.maximum(best, np.abs(contrast) / np.sqrt(inside)), 2 * half + 1
    return best


def _strongest(score: np.ndarray, count: int) -> np.ndarray:
    """The highest local maxima, leaving out those on the flanks of a higher one."""
    score, found = score.copy(), list[int]()
    while len(found) < count and score[peak := int(score.argmax())] > 0:
        found.append(peak)
        low = np.flatnonzero(np.r_[True, score < score[peak] / 2, True])
        side = np.searchsorted(low, peak + 1)
        score[low[side - 1] : low[side] - 1] = 0
    return np.array(found, int)


def _in_turn(lists: list[np.ndarray], count: int) -> np.ndarray:
    """The first of each list, then the second of each, and so on, with no repeats."""
    ranked = sorted((rank, int(item)) for own in lists for rank, item in enumerate(own))
    return np.array(list(dict.fromkeys(item for _, item in ranked))[:count], int)


def _arguments(node: Expr, bent: bool = False) -> Iterator[tuple[type[Locator], Expr]]:
    """The parts of a formula that may locate something. `bent` is whether a nonlinear function holds it."""
    turn = number(2 * np.pi)
    if node.op in WAVES:
        yield Phase, node.args[0]
    elif node.op == "mod":
        yield Phase, Expr("*", (turn, Expr("/", node.args)))
    elif node.op in ("floor", "ceil"):
        yield Phase, Expr("*", (turn, node.args[0]))
    elif node.op == "delay":
        yield Locator, Expr("-", node.args)
    elif node.op in SWITCHES:
        yield Position, Expr("-", node.args[:2])
    elif bent and node.op in ("+", "-", "log", "log2", "log10"):
        yield Position, node
    for place, arg in enumerate(node.args):
        linear = node.op in (*SUMS, "*") or (node.op == "/" and place == 0)
        yield from _arguments(arg, bent or not linear)


def _terms(node: Expr) -> list[Expr]:
    return [term for arg in node.args for term in _terms(arg)] if node.op in SUMS else [node]


def locators(context: Context) -> list[Locator]:
    """At most one for each parameter: the first that the equations show."""
    eq, found = context.system.equations, dict[int, Locator]()
    if context.data.grid:
        return []
    axes, definitions = {"t", *eq.inputs}, dict(eq.definitions)

    def written_out(node: Expr) -> Expr:
        if node.op == "name":
            return written.get(node.value, node)
        return Expr(node.op, tuple(map(written_out, node.args)), node.value)

    # Only what is free of the states is written out, which keeps the formulas of a large system small.
    written: dict[str, Expr] = {}
    for key, formula in eq.definitions:
        formula = definitions[key] = written_out(formula)
        if formula.names() <= {*axes, *eq.parameters, *eq.constants}:
            written[key] = formula
    for term in (t for whole in (*map(written_out, eq.rates), *definitions.values()) for t in _terms(whole)):
        own = [k for k, key in enumerate(eq.parameters) if key in term.names()]
        for kind, formula in _arguments(term):
            names = formula.names()
            unknown = {*definitions, *(eq.states if kind is Position else ())}
            if names & axes and not names & unknown and all(n.op not in OPAQUE for n in formula.walk()):
                for k in (k for k in own if eq.parameters[k] in names and k not in found):
                    locator = kind(k, tuple(other for other in own if other != k), formula)
                    if kind is not Position or _changes_sign(locator, context):
                        found[k] = locator
    return list(found.values())


def _changes_sign(locator: Locator, context: Context) -> bool:
    """`x - mu` does, as `mu` crosses its range. `K + x` does not, and locates nothing."""
    rows = evenly(np.flatnonzero(context.used), context.plan.search_sample)
    middle = np.full(len(context.space.owner), 0.5)
    at = Argument(locator.formula, locator.parameter, context, middle, rows).function()
    return bool((at(0.0) * at(1.0) < 0).any())
