"""Doses: their lag and fraction, and what `layout = "nonmem"` takes for granted."""

from typing import Any

from greyscape.study.errors import StudyError, at, guess, listed, quoted
from greyscape.study.expressions import Expr, number
from greyscape.study.formulas import parse
from greyscape.study.keys import plain, validate
from greyscape.study.schema import Spec
from greyscape.study.statements import Statements, respelt
from greyscape.study.system import Dosing

SUBJECT, TIME, VALUE = "ID", "TIME", "DV"
_LAYOUT_KEYS = ("compartments", "observed", "steady_doses")


def observed_names(spec: Spec, model: Statements) -> list[str]:
    """Those that the column DV measures."""
    columns = {key: spec.data.columns.get(key, key) for key in model.formulas if key not in spec.data.hidden}
    return [key for key, column in columns.items() if str(column).upper() == VALUE]


def _outputs(model: Statements) -> list[str]:
    """What DV could be: a formula of the states, and rather one that nothing else uses; or else a state."""
    used = set().union(*(formula.names() for formula in model.formulas.values()))
    formulas = [key for key in model.defined if model.needs(model.formulas[key]) & {*model.states}]
    return [key for key in formulas if key not in used] or formulas or [*model.states]


def with_layout(spec: Spec, model: Statements, origin: str) -> Spec:
    """With the keys that the layout implies written out: its columns, and compartments that start empty."""
    data, place = spec.data, f"{origin}, data"
    if not data.layout:
        for key in (key for key in _LAYOUT_KEYS if getattr(data, key)):
            raise StudyError(f'{place}: `{key}` is for dosing records. Add layout = "nonmem", or remove it.')
        return spec
    others = {"data.jumps": data.jumps, "data.long": data.long, "data.step": data.step, "grid": spec.grid}
    for key in (key for key, given in (others | {"data.start": data.start is not None}).items() if given):
        raise StudyError(f'{place}: layout = "nonmem" does not go with `{key}`. Remove one.')
    if not (compartments := data.compartments or model.states * (len(model.states) == 1)):
        raise StudyError(
            f"{place}: say which states the doses go into, in the order in which CMT numbers them.\nWrite "
            f"compartments = {list(model.states or ['gut'])}".replace("'", '"')
            + ". Without a CMT, a dose goes into the first."
        )
    keys: dict[str, Any] = plain(spec)
    names = [*data.observed] or observed_names(spec, model) or _outputs(model)
    if len(names) > 1 and not data.observed:
        raise StudyError(
            f"{place}: say what {VALUE} measures: {listed(names)}?\nWrite columns = {{ {names[-1]} = "
            f'"{VALUE}" }}; or, if its rows measure several things, give each one\'s DVID or CMT, as in '
            f"observed = {{ {names[0]} = 1, {names[1]} = 2 }}."
        )
    keys["data"] = {"series": [SUBJECT], "time": TIME} | keys["data"] | {"compartments": compartments}
    keys["data"]["columns"] = dict.fromkeys(names, VALUE) | data.columns
    keys["initial"] = {key: 0.0 for key in compartments if key in model.states} | keys.get("initial", {})
    return validate(keys, origin)


def dose_formulas(spec: Spec, model: Statements, origin: str) -> tuple[Dosing, ...]:
    found, dosed = [], [*spec.data.compartments, *spec.data.jumps]
    for state, keys in spec.doses.items():
        with at(f"{origin}, doses.{state}"):
            if state not in dosed or state not in model.states:
                raise StudyError(
                    f"{quoted(state)} is no state that gets doses.{guess(state, dosed)}\nThose are named "
                    "under `compartments` or `jumps` in [data]."
                )
            lag, fraction = (_formula(own, spec, model) for own in (keys.lag, keys.fraction))
            found.append(Dosing(model.states.index(state), lag, fraction))
    return tuple(found)


def _formula(given: str | float | None, spec: Spec, model: Statements) -> Expr | None:
    if not isinstance(given, str):
        return None if given is None else number(given)
    formula, known = parse(respelt(given, spec.parameters), forms=()), [*spec.parameters, *model.defined]
    for key in sorted(formula.names() - {*known}):
        raise StudyError(
            f"{quoted(key)} is not a parameter or a defined name.{guess(key, known)}\nTo use a column, "
            "define a name with it in the equations."
        )
    needs = model.needs(formula)
    running = [
        node for key in needs & {*model.defined} for node in model.formulas[key].walk() if node.op == "delay"
    ]
    if needs & {"t", "net()", *model.states} or running:
        raise StudyError("a lag or a fraction cannot depend on the time, a state, a delay or a net.")
    return formula
