"""The rows of one study, for another that edits it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from greyscape.data.matching import linkable
from greyscape.fitting.context import Context
from greyscape.study.errors import StudyError, quoted
from greyscape.study.keys import plain, validate
from greyscape.study.linking import link
from greyscape.study.schema import COURSES
from greyscape.study.study import Study


def study_of(keys: Mapping[str, Any]) -> Study:
    """With no data.

    An input that only a net saw may be gone from its equations, and so goes from `[data]`.
    """
    study = Study(**plain(validate(keys, "explanation")))
    data, names = study.spec.data, linkable(study)
    courses = {course: [key for key in getattr(data, course) if key in names] for course in COURSES}
    columns = {key: column for key, column in data.columns.items() if key in names}
    return study.replace({"file": None, "columns": columns, **courses})


def _places(names: Sequence[str], among: Sequence[str]) -> list[int]:
    return [among.index(key) for key in names]


def restated(context: Context, study: Study) -> Context:
    """States keep their order, and a new one comes last. A new input is one of the covariates."""
    names, old, data = linkable(study), context.system.equations, context.data
    more = [key for key in study.statements.free(study.spec.parameters) if key not in old.inputs]
    for key in (key for key in more if key not in data.covariates):
        raise StudyError(
            f"The explanation needs the column {quoted(key)}, with one number in each series.\n"
            "Add it to the data, or choose another model."
        )
    links = {key: column for key, column in context.system.links if key in names}
    system = link(study, links | {key: key for key in more})
    new, inputs = system.equations, data.inputs
    if more:
        inputs = np.c_[inputs, np.transpose([data.covariates[key][data.series] for key in more])]
    varies = any(own.varies == "series" for own in system.parameters)
    measured = _places(new.measured, old.measured)
    optional = {key: own[:, measured] for key in ("joined", "censored") if (own := getattr(data, key)).size}
    data = replace(
        data.with_states(len(new.states)),
        measured=data.measured[:, measured],
        sd=data.sd[:, measured],
        inputs=inputs[:, _places(new.inputs, [*old.inputs, *more])],
        groups=({"series": (data.labels, data.series)} if varies else {}) | data.groups,
        **optional,
    )
    return replace(
        context, spec=study.spec, system=system, data=data, plan=replace(context.plan, may_train=False)
    )
