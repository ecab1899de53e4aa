"""Fitting an amended study, seeking its own explanations, and telling them as those of the user's study."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from greyscape.analysis.explaining.amendments import Amendment
from greyscape.analysis.explaining.input_signs import of_the_inputs
from greyscape.analysis.explaining.last_resorts import if_inadequate
from greyscape.analysis.explaining.noise_signs import before_the_search
from greyscape.analysis.explaining.rivals import MOST_LISTED, Found, Standing
from greyscape.analysis.explaining.series_signs import of_the_series
from greyscape.analysis.restating import restated, study_of
from greyscape.fitting import thresholds
from greyscape.fitting.explanations import Explanation, Explanations
from greyscape.fitting.fit import FAILURES, Fit
from greyscape.fitting.objective import Fitted
from greyscape.fitting.stages import fit_edited
from greyscape.study.errors import StudyError
from greyscape.study.keys import plain

MOST_AMENDMENTS = 3
"""In one explanation: of the noise, of an input, and one more."""


class Answer(NamedTuple):
    explanations: Explanations
    standing: Standing
    fitted: Fitted
    """Of the best explanation."""
    decisive: bool = False
    """Of its last amendment."""
    found: Found | None = None
    """The search that the best explanation comes from, unless that has a net."""


@dataclass(frozen=True)
class Explainer:
    search: Callable[[Fit], Found]
    """Among the edits that one program serves."""
    as_it_stands: Callable[[Fit], Answer]
    """A study with its nets, as one explanation."""

    def explain(self, fit: Fit, made: tuple[Amendment, ...] = ()) -> Answer:
        noisy = list(self._tried(fit, before_the_search(fit), made))
        if noisy and noisy[0].decisive:
            return noisy[0]
        found = self.search(fit)
        answer = Answer(found.explanations, found.standing, found.best.trial.fitted, found=found)
        signs = itertools.chain(of_the_series(found), of_the_inputs(found))
        for other in itertools.chain(noisy, self._tried(fit, signs, made)):
            if (answer := _better(answer, other)).fitted is other.fitted:
                return answer
        others = () if answer.explanations.best else self._tried(fit, if_inadequate(found), made)
        return next((other for other in others if other.explanations.best), answer)

    def _tried(self, fit: Fit, due: Iterable[Amendment], made: tuple[Amendment, ...]) -> Iterator[Answer]:
        """The answers under those amendments that are borne out."""
        for amendment in due if len(made) < MOST_AMENDMENTS else ():
            if any(amendment.keys == own.keys for own in made):
                continue
            try:
                if not (amended := _fitted(fit, amendment)):
                    continue
                answer = (
                    self.as_it_stands(amended)
                    if amendment.kind == "net"
                    else self.explain(amended, (*made, amendment))
                )
            except (*FAILURES, StudyError):  # The study itself has been fitted, so it is the edit that fails.
                continue
            if amendment.holds(answer.fitted):
                yield _told(answer, amendment, fit, amended)


def _fitted(fit: Fit, amendment: Amendment) -> Fit | None:
    context = fit.context
    values = context.space.values(context.space.inside(context.space.mean @ fit.theory.solution.scaled))
    guesses = {
        f"parameters.{own.name}.guess": float(np.clip(value, own.low, own.high))
        for own, value in zip(context.system.parameters, values, strict=True)
    }
    study = study_of(plain(context.spec)).replace(
        guesses | amendment.keys, fit={"solver": context.spec.fit.solver}
    )
    context = restated(context.without(amendment.aside), study)
    return fit_edited(
        context,
        fit.seed,
        amendment.holds if amendment.early else None,
        fit.theory if amendment.slight else None,
    )


def _told(answer: Answer, amendment: Amendment, fit: Fit, amended: Fit) -> Answer:
    """With the amendment in each explanation, and for the entries and names of `fit`."""
    found, system = answer.explanations, fit.context.system
    entries = [amended.context.space.names.index(key) for key in fit.context.space.names]
    fitted = max((answer.fitted, amended.forecast), key=lambda own: len(own.objective.observations.place))
    names = system.equations.parameters

    def told(own: Explanation) -> Explanation:
        clause = amendment.clause(fitted if amendment.holds(fitted) else answer.fitted, own)
        own = replace(own, common={key: own.common[key] for key in names}, scaled=own.scaled[:, entries])
        if not clause:
            return own
        says = f"{clause}, and {own.says[0].lower()}{own.says[1:]}" if own.kinds else f"{clause}."
        says = says[0].upper() + says[1:]
        return replace(
            own,
            says=says,
            condition=f"{own.condition}, and {clause}"
            if own.kinds
            else f"nothing is missing but that {clause}",
            kinds=list(dict.fromkeys([amendment.kind, *own.kinds])),
            keys=own.keys | {"title": says},
        )

    found = replace(
        found,
        listed=list(map(told, found.listed)),
        likely=None if found.likely is None else found.likely[:, entries],
        correlations={a: {b: own[b] for b in names} for a, own in found.correlations.items() if a in names},
        unidentifiable=[found.unidentifiable[k] for k in entries if found.unidentifiable],
        amended=True,
    )
    return Answer(
        found,
        answer.standing.with_edit(amendment.unknowns),
        answer.fitted,
        amendment.decisive(answer.fitted),
        answer.found,
    )


def _better(one: Answer, other: Answer) -> Answer:
    """An adequate one leads. If both are, and their scores are near, each is the other's rival."""
    behind = other.standing.behind(one.standing)
    if (not one.explanations.best, 0) > (not other.explanations.best, behind):
        one, other, behind = other, one, -behind
    first, second = one.explanations, other.explanations
    if first.likely is None or second.likely is None or behind > thresholds.RIVALS:
        return one
    later = [replace(own, score=own.score + behind) for own in second.listed]
    listed = sorted(
        [*first.listed, *(own for own in later if own.score <= thresholds.RIVALS)], key=lambda own: own.score
    )
    likely = np.array(
        [np.minimum(first.likely, second.likely)[0], np.maximum(first.likely, second.likely)[1]]
    )
    return one._replace(explanations=replace(first, listed=listed[:MOST_LISTED], likely=likely))
