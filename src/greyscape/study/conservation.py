"""Sums of states that the theory conserves and the nets do not."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from greyscape.study.expressions import Expr, evaluate, functions
from greyscape.study.statements import Statements

_TOLERANCE = 1e-9


def broken_sums(model: Statements, constants: Mapping[str, float]) -> list[str]:
    """Each such sum as text, found from the rates at random points. A Python function is never called."""
    if len(model.states) < 2 or any(node.op == "call" for _, node in model.nodes()):
        return []
    theory, hybrid = _rates(model, constants)
    # Where a net is a state's whole rate, the theory lacks a mechanism, and what it conserves means nothing.
    if len(theory) < 2 * len(model.states) or (hybrid.any(axis=0) & ~theory.any(axis=0)).any():
        return []
    scale = np.median(np.abs(theory), axis=0)
    moving = np.flatnonzero(np.abs(theory).max(axis=0) > 0)
    scale = np.where(scale > 0, scale, np.abs(theory).max(axis=0))[moving]
    theory, hybrid = theory[:, moving] / scale, hybrid[:, moving] / scale
    theory /= np.abs(theory).max(axis=1, keepdims=True, initial=1e-300)
    triangle = np.linalg.qr(theory).R
    sums: list[str] = []
    independent: list[int] = []
    for column in range(len(moving)):
        if abs(triangle[column, column]) < _TOLERANCE or len(independent) < column:
            weights = np.zeros(len(moving))
            weights[independent] = np.linalg.lstsq(triangle[:, independent], -triangle[:, column])[0]
            weights[column] = 1
            if np.abs(theory @ weights).max() < _TOLERANCE:
                weights[np.abs(weights) < 1e-7] = 0
                if np.median(np.abs(hybrid @ weights) > 1e-7 * (np.abs(hybrid) @ np.abs(weights))):
                    sums.append(_written(weights / scale, [model.states[i] for i in moving]))
                if len(sums) == 3:
                    break
                continue
        independent.append(column)
    return sums


def _rates(
    model: Statements, constants: Mapping[str, float]
) -> tuple[Float[np.ndarray, "points states"], Float[np.ndarray, "points states"]]:
    """The rates with the nets off, and with the nets at random values, wherever both are finite."""
    random, points = np.random.default_rng(0), 4 * len(model.states) + 60
    draws: dict[Any, Any] = defaultdict(lambda: np.exp(random.normal(size=points)), constants)
    table, rates = functions(np), []
    users = [model.needs(model.formulas[state]) for state in model.states]
    # A net in a rate that equations share moves something from one to another, as the user meant it to.
    shared = {
        node
        for home, node in model.nodes()
        if home in model.defined and sum(home in used for used in users) > 1
    }
    for on in (0.0, 1.0):

        def net(node: Expr, on: float = on) -> Any:
            return on * draws[node] * (node not in shared)

        special = {"net": net} | dict.fromkeys(("readout", "delay", "laplacian", "diff"), draws.__getitem__)
        with np.errstate(all="ignore"):
            for key in model.defined:
                draws[key] = evaluate(model.formulas[key], draws, table, special)
            columns = [evaluate(model.formulas[state], draws, table, special) for state in model.states]
        rates.append(np.stack([np.broadcast_to(column, points) for column in columns], axis=1))
    sound = (np.abs(np.hstack(rates)) < 1e100).all(axis=1)
    return rates[0][sound], rates[1][sound]


def _written(weights: Float[np.ndarray, " states"], states: list[str]) -> str:
    weights = weights / weights[np.flatnonzero(weights)[0]]
    terms = [
        f"{'-' if weight < 0 else '+'} {abs(weight):.4g}*{state}".replace(" 1*", " ")
        for weight, state in zip(weights, states, strict=True)
        if weight
    ]
    return " ".join(terms).removeprefix("+ ")
