"""How often 90% intervals cover the truth in sparse populations, and how long a large one takes.

python -m benchmarks.trust.populations coverage [RUNS [FIRST_SEED]]
python -m benchmarks.trust.populations time [SUBJECTS]
"""

import sys
from time import perf_counter

import numpy as np
import pandas as pd

import greyscape as gs

TRUTH = {"ka": 1.2, "CL": 3.0, "V": 30.0}
SPREADS = {"CL": 0.3, "V": 0.2}
DOSE, NOISE, SAMPLES = 100.0, 0.15, 3
PARAMETERS = {
    "ka": (0.3, 10),
    "CL": {"range": (0.3, 30), "varies": "series"},
    "V": {"range": (5, 200), "varies": "series"},
}
CLOSED_FORM = f"conc = {DOSE}*ka/(V*ka - CL)*(exp(-CL/V*t) - exp(-ka*t))"
STATES = "dgut/dt = -ka*gut\ndcentral/dt = ka*gut - CL*conc\nconc = central/V"


def records(seed, subjects):
    """One oral dose and three samples each, with log-normal noise."""
    rng = np.random.default_rng(seed)
    clearance, volume = (TRUTH[key] * rng.lognormal(0, own, (subjects, 1)) for key, own in SPREADS.items())
    t, ka = np.sort(np.exp(rng.uniform(np.log(0.3), np.log(24), (subjects, SAMPLES)))), TRUTH["ka"]
    conc = DOSE * ka / (volume * ka - clearance) * (np.exp(-clearance / volume * t) - np.exp(-ka * t))
    columns = {"TIME": t, "DV": conc * rng.lognormal(0, NOISE, t.shape), "AMT": 0 * t}
    frame = pd.DataFrame({key: np.c_[np.zeros(subjects), own].ravel() for key, own in columns.items()})
    return frame.assign(ID=np.repeat(np.arange(subjects), SAMPLES + 1), AMT=DOSE * (frame.TIME == 0))


def _covered(seed, subjects):
    frame = records(seed, subjects).query("AMT == 0")
    keys = {"columns": {"conc": "DV"}, "time": "TIME", "series": "ID", "split": {"validation": 0}}
    study = gs.Study(
        equations=CLOSED_FORM,
        parameters=PARAMETERS,
        data=frame,
        noise={"conc": "log"},
        fit={"nets": False},
        **keys,
    )
    results = gs.analyse(gs.fit(study)).to_dict()
    found = {key: (results["parameters"][key], own) for key, own in TRUTH.items()}
    found |= {f"spread of {key}": (results["population"][key]["spread"], own) for key, own in SPREADS.items()}
    covered = {key: own["interval"][0] <= truth <= own["interval"][1] for key, (own, truth) in found.items()}
    return covered | {"passed its checks": all(results["checks"].values())}


def coverage(runs=100, first=0):
    for subjects in (12, 50):
        table = pd.DataFrame([_covered(seed, subjects) for seed in range(first, first + runs)])
        print(f"{subjects} subjects, {runs} runs:", table.mean().round(3).to_dict(), flush=True)


def time(subjects=1000):
    keys = {"layout": "nonmem", "compartments": ["gut", "central"], "noise": {"conc": "log"}}
    for nets in (False, True):
        study = gs.Study(
            equations=STATES, parameters=PARAMETERS, data=records(0, subjects), fit={"nets": nets}, **keys
        )
        began = perf_counter()
        result = gs.analyse(gs.fit(study))
        print(f"nets = {nets}: {perf_counter() - began:.1f} s")
        print(result.parameters[["estimate", "low", "high", "verdict"]].head(len(TRUTH)), flush=True)


if __name__ == "__main__":
    {"coverage": coverage, "time": time}[sys.argv[1]](*map(int, sys.argv[2:]))
