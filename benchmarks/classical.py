"""The classical fit: loss + λ·R, minimised over the parameters and the weights together."""

import greyscape as gs


def classical_estimates(study, seed, regularizer="norm", weight=0.01, transductive=False):
    penalty = {"regularizer": regularizer, "weight": weight, "transductive": transductive}
    fit = gs.fit(study.replace({"fit.adapt": "none", "fit.penalty": penalty}), seed=seed)
    return {name: found["estimate"] for name, found in gs.analyse(fit).to_dict()["parameters"].items()}
