"""Do hybrids need less data, and extrapolate better, than the theory or a network alone?

A row's input, or a series' start, lies at some reach from the system's centre. Training data have a
reach of 0.2 to 1. Errors are RMSE against noise-free test data, as a median over the seeds.
"""

from dataclasses import replace
from functools import cache

import numpy as np

import greyscape as gs
from benchmarks import harness
from benchmarks.trust.systems import SYSTEMS, ring

TRAINED = (0.2, 1.0)
REACHES = [TRAINED, (1.0, 1.5), (1.5, 2.0), (2.0, 3.0)]
MODELS = ("theory", "hybrid", "network")


def both_signs(low, high, rows):
    return np.sort(np.linspace(low, high, rows) * (-1) ** np.arange(rows))[None]


def swings(low, high, series):
    return 0.65 * ring(low, high, series)  # at a reach of 3, still short of going over the top


def populations(low, high, series):
    return np.array([[3.0], [1.7]]) * np.exp(0.5 * ring(low, high, series))  # around the equilibrium


# How each system is designed, its training sizes in rows or series, and the size of its test data.
CASES = {
    "cubic": (both_signs, [10, 30, 100, 300], 200),
    "pendulum": (swings, [2, 5, 10, 30], 13),
    "lotka_volterra": (populations, [2, 5, 10, 30], 13),
}


@cache
def errors(name, size, seeds):
    """By reach, then by model."""
    design, _, test_size = CASES[name]
    training = replace(SYSTEMS[name], design=design(*TRAINED, size))
    fits = [gs.fit(training.study(seed), seed=seed) for seed in range(seeds)]

    def error(test, model):
        mse = [fit.predict(test, using=model).mse for fit in fits]
        return float(np.median(np.sqrt(np.nan_to_num(np.array(mse, float), nan=np.inf, posinf=np.inf))))

    tests = {reach: replace(training, design=design(*reach, test_size)).data(noise=None) for reach in REACHES}
    return {reach: {model: error(test, model) for model in MODELS} for reach, test in tests.items()}


def by_size(name, sizes, seeds):
    for size in sizes:
        yield {"rows or series": size, **errors(name, size, seeds)[TRAINED]}


def by_reach(name, sizes, seeds):
    for (low, high), found in errors(name, sizes[-1], seeds).items():
        yield {"rows or series": sizes[-1], "reach": f"{low} to {high}", **found}


if __name__ == "__main__":
    parser = harness.command_line(__doc__, CASES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sizes", type=int, help="use only this many of the training sizes")
    arguments = parser.parse_args()

    def table(rows):
        return harness.collect(
            arguments.names, lambda name: rows(name, CASES[name][1][: arguments.sizes], arguments.seeds)
        )

    tables = {"Error against training size": table(by_size), "Error against reach": table(by_reach)}
    harness.publish(tables, arguments.json)
