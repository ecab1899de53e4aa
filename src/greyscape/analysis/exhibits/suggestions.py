"""The right-hand sides that the suggested formulas give, at the points of a trace."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from greyscape.analysis.exhibits import points
from greyscape.analysis.explaining.sites import written_out
from greyscape.model.structure import Model
from greyscape.model.terms import Trace
from greyscape.study.errors import StudyError
from greyscape.study.expressions import Expr
from greyscape.study.formulas import parse

Terms = dict[str, list[dict[str, Any]]]
"""`missing.terms` of the results."""

MOST_FORMULAS = 3
"""In one panel, where each needs a kind of dash of its own."""


def _by_fit(terms: Terms) -> list[tuple[dict[str, float], dict[str, str]]]:
    """Formulas that were fitted together share their parameters' values. Each such set, best first."""
    sets: dict[tuple[tuple[str, float], ...], list[dict[str, str]]] = {}
    every = [(key, term) for key, own in terms.items() for term in own]
    for key, term in sorted(every, key=lambda item: item[1]["score"]):
        alike = sets.setdefault(tuple(term["parameters"].items()), [{}])
        if key in alike[-1]:  # A twin: another formula with the very same parameters.
            alike.append({})
        alike[-1][key] = term["formula"]
    return [(dict(values), formulas) for values, alike in sets.items() for formulas in alike]


def _theory_with(model: Model, formulas: dict[str, str]) -> Model:
    eq = model.equations

    def extended(key: str, formula: Expr) -> Expr:
        return Expr("+", (formula, written_out(eq, parse(formulas[key])))) if key in formulas else formula

    equations = replace(
        eq,
        rates=tuple(map(extended, eq.states, eq.rates, strict=False)),
        definitions=tuple((key, extended(key, formula)) for key, formula in eq.definitions),
    )
    return model.but(equations=equations, kinds=("off",) * len(eq.nets), cancels=None, latent=0)


def suggested(
    model: Model, trace: Trace, terms: Terms, move_to: Callable[[dict[str, float]], np.ndarray]
) -> dict[str, dict[str, Float[np.ndarray, "points *grid"]]]:
    """For each target, by what a suggestion adds to it: its whole formula, with that one's own parameters."""
    found: dict[str, dict[str, np.ndarray]] = {key: {} for key in model.formulas}
    defined = dict(model.equations.definitions)
    for values, formulas in _by_fit(terms):
        labels = {
            target: " and ".join(
                text if key == target else f"{text} in {key}"
                for key, text in formulas.items()
                if key == target or (key in defined and key in model.reached[target])
            )
            for target in model.corrected
            if len(found[target]) < MOST_FORMULAS
        }
        if any(labels.values()):
            with contextlib.suppress(StudyError):  # Written out, it may be longer than a formula may be.
                edited, plain = _theory_with(model, formulas), trace._replace(correction=None)
                sides = points.terms(edited, plain, move_to(values)[None])[0, 0]
                for k, target in enumerate(model.formulas):
                    if labels.get(target):
                        found[target].setdefault(labels[target], sides[:, k])
    return found
