"""What the data say of the theory and of the user's beliefs, and so what `allowed` may rest on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from greyscape.analysis import missing
from greyscape.analysis.allowance import Allowance, anchor
from greyscape.analysis.estimates import NORM, Estimate, is_structural
from greyscape.analysis.naming import name_terms
from greyscape.fitting.fit import Fit
from greyscape.fitting.variants import unrestricted
from greyscape.model.absorption import additive_nets, restricted, suspects, unconstrained, visible
from greyscape.model.parts import hybrid
from greyscape.study.formulas import parse

DETECTED, CONTRADICTED = 0.05, 0.02
"""The p-values at which a missing term is detected, and a restriction rejected."""
ROUNDING, NETS_ERROR = 1e-4, 2e-3
"""Shares of the data's spread below which what those two tests find does not count."""


@dataclass(frozen=True, eq=False)
class Diagnosis:
    fit: Fit

    @property
    def belief(self) -> str:
        return self.fit.context.spec.analysis.estimate_with

    @cached_property
    def estimate(self) -> Estimate:
        regularizers = self.fit.context.system.regularizers
        return Estimate(self.fit, next(tree for key, _, tree in regularizers if key == self.belief))

    @cached_property
    def test(self) -> missing.Test:
        return missing.anything_missing(self.fit)

    @cached_property
    def restriction_test(self) -> missing.Test | None:
        if "hybrid" not in self.fit.parts or not restricted(model := self.fit.parts["hybrid"].problem.model):
            return None
        # Training leaves errors of its own, which say nothing against nets that may use every variable.
        every = len(visible(model)) == len(model.equations.states + model.equations.inputs)
        trained = (
            "features" not in self.fit.parts["forecast"].problem.model.kinds and not model.equations.grid
        )
        added = all(additive_nets(model, key) for key in suspects(model))
        return None if trained and every and added else missing.beyond_the_nets(self.fit)

    @property
    def restriction_fails(self) -> bool:
        test = self.restriction_test
        return bool(test and test.p_value <= CONTRADICTED and test.size > NETS_ERROR)

    @cached_property
    def belief_fails(self) -> bool:
        return Allowance(self.estimate).contradicted

    @property
    def detected(self) -> bool:
        return (self.test.p_value <= DETECTED and self.test.size > ROUNDING) or self.restriction_fails

    @cached_property
    def allowance(self) -> Allowance:
        """Under the study's restriction and belief, as far as the data do not contradict them."""
        if self.restriction_fails:
            return Allowance(Estimate(unrestricted(self.fit), NORM))
        return Allowance(Estimate(self.fit, NORM) if self.belief_fails else anchor(self.estimate))

    @cached_property
    def terms(self) -> dict[str, list[dict[str, Any]]]:
        return name_terms(self.allowance.estimate) if self.detected and "hybrid" in self.fit.parts else {}

    @cached_property
    def advice(self) -> str:
        """The next step for a parameter that depends on what is missing, in the study's own names."""
        model = hybrid(self.fit.context.system)
        best = {key: own[0]["formula"] for key, own in self.terms.items() if own[0]["score"] == 0}
        variables = model.equations.states + model.equations.inputs
        named = [key for formula in best.values() for key in variables if key in parse(formula).names()]
        x = (*named, *variables, "t")[0]
        if self.restriction_fails or self.belief_fails:
            step = "The data contradict what the study says of the missing term. Let the nets see or do more."
        elif unconstrained(model):
            step = (
                f"Say what you know of the missing term: list what its net may see, as in net({x}), or where "
                f"it vanishes, as in {x}*net({x})."
            )
        else:
            step = (
                f"The nets can still make up for it. Say where the missing term vanishes, as in {x}*net({x})."
            )
        found = ", and ".join(f"{formula} in the equation of {key}" for key, formula in best.items())
        return f"{step} The data suggest {found}." if found else step

    def rests_on(self, decided_by: str) -> str:
        """What a `stable` verdict takes for granted."""
        blind = "nothing missing is shaped nearly like the theory, which no method can see"
        if self.restriction_fails or self.belief_fails:
            return blind
        if decided_by == "data":
            return "nothing is missing but what the nets, as written, may supply"
        if decided_by == self.belief and is_structural(self.estimate.formula):
            return f"your belief `{self.belief}` is true of the missing term"
        return blind

    def summary(self) -> dict[str, Any]:
        test = self.restriction_test
        return {
            "detected": self.detected,
            "p_value": self.test.p_value,
            "terms": self.terms,
            "restriction": test and {"contradicted": self.restriction_fails, "p_value": test.p_value},
        }

    def warnings(self) -> list[str]:
        restriction = (
            "The residuals contradict the restriction on the nets: something is missing that they cannot "
            "supply. So `allowed` is that of unrestricted nets."
        )
        belief = f"The correction contradicts the belief `{self.belief}`, so `allowed` does not rest on it."
        return [restriction] * self.restriction_fails + [belief] * self.belief_fails
