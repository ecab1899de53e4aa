"""An edit that changes a study's keys, and so takes a fit of its own."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from greyscape.analysis.restating import study_of
from greyscape.fitting.context import Context
from greyscape.fitting.explanations import Explanation
from greyscape.fitting.objective import Fitted
from greyscape.study.keys import plain
from greyscape.study.statements import Statements


class Amendment(NamedTuple):
    kind: str
    keys: dict[str, Any]
    """Dotted, as overrides."""
    clause: Callable[[Fitted, Explanation], str]
    """What it says, from a fit of the amended study and one of its explanations; nothing if that undoes
    it."""
    unknowns: int = 0
    holds: Callable[[Fitted], bool] = lambda _: True
    """Whether such a fit bears it out."""
    early: bool = False
    """Whether the theory alone must do so too, before any time goes into the nets."""
    slight: bool = False
    """Whether it only weighs the rows anew, which leaves the theory's optimum near."""
    decisive: Callable[[Fitted], bool] = lambda _: False
    """Whether such a fit leaves no room for an explanation without it."""
    aside: Int[np.ndarray, " rows"] = np.zeros(0, int)
    """Rows that the search does without, lest it spend an edit on each."""


def fresh_name(context: Context, wanted: str) -> str:
    taken = {
        own.casefold() for own in (*(role[0] for role in context.system.roles), *context.data.covariates)
    }
    return next(own for count in itertools.count() if (own := wanted + "_" * count).casefold() not in taken)


def statements_of(context: Context) -> Statements:
    return study_of(plain(context.spec)).statements
