"""A fit as a tree of JSON values and arrays, and back. docs/format.md describes the tree."""

from __future__ import annotations

import importlib.metadata
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

from greyscape.data.dataset import Dataset
from greyscape.data.pieces import Pieces
from greyscape.fitting.building import split_module
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit
from greyscape.fitting.layout import Layout
from greyscape.fitting.problem import Fitted, Problem, Solution, Solver
from greyscape.model import parts
from greyscape.store import archive
from greyscape.study.errors import StudyError
from greyscape.study.keys import plain
from greyscape.study.linking import link
from greyscape.study.study import Study


def _by_field(value: Any, *without: str) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value) if field.name not in without}


def part_to_tree(fitted: Fitted) -> dict[str, Any]:
    problem, solution = fitted
    model = problem.model
    alone = model.equations != problem.context.system.equations
    return {
        "model": {
            "role": "network" if alone else "hybrid" if model.active else "theory",
            "kind": model.kinds[-1],
            "activation": model.activation,
            "cancels": model.cancels,
            "latent": model.latent,
        },
        "pieces": _by_field(problem.pieces),
        "slots": problem.layout.slots,
        "lanes": problem.lanes,
        "solver": problem.solver._asdict(),
        "solution": _by_field(solution),
    }


def part_from_tree(tree: dict[str, Any], context: Context, module: Any) -> Fitted:
    options, model = dict(tree["model"]), parts.theory_alone(context.system)
    if (role := options.pop("role")) != "theory":
        options["cancels"] = None if options["cancels"] is None else tuple(options["cancels"])
        options["module"] = split_module(module)[1] if options["kind"] == "module" else None
        model = {"hybrid": parts.hybrid, "network": parts.network_alone}[role](context.system, **options)
    layout = Layout(context, Pieces(**tree["pieces"]), tree["slots"])
    return Fitted(
        Problem(model, layout, Solver(**tree["solver"]), tree["lanes"]), Solution(**tree["solution"])
    )


def to_tree(fit: Fit, study: Study, path: Path) -> dict[str, Any]:
    """`path` is where it will be saved: the way from there to the data is kept, for `confirm`."""
    try:
        folder = Path(os.path.relpath(study.folder.resolve(), path.resolve().parent)).as_posix()
    except ValueError:  # They are on different drives.
        folder = study.folder.as_posix()
    return {
        "greyscape": importlib.metadata.version("greyscape"),
        "study": {
            "keys": plain(study.spec),
            "origin": study.origin,
            "folder": folder,
            "links": fit.context.system.links,
            "python": [key for key in ("callables", "network") if getattr(study, key) is not None],
        },
        "data": _by_field(fit.context.data),
        "parts": {key: part_to_tree(part) for key, part in fit.parts.items()},
        "fit": _by_field(fit, "context", "parts"),
    }


def _study(saved: dict[str, Any], given: Study | None, path: Path) -> Study:
    if lacks := [key for key in saved["python"] if getattr(given, key, None) is None]:
        what = " and ".join(
            {"callables": "Python functions", "network": "a network of your own"}[k] for k in lacks
        )
        raise StudyError(
            f"{path}: this fit was made with {what}, and no file holds code.\n"
            "Open it in Python, with the same study: gs.load(path, study=study)."
        )
    keys = dict.fromkeys(plain(given.spec)) | saved["keys"] if given else saved["keys"]
    study = given.replace(**keys) if given else Study(**keys)
    study.origin = saved["origin"]
    if given is None:
        study.folder = path.resolve().parent / saved["folder"]
    elif given.frame is None:
        study = study.replace({"data.file": list(given.spec.data.file)})
    return study


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def load(path: Path, given: Study | None = None) -> tuple[Fit, Study]:
    """The fit, and its study. `given` supplies what no file holds: functions, a network, data in memory."""
    tree = archive.read(path)
    try:
        study = _study(tree["study"], given, path)
        data = {key: _tuples(value) for key, value in tree["data"].items()}
        data["groups"] = {per: _tuples(group) for per, group in data["groups"].items()}
        context = Context(study.spec, link(study, dict(tree["study"]["links"])), Dataset(**data))
        fitted = {key: part_from_tree(part, context, study.network) for key, part in tree["parts"].items()}
        return Fit(
            context, parts=fitted, **{key: _tuples(value) for key, value in tree["fit"].items()}
        ), study
    except StudyError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise archive.damaged(path, repr(error)) from error
