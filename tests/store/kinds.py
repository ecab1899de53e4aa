"""A small simulated study of each kind, and the SciPy solutions that their data come from."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import greyscape as gs

BRIEF = {"width": 4, "depth": 1, "epochs": 30}


def solved(rates, start, times):
    """The states at `times`, one row for each state."""
    return solve_ivp(rates, (times[0], times[-1]), start, t_eval=times, rtol=1e-10, atol=1e-12).y


def line(seed=0, rows=40):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, rows)
    return pd.DataFrame({"x": x, "y": 2 * x + 0.5 * x**2 + rng.normal(0, 0.05, rows)})


def swing(w2, start, times, drag=0.0):
    return solved(lambda t, s: [s[1], -w2 * s[0] - drag * s[1]], start, times)[0]


def springs(seed=0, stiffness=(("soft", 2.0), ("hard", 4.0)), runs=2, sd=0.01):
    """Positions alone, of damped springs that start with unknown velocities."""
    rng, times = np.random.default_rng(seed), np.linspace(0, 4, 21)
    return pd.concat(
        pd.DataFrame(
            {
                "run": f"{spring}{run}",
                "spring": spring,
                "t": times,
                "x": swing(w2, rng.uniform(0.5, 1, 2), times, 0.3) + rng.normal(0, sd, len(times)),
            }
        )
        for spring, w2 in stiffness
        for run in range(runs)
    ).reset_index(drop=True)


def cooling(seed=0, runs=6):
    rng, times = np.random.default_rng(seed), np.linspace(0, 2, 9)
    return pd.concat(
        pd.DataFrame(
            {
                "run": run,
                "t": times,
                "x": solved(lambda t, x: -x - 0.2 * x**2, [rng.uniform(1, 2)], times)[0]
                + rng.normal(0, 0.005, len(times)),
            }
        )
        for run in range(runs)
    ).reset_index(drop=True)


def diffused(first, rate, times):
    """On a ring of points 1 apart, each Fourier mode of the discrete Laplacian decays at its own rate."""
    decay = 2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(len(first)))
    return np.fft.ifft(np.fft.fft(first) * np.exp(-rate * np.outer(times, decay))).real


def rings(seed=0, runs=2):
    rng, times = np.random.default_rng(seed), np.linspace(0, 2, 6)
    u = np.array([diffused(rng.normal(size=8), 0.3, times) for _ in range(runs)])
    return {"u": u + rng.normal(0, 0.002, u.shape), "t": times}


def _decay(x, theta):
    return {"x": -theta["k"] * x["x"]}


def _scaled(theory, net, x):
    return {"x": theory["x"] * jnp.exp(net["x"])}


def own_network(depth=1, activation=jnp.tanh):
    return eqx.nn.MLP(1, 1, 3, depth, activation, key=jax.random.key(0))


def study(kind, **changes):
    decay = {"parameters": {"k": (0.5, 2)}, "data": cooling(), "time": "t", "series": "run"}
    regression = {"equations": "y = a*x", "parameters": {"a": (0, 4)}, "data": line()}
    keys = {
        "regression": regression,
        "ode": {
            "equations": "dx/dt = v\ndv/dt = -w2*x + net(v)",
            "parameters": {"w2": {"range": (1, 8), "per": "spring"}},
            "data": springs(),
            "time": "t",
            "series": "run",
        },
        "shaken": decay | {"equations": "dx/dt = -k*x", "process": {"x": "estimate"}},
        "population": decay
        | {"equations": "dx/dt = -k*x", "parameters": {"k": {"range": (0.5, 2), "varies": "series"}}},
        "censored": regression | {"noise": {"y": {"family": "student", "below": -1}}},
        "readout": regression | {"equations": "y = a*x + readout(x^2)"},
        "reactions": decay | {"equations": "dx/dt = -r\nr = k*x", "analysis": {"reactions": ["r"]}},
        "field": {
            "equations": "du/dt = D*laplacian(u) + net(u)",
            "parameters": {"D": (0.1, 0.9)},
            "data": rings(),
            "grid": {"spacing": [1.0], "boundary": "periodic"},
            "initial": {"u": "measured"},
        },
        "learned": regression | {"fit": BRIEF | {"adapt": "learned"}},
        "none": regression
        | {"fit": BRIEF | {"adapt": "none", "penalty": {"regularizer": "norm", "weight": 0.1}}},
        "encoder": decay
        | {
            "equations": "dx/dt = -k*x",
            "parameters": {"k": {"range": (0.5, 2), "per": "window"}},
            "windows": {"length": 4},
            "initial": {"x": "measured"},
            "fit": BRIEF | {"latent": 1},
        },
        "python": decay
        | {"theory": _decay, "combine": _scaled, "states": ["x"], "network": own_network()}
        | {"fit": {"epochs": 30}},
    }[kind]
    return gs.Study(**keys | changes)


def new_data(kind):
    simulate = {
        "ode": springs,
        "field": rings,
        "encoder": cooling,
        "python": cooling,
        "shaken": cooling,
        "population": cooling,
        "reactions": cooling,
    }.get(kind, line)
    return simulate(seed=1)


KINDS = (
    "regression",
    "ode",
    "field",
    "learned",
    "none",
    "encoder",
    "python",
    "shaken",
    "censored",
    "population",
    "readout",
    "reactions",
)
