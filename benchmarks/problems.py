"""Problems from other fields, as a new user would pose them: default settings, gaps and awkward units.

Each is simulated with SciPy, with a term that its study leaves out. `informed` is the same study once the
user has said what the missing term may depend on.
"""

from time import perf_counter

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import greyscape as gs
from benchmarks import harness


def simulate(rate, start, t):
    options = {"rtol": 1e-9, "atol": 1e-12, "max_step": np.diff(t).mean() / 4}
    return solve_ivp(rate, t[[0, -1]], start, "LSODA", t, **options).y


def with_gaps(values, rng, share=0.1):
    return np.where(rng.random(len(values)) < share, np.nan, values)


def reactor(rng):
    """A fed-batch culture in hours, g/L and mg/L. Cell death is missing."""
    runs = []
    for run, feed in enumerate([0.01, 0.02, 0.04, 0.03, 0.015, 0.05]):
        t = np.r_[0, np.sort(rng.uniform(0.2, 30, 24))]

        def rate(_, y, feed=feed):
            cells, sugar, volume = y
            growth, dilution = 0.3 * sugar / (1500 + sugar), feed / volume
            uptake = 1000 * growth * cells / 0.5
            return [(growth - dilution - 0.004 * cells) * cells, dilution * (1e5 - sugar) - uptake, feed]

        cells, sugar, _ = simulate(rate, [0.2 + 0.1 * run, 12000, 2.0], t)
        measured = {
            key: with_gaps(v * rng.lognormal(0, 0.03, len(t)), rng) for key, v in (("X", cells), ("S", sugar))
        }
        runs.append(pd.DataFrame({"run": f"B{run}", "hours": t, "F": feed, **measured}))
    equations = (
        "mu = mumax*S/(Ks + S)\ndX/dt = (mu - F/V)*X NET\ndS/dt = F/V*(1e5 - S) - 1000*mu*X/Y\ndV/dt = F"
    )
    keys = {"time": "hours", "series": "run", "initial": {"V": 2}, "noise": {"X": "log", "S": "log"}}
    keys |= {"data": pd.concat(runs), "parameters": {"mumax": (0.05, 1), "Ks": (100, 10000), "Y": (0.1, 1)}}
    return equations, "+ net(X)", keys, {"mumax": 0.3, "Ks": 1500, "Y": 0.5}


