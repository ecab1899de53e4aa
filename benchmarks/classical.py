"""The classical fit: loss + λ·R, minimised over the parameters and the weights together."""

import json

import greyscape as gs


def classical_estimates(study, seed, regularizer="norm", weight=0.01, transductive=False):
    penalty = f"regularizer = {json.dumps(regularizer)}, weight = {weight}"
    penalty += f", transductive = {json.dumps(transductive)}"
    fit = gs.fit(study.replace(["fit.adapt=none", f"fit.penalty={{{penalty}}}"]), seed=seed)
    return {name: found["estimate"] for name, found in gs.analyse(fit).to_dict()["parameters"].items()}
