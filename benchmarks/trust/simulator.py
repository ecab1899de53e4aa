"""A system with a known truth, simulated by NumPy and SciPy without greyscape's parser or solver."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

NOISES = ("independent", "uneven", "ar1")
AR1 = 0.7
_FUNCTIONS = {name: getattr(np, name) for name in ["sin", "cos", "exp", "log", "sqrt", "abs", "sign", "tanh"]}


@dataclass(frozen=True, eq=False)
class System:
    """A regression of one output on `x` if `t` is None; else an ODE, or periodic fields if `spacing` is set.

    The design is fixed, so that a seed changes the noise alone.
    """

    theory: dict[str, str]  # each output's formula, or each state's rate
    nets: dict[str, str]  # what the study adds to it
    missing: dict[str, str]  # what the truth adds to it
    truth: dict[str, float]
    ranges: dict[str, list[float] | dict]
    design: np.ndarray  # x as (1, rows), or the starts as (states, series, *grid)
    sd: dict[str, float]  # the noise of each measured name
    t: np.ndarray | None = None
    spacing: float | None = None
    known_starts: tuple[str, ...] = ()  # states whose start, the same in all series, is in the study
    estimate_with: str | None = None  # a structural belief
    restricted_rightly: bool = False  # the nets' arguments, or the belief, are true and fix the parameters
    one_term: bool = False  # the missing part is one power, product, sine or v·|v|, so it could be named
    unidentifiable: tuple[str, ...] = ()
    half: str = "design"

    @property
    def variables(self):
        return ["x"] if self.t is None else list(self.theory)

    def evaluate(self, formula, states, theta=None):
        """A formula's value at `states` (variables, series, *grid, ...), by Python's own arithmetic."""

        def laplacian(u):
            axes = range(1, self.design.ndim - 1)
            return sum(np.roll(u, 1, axis) - 2 * u + np.roll(u, -1, axis) for axis in axes) / self.spacing**2

        scope = {
            "__builtins__": {},
            "laplacian": laplacian,
            "max": np.maximum,
            **_FUNCTIONS,
            **(theta or self.truth),
        }
        scope.update(zip(self.variables, states, strict=True))
        return np.broadcast_to(eval(formula.replace("^", "**"), scope), states.shape[1:])

    def part(self, formulas, states, theta=None):
        """The theory or the missing part, for each equation."""
        return np.stack([self.evaluate(formulas.get(name, "0"), states, theta) for name in self.theory])

    def solve(self, theta=None, design=None, strength=1.0):
        """Outputs (1, rows) or states (states, series, *grid, time), with the missing part × `strength`."""
        design = self.design if design is None else design

        def total(states):
            return self.part(self.theory, states, theta) + strength * self.part(self.missing, states)

        if self.t is None:
            return total(design)

        def rate(_, flat):
            return total(flat.reshape(design.shape)).ravel()

        path = solve_ivp(rate, self.t[[0, -1]], design.ravel(), "DOP853", self.t, rtol=1e-10, atol=1e-10)
        return path.y.reshape(*design.shape, len(self.t))

    @cached_property
    def solution(self):
        return self.solve()

    @property
    def states(self):
        """The true points at which the equations are evaluated."""
        return self.design if self.t is None else self.solution

    def measured(self, solution):
        return solution[[list(self.theory).index(name) for name in self.sd]]

    def noise(self, kind, rng):
        """One draw for the measured names. Every kind has the same mean square, sd²."""
        signal = self.measured(self.solution)
        draw = rng.standard_normal(signal.shape)
        if kind == "ar1":  # along time, or along a regression's sorted rows
            draw[..., 1:] *= np.sqrt(1 - AR1**2)
            draw = lfilter([1], [1, -AR1], draw)
        elif kind == "uneven":  # growing with the signal
            size = 0.25 + np.abs(signal) / rms(signal)
            draw *= size / rms(size)
        elif kind != "independent":
            raise ValueError(f"The kinds of noise are {NOISES}, not {kind!r}")
        return np.stack([sd * each for sd, each in zip(self.sd.values(), draw, strict=True)])

    def data(self, seed=0, noise="independent"):
        """A frame, or for fields a dict of arrays (series, time, *grid). `noise=None` gives exact values."""
        values = self.measured(self.solution)
        if noise:
            values = values + self.noise(noise, np.random.default_rng(seed))
        if self.spacing:
            return {"t": self.t, **dict(zip(self.sd, np.moveaxis(values, -1, 2), strict=True))}
        if self.t is None:
            index = pd.Index(self.design[0], name="x")
        else:
            index = pd.MultiIndex.from_product([range(values.shape[1]), self.t], names=["series", "t"])
        return pd.DataFrame(values.reshape(len(self.sd), -1).T, index, list(self.sd)).reset_index()

    @property
    def tables(self):
        """The study as its file would have it, but for `data.file`."""
        lines = [
            f"{name if self.t is None else f'd{name}/dt'} = {formula}"
            + (f" + {self.nets[name]}" if name in self.nets else "")
            for name, formula in self.theory.items()
        ]
        tables = {"equations": "\n".join(lines), "parameters": self.ranges, "data": {}}
        if self.t is not None:
            tables["data"] = {"time": "t"} if self.spacing else {"time": "t", "series": "series"}
        if self.spacing:
            tables["grid"] = {"spacing": [self.spacing] * (self.design.ndim - 2), "boundary": "periodic"}
        if self.known_starts:
            starts = dict(zip(self.variables, self.design[:, 0].tolist(), strict=True))
            tables["initial"] = {name: starts[name] for name in self.known_starts}
        if self.estimate_with:
            tables["regularizers"] = {"belief": self.estimate_with}
            tables["analysis"] = {"estimate_with": "belief"}
        return tables

    def study(self, seed=0, noise="independent", **keys):
        """A `greyscape.Study` of one draw of the data. `keys` replace whole tables of it."""
        from greyscape.study.study import Study

        tables = self.tables
        return Study(**{**tables.pop("data"), **tables, "data": self.data(seed, noise), **keys})


def rms(values):
    """Of each entry along the first axis, in a shape that broadcasts."""
    return np.sqrt(np.mean(values**2, tuple(range(1, values.ndim)), keepdims=True))
