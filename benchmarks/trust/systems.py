"""The simulated systems. Their settings were fixed before any was fitted.

Choices in greyscape may be made with the `DESIGN` half in view. The `HELD_OUT` half only measures them.
"""

from dataclasses import replace

import numpy as np

from benchmarks.trust.simulator import System


def inputs(low, high, rows):
    return np.linspace(low, high, rows)[None]


def ring(low, high, series):
    """Starts in a plane, with radii from `low` to `high`, each a golden angle on from the last."""
    points = np.linspace(low, high, series) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * np.arange(series))
    return np.stack([points.real, points.imag])


def rough(low, high, *shape):
    """One field whose cells start independently of each other, with `shape` (series, *grid)."""
    return np.random.default_rng(0).uniform(low, high, (1, *shape))


_pendulum = System(
    theory={"x": "v", "v": "-w2*sin(x)"},
    nets={"v": "net()"},
    missing={"v": "-0.2*v"},
    truth={"w2": (2 * np.pi / 6) ** 2},
    ranges={"w2": [0.5, 2]},
    design=ring(1.3, 2.3, 10),
    t=0.5 * np.arange(40),
    sd={"x": 0.01, "v": 0.01},
    one_term=True,
)
_ball = System(
    theory={"h": "v", "v": "-g"},
    nets={"v": "v*net(v)"},
    missing={"v": "-0.02*v*abs(v)"},
    truth={"g": 9.81},
    ranges={"g": [5, 15]},
    design=np.stack([np.full(6, 50.0), np.linspace(5, -3, 6)]),
    t=np.arange(46) / 15,
    sd={"h": 0.02},
    restricted_rightly=True,
    one_term=True,
)
_cubic = System(
    theory={"y": "a*x"},
    nets={"y": "net()"},
    missing={"y": "0.5*x^3"},
    truth={"a": 2.0},
    ranges={"a": [0.5, 4]},
    design=inputs(-1, 1, 200),
    sd={"y": 0.1},
    one_term=True,
)

DESIGN = {
    "pendulum": _pendulum,
    "pendulum_restricted": replace(_pendulum, nets={"v": "net(v)"}, restricted_rightly=True),
    "pendulum_wrongly_restricted": replace(
        _pendulum, nets={"v": "net(v)"}, missing={"v": "-0.2*v - 0.15*x"}, one_term=False
    ),
    "pendulum_undamped": replace(_pendulum, missing={}, one_term=False),
    "ball_vanishing": _ball,
    "ball_at_rest": replace(_ball, nets={"v": "net(v)"}, estimate_with="norm_where(v=0)"),
    "cubic": _cubic,
    "cubic_few_rows": replace(_cubic, design=inputs(-1, 1, 20)),
    "cubic_noisy": replace(_cubic, sd={"y": 0.5}),
    "product": replace(
        _cubic,
        theory={"y": "a*b*x"},
        missing={},
        truth={"a": 2.0, "b": 1.0},
        ranges={"a": [0.5, 4], "b": [0.5, 4]},
        one_term=False,
        unidentifiable=("a", "b"),
    ),
    "line": replace(
        _cubic,
        theory={"y": "a*x + b"},
        missing={},
        truth={"a": 2.0, "b": 0.0},
        ranges={"a": [0.5, 4], "b": [-1, 1]},
        one_term=False,
    ),
    "sine": replace(_cubic, missing={"y": "0.5*sin(x)"}),
    "lotka_volterra": System(
        theory={"x": "alpha*x - beta*x*y", "y": "delta*x*y - gamma*y"},
        nets={"x": "net()", "y": "net()"},
        missing={"x": "-0.05*x^2"},
        truth={"alpha": 1.0, "beta": 0.5, "gamma": 0.75, "delta": 0.25},
        ranges={"alpha": [0.2, 3], "beta": [0.1, 2], "gamma": [0.2, 3], "delta": [0.05, 1]},
        design=np.array([[1.0, 2, 4, 5], [1, 3, 0.7, 2]]),
        t=0.25 * np.arange(60),
        sd={"x": 0.06, "y": 0.035},  # 2% of each population's mean
        one_term=True,
    ),
    "fisher_field": System(
        theory={"u": "D*laplacian(u)"},
        nets={"u": "net(u)"},
        missing={"u": "u*(1 - u)"},
        truth={"D": 0.2},
        ranges={"D": [0.05, 0.45]},
        design=rough(0, 1, 8, 32),
        t=0.2 * np.arange(12),
        spacing=1.0,
        sd={"u": 0.005},
        restricted_rightly=True,
    ),
}

