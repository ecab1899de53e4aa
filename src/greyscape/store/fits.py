"""A fit as a tree of JSON values and arrays, and back. docs/format.md describes the tree."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path
from typing import Any

import numpy as np

from greyscape.data.dataset import Dataset
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit
from greyscape.store import archive
from greyscape.store.parts import by_field, part_from_tree, part_to_tree
from greyscape.store.studies import other_study, study_from_tree, study_to_tree
from greyscape.study.errors import StudyError
from greyscape.study.linking import link
from greyscape.study.study import Study


def to_tree(fit: Fit, study: Study, path: Path) -> dict[str, Any]:
    """`path` is where it will be saved."""
    saved = study_to_tree(study, path) | {"links": fit.context.system.links}
    return {
        "greyscape": importlib.metadata.version("greyscape"),
        "study": saved | ({"witness": _witness(fit)} if saved["python"] else {}),
        "data": by_field(fit.context.data),
        "parts": {key: part_to_tree(part) for key, part in fit.parts.items()},
        "fit": by_field(fit, "context", "parts"),
    }


def load(path: Path, given: Study | None = None) -> tuple[Fit, Study]:
    """The fit, and its study. `given` supplies what no file holds: functions, a network, data in memory."""
    tree = archive.read(path)
    try:
        study = study_from_tree(tree["study"], path, given)
        data = _with_tuples(tree["data"])
        data["groups"] = _with_tuples(data["groups"])
        context = Context(study.spec, link(study, dict(tree["study"]["links"])), Dataset(**data))
        parts = {key: part_from_tree(part, context, study.network) for key, part in tree["parts"].items()}
        fit = Fit(context, parts=parts, **_with_tuples(tree["fit"]))
    except StudyError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise archive.damaged(path, error) from error
    if tree["study"]["python"]:
        _check_code(fit, tree["study"]["witness"], path)
    return fit, study


def describes(results: dict[str, Any], fit: Fit) -> bool:
    """Whether these results are of this fit. A kill between the moves of the two files would part them."""
    run, context = results["run"], fit.context
    found = [run.get("seed"), run.get("adapt"), run.get("data_sha256"), results.get("equations")]
    same = found == [fit.seed, fit.adapt, context.data.sha256, list(context.system.lines)]
    return same and fit.validation.items() <= results.get("validation_rmse", {}).items()


def _witness(fit: Fit) -> np.ndarray:
    """Some of the theory's and the hybrid's predictions. They stand for the code, which no file holds."""
    samples = []
    for problem, solution in (fit.parts["theory"], fit.parts["forecast"]):
        predicted = problem.simulate(solution).predicted.ravel()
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
