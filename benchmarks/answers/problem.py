"""A drawn problem and its simulator, in NumPy alone.

A variable has the shape (batch, series, *grid, time), or (batch, rows) in a regression. The batch holds
variants of the values or the starts, so that one solve gives every finite difference.
"""

from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from scipy import special

from benchmarks.answers.edits import Edit
from benchmarks.trust.simulator import System

# Runge–Kutta steps between rows. They are fixed, as an adaptive solver stalls where dry friction sticks, and
# many, so that the error at such a switch stays far below the noise.
SUBSTEPS = 24
_GRID_AXIS = 2
_NUMPY = (
    "sin cos tan sinh cosh tanh exp expm1 log log1p log2 log10 sqrt hypot abs sign floor ceil mod where pi"
)
_FUNCTIONS = {name: getattr(np, name) for name in _NUMPY.split()} | {
    "atan": np.arctan,
    "max": np.maximum,
    "min": np.minimum,
    "sigmoid": special.expit,
    "softplus": special.softplus,
    "laplacian": lambda w: np.roll(w, 1, _GRID_AXIS) - 2 * w + np.roll(w, -1, _GRID_AXIS),  # spacing 1
    "__builtins__": {},
}


@cache
def _compiled(formula):
    return compile(formula.replace("^", "**"), "<formula>", "eval")


def evaluate(formula, scope):
    """By Python's own arithmetic, so that the truth owes nothing to greyscape's parser."""
    return eval(_compiled(formula), _FUNCTIONS, scope)


@dataclass(frozen=True, eq=False)
class Problem(System):
    """A system whose truth may also have time, an input, a hidden state and unfaithful sensors."""

    name: str = ""
    edit: Edit = field(default_factory=Edit)
    size: float = 0.0  # of the edit, as a share of its equation or of its sensor's spread
    held: np.ndarray | None = None  # the input u, as (series, time)
    strength: str = "strong"
    noise_kind: str = "independent"

    @property
    def values(self):
        return self.truth | self.edit.coefficients

    def simulate(self, values=None, starts=None):
        """Every name's value along the true path. `starts` are (variables, batch, series, *grid)."""
        values = self.values if values is None else values
        starts = self.design[:, None] if starts is None else starts
        rates = {name: f"{text} + ({self.edit.added.get(name, 0)})" for name, text in self.theory.items()}
        if self.t is None:
            scope = values | {"x": starts[0]}
            return scope | {name: evaluate(formula, scope) for name, formula in rates.items()}
        if self.edit.hidden_rate:  # a slow sensor starts at the true value, and a compartment empty
            rates["z1"] = self.edit.hidden_rate
            own = starts[self.variables.index(self.edit.own)]
            starts = np.stack([*starts, own * (self.edit.kind == "sensor")])
        scope = {name: value[..., None] if np.ndim(value) else value for name, value in values.items()}
        scope |= {"t": self.t} | ({} if self.held is None else {"u": self.held})
        return scope | dict(zip(rates, self._integrate(rates, dict(values), starts), strict=True))

    def _integrate(self, rates, scope, state):
        def slope(t, state):
            scope.update(zip(rates, state, strict=True), t=t)
            return np.array([evaluate(formula, scope) for formula in rates.values()])

        h = (self.t[1] - self.t[0]) / SUBSTEPS
        path = [state]
        for row, start in enumerate(self.t[:-1]):
            if self.held is not None:
                scope["u"] = self.held[:, row]
            for t in start + h * np.arange(SUBSTEPS):
                k1 = slope(t, state)
                k2 = slope(t + h / 2, state + h / 2 * k1)
                k3 = slope(t + h / 2, state + h / 2 * k2)
                k4 = slope(t + h, state + h * k3)
                state = state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            path.append(state)
        return np.stack(path, -1)

    @cached_property
    def path(self):
        return self.simulate()

    def along_path(self, formulas, **changes):
        """Each equation's entry of `formulas` on the true path, as (equations, points)."""
        shape = self.path[self.variables[0]].shape
        parts = [evaluate(formulas.get(name, "0"), self.path | changes) for name in self.theory]
        return np.stack([np.broadcast_to(part, shape).ravel() for part in parts])

    def readings(self, path):
        """What exact sensors would give, as (measured names, batch, ...)."""
        return np.stack([evaluate(self.edit.readings.get(name, name), path) for name in self.sd])

    @cached_property
    def solution(self):
        return self.readings(self.path)[:, 0]

    def measured(self, solution):
        return solution

    def data(self, seed=0, noise="independent"):
        data = super().data(seed, noise)
        return data if self.held is None else data.assign(u=self.held.ravel())

    @property
    def tables(self):
        tables = super().tables
        if self.held is not None:
            tables["data"]["hold"] = ["u"]
        return tables
