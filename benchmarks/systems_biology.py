"""The PEtab collection: python -m benchmarks.systems_biology search|run|reactions NAME... --seeds A B

`search` fits the theory with no nominal values, and gives how far it ends below their likelihood. `run` is a
whole run of the imported study. `reactions` simulates data in which, on odd seeds, one reaction saturates,
and gives those that the screen names. It needs GREYSCAPE_DATA.
"""

import argparse
import json
import os
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import greyscape as gs
from greyscape.api.fit import context_of
from greyscape.api.numerics import computing
from greyscape.fitting.reactions import screened
from greyscape.fitting.search import fit_at, polish_theory
from greyscape.report.reactions import culprits

NOISE = 0.02
"""Of each simulated measurement."""


def search(path, seed):
    study = gs.Study.read(path)
    blind = study.replace(
        {f"parameters.{key}.guess": None for key, own in study.spec.parameters.items() if own.range}
    )
    found = gs.fit_theory(blind, seed)
    return {"behind": round(gs.log_likelihood(study) - gs.log_likelihood(study, found), 2)}


def run(path, seed):
    results = gs.run(path, path.with_suffix(".out"), seed).to_dict()
    return {
        "verdicts": Counter(own["verdict"] for own in results["parameters"].values()),
        "checks": results["checks"],
        "reaction": results["missing"]["reactions"][:1],
    }


def _saturating(study, frame, reaction):
    """The study with this rate unchanged at the mean of a state that it uses, and doubled at 0."""
    model = study.statements
    for state in sorted(model.needs(model.formulas[reaction]) & set(model.states)):
        seen = study.replace(
            data=frame.assign(probe=1.0), equations=f"{study.spec.equations}\nprobe = {state}"
        )
        values = gs.simulate(seen).probe
        if values.std() > 0.3 * values.mean() > 0:
            law = rf"\1 = (\2)*2/(1 + abs({state})/{values.mean()})"
            return study.replace(equations=re.sub(rf"(?m)^({reaction}) = (.*)$", law, study.spec.equations))
    return None


@computing()
def _screened(study, seed):
    """From the optimum nearest to the nominal values, which spares the search."""
    context = context_of(study, seed)
    guesses = {key: own.guess for key, own in study.spec.parameters.items() if own.range}
    near = fit_at(context, context.space.with_values(np.zeros(len(guesses)), guesses))
    ranked = screened(polish_theory(context, near).fitted, seed)
    return ranked, culprits({"missing": {"reactions": ranked}})


def reactions(path, seed):
    rng, study = np.random.default_rng(seed), gs.Study.read(path)
    frame, changed, truth = pd.read_csv(path.with_name("data.csv")), None, study
    if seed % 2:
        order = rng.permutation(study.spec.analysis.reactions).tolist()
        changed, truth = next((own, found) for own in order if (found := _saturating(study, frame, own)))
    for name, values in gs.simulate(truth).iloc[:, 2:].items():
        sd = NOISE * (values.abs() + 0.1 * values.abs().mean())
        if (column := study.spec.noise[name]["sd"]) in frame:
            frame[column] = sd
        else:
            sd = sd.mean()
        frame[name] = (values + rng.normal(0, sd, len(frame))).where(frame[name].notna())
    ranked, named = _screened(study.replace(data=frame), seed)
    return {
        "changed": changed,
        "named": named,
        "untested": [own["name"] for own in ranked if not own["tested"]],
    }


if __name__ == "__main__":
    jobs = {own.__name__: own for own in (search, run, reactions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("names", nargs="+", help="each problem's first author")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 1))
    options = parser.parse_args()
    for name in options.names:
        (source,) = Path(os.environ["GREYSCAPE_DATA"], "petab", "problems").glob(f"{name}*/{name}*.yaml")
        with tempfile.TemporaryDirectory() as folder:
            path = gs.import_model(source, folder)
            for seed in range(*options.seeds):
                began = time.perf_counter()
                found = jobs[options.job](path, seed)
                seconds = round(time.perf_counter() - began)
                print(json.dumps({"problem": name, "seed": seed, "seconds": seconds} | found), flush=True)
