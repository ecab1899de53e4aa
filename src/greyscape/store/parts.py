"""One fitted model of a fit, such as the theory or the hybrid, as a tree of JSON values and arrays."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from greyscape.data.pieces import Pieces
from greyscape.fitting.building import split_module
from greyscape.fitting.context import Context
from greyscape.fitting.layout import Layout
from greyscape.fitting.problem import Fitted, Problem, Solution, Solver
from greyscape.model import parts


def by_field(value: Any, *without: str) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value) if field.name not in without}


def part_to_tree(fitted: Fitted) -> dict[str, Any]:
    problem, solution = fitted
    model = problem.model
    return {
        "model": {
            "role": "hybrid" if model.active else "theory",
            "kind": model.kinds[-1],
            "activation": model.activation,
            "cancels": model.cancels,
            "latent": model.latent,
        },
        "pieces": by_field(problem.pieces),
        "slots": problem.layout.slots,
        "lanes": problem.lanes,
        "solver": problem.solver._asdict(),
        "solution": by_field(solution),
    }


def part_from_tree(tree: dict[str, Any], context: Context, module: Any = None) -> Fitted:
    options, model = dict(tree["model"]), parts.theory_alone(context.system)
    if options.pop("role") == "hybrid":
        options["cancels"] = None if options["cancels"] is None else tuple(options["cancels"])
        options["module"] = split_module(module)[1] if options["kind"] == "module" else None
        model = parts.hybrid(context.system, **options)
    problem = Problem(
        model,
        Layout(context, Pieces(**tree["pieces"]), tree["slots"]),
        Solver(**tree["solver"]),
        tree["lanes"],
    )
    return Fitted(problem, Solution(**tree["solution"]))
