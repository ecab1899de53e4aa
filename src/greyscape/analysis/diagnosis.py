"""What the data say of the theory and of the user's beliefs, and so what `allowed` may rest on."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis import advice, missing, population, quantities, regularizers
from greyscape.analysis.allowance import Allowance, allowance_factor, anchor
from greyscape.analysis.estimates import NORM, Estimate, is_structural
from greyscape.analysis.explaining.amending import Answer, Explainer
from greyscape.analysis.explaining.rivals import Found, Standing, explain
from greyscape.analysis.misfit import Misfit, misfit_of, reach_of
from greyscape.analysis.quantities import Range
from greyscape.analysis.theory_only import FLAT, TheoryOnly, open_sides
from greyscape.fitting import thresholds
from greyscape.fitting.explanations import Explanation, Explanations
from greyscape.fitting.fit import Fit
from greyscape.fitting.objective import Fitted
from greyscape.fitting.posterior import Posterior
from greyscape.fitting.solution import Status
from greyscape.fitting.stages import unrestricted
from greyscape.model.absorption import additive_nets, as_by_default, exposed, restricted, suspects, visible
from greyscape.model.caching import once
from greyscape.model.structure import hybrid
from greyscape.model.terms import Trace
from greyscape.study import keys

BLIND_SPOT = "nothing missing is shaped nearly like the theory, which no method can see"


class Reading(NamedTuple):
    """Some reported quantities under one model."""

    scaled: Float[np.ndarray, " entries"]
    half_widths: quantities.HalfWidths
    posterior: Posterior
    undecided: Bool[np.ndarray, " entries"]


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Of the theory alone. Arrays have one place for each entry, and ranges are in scaled values."""

    theory: TheoryOnly

    @property
    def fit(self) -> Fit:
        return self.theory.fit

    @once
    def theory_misfit(self) -> Misfit:
        return misfit_of(self.fit.theory)

    @property
    def misfit(self) -> Misfit:
        """Of the model that describes the data best."""
        return self.theory_misfit

    @property
    def best(self) -> Fitted:
        return self.fit.theory

    @property
    def explanations(self) -> Explanations:
        return Explanations()

    @property
    def explained(self) -> Bool[np.ndarray, " entries"]:
        """Those whose estimate is the best explanation's."""
        return np.zeros(len(self.theory.scaled), bool)

    @once
    def population(self) -> dict[str, Any]:
        """Of the model that gives the estimates."""
        if self.explained.any():
            return self.explanations.population
        return population.described(self.reading.posterior.curvature.fitted)

    def failed(self, entry: int) -> tuple[str, ...]:
        """The checks that failed, but for a hybrid's slow progress where an explanation gives the
        estimate."""
        excused = ["optimiser"] * bool(self.explained[entry] and self.unsettled)
        return tuple(
            check for check, passed in self.fit.checks.items() if not passed and check not in excused
        )

    @property
    def unsettled(self) -> bool:
        """Whether the hybrid was still improving when its steps ran out, so that `allowed` is not known."""
        hybrid, theory = self.fit.hybrid, self.fit.theory
        return bool(hybrid and hybrid.status() is Status.MAX_STEPS and theory.status() is Status.CONVERGED)

    @property
    def predict_with(self) -> str:
        """An explanation that leaves only noise is simpler than a net, and holds further from the data."""
        best = self.explanations.best
        if not (best and best.kinds and self.explanations.at_noise):
            return self.fit.predict_with
        # A study that predicts from its inputs alone must go on doing so.
        given = all(start.kind == "formula" for start in self.fit.context.system.initial)
        return self.fit.predict_with if given and best.estimates_a_start else "explanation"

    @property
    def undescribed(self) -> str | None:
        if self.explanations.at_noise:
            return None
        return advice.undescribed(self.fit.context.system.equations.measured, self.misfit)

    @property
    def p_values(self) -> list[float]:
        """Of the tests that found something."""
        return self.theory_misfit.p_value[self.theory_misfit.fails].tolist()

    @property
    def detected(self) -> bool:
        return bool(self.p_values)

    @property
    def plain_reading(self) -> Reading:
        theory = self.theory
        return Reading(
            theory.scaled, theory.posterior.half_widths, theory.posterior, np.zeros(len(theory.scaled), bool)
        )

    @property
    def reading(self) -> Reading:
        """Behind the estimates."""
        return self.plain_reading

    @property
    def centre_reading(self) -> Reading:
        """Behind the middle of `allowed`."""
        return self.reading

    @property
    def found(self) -> Range:
        return self.theory.found

    @property
    def centre(self) -> Range:
        return self.found

    def reach(self, of: Float[np.ndarray, "entries k"]) -> Float[np.ndarray, " k"]:
        """How far quantities with these derivatives may move, for each unit of √(k²−1)."""
        posterior = self.theory.posterior
        return reach_of(self.misfit.excess, posterior, posterior.curvature.by_entries(of))

    @property
    def alternatives(self) -> Float[np.ndarray, "fits entries"]:
        """Other values that this run has found to fit, which `allowed` must hold; NaN where there is none."""
        return self.theory.twins

    @property
    def decided_by(self) -> list[str]:
        return ["data"] * len(self.theory.scaled)

    def unidentifiable(self) -> dict[int, str]:
        """Where the theory misfits, an open side shows the misfit, and not a lack of data."""
        reasons = self.theory.unidentifiable()
        misfits = self.theory_misfit.fails.any()
        return {k: reason for k, reason in reasons.items() if not (misfits and k in self.theory.open_sides)}

    def trace(self) -> Trace:
        """The points, with the reported parameters."""
        return self.fit.baseline.trace

    def rests_on(self, decided_by: str) -> str:
        """What a `stable` verdict takes for granted."""
        return "the theory is complete: with no nets, only a gross misfit is looked for"

    @property
    def advice(self) -> str:
        return "Add to the theory, or remove nets = false to learn what is missing."

    def summary(self) -> dict[str, Any]:
        names = self.fit.context.system.equations.measured
        return {
            "detected": self.detected,
            "p_value": min(self.p_values or self.theory_misfit.p_value),
            "reactions": self.fit.reactions,
            "terms": {},
            "restriction": None,
            "described": not self.undescribed,
            "misfit": {"theory": dict(zip(names, self.theory_misfit.ratio, strict=True))},
        }

    def warnings(self) -> list[str]:
        return [sentence] if (sentence := self.undescribed) else []


