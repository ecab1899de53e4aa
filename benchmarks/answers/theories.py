"""The ordinary theories that problems are drawn from.

Each has fixed equations and a fixed amount of data, so that its runs share greyscape's compiled programs.
The spans of the values let each record show a few cycles, or most of a rise or a decay.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Theory:
    """A regression on `x` if `step` is None; else an ODE, or a periodic field if it has `cells`."""

    equations: dict[str, str]  # the output's formula, or each state's rate
    values: dict[str, tuple[float, float]]  # where each parameter's truth is drawn
    starts: dict[str, tuple[float, float]]  # where each start is drawn, or a regression's span of x
    terms: tuple[str, ...]  # the pieces of the equations' text that a factor may multiply
    rows: int
    series: int = 1
    step: float | None = None
    cells: int | None = None
    hidden: tuple[str, ...] = ()
    known_starts: tuple[str, ...] = ()
    driven: bool = False  # by an input `u`, set in steps
    signed: bool = False  # the states swing about zero; otherwise they must stay above it
    # For sparse regression, what each equation is linear in. Empty if a state is hidden or nothing will do.
    library: dict[str, tuple[str, ...]] = field(default_factory=dict)


THEORIES = {
    "line": Theory(
        {"y": "slope*x + base"},
        {"slope": (0.5, 3), "base": (2, 10)},
        {"x": (0.1, 10)},
        ("slope*x",),
        rows=120,
        library={"y": ("x", "1")},
    ),
    "enzyme": Theory(
        {"y": "vmax*x/(km + x)"},
        {"vmax": (4, 40), "km": (0.8, 4)},
        {"x": (0.1, 15)},
        ("vmax*x/(km + x)",),
        rows=100,
    ),
    "fading": Theory(
        {"y": "amount*exp(-k*x)"},
        {"amount": (2, 50), "k": (0.3, 0.9)},
        {"x": (0.05, 6)},
        ("amount*exp(-k*x)",),
        rows=100,
    ),
    "elimination": Theory(
        {"c": "-k*c"},
        {"k": (0.12, 0.35)},
        {"c": (3, 20)},
        ("k*c",),
        rows=40,
        series=4,
        step=0.3,
        library={"c": ("c",)},
    ),
    "logistic": Theory(
        {"n": "r*n*(1 - n/K)"},
        {"r": (0.4, 0.9), "K": (200, 600)},
        {"n": (5, 120)},
        ("r*n",),
        rows=40,
        series=4,
        step=0.35,
        library={"n": ("n", "n^2")},
    ),
    "heater": Theory(
        {"T": "g*u - k*T"},
        {"g": (2, 8), "k": (0.12, 0.4)},
        {"T": (2, 25)},
        ("g*u", "k*T"),
        rows=80,
        series=2,
        step=0.5,
        driven=True,
        library={"T": ("u", "T")},
    ),
    "pendulum": Theory(
        {"x": "v", "v": "-w2*sin(x)"},
        {"w2": (0.8, 2)},
        {"x": (-1.6, 1.6), "v": (-0.9, 0.9)},
        ("w2*sin(x)",),
        rows=50,
        series=4,
        step=0.25,
        signed=True,
        library={"v": ("sin(x)",)},
    ),
    "spring": Theory(
        {"x": "v", "v": "-k*x - c*v"},
        {"k": (1, 3), "c": (0.15, 0.5)},
        {"x": (-2, 2), "v": (-2, 2)},
        ("k*x", "c*v"),
        rows=60,
        series=4,
        step=0.2,
        hidden=("v",),
        signed=True,
    ),
    "predators": Theory(
        {"x": "alpha*x - beta*x*y", "y": "delta*x*y - gamma*y"},
        {"alpha": (0.7, 1.2), "beta": (0.35, 0.6), "gamma": (0.6, 1), "delta": (0.2, 0.35)},
        {"x": (1, 6), "y": (0.8, 4)},
        ("alpha*x", "x*y", "gamma*y"),
        rows=60,
        series=3,
        step=0.25,
        library={"x": ("x", "x*y"), "y": ("x*y", "y")},
    ),
    "epidemic": Theory(
        {"S": "-beta*S*I", "I": "beta*S*I - gamma*I"},
        {"beta": (0.45, 0.9), "gamma": (0.1, 0.22)},
        {"S": (0.95, 0.95), "I": (0.005, 0.05)},
        ("beta*S*I", "gamma*I"),
        rows=50,
        series=3,
        step=0.7,
        hidden=("S",),
        known_starts=("S",),
    ),
    "chain": Theory(
        {"A": "-k1*A", "B": "k1*A - k2*B", "C": "k2*B - k3*C"},
        {"k1": (0.3, 0.8), "k2": (0.2, 0.6), "k3": (0.1, 0.3)},
        {"A": (1, 4), "B": (0.1, 2), "C": (0.1, 1)},
        ("k1*A", "k2*B", "k3*C"),
        rows=40,
        series=3,
        step=0.25,
        library={"A": ("A",), "B": ("A", "B"), "C": ("B", "C")},
    ),
    "spreading": Theory(
        {"w": "D*laplacian(w) - k*w"},
        {"D": (0.3, 0.9), "k": (0.1, 0.3)},
        {"w": (0.2, 3)},
        ("k*w",),
        rows=16,
        series=3,
        step=0.3,
        cells=32,
        library={"w": ("laplacian(w)", "w")},
    ),
}
