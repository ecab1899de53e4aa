"""The data that a study is fitted to, and the refusals that need no fit. Imports no JAX."""

from typing import NamedTuple

import numpy as np

from greyscape.data.dataset import Dataset
from greyscape.data.load import load
from greyscape.data.soundness import check_informative
from greyscape.data.splits import sealed_rows, take, without
from greyscape.model.absorption import absorbed
from greyscape.model.structure import hybrid
from greyscape.study.errors import StudyError, counted
from greyscape.study.study import Study
from greyscape.study.system import System


class Admitted(NamedTuple):
    system: System
    data: Dataset
    """Without the sealed rows."""
    sealed: int
    """How many those are."""


def admit(study: Study, *, to_fit: bool = True) -> Admitted:
    system, data = load(study, to_fit=to_fit)
    if study.spec.fit.adapt == "exact" and not all(valid := absorbed(system, hybrid(system))):
        name = system.equations.parameters[valid.index(False)]
        raise StudyError(
            f'{study.origin}, fit.adapt: "exact" needs nets that can absorb any change of every parameter, '
            f'and these cannot for `{name}`.\nUse "auto", or "refit".'
        )
    dynamic = bool(system.equations.states)
    data, sealed = sealed_rows(data, study.spec.split.confirm, dynamic=dynamic)
    kept = without(data, sealed, dynamic=dynamic)
    if study.spec.split.confirm:
        check_informative(kept, f"{study.origin}, split.confirm, in the rows that are not sealed", system)
        _check_sealed(take(data, np.flatnonzero(sealed)), study, system)
    return Admitted(system, kept, int(sealed.sum()))


def _check_sealed(sealed: Dataset, study: Study, system: System) -> None:
    """Too few sealed rows would be lost to the fit, and confirm nothing."""
    try:
        check_informative(sealed, "", system)
    except StudyError:
        raise StudyError(
            f"{study.origin}, split.confirm: it seals {counted(len(sealed.time), 'row')}, too few to "
            "estimate the parameters from.\nSeal a larger share, or remove the key."
        ) from None
