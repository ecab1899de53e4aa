"""A fit as a tree of JSON values and arrays, and back. docs/format.md describes the tree."""

import importlib.metadata
import re
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from greyscape.data.dataset import Dataset
from greyscape.fitting.context import Context
from greyscape.fitting.explanations import Explanations
from greyscape.fitting.fit import Fit
from greyscape.fitting.reactions import with_suspects
from greyscape.store import archive, format1, format2, format3
from greyscape.store.explanations import explanations_from_tree, explanations_to_tree
from greyscape.store.parts import encoder_from_tree, encoder_to_tree, part_from_tree, part_to_tree, picked
from greyscape.store.studies import other_study, study_from_tree, study_to_tree
from greyscape.study.errors import StudyError
from greyscape.study.formulas import NAME
from greyscape.study.linking import link
from greyscape.study.study import Study

_DATA = tuple(field.name for field in fields(Dataset))
_PARTS = ("theory", "tested_theory", "forecast", "hybrid", "trained")
_FIT = (
    "seed",
    "adapt",
    "scales",
    "held",
    "directions",
    "rivals",
    "validation",
    "predict_with",
    "checks",
    "spread",
    "failure",
    "waterfall",
    "reactions",
)


def to_tree(fit: Fit, explanations: Explanations, study: Study, path: Path) -> dict[str, Any]:
    """`path` is where it will be saved."""
    saved = study_to_tree(study, path) | {
        "links": fit.context.system.links,
        "suspects": fit.context.spec.analysis.suspects,
    }
    return {
        "greyscape": importlib.metadata.version("greyscape"),
        "study": saved | ({"witness": _witness(fit)} if saved["python"] else {}),
        "data": picked(fit.context.data, _DATA) | {"covariates": _needed(fit, explanations)},
        "plan": asdict(fit.context.plan),
        "parts": {key: part_to_tree(part) for key, part in picked(fit, _PARTS).items() if part},
        "fit": picked(fit, _FIT) | {"reader": fit.reader and encoder_to_tree(fit.reader)},
        "explanations": explanations_to_tree(explanations),
    }


def _needed(fit: Fit, explanations: Explanations) -> dict[str, np.ndarray]:
    """The covariates that an explanation uses. A fit is passed around, and the others may be private."""
    names = {key for own in explanations.listed for key in re.findall(NAME, own.keys["equations"])}
    return {key: values for key, values in fit.context.data.covariates.items() if key in names}


def load(path: Path, given: Study | None = None) -> tuple[Fit, Study]:
    """The fit, and its study. `given` supplies what no file holds: functions, a network, data in memory."""
    tree = archive.read(path)
    try:
        tree = format1.converted(tree) if tree["format"] == 1 else tree
        tree = format2.converted(tree) if tree["format"] <= 2 else tree
        tree = format3.converted(tree) if tree["format"] <= 3 else tree
        study = study_from_tree(tree["study"], path, given)
        data, own = _with_tuples(tree["data"]), _with_tuples(tree["fit"])
        data["groups"] = _with_tuples(data["groups"])
        context = Context.of(study.spec, link(study, dict(tree["study"]["links"])), Dataset(**data))
        if suspects := tree["study"]["suspects"]:
            context = with_suspects(context, tuple(suspects))
        context = replace(context, plan=replace(context.plan, **_with_tuples(tree["plan"])))
        parts: dict[str, Any] = {
            key: part_from_tree(part, context, study.network) for key, part in tree["parts"].items()
        }
        reader = own["reader"] and encoder_from_tree(own["reader"])
        explanations = explanations_from_tree(tree["explanations"])
        fit = Fit(**parts, **{key: own[key] for key in _FIT}, reader=reader, explanations=explanations)
    except StudyError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise archive.damaged(path, error) from error
    if tree["study"]["python"]:
        _check_code(fit, tree["study"]["witness"], path)
    return fit, study


def describes(results: dict[str, Any], fit: Fit) -> bool:
    """Whether these results are of this fit. A kill between the moves of the two files would part them."""
    run, context, errors = results["run"], fit.context, results.get("validation_rmse", {})
    found = [run.get("seed"), run.get("adapt") or fit.adapt, run.get("data_sha256"), results.get("equations")]
    same = found == [fit.seed, fit.adapt, context.data.sha256, list(context.system.lines)]
    return same and all(errors.get(key, own) == own for key, own in fit.validation.items())


def _witness(fit: Fit) -> np.ndarray:
    """Some of the theory's and the hybrid's predictions. They stand for the code, which no file holds."""
    samples = []
    for objective, solution in (fit.theory, fit.forecast):
        predicted = objective.simulate(solution).predicted.ravel()
        samples.append(predicted[np.linspace(0, len(predicted) - 1, 100).astype(int)])
    return np.array(samples)


def _check_code(fit: Fit, witness: np.ndarray, path: Path) -> None:
    try:
        same = np.allclose(_witness(fit), witness, 1e-7, 1e-7 * np.nanstd(witness), equal_nan=True)
    except (LookupError, TypeError, ValueError) as error:
        raise other_study(path, "its functions or its network do not take the saved weights") from error
    if not same:
        raise other_study(path, "its functions or its network give other predictions")


def _with_tuples(tree: dict[str, Any]) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        return tuple(map(convert, value)) if isinstance(value, list) else value

    return {key: convert(value) for key, value in tree.items()}
