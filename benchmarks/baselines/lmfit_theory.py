"""The theory-only fit of lynx and hare, with lmfit over SciPy's solve_ivp, from 16 random starts.

Each species has a noise level of its own, so the best fit is reweighted until it is the maximum of the
likelihood. Run it on the example's folder; it prints JSON. Given such JSON too, it scores that estimate.
"""

import json
import sys
import tomllib
from pathlib import Path

import lmfit
import numpy as np
from scipy.integrate import solve_ivp


def read(folder):
    year, lynx, hare = np.loadtxt(folder / "pelts.csv", delimiter=",", skiprows=3).T
    return year - year[0], np.stack([hare, lynx])


def residuals(parameters, t, pelts, sd):
    alpha, beta, gamma, delta, *start = (
        parameters[name].value for name in ("alpha", "beta", "gamma", "delta", "hare", "lynx")
    )

    def rate(_, state):
        hare, lynx = state
        return hare * (alpha - beta * lynx), lynx * (delta * hare - gamma)

    solution = solve_ivp(rate, (0, t[-1]), start, "LSODA", t, rtol=1e-6, atol=1e-8)
    return ((solution.y - pelts) / sd).ravel() if solution.success else np.full(pelts.size, 1e3)


def descend(parameters, t, pelts, sd):
    # The finite differences must be coarser than the solver's tolerance.
    return lmfit.minimize(residuals, parameters, args=(t, pelts, sd), epsfcn=1e-8, max_nfev=1000)


def with_starts(rates, pelts):
    hare, lynx = ({"value": first, "min": 0} for first in pelts[:, 0])
    return lmfit.create_params(**rates, hare=hare, lynx=lynx)


def reweighted(parameters, t, pelts):
    """The likelihood's maximum near `parameters`, and each species' RMSE there."""
    for _ in range(5):
        sd = np.sqrt(np.mean(residuals(parameters, t, pelts, 1).reshape(2, -1) ** 2, 1, keepdims=True))
        parameters = descend(parameters, t, pelts, sd).params
    return parameters, sd


def misfit(folder, estimate):
    """The MSE on the fitted rows, with the rates held at `estimate` and only the starts fitted."""
    t, pelts = read(folder)
    held = {name: {"value": estimate[name], "vary": False} for name in ("alpha", "beta", "gamma", "delta")}
    return float(np.mean(reweighted(with_starts(held, pelts), t, pelts)[1] ** 2))


def run(folder):
    t, pelts = read(folder)
    ranges = tomllib.loads((folder / "study.toml").read_text("utf-8"))["parameters"]
    rng = np.random.default_rng(0)
    fits = []
    for _ in range(16):
        rates = {
            name: {"value": low * (high / low) ** rng.uniform(), "min": low, "max": high}
            for name, (low, high) in ranges.items()
        }
        fits.append(descend(with_starts(rates, pelts), t, pelts, pelts.std(1, keepdims=True)))
    best, _ = reweighted(min(fits, key=lambda fit: fit.chisqr).params, t, pelts)
    return {"estimate": {name: best[name].value for name in ranges}}


if __name__ == "__main__":
    example, *given = sys.argv[1:]
    if given:
        print(json.dumps({"mse": misfit(Path(example), json.loads(given[0])["estimate"])}))
    else:
        print(json.dumps(run(Path(example))))
