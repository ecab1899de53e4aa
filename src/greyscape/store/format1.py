"""Saved fits and results of format 1, as those of format 2. Nothing outside this file knows format 1."""

from typing import Any

Tree = dict[str, Any]

_KINDS = {"features": "features", "deep": "perceptron", "module": "module"}
_NO_EXPLANATIONS: Tree = {
    "listed": [],
    "likely": None,
    "at_noise": False,
    "initial": {},
    "derived": {},
    "correlations": {},
    "unidentifiable": [],
}
_USABLE = "You can use it, provided that"
_NEGLIGIBLE = (
    "It is negligible: zero is within its tolerance, so its own digits may mean nothing. "
    "This holds provided that"
)


def _correction(network: Tree, model: Tree) -> Tree:
    activation = {"activation": model["activation"]}
    return {
        "bodies": {
            k: body | activation | {"kind": _KINDS[model["kind"]]} for k, body in network["bodies"].items()
        },
        "heads": network["heads"],
        "scales": network["scales"],
        "shortcut": network if "gains" in network else None,
        "coding": network | {"encoder": network["encoder"] | activation} if "encoder" in network else None,
    }


def _part(part: Tree) -> Tree:
    solution = part["solution"]
    return {
        "parameters": solution["unit"],
        "states": solution["states"],
        "noise": solution["noise"],
        "correction": solution["network"] and _correction(solution["network"], part["model"]),
        "ridge": solution["prior"],
        "cancels": part["model"]["cancels"],
        "loss": solution["loss"],
        "status": "converged" if solution["converged"] else "max_steps",
        "segments": part["pieces"],
        "solver": part["solver"],
        "shape": [part["lanes"], part["slots"]],
    }


def converted(tree: Tree) -> Tree:
    """It has no plan, so one is made anew; and no validation fit, so the theory itself stands in for that."""
    fit, activation = tree["fit"], {"activation": tree["parts"]["forecast"]["model"]["activation"]}
    parts = {key: _part(part) for key, part in tree["parts"].items()}
    tested = parts["theory"] | {
        "segments": parts["theory"]["segments"] | {"used": parts["theory"]["segments"]["used"] & ~fit["held"]}
    }
    return tree | {
        "plan": None,
        "explanations": _NO_EXPLANATIONS,
        "parts": parts | {"tested_theory": tested},
        "fit": fit | {"reader": fit["reader"] and fit["reader"] | activation, "failure": None},
    }


def _parameter(entry: Tree) -> Tree:
    estimate, tolerance = entry["estimate"], entry["tolerance"]
    negligible = None not in (estimate, tolerance) and abs(estimate) <= tolerance
    step = entry["next_step"].replace(_USABLE, _NEGLIGIBLE) if negligible else entry["next_step"]
    return entry | {"negligible": negligible, "next_step": step, "likely": None}


def converted_results(results: Tree) -> Tree:
    """What that release did not compute is null or empty. Its verdicts stand."""
    return results | {
        "format": 2,
        "run": results["run"] | {"plan": {}, "belief": results["run"]["estimate_with"]},
        "explanations": [],
        "parameters": {key: _parameter(entry) for key, entry in results["parameters"].items()},
        "statistics": {"theory": None, "hybrid": None},
        "missing": results["missing"] | {"described": None, "misfit": {}},
    }