class HybridDiagnosis(Diagnosis):
    @property
    def belief(self) -> str:
        return self.fit.context.spec.belief

    @once
    def estimate(self) -> Estimate:
        regularizers = self.fit.context.system.regularizers
        return Estimate(self.fit, next(tree for key, _, tree in regularizers if key == self.belief))

    # Is anything missing?

    @once
    def theory_misfit(self) -> Misfit:
        return misfit_of(self.fit.theory, self.fit.local.posterior if self.fit.hybrid else None)

    @once
    def hybrid_misfit(self) -> Misfit:
        return misfit_of(self.fit.hybrid or self.fit.forecast)

    @property
    def misfit(self) -> Misfit:
        """A hybrid need not be judged if the theory alone describes the data."""
        return self.hybrid_misfit if self.theory_misfit.fails.any() else self.theory_misfit

    @property
    def best(self) -> Fitted:
        return self.fit.forecast if self.theory_misfit.fails.any() else self.fit.theory

    @once
    def test(self) -> missing.Test:
        return missing.anything_missing(self.fit)

    @once
    def restriction_test(self) -> missing.Test | None:
        if not self.fit.hybrid or not restricted(model := self.fit.hybrid.objective.model):
            return None
        if self.fit.reactions:  # The screen has looked at all the others.
            return None
        # Training leaves errors of its own, which say nothing against nets that may use every variable.
        every = len(visible(model)) == len(model.equations.states + model.equations.inputs)
        correction = self.fit.forecast.solution.correction
        trained = correction and correction.trains and not model.equations.grid
        added = all(additive_nets(model, key) for key in suspects(model))
        return None if trained and every and added else missing.beyond_the_nets(self.fit)

    @property
    def restriction_fails(self) -> bool:
        test = self.restriction_test
        return bool(test and test.p_value <= thresholds.CONTRADICTED and test.size > thresholds.NETS_ERROR)

    @once
    def belief_fails(self) -> bool:
        return Allowance(self.estimate).contradicted

    @property
    def _tested(self) -> list[float]:
        found = super().p_values
        if self.fit.reactions:  # The nets were put where they gain most, which the test knows nothing of.
            return found + [
                own["p_value"] for own in self.fit.reactions[:1] if own["p_value"] <= thresholds.DETECTED
            ]
        if self.test.p_value <= thresholds.DETECTED and self.test.size > thresholds.ROUNDING:
            found.append(self.test.p_value)
        if self.restriction_test and self.restriction_fails:
            found.append(self.restriction_test.p_value)
        return found

    @property
    def p_values(self) -> list[float]:
        """An explanation that puts "nothing is missing" out of the running counts too, at those odds."""
        listed = self.explanations.listed
        beaten = self.explanations.best and all(set(own.kinds) - {"noise"} for own in listed)
        return self._tested + [float(np.exp(-thresholds.RIVALS / 2))] * bool(beaten)

    # What is it?

    @property
    def _restricts(self) -> bool:
        """Whether the study says where the missing part is, or what it depends on, and the data accept
        that."""
        model = hybrid(self.fit.context.system)
        stated = not as_by_default(model) or not all(net.bare for net in model.equations.nets)
        return stated and not self.restriction_fails

    @property
    def explanations(self) -> Explanations:
        return self.fit.explanations or self.fit.variants.get("explanations", self._explain)

    def _explain(self) -> Explanations:
        fit, context = self.fit, self.fit.context
        opaque = any(node.op == "call" for node in context.system.equations.nodes())
        if not (fit.hybrid and context.spec.analysis.explain) or opaque:
            return Explanations()
        return self.searched().explanations

    def searched(self) -> Answer:
        """With the fitted rivals, which a saved fit does not hold."""
        return self.fit.variants.get(
            "search", lambda: Explainer(self._searched, _as_it_stands).explain(self.fit)
        )

    def _searched(self, fit: Fit) -> Found:
        """The search of this fit, or of an amended one."""
        if fit is not self.fit:
            return HybridDiagnosis(TheoryOnly(fit))._searched(fit)
        belief = (
            self.estimate.formula if is_structural(self.estimate.formula) and not self.belief_fails else None
        )
        found = explain(fit, misfits=bool(self._tested), restricted=self._restricts, belief=belief)
        if (
            (self._restricts or belief)
            and not fit.reactions
            and not found.explanations.at_noise
            and self.misfit.fails.any()
        ):
            # What is missing is beyond any net, so the data have not accepted the study's.
            wider = explain(fit, misfits=True, restricted=False, belief=None)
            return wider if wider.explanations.at_noise else found
        return found

    @once
    def explained(self) -> Bool[np.ndarray, " entries"]:  # type: ignore[override]
        spec = self.fit.context.spec
        wanted = spec.analysis.estimate_with != spec.belief and self.fit.adapt != "none"
        by_the_nets = ~self.estimate.moves & (
            self._restricts and not (self.misfit.fails.any() or self.explanations.amended)
        )
        return ~by_the_nets & bool(wanted and self.explanations.best)

    @once
    def terms(self) -> dict[str, list[dict[str, Any]]]:
        """Of the explanations that gain at least half as much on the theory as the hybrid does."""
        found: dict[str, dict[str, dict[str, Any]]] = {}
        for own in self.explanations.listed if self.detected and self.fit.hybrid else ():
            worst, least = self.fit.theory.error(), min(own.error, self.fit.local.fitted.error())
            share = float(np.clip((worst - own.error) / max(worst - least, 1e-300), 0, 1))
            for key, formula in own.terms.items() if own.adequate or share >= 0.5 else ():
                entry = {"formula": formula, "score": own.score, "explained": share, "parameters": own.common}
                found.setdefault(key, {}).setdefault(formula, entry)
        return {key: list(own.values()) for key, own in found.items()}

    # The estimates, and how far they may be off

    @once
    def allowance(self) -> Allowance:
        """Under the study's restriction and belief, as far as the data do not contradict them."""
        if self.restriction_fails:
            return Allowance(Estimate(unrestricted(self.fit), NORM))
        return Allowance(Estimate(self.fit, NORM) if self.belief_fails else anchor(self.estimate))

    @property
    def reading(self) -> Reading:
        return _reading(self.estimate)

    @property
    def centre_reading(self) -> Reading:
        return _reading(self.allowance.estimate)

    @property
    def found(self) -> Range:
        best = self.explanations.best
        return (
            Range(*np.where(self.explained, best.scaled, self.estimate.found))
            if best
            else self.estimate.found
        )

    @property
    def centre(self) -> Range:
        return self.allowance.estimate.found

    def reach(self, of: Float[np.ndarray, "entries k"]) -> Float[np.ndarray, " k"]:
        """What the nets could hand to the parameters, or else what no net stands for; and what they leave."""
        centred, theory = self.allowance.estimate, self.theory.posterior
        reach = self.allowance.reach(of)
        if not centred.fit.hybrid:
            return reach
        if (unguarded := self._unguarded).any():
            gradients = theory.curvature.by_entries(of * unguarded[:, None])
            reach = np.maximum(reach, reach_of(self._corrected, theory, gradients))
        if (left := self._left).any():
            reach += reach_of(
                left, centred.posterior, centred.gradients(centred.chart.curvature.by_entries(of))
            )
        return reach

    @property
    def _unguarded(self) -> Bool[np.ndarray, " entries"]:
        """Those that act where no net stands, in a study that has not said where the missing part is."""
        model, owner = hybrid(self.fit.context.system), self.fit.context.space.owner
        return np.array(exposed(model), bool)[owner] | (as_by_default(model) & ~self.allowance.estimate.moves)

    @once
    def _corrected(self) -> Float[np.ndarray, " measured"]:
        """How much the nets change the residuals."""
        fitted = self.allowance.estimate.fit.hybrid
        assert fitted
        return np.sqrt(np.maximum(self.theory_misfit.size**2 - fitted.sizes() ** 2, 0))

    @once
    def _left(self) -> Float[np.ndarray, " measured"]:
        fit = self.allowance.estimate.fit
        return (self.misfit if fit is self.fit or not fit.hybrid else misfit_of(fit.hybrid)).excess

    @property
    def alternatives(self) -> Float[np.ndarray, "fits entries"]:
        shown = [own.scaled[0] for own in self.explanations.listed[:1] if self.terms and not own.adequate]
        return np.reshape([*self.theory.twins, *shown], (-1, len(self.theory.scaled)))

    @once
    def decided_by(self) -> list[str]:
        estimate = self.estimate
        if self.fit.adapt == "none":
            return ["penalty"] * len(estimate.scaled)
        left_open = (
            is_structural(estimate.formula) and Allowance(estimate).reach(np.eye(len(estimate.scaled))) > 1e-6
        )
        own = np.where(estimate.moves, np.where(left_open, "norm", self.belief), "data")
        return np.where(self.explained, "explanation", own).tolist()

    def unidentifiable(self) -> dict[int, str]:
        """By the model that gives each estimate."""
        reasons = {k: reason for k, reason in self._unidentifiable_by_nets().items() if not self.explained[k]}
        twins, own = self.theory.twin_reasons(), self.explanations.unidentifiable
        return reasons | {
            k: r for k in np.flatnonzero(self.explained).tolist() if (r := own[k] or twins.get(k))
        }

    def _unidentifiable_by_nets(self) -> dict[int, str]:
        """Where the theory misfits, what it cannot tell says little, and the hybrid is asked."""
        estimate, theory = self.estimate, self.theory
        if not (self.theory_misfit.fails.any() and self.fit.hybrid):
            return super().unidentifiable()
        intervals, undecided = estimate.intervals, self.reading.undecided
        flat = np.where(estimate.moves, theory.intervals.flat & undecided, intervals.flat)
        if self.undescribed:
            return theory.twin_reasons() | dict.fromkeys(
                np.flatnonzero(flat & theory.intervals.flat).tolist(), FLAT
            )
        sides = open_sides(
            intervals, self.found, ~estimate.moves & np.isin(np.arange(len(flat)), [*theory.open_sides])
        )
        return theory.twin_reasons() | sides | dict.fromkeys(np.flatnonzero(flat).tolist(), FLAT)

    def trace(self) -> Trace:
        chart = self.estimate.chart
        trace = chart.adaptation.trace(chart.solution)
        return trace._replace(
            scaled=np.asarray(trace.scaled) + chart.adaptation.moves(chart.solution, chart.scaled)
        )

    # In words

    def rests_on(self, decided_by: str) -> str:
        if self.restriction_fails or self.belief_fails:
            return BLIND_SPOT
        if decided_by == "data" and not as_by_default(hybrid(self.fit.context.system)):
            return "nothing is missing but what the nets, as written, may supply"
        if decided_by == self.belief and is_structural(self.estimate.formula):
            return f"your belief `{self.belief}` is true of the missing term"
        return BLIND_SPOT

    @once
    def advice(self) -> str:
        model = hybrid(self.fit.context.system)
        if self.restriction_fails:
            step = advice.contradiction(model)
        elif self.belief_fails:
            step = f"The data contradict the belief `{self.belief}`. Drop it, or choose another."
        else:
            step = advice.MORE_THAN_A_TERM if self.undescribed else advice.narrowing(model, self.terms)
        return step if self.explanations.best else step + advice.suggestion(self.terms)

    def summary(self) -> dict[str, Any]:
        found, test = super().summary(), self.restriction_test
        ratios = dict(zip(found["misfit"]["theory"], self.hybrid_misfit.ratio, strict=True))
        written = not as_by_default(hybrid(self.fit.context.system))
        return found | {
            "p_value": min(
                self.p_values
                or [self.fit.reactions[0]["p_value"] if self.fit.reactions else self.test.p_value]
            ),
            "terms": self.terms,
            "restriction": {"contradicted": self.restriction_fails, "p_value": test.p_value}
            if test and written
            else None,
            "misfit": found["misfit"] | {"hybrid": ratios},
        }

    def warnings(self) -> list[str]:
        warnings = super().warnings()
        if self.detected and self.fit.theory.error() > thresholds.NO_BETTER_THAN_MEAN:
            warnings.append(
                "The theory alone does not describe the data: it is hardly better than their mean."
            )
        if self.restriction_fails:
            model = hybrid(self.fit.context.system)
            warnings.append(
                f"{advice.contradiction(model)} So `allowed` is that of bare nets on every suspect equation."
            )
        if self.belief_fails:
            warnings.append(
                f"The correction contradicts the belief `{self.belief}`, so `allowed` does not rest on it."
            )
        return warnings


