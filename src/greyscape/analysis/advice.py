"""The next step for a parameter that depends on what is missing, in the study's own names."""

from typing import Any

import numpy as np

from greyscape.analysis.misfit import Misfit
from greyscape.fitting.explanations import Explanation
from greyscape.model.absorption import as_by_default, has_factors, suspects, visible
from greyscape.model.structure import Model
from greyscape.study.errors import listed
from greyscape.study.formulas import parse

DESIGN = "`greyscape design` plans the experiment."
MORE_THAN_A_TERM = (
    "Look for what no net here can supply: another state, an input, a dependence on time, series "
    "that differ, or a wrong start."
)


def undescribed(names: tuple[str, ...], misfit: Misfit) -> str | None:
    """From the misfit of the best model."""
    worst = [k for k in np.argsort(-misfit.ratio) if misfit.fails[k]]
    sizes = listed((f"`{names[k]}` by {misfit.ratio[k]:,.0f} times its noise" for k in worst), 3)
    return f"No fitted model describes the data: the best misses {sizes}." if worst else None


def contradiction(model: Model) -> str:
    """What it means that bare nets on all suspect equations explain what this model's nets cannot."""
    if not as_by_default(model):
        return "The data contradict what the study says of the missing term. Let the nets see or do more."
    hidden = listed(key for key in suspects(model) if key not in model.corrected)
    return (
        f"Something seems to be missing in the equation of a hidden state ({hidden}), which has no net. "
        "Write one there, or measure that state."
    )


def narrowing(model: Model, terms: dict[str, list[dict[str, Any]]]) -> str:
    """Only what the study has not said already."""
    eq, seen = model.equations, visible(model)
    named = [key for own in terms.values() for key in seen if key in parse(own[0]["formula"]).names()]
    x, steps = (*named, *seen, "t")[0], []
    if any(len(net.sees) > 1 and net.bare for net in eq.nets):
        steps.append(f"list what its net may see, as in net({x})")
    if not has_factors(model):
        steps.append(f"say how it vanishes, as in {x}*net({x}) or {x}^2*net({x})")
    steps.append("write it as a formula with a parameter of its own")
    return (
        f"The nets can make up for it. Say what you know of the missing term: {'; or '.join(steps)}. Or "
        f"measure more: {DESIGN}"
    )


def suggestion(terms: dict[str, list[dict[str, Any]]]) -> str:
    best = (
        f"{own[0]['formula']} in the equation of {key}" for key, own in terms.items() if own[0]["score"] == 0
    )
    return f" The data suggest {found}." if (found := ", and ".join(best)) else ""


def disagreement(
    name: str, explanations: list[Explanation], values: np.ndarray, estimate: float, tolerance: float
) -> str | None:
    """`values` are those of the rivals, which lead the list."""
    if not np.any(np.abs(values - estimate) > tolerance):
        return None
    shown = sorted({0, int(values.argmin()), int(values.argmax())})
    cases = "; ".join(f"{name} = {values[k]:.3g} if {explanations[k].condition}" for k in shown)
    step = f"Data from other starts and inputs would tell them apart. {DESIGN}"
    if any("state" in explanations[k].kinds for k in shown):
        step = "Measuring the hidden state would tell them apart; more of the same measurements may not."
        step += f" {DESIGN}"
    return f"Explanations that fit about as well disagree: {cases}. {step}"