def battery(rng):
    """A cell under current pulses, in seconds and millivolts. Its open-circuit curve is missing."""
    t = np.arange(0, 7200, 10.0)
    current = np.repeat(rng.choice([-1.0, 0, 1, 2, 3], 40), 18)

    def rate(time, y):
        amps = current[min(int(time // 10), len(t) - 1)]
        return [-amps / 10800, amps / 4000 - y[1] / (0.015 * 4000)]

    charge, drop = simulate(rate, [0.95, 0], t)
    volts = 3.4 + 0.7 * charge + 0.15 * (charge - 0.5) ** 2 - 0.03 * current - drop
    data = pd.DataFrame({"s": t, "I": current, "mV": with_gaps(1000 * volts + rng.normal(0, 1, len(t)), rng)})
    equations = "dq/dt = -I/10800\ndU/dt = I/C1 - U/(R1*C1)\nmV = 1000*(3.4 + 0.7*q - R0*I - U) NET"
    keys = {"data": data, "time": "s", "hold": ["I"], "initial": {"q": 0.95, "U": 0}}
    keys["parameters"] = {"R0": (0.001, 0.2), "R1": (0.001, 0.2), "C1": (100, 1e5)}
    return equations, "+ net(q)", keys, {"R0": 0.03, "R1": 0.015, "C1": 4000}


def epidemic(rng):
    """Daily counts by date in a town, with only the infected seen. Isolation of cases is missing."""
    t = np.arange(120.0)

    def rate(_, y):
        infections = 0.35 * y[0] * y[1] / 8e5
        return [-infections, infections - 0.125 * y[1] - 3e-7 * y[1] ** 2]

    infected = simulate(rate, [8e5, 40], t)[1] * rng.lognormal(0, 0.05, len(t))
    data = pd.DataFrame(
        {"day": pd.date_range("2024-02-01", periods=len(t)), "I": with_gaps(infected.round(), rng)}
    )
    equations = "dS/dt = -beta*S*I/8e5\ndI/dt = beta*S*I/8e5 - gamma*I NET\nR0 = beta/gamma"
    keys = {"data": data, "time": "day", "time_unit": "d", "initial": {"S": 8e5}, "noise": {"I": "log"}}
    keys["parameters"] = {"beta": (0.05, 2), "gamma": (0.02, 1)}
    return equations, "+ I^2*net(I)", keys, {"beta": 0.35, "gamma": 0.125}


def duffing(rng):
    """A ringing beam in seconds and metres, with only its position seen. The cubic stiffness is missing."""
    t, runs = np.arange(150) * 2e-4, []
    for run, start in enumerate([2e-4, -3e-4, 4e-4]):
        x = simulate(lambda _, y: [y[1], -1.5e6 * y[0] - 90 * y[1] - 4e12 * y[0] ** 3], [start, 0], t)[0]
        runs.append(pd.DataFrame({"run": run, "t": t, "x": with_gaps(x + rng.normal(0, 2e-6, len(t)), rng)}))
    keys = {
        "data": pd.concat(runs),
        "time": "t",
        "series": "run",
        "parameters": {"k": (1e5, 1e7), "c": (1, 1000)},
    }
    return "dx/dt = v\ndv/dt = -k*x - c*v NET", "+ x^3*net(x)", keys, {"k": 1.5e6, "c": 90}


def rod(rng):
    """A filmed copper rod, in kelvin, metres and seconds. The loss to the air is missing."""
    t, x = np.arange(25) * 4.0, (np.arange(48) + 0.5) * 0.01

    def rate(_, heat):
        padded = np.pad(heat, 1, "edge")
        return 1.1e-4 * np.diff(padded, 2) / 0.01**2 - 2e-3 * (heat - 295) - 2e-12 * (heat**4 - 295**4)

    starts = [
        295 + size * np.exp(-(((x - at) / 0.04) ** 2)) for size, at in ((200, 0.1), (120, 0.3), (260, 0.22))
    ]
    frames = np.array([simulate(rate, start, t).T for start in starts]) + rng.normal(
        0, 0.3, (3, len(t), len(x))
    )
    frames[:, 1:][rng.random(frames[:, 1:].shape) < 0.03] = np.nan
    keys = {
        "data": {"t": t, "T": frames},
        "time": "t",
        "grid": {"spacing": [0.01]},
        "parameters": {"alpha": (1e-5, 1e-3)},
    }
    return "dT/dt = alpha*laplacian(T) NET", "+ net(T)", keys, {"alpha": 1.1e-4}


PROBLEMS = {problem.__name__: problem for problem in (reactor, battery, epidemic, duffing, rod)}


def study(name, informed, seed=0):
    equations, net, keys, truth = PROBLEMS[name](np.random.default_rng(seed))
    return gs.Study(equations=equations.replace("NET", net * informed), **keys), truth


def rows(name):
    for informed in (False, True):
        start = perf_counter()
        posed, truth = study(name, informed)
        results = gs.analyse(gs.fit(posed)).to_dict()
        for key, found in results["parameters"].items():
            low, high = found["allowed"]
            yield {
                "study": "informed" if informed else "default",
                "parameter": key,
                "theory only, % off": 100 * (found["theory_only"]["estimate"] / truth[key] - 1),
                "estimate, % off": 100 * (found["estimate"] / truth[key] - 1),
                "allowed holds it": low <= truth[key] <= high,
                "verdict": found["verdict"],
                "seconds": perf_counter() - start,
            }


if __name__ == "__main__":
    arguments = harness.command_line(__doc__, PROBLEMS).parse_args()
    harness.publish({"New problems": harness.collect(arguments.names, rows)}, arguments.json)