def _as_it_stands(fit: Fit) -> Answer:
    """A study with a net as one explanation. What the net can hand to a parameter is `likely`."""
    diagnosis, context = HybridDiagnosis(TheoryOnly(replace(fit, explanations=Explanations()))), fit.context
    space, found, (objective, solution) = context.space, diagnosis.found, fit.local.fitted
    reach = allowance_factor(context) * diagnosis.reach(np.eye(len(found.estimate)))
    likely = np.where(diagnosis.reading.undecided, space.bounds, [found.low - reach, found.high + reach])
    adequate = not (diagnosis.hybrid_misfit.fails.any() or diagnosis.restriction_fails) and all(
        fit.checks.values()
    )
    natural, count = found.natural(space).within(space), len(objective.observations.place)
    common = space.values(space.mean @ diagnosis.reading.scaled).tolist()
    explanation = Explanation(
        says="",
        condition="",
        kinds=[],
        equations=list(context.system.lines),
        terms={},
        adequate=adequate,
        rival=adequate,
        score=0.0,
        error=objective.error(solution),
        parameters=regularizers.plain({key: natural.entry(k) for k, key in enumerate(space.names)}),
        common=dict(zip(context.system.equations.parameters, common, strict=True)),
        scaled=np.array(found),
        keys=keys.plain(context.spec) | {"data": keys.plain(context.spec.data)},
    )
    reasons = diagnosis.unidentifiable()
    starts = quantities.starts(diagnosis.reading.posterior.curvature, diagnosis.reading.half_widths)
    explanations = Explanations(
        [explanation],
        likely if adequate and not np.isnan(likely).any() else None,
        initial=regularizers.plain(starts),
        population=regularizers.plain(population.described(fit.local.fitted)),
        unidentifiable=[reasons.get(k) for k in range(len(space.names))],
    )
    standing = Standing(-2 * objective.log_likelihood(solution) / count, count, 0.0, 1.0, 0.0)
    return Answer(explanations, standing, fit.local.fitted)


def _reading(estimate: Estimate) -> Reading:
    undecided = estimate.undecided[estimate.fit.context.space.owner]
    return Reading(estimate.scaled, estimate.half_widths, estimate.posterior, undecided)
