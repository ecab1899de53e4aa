"""Checks that the parts of a study speak of the same names."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from greyscape.study.dosing import dose_formulas
from greyscape.study.errors import StudyError, at, guess, listed, quoted
from greyscape.study.expressions import Expr, evaluate, functions
from greyscape.study.initial import initial_columns, initial_formulas
from greyscape.study.noise import noise_keys, sd_formulas, unknown_in_sd
from greyscape.study.schema import COURSES
from greyscape.study.study import Study
from greyscape.study.trees import substitute


def check_names(study: Study, columns: Mapping[str, str], headers: Sequence[str]) -> None:
    """Every name has a role, and every key of a table is a name of the right role."""
    spec, model = study.spec, study.statements
    inputs = model.free(spec.parameters)
    shown = f" The data's columns are {listed(headers)}." if headers else ""
    _among(study, "initial", spec.initial, model.states, "state")
    for key, place in (initial_columns(study) | inputs).items():
        if key in columns:
            continue
        if key in model.formulas:
            raise StudyError(
                f"{place}: `{key}` has no column, so its first value is not known.\n"
                f"Make that value a parameter, such as `{key}0`, and use it here."
            )
        if key.casefold() == str(spec.data.time).casefold():
            raise StudyError(f"{place}: `{key}` is the time column. In formulas, write `t` for it.")
        near = guess(key, [*spec.parameters, *model.formulas, *headers, *["measured"] * (key not in inputs)])
        advice = near or f' Add it to [parameters], or give its column: columns = {{ {key} = "..." }}.'
        raise StudyError(
            f"{place}: {quoted(key)} is not a parameter, a state or a column.\n{advice.lstrip()}{shown}"
        )
    measured = [key for key in model.formulas if key in columns]
    if not measured:
        first = next(iter(model.formulas))
        raise StudyError(
            f"{study.origin}, data: none of {listed(model.formulas)} has a column, so nothing is measured.\n"
            f'Say which column is which: columns = {{ {first} = "..." }}.{guess(first, headers)}{shown}'
        )
    _among(study, "data.hidden", spec.data.hidden, model.formulas, "state or defined name")
    for course in COURSES:
        _among(study, f"data.{course}", getattr(spec.data, course), inputs, "input")
    _among(study, "process", spec.process, model.states, "state")
    _among(study, "data.jumps", spec.data.jumps, model.states, "state")
    _among(study, "data.compartments", spec.data.compartments, model.states, "state")
    _among(study, "noise", spec.noise, measured, "measured name")
    targets = dict.fromkeys([*model.states, *measured])
    _among(study, "analysis.weights", spec.analysis.weights, targets, "state or measured name")
    if len(spec.analysis.weights) == len(targets) and not any(spec.analysis.weights.values()):
        raise StudyError(f"{study.origin}, analysis.weights: all are 0. Make at least one positive.")
    for key in spec.noise:
        for unknown in (
            unknown_in_sd(study, key, columns)
            if headers and noise_keys(study, key).get("sd") not in headers
            else ()
        ):
            raise StudyError(
                f"{study.origin}, noise.{key}: {quoted(unknown)} is not a parameter, a state or a column."
                f"{guess(unknown, [*spec.parameters, *model.formulas, *headers])}\nTo fit it, give it "
                f"a range under [parameters].{shown}"
            )
    _check_totals(study, measured)
    doses = [f for own in dose_formulas(spec, model, study.origin) for f in (own.lag, own.fraction) if f]
    events = [formula for _, own in model.events for formula in own.formulas]
    _check_use(study, targets, [*sd_formulas(study, columns).values(), *doses, *events])
    _among(
        study,
        "analysis.reactions",
        spec.analysis.reactions,
        [k for k in model.defined if k not in columns],
        "defined name with no column",
    )
    _among(
        study, "analysis.suspects", spec.analysis.suspects, spec.analysis.reactions, "name under `reactions`"
    )
    if spec.analysis.reactions and (study.callables or any(node.op == "net" for _, node in model.nodes())):
        raise StudyError(
            f"{study.origin}, analysis.reactions: greyscape puts the nets on these itself.\nRemove the key, "
            "or the nets that are written."
        )


def _check_totals(study: Study, measured: Collection[str]) -> None:
    model = study.statements
    for key in model.totals:
        users = [home for home, formula in model.formulas.items() if key in formula.names()]
        if users or key not in measured or not model.states:
            cause = (
                f"`{users[0]}` uses it"
                if users
                else "it has no column"
                if model.states
                else "there are no states"
            )
            raise StudyError(
                f"{model.places[key]}: `{key}` is a total since its last measured row, but {cause}.\n"
                f"For a running sum, write a state: d{key}/dt = ..."
            )


def _among(study: Study, table: str, keys: Iterable[str], allowed: Collection[str], role: str) -> None:
    for key in keys:
        if key not in allowed:
            choice = f"Choose from {listed(allowed)}." if allowed else "The study has none: remove it."
            article = "an" if role == "input" else "a"
            raise StudyError(
                f"{study.origin}, {table}: {quoted(key)} is not {article} {role}."
                f"{guess(key, allowed)}\n{choice}"
            )


def _check_use(study: Study, targets: Collection[str], others: Iterable[Expr]) -> None:
    """Whatever is fitted acts on a state or a measurement."""
    model = study.statements
    used = set(targets).union(
        *(model.needs(model.formulas[key]) for key in targets),
        *map(model.needs, others),
        *(expr.names() for expr in initial_formulas(study).values()),
    )
    fitted = [key for key, parameter in study.spec.parameters.items() if parameter.range]
    for key in model.codes:
        if key in study.spec.parameters or model.codes.count(key) > 1:
            raise StudyError(f"{study.origin}, population.codes: `{key}` is named twice. Keep one.")
        if key not in used and all(node.args for _, node in model.nodes() if node.op == "net"):
            raise StudyError(
                f"{study.origin}, population.codes: no equation uses `{key}`.\n"
                f"Give it to a net, as in net(x) + {key}*net(x), or remove it."
            )
    for key in fitted:
        if key not in used:
            raise StudyError(
                f"{study.origin}, parameters.{key}: no equation of a state or a measured name uses `{key}`, "
                "so the data cannot tell it.\nUse it in one, or remove it."
            )
    for home, node in model.nodes():
        if node.op in ("net", "readout") and home not in used:
            raise StudyError(
                f"{model.places[home]}: `{home}` has no column and nothing uses it, so its {node.op} "
                "cannot be fitted.\nUse it in another equation, or remove the net."
            )


def check_forms(study: Study) -> None:
    """Delays, grid operators and the keys that need states stand only where they have a meaning."""
    spec, model = study.spec, study.statements
    inputs = model.free(spec.parameters)
    steady = {*spec.parameters, *model.derived(spec.parameters)}
    for home, node in model.nodes():
        if node.op in ("delay", "laplacian", "diff", "net"):
            with at(model.places[home]):
                _check_form(study, node, inputs, steady)
    needs_states = {"windows": spec.windows, "grid": spec.grid, "data.start": spec.data.start}
    needs_states["data.settle"] = spec.data.settle or None
    for key, value in needs_states.items():
        if value is not None and not model.states:
            raise StudyError(
                f"{study.origin}, {key}: this needs states, and the study is a regression.\n"
                "Remove it, or write an equation such as `dx/dt = ...`."
            )
    encoded = [f"parameters.{key}" for key, p in spec.parameters.items() if p.per == "window"]
    for key in encoded + ["fit.latent"] * bool(spec.fit.latent):
        if spec.fit.adapt not in ("auto", "learned"):
            raise StudyError(
                f'{study.origin}, {key}: an encoder does not go with adapt = "{spec.fit.adapt}". '
                'Use "learned".'
            )
        if spec.grid or not model.states:
            raise StudyError(
                f"{study.origin}, {key}: an encoder reads windows of an ODE, and the study is a "
                f"{'field' if spec.grid else 'regression'}. Remove the key."
            )


def check_population(study: Study) -> None:
    """Only values that vary by the same groups can be correlated."""
    spec, place = study.spec, f"{study.origin}, population.correlated"
    varying = {key: own.varies for key, own in spec.parameters.items() if own.varies}
    for key in spec.population.correlated:
        if key not in varying:
            raise StudyError(
                f"{place}: {quoted(key)} is not a parameter that varies.{guess(key, varying)}\n"
                'Give it varies = "series", or remove it here.'
            )
    groups = [varying[key] for key in set(spec.population.correlated)]
    if groups and (len(groups) < 2 or len(set(groups)) > 1):
        raise StudyError(f"{place}: name two or more parameters that vary by the same groups.")


def _least(study: Study, formula: Expr) -> float:
    """The least value of a formula of parameters, among the ends and middles of their ranges."""
    parameters = study.spec.parameters
    formula = substitute(formula, study.statements.derived(parameters))
    names = sorted(formula.names())
    axes = [
        [*p.range, sum(p.range) / 2] if p.range else [p.value] for p in map(parameters.__getitem__, names)
    ]
    points = np.array(list(itertools.islice(itertools.product(*axes), 10_000)))
    with np.errstate(all="ignore"):
        return float(
            np.fmin.reduce(evaluate(formula, dict(zip(names, points.T, strict=True)), functions(np)), None)
        )


def _check_form(study: Study, node: Expr, inputs: Collection[str], steady: set[str]) -> None:
    grid = study.spec.grid
    if node.op == "delay":
        source, lag = node.args
        if not study.statements.states:
            raise StudyError("`delay` needs states: a regression's rows are independent. Shift the column.")
        if source.value not in inputs:
            raise StudyError(
                f"only an input can be delayed, and `{source.value}` is none.\n"
                "To delay a state, pass it through a chain of further states."
            )
        if not lag.names() <= steady or any(inner.op in ("net", "laplacian", "diff") for inner in lag.walk()):
            raise StudyError("the lag of `delay` cannot vary. Use a number or a formula of parameters.")
        if (least := _least(study, lag)) < 0:
            raise StudyError(
                f"the lag of `delay` can be negative ({least:g}), which would read the input's future.\n"
                "Write how long ago, as in delay(u, 2), with ranges that keep the lag at 0 or more."
            )
    elif grid is None and (node.op != "net" or isinstance(node.value, tuple)):
        word = "reach" if node.op == "net" else node.op
        raise StudyError(f"`{word}` needs a grid. Add a [grid] table with its `spacing`.")
    elif grid and node.op == "diff" and node.value >= len(grid.spacing):
        raise StudyError(
            f"the grid has no axis {node.value}. Axes count from 0, and the last is {len(grid.spacing) - 1}."
        )
