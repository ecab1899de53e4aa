"""Does a designed series narrow a range more than one at random? python -m benchmarks.design FIRST LAST

Each seed draws a system with a missing term and a timid first experiment. If that leaves the parameter
undecided, one more series is measured in each way, and the study is run again.
"""

import argparse
import json
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import greyscape as gs

ROWS, NOISE = 30, 0.02


class System(NamedTuple):
    equations: str
    rates: object
    """Of the states, the input, the parameter k and the size m of what is missing."""
    timid: dict
    limits: dict


SYSTEMS = [
    System(
        "dx/dt = k*x",
        lambda x, u, k, m: [k * x[0] * (1 - m * x[0] / 8)],
        {"x": (1, 2), "t": (0, 1)},
        {"x": (0.2, 6), "t": (0, 6)},
    ),
    System(
        "dx/dt = -k*x",
        lambda x, u, k, m: [-k * x[0] / (1 + m * x[0] / 4)],
        {"x": (2, 3), "t": (0, 1)},
        {"x": (0, 6), "t": (0, 12)},
    ),
    System(
        "dx/dt = u - k*x",
        lambda x, u, k, m: [u - k * x[0] - 0.1 * m * x[0] ** 3],
        {"x": (1, 1.5), "u": (1.2, 1.8), "t": (0, 2)},
        {"x": (-3, 3), "u": (-3, 3), "t": (0, 10)},
    ),
    System(
        "dx/dt = v\ndv/dt = -k*x",
        lambda x, u, k, m: [x[1], -k * x[0] - 0.3 * m * x[0] ** 3],
        {"x": (0.8, 1.2), "v": (0, 0), "t": (0, 1.2)},
        {"x": (-2, 2), "v": (-2, 2), "t": (0, 12)},
    ),
    System(
        "dx/dt = v\ndv/dt = -x - k*v",
        lambda x, u, k, m: [x[1], -x[0] - k * x[1] - 0.4 * m * x[1] * abs(x[1])],
        {"x": (0, 0.3), "v": (0.5, 1), "t": (0, 2)},
        {"x": (-2, 2), "v": (-2, 2), "t": (0, 12)},
    ),
]


def at_random(limits, rng, run, *, whole=False):
    """Even rows up to a random end, or to the latest one; an input takes four levels in turn."""
    end = limits["t"][1] * (1 if whole else rng.uniform(0.05, 1))
    plan = pd.DataFrame({"run": run, "t": np.linspace(0, end, ROWS)})
    for key in sorted(limits.keys() - {"t"}):
        plan[key] = rng.uniform(*limits[key], 4)[4 * np.arange(ROWS) // ROWS]
    return plan


def measured(system, plan, truth, rng):
    states = [key for key in ("x", "v") if key in plan]
    path = [plan[states].to_numpy()[0]]
    for k in range(len(plan) - 1):
        u = plan.u[k] if "u" in plan else 0
        path.append(
            solve_ivp(
                lambda _, x, u=u: system.rates(x, u, *truth),
                plan.t[k : k + 2],
                path[-1],
                rtol=1e-8,
                atol=1e-10,
            ).y[:, -1]
        )
    return plan.assign(**dict(zip(states, rng.normal(path, NOISE).T, strict=True)))


def width(entry, kind):
    return float(np.ptp(np.log(entry[kind] or entry["allowed"])))


def trial(seed, kind):
    rng, system = np.random.default_rng(seed), SYSTEMS[seed % len(SYSTEMS)]
    truth = rng.uniform([0.4, 0.3], [1.0, 1.0])
    first = measured(system, at_random(system.timid, rng, 1, whole=True), truth, rng)
    keys = {"equations": system.equations, "parameters": {"k": (0.05, 5)}, "time": "t", "series": "run"}
    study = gs.Study(**keys, data=first, hold=["u"] * ("u" in first))
    study, began = study.replace({"analysis.explain": kind == "likely"}), time.perf_counter()
    result = gs.analyse(gs.fit(study))
    before = result.to_dict()["parameters"]["k"]
    if before["verdict"] in ("stable", "explained"):
        return None
    ran = time.perf_counter()
    design = result.design(system.limits)
    kind, row = (
        design.to_dict()["range"],
        {"seed": seed, "expected": design.to_dict()["parameters"]["k"]["gain"]},
    )
    row["time over a run's"] = (time.perf_counter() - ran) / (ran - began)
    for way, plan in (
        ("designed", design.table.astype({"run": int})),
        ("random", at_random(system.limits, rng, 2)),
    ):
        data = pd.concat([first, measured(system, plan, truth, rng)])
        after = gs.analyse(gs.fit(study.replace(data=data))).to_dict()["parameters"]["k"]
        row |= {
            way: width(before, kind) / width(after, kind),
            f"{way} settles": after["verdict"] in ("stable", "explained"),
        }
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs=2)
    parser.add_argument("--of", choices=("likely", "allowed"), default="likely")
    rows, options = [], parser.parse_args()
    for row in filter(None, (trial(seed, options.of) for seed in range(*options.seeds))):
        print(json.dumps(row), flush=True)
        rows.append(row)
    table = pd.DataFrame(rows)
    off = np.abs(np.log2(table.expected / table.designed))
    print(
        f"{len(table)} problems. Median gain: {table.designed.median():.1f} designed, "
        f"{table.random.median():.1f} at random."
    )
    print(f"Designed over random: {(table.designed / table.random).median():.2f} at the median.")
    print(
        f"Expected over found: {(table.expected / table.designed).median():.2f}; within twofold in "
        f"{(off <= 1).mean():.0%}."
    )
    print(
        f"Settled: {table['designed settles'].mean():.0%} designed, {table['random settles'].mean():.0%} at "
        "random."
    )
