"""The one rule that links names to columns."""

import re
from collections.abc import Collection, Mapping, Sequence

from greyscape.data import records
from greyscape.data.table import Column, folded, tidy
from greyscape.study.errors import StudyError, at, guess, listed, quoted
from greyscape.study.expressions import Expr
from greyscape.study.formulas import parse
from greyscape.study.initial import initial_columns
from greyscape.study.noise import sd_columns, sd_names
from greyscape.study.study import Study

BUILT_IN_GROUPS = ("series", "file", "sheet", "window")


def linkable(study: Study) -> list[str]:
    """The names that may have a column."""
    model = study.statements
    names = [*model.formulas, *model.free(study.spec.parameters), *initial_columns(study), *sd_names(study)]
    return [name for name in dict.fromkeys(names) if name not in study.spec.data.hidden]


def condition(study: Study) -> Expr | None:
    with at(f"{study.origin}, data.where"):
        return None if study.spec.data.where is None else parse(study.spec.data.where, forms=("text",))


def group_columns(study: Study) -> list[Column]:
    wanted = [parameter.group for parameter in study.spec.parameters.values()]
    return list(dict.fromkeys(per for per in wanted if per is not None and per not in BUILT_IN_GROUPS))


def needs_time(study: Study) -> bool:
    model = study.statements
    written = study.callables is None and any("t" in expr.names() for expr in model.formulas.values())
    return bool(model.states) or written


def layout_columns(study: Study) -> list[Column]:
    """The columns that say which row is which, and never link."""
    data = study.spec.data
    long = [data.long.name, data.long.value] if data.long else []
    return [*data.series, *([] if data.time is None else [data.time]), *long]


def wanted_columns(study: Study) -> set[Column]:
    """Every header or number that the study may ask for: the header row is the one that has them."""
    data, test = study.spec.data, condition(study)
    return {
        *(data.columns.get(name, name) for name in linkable(study)),
        *layout_columns(study),
        *data.jumps.values(),
        *records.COLUMNS * bool(data.layout),
        *sd_columns(study).values(),
        *group_columns(study),
        *(test.names() - {"t"} if test else ()),
    }


def near_misses(study: Study, headers: Sequence[str], columns: Mapping[str, Column]) -> list[str]:
    """A note for each hidden state that an unused column seems meant for, as "x (cm)" is for `x`."""
    stems = {re.split(r" ?[(\[]", folded(h))[0]: h for h in headers if h not in columns.values()}
    return [
        f"`{name}` is hidden. If the column {quoted(stems[folded(name)])} measures it, add it to `columns`."
        for name in study.statements.states
        if name not in columns and name not in study.spec.data.hidden and folded(name) in stems
    ]


def match(study: Study, headers: Sequence[str], claimed: Collection[str]) -> dict[str, Column]:
    """Each name's column. Exact matches come first; case is ignored if that leaves one name and one column.

    `headers` leave out the time and series columns. `claimed` are those that the study gives a use by hand.
    """
    names, given = linkable(study), study.spec.data.columns
    for name in given:
        if name not in names:
            cause = "a parameter" if name in study.spec.parameters else "not a name in the equations"
            remedy = 'Write time = "..." for it.' if name == "t" else f"The names are {listed(names)}."
            raise StudyError(
                f"{study.origin}, data.columns: {quoted(name)} is {cause}, so it takes no column."
                f"{guess(name, names)}\n{'The time is no column of a name. ' * (name == 't')}{remedy}"
            )
    found: dict[str, Column] = dict(given)
    for name in names:
        if tidy(name) in headers and not (tidy(name) in claimed and name in study.statements.formulas):
            found.setdefault(name, tidy(name))
    spare: dict[str, tuple[list[str], list[str]]] = {}
    for name in (name for name in names if name not in found):
        spare.setdefault(folded(name), ([], []))[0].append(name)
    for header in dict.fromkeys(headers):
        if folded(header) in spare and header not in claimed and header not in found.values():
            spare[folded(header)][1].append(header)
    return found | {one[0]: other[0] for one, other in spare.values() if len(one) == len(other) == 1}
