"""One fitted model of a fit, such as the theory or the hybrid, as a tree of JSON values and arrays.

Every key is written out here, so that renaming a field elsewhere cannot change the format.
"""

from typing import Any

from greyscape.data.segments import Segments
from greyscape.fitting.context import Context
from greyscape.fitting.layout import Layout
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.population import Effects
from greyscape.fitting.solution import Solution, Status
from greyscape.model import structure
from greyscape.model.corrections import (
    Body,
    Coding,
    Correction,
    Encoder,
    Features,
    Perceptron,
    Shortcut,
    UserModule,
)
from greyscape.model.predictors import Simulation

Tree = dict[str, Any]

_STANDARDISING = ("center", "spread", "limit")
_BODIES: dict[str, tuple[type[Body], tuple[str, ...]]] = {
    "features": (Features, (*_STANDARDISING, "layers", "heights")),
    "perceptron": (Perceptron, (*_STANDARDISING, "layers", "activation")),
    "module": (UserModule, (*_STANDARDISING, "layers")),
}
_EFFECTS = ("values", "covariance")
_ENCODER = ("center", "spread", "layers", "direct", "activation")
_SHORTCUT, _SEGMENTS, _SOLVER = (
    ("reference", "gains"),
    ("first", "stop", "opens", "used", "stride"),
    ("method", "level", "step"),
)


def picked(value: Any, keys: tuple[str, ...]) -> Tree:
    return {key: getattr(value, key) for key in keys}


def _fields(tree: Tree, keys: tuple[str, ...]) -> Tree:
    """With each layer as a tuple, as a new network has it, so that the two share their programs."""
    found = {key: tree[key] for key in keys}
    if "layers" in found:
        found["layers"] = [tuple(layer) if isinstance(layer, list) else layer for layer in found["layers"]]
    return found


def encoder_to_tree(encoder: Encoder) -> Tree:
    return picked(encoder, _ENCODER)


def encoder_from_tree(tree: Tree) -> Encoder:
    return Encoder(**_fields(tree, _ENCODER))


def _body_to_tree(body: Body) -> Tree:
    kind = next(kind for kind, (own, _) in _BODIES.items() if type(body) is own)
    return {"kind": kind} | picked(body, _BODIES[kind][1])


def _body_from_tree(tree: Tree, module: Any) -> Body:
    own, keys = _BODIES[tree["kind"]]
    return own(
        **_fields(tree, keys), **{"skeleton": UserModule.split(module)[1]} if own is UserModule else {}
    )


def _correction_to_tree(correction: Correction) -> Tree:
    coding = correction.coding
    return {
        "bodies": {str(index): _body_to_tree(body) for index, body in correction.bodies.items()},
        "heads": correction.heads,
        "scales": correction.scales,
        "shortcut": correction.shortcut and picked(correction.shortcut, _SHORTCUT),
        "coding": coding and {"encoder": encoder_to_tree(coding.encoder), "courses": coding.courses},
    }


def _correction_from_tree(tree: Tree, module: Any) -> Correction:
    coding = tree["coding"]
    return Correction(
        {int(index): _body_from_tree(body, module) for index, body in tree["bodies"].items()},
        list(tree["heads"]),
        tree["scales"],
        tree["shortcut"] and Shortcut(**_fields(tree["shortcut"], _SHORTCUT)),
        coding and Coding(encoder_from_tree(coding["encoder"]), list(coding["courses"])),
    )


def part_to_tree(fitted: Fitted) -> Tree:
    objective, solution = fitted
    return {
        "parameters": solution.scaled,
        "states": solution.states,
        "noise": solution.noise,
        "noise_shapes": solution.shapes,
        "shakes": solution.shakes,
        "auxiliary": solution.auxiliary,
        "effects": solution.effects and picked(solution.effects, _EFFECTS),
        "correction": solution.correction and _correction_to_tree(solution.correction),
        "ridge": solution.ridge,
        "cancels": objective.model.cancels,
        "loss": solution.loss,
        "status": solution.status.name.lower(),
        "segments": picked(objective.segments, _SEGMENTS),
        "solver": picked(objective.predictor, _SOLVER),
        "shape": [objective.lanes, objective.layout.slots],
    }


def part_from_tree(tree: Tree, context: Context, module: Any = None) -> Fitted:
    """Rows that the part did not use are taken out of `context`, if it was fitted without them."""
    model, segments = structure.theory_alone(context.system), Segments(**_fields(tree["segments"], _SEGMENTS))
    if correction := tree["correction"] and _correction_from_tree(tree["correction"], module):
        model = structure.hybrid(
            context.system,
            "trained" if correction.trains else "features",
            cancels=None if tree["cancels"] is None else tuple(tree["cancels"]),
            latent=len(correction.coding.encoder.direct.T) if correction.coding else 0,
        )
    if (unseen := context.used & ~segments.used).any():
        context = context.without(unseen)
    lanes, slots = tree["shape"]
    objective = Objective(
        model, Layout(context, segments, slots), Simulation(**_fields(tree["solver"], _SOLVER)), lanes
    )
    values = (tree["parameters"], tree["noise"], tree["states"], correction, tree["ridge"], tree["loss"])
    effects = tree["effects"] and Effects(**_fields(tree["effects"], _EFFECTS))
    status = Status[tree["status"].upper()]
    more = (tree["noise_shapes"], tree["shakes"], effects, tree["auxiliary"])
    return Fitted(objective, Solution(*values, status, *more))
