"""What a theory may lack: greyscape's own edits, and terms outside them.

In a formula, `{x}` is a variable, `{y}` another, `{m}` the magnitude of `{x}`, and `{own}` the state whose
equation or sensor it is. `a1` sets the size. `K1` is a typical magnitude of `{x}`, `T1` a time within the
record, `w1` a frequency, `f1` a phase and `p1` an exponent. `z1` is a hidden state.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Twin:
    """Another single edit, with the free coefficient `b1`. It is a twin if the theory makes up the rest."""

    kind: str
    added: str = "0"  # to the same equation, or to any one if the truth is a sensor's
    offset: str = "0"  # what its own state has, over the true one


@dataclass(frozen=True)
class Shape:
    kind: str
    formula: str  # the added term, the factor, or the sensor's reading
    needs: frozenset[str] | set[str] = field(default_factory=set)  # of "time", "ode", "pair" and "speed"
    hidden_rate: str | None = None  # dz1/dt
    positive: bool = False  # a1 cannot be negative
    twin: Twin | None = None


_LAG = "({own} - z1)/T1"

INSIDE = {
    "constant": Shape("term", "a1", twin=Twin("sensor", offset="b1")),
    "linear": Shape("term", "a1*{x}"),
    "square": Shape("term", "a1*{x}^2"),
    "cube": Shape("term", "a1*{x}^3"),
    "product": Shape("term", "a1*{x}*{y}", {"pair"}),
    "drag": Shape("term", "-a1*v*abs(v)", {"speed"}, positive=True),
    "dry friction": Shape("term", "-a1*sign(v)", {"speed"}, positive=True),
    "power": Shape("term", "a1*{m}^p1"),
    "exponential": Shape("term", "a1*exp({x}/K1)"),
    "saturation": Shape("term", "a1*{x}/(K1 + {m})", twin=Twin("factor", "b1/(1 + {m}/K1)")),
    "Hill": Shape("term", "a1*{x}^2/(K1^2 + {x}^2)", twin=Twin("term", "b1/(K1^2 + {x}^2)")),
    "threshold": Shape("term", "a1*max({x} - K1, 0)", twin=Twin("term", "b1*max(K1 - {x}, 0)")),
    "saturating factor": Shape("factor", "1/(1 + a1*{m})", positive=True),
    "exponential factor": Shape("factor", "exp(a1*{x})"),
    "power factor": Shape("factor", "({m}/K1)^a1", positive=True),
    "memory": Shape("state", "a1*z1", {"ode"}, _LAG, twin=Twin("state", "a1*(z1 - {own})")),
    "compartment": Shape("state", "a1*(z1 - {own})", {"ode"}, _LAG, True, Twin("state", "a1*z1")),
    "periodic force": Shape("time", "a1*sin(w1*t + f1)", {"time"}),
    "drift": Shape("time", "a1*t", {"time"}),
    "step": Shape("time", "a1*(1 + sign(t/T1 - 1))", {"time"}, twin=Twin("time", "b1*(1 - sign(t/T1 - 1))")),
    "offset": Shape("sensor", "{own} + a1", {"time"}, twin=Twin("term", "b1", offset="a1")),
    "gain": Shape("sensor", "(1 + a1)*{own}", {"time"}),
    "slow sensor": Shape("sensor", "z1", {"ode"}, "({own} - z1)/a1", positive=True),
}

OUTSIDE = {
    "tanh": Shape("term", "a1*tanh({x}/K1)"),
    "log1p": Shape("term", "a1*log1p({m}/K1)"),
    "bump": Shape("term", "a1*exp(-(p1*({x}/K1 - 1))^2)"),
    "hump": Shape("term", "a1*{x}*exp(-{m}/K1)"),
    "atan": Shape("term", "a1*atan({x}/K1)"),
    "sine": Shape("term", "a1*sin(p1*{x}/K1)"),
    "ratio": Shape("term", "a1*{y}/(K1 + {m})", {"pair"}),
    "pulse": Shape("time", "a1*t*exp(-p1*t/T1)", {"time"}),
    "Stribeck": Shape("term", "-a1*sign(v)*(1 + exp(-(p1*v)^2))", {"speed"}, positive=True),
}

SHAPES = INSIDE | OUTSIDE


def applicable(shapes, theory):
    """The names of the shapes that make sense for the theory."""
    has = {
        "time": theory.step,
        "ode": theory.step and not theory.cells,
        "pair": len(theory.starts) > 1,
        "speed": "v" in theory.starts,
    }
    return [name for name, shape in shapes.items() if all(has[need] for need in shape.needs)]


@dataclass(frozen=True)
class Edit:
    """A shape placed in one theory. With no shape, nothing is missing."""

    name: str = "nothing"
    own: str | None = None
    formula: str = ""
    added: dict[str, str] = field(default_factory=dict)  # to each equation
    readings: dict[str, str] = field(default_factory=dict)  # of each sensor that is not faithful
    hidden_rate: str | None = None
    coefficients: dict[str, float] = field(default_factory=dict)
    twin: Twin | None = None

    @property
    def kind(self):
        return SHAPES[self.name].kind if self.name in SHAPES else None

    @property
    def group(self):
        return "inside" if self.name in INSIDE else "outside" if self.name in OUTSIDE else "nothing"

    def __str__(self):
        numbers = ", ".join(f"{name}={value:.3g}" for name, value in self.coefficients.items())
        return f"{self.name} in {self.own}: {self.formula} ({numbers})" if self.kind else self.name
