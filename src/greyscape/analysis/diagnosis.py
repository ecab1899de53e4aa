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
from greyscape.model.absorption import restricted
from greyscape.model.parts import hybrid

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
        tested = "hybrid" in self.fit.parts and restricted(hybrid(self.fit.context.system))
        return missing.beyond_the_nets(self.fit) if tested else None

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