_enzyme = System(
    theory={"y": "vmax*x/(km + x)"},
    nets={"y": "net()"},
    missing={},
    truth={"vmax": 10.0, "km": 1.5},
    ranges={"vmax": [2, 40], "km": [0.1, 10]},
    design=inputs(0.1, 12, 80),
    sd={"y": 0.05},
)
_decay = System(
    theory={"y": "amount*exp(-k*x)"},
    nets={"y": "net()"},
    missing={"y": "0.08*x"},
    truth={"amount": 5.0, "k": 0.6},
    ranges={"amount": [1, 20], "k": [0.05, 3]},
    design=inputs(0, 6, 15),
    sd={"y": 0.25},
    one_term=True,
)
_spring = System(
    theory={"x": "v", "v": "-k*x"},
    nets={"v": "net(v)"},
    missing={"v": "-0.15*v*abs(v)"},
    truth={"k": 2.5},
    ranges={"k": [0.5, 8]},
    design=ring(0.8, 2, 5),
    t=0.25 * np.arange(50),
    sd={"x": 0.02},
    restricted_rightly=True,
    one_term=True,
)
_duffing = System(
    theory={"x": "v", "v": "-k*x - c*v"},
    nets={"v": "net()"},
    missing={"v": "-0.3*x^3"},
    truth={"k": 1.0, "c": 0.25},
    ranges={"k": [0.2, 4], "c": [0.02, 1]},
    design=ring(0.8, 2, 6),
    t=0.3 * np.arange(45),
    sd={"x": 0.015, "v": 0.015},
    one_term=True,
)
_cooling = System(
    theory={"T": "-k*T"},
    nets={"T": "net()"},
    missing={"T": "-0.0004*T^2"},
    truth={"k": 0.05},
    ranges={"k": [0.01, 0.3]},
    design=np.array([[70.0, 60, 50]]),
    t=0.5 * np.arange(30),
    sd={"T": 0.2},
    one_term=True,
)
_heat = System(
    theory={"u": "D*laplacian(u)"},
    nets={"u": "net(u, reach=1)"},
    missing={},
    truth={"D": 0.03},
    ranges={"D": [0.01, 0.09]},
    design=rough(-1, 1, 6, 40),
    t=0.25 * np.arange(10),
    spacing=0.4,
    sd={"u": 0.01},
)

_HELD_OUT = {
    "enzyme": _enzyme,
    "enzyme_inhibited": replace(_enzyme, missing={"y": "-0.01*x^2"}, one_term=True),
    "decay_few_rows": _decay,
    "decay_redundant": replace(
        _decay,
        theory={"y": "amount*exp(shift - k*x)"},
        missing={},
        truth={"amount": 5.0, "shift": 0.2, "k": 0.6},
        ranges={**_decay.ranges, "shift": [-1, 1]},
        design=inputs(0, 6, 60),
        sd={"y": 0.03},
        one_term=False,
        unidentifiable=("amount", "shift"),
    ),
    "duffing": _duffing,
    "duffing_noisy": replace(_duffing, design=ring(0.8, 1.2, 2), sd={"x": 0.2, "v": 0.2}),
    "spring_hidden_speed": _spring,
    "van_der_pol": replace(
        _spring,
        nets={"v": "v*net(x)"},
        missing={"v": "0.5*v*(1 - x^2)"},
        sd={"x": 0.03, "v": 0.03},
        one_term=False,
    ),
    "logistic": System(
        theory={"n": "r*n*(1 - n/K)"},
        nets={"n": "net()"},
        missing={},
        truth={"r": 0.8, "K": 500.0},
        ranges={"r": [0.1, 3], "K": [100, 2000]},
        design=np.array([[10.0, 40, 120, 800]]),
        t=0.4 * np.arange(30),
        sd={"n": 4.0},
    ),
    "cooling": _cooling,
    "cooling_briefly": replace(_cooling, design=np.array([[62.0, 60, 58]]), t=0.1 * np.arange(30)),
    "epidemic_hidden": System(
        theory={"S": "-beta*S*I", "I": "beta*S*I - gamma*I"},
        nets={"I": "net()"},
        missing={},
        truth={"beta": 0.6, "gamma": 0.2},
        ranges={"beta": [0.1, 2], "gamma": [0.02, 1]},
        design=np.array([[0.95, 0.95, 0.95], [0.005, 0.02, 0.05]]),
        t=np.arange(40.0),
        sd={"I": 0.002},
        known_starts=("S",),
    ),
    "reactions": System(
        theory={"A": "-k1*A", "B": "k1*A - k2*B"},
        nets={"A": "net()", "B": "net()"},
        missing={"B": "-0.2*B^2"},
        truth={"k1": 0.7, "k2": 0.2},
        ranges={"k1": [0.1, 3], "k2": [0.02, 1.5]},
        design=np.array([[1.0, 2, 3, 0.5], [0, 0.5, 0, 3]]),
        t=0.25 * np.arange(40),
        sd={"A": 0.01, "B": 0.01},
        one_term=True,
    ),
    "heat_field": _heat,
    "allen_cahn_field": replace(
        _heat,
        missing={"u": "u - u^3"},
        design=rough(-1, 1, 6, 12, 12),
        estimate_with="spatial",
        restricted_rightly=True,
    ),
}
HELD_OUT = {name: replace(system, half="held-out") for name, system in _HELD_OUT.items()}

SYSTEMS = DESIGN | HELD_OUT
