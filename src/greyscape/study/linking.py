"""From a study and the columns of its names to a `System`."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from greyscape.study import nets
from greyscape.study.candidates import candidates
from greyscape.study.conservation import broken_sums
from greyscape.study.consistency import check_forms, check_names, check_population
from greyscape.study.dosing import dose_formulas
from greyscape.study.errors import StudyError, at, listed
from greyscape.study.expressions import Expr
from greyscape.study.initial import initial_columns, starts, with_hidden
from greyscape.study.noise import check_noise, scatter, sd_formulas
from greyscape.study.regularizers import parse_regularizer, study_regularizers
from greyscape.study.schema import ParameterSpec
from greyscape.study.statements import Statements
from greyscape.study.study import Study
from greyscape.study.system import Equations, Grid, Parameter, Prior, Process, System
from greyscape.study.trees import substitute


def link(study: Study, columns: Mapping[str, str], headers: Sequence[str] = ()) -> System:
    """The system in which each name of `columns` has that column. `headers` only improve the messages."""
    study = with_hidden(study, columns)
    check_names(study, columns, headers)
    check_forms(study)
    check_population(study)
    check_noise(study, columns)
    spec, written = study.spec, study.statements
    parameters = tuple(
        _parameter(key, p, key in spec.population.correlated) for key, p in spec.parameters.items() if p.range
    )
    constants = {key: p.value for key, p in spec.parameters.items() if p.value is not None}
    fitted = tuple(parameter.name for parameter in parameters)
    measured = tuple(key for key in written.formulas if key in columns)
    inputs = tuple(written.free(spec.parameters))
    grid = Grid(spec.grid.spacing, spec.grid.order, spec.grid.boundary) if spec.grid else None

    fixed = nets.fixed_states(written, measured, fitted)
    carriers = nets.carriers(written, measured, fixed, fitted)
    # Until a screen has found the suspects, the first reaction stands in for them.
    suspects = dict.fromkeys(spec.analysis.suspects or spec.analysis.reactions[:1])
    placed = nets.with_default_nets(nets.with_factors(written, suspects), carriers)
    model, found = nets.numbered(_with_plain_lags(placed, study), inputs, grid)
    model, weights = nets.with_weights(model)
    if not nets.leaves_a_theory(model, {*model.states, *measured}, fitted):
        raise StudyError(
            f"{study.origin}, equations: with the nets at 0 no theory is left, so `norm` and `corr` have no "
            "meaning.\nPut the network on top of the theory's own output, as in `y = base + net(base, x)`."
        )
    noise = tuple(scatter(study, key, columns) for key in measured)
    shaken = tuple(k for k, state in enumerate(model.states) if state in spec.process)
    equations = Equations(
        states=model.states,
        rates=tuple(model.formulas[state] for state in model.states),
        definitions=tuple((key, model.formulas[key]) for key in model.defined),
        measured=measured,
        inputs=inputs,
        linear=tuple(map(spec.data.interpolates, inputs)),
        parameters=fitted,
        constants=tuple(constants),
        nets=found,
        carriers=carriers,
        fixed=fixed,
        grid=grid,
        spreads=tuple((measured.index(key), own) for key, own in sd_formulas(study, columns).items()),
        totals=tuple(map(measured.index, written.totals)),
        process=Process(shaken, tuple(own.family == "log" for own in noise)) if shaken else None,
        doses=dose_formulas(spec, model, study.origin),
        events=tuple(own for _, own in model.events),
        weights=weights,
        codes=model.codes,
        owned=tuple(key for key in written.owned if key not in measured),
    )
    derived = tuple(model.derived(spec.parameters))
    broken = broken_sums(model, constants)
    system = System(
        equations=equations,
        parameters=parameters,
        constants=tuple(constants.values()),
        initial=starts(study, measured),
        noise=noise,
        derived=derived,
        regularizers=(),
        lines=tuple(placed.lines()),
        roles=_roles(study, columns, inputs, derived),
        notes=(
            f"The theory conserves {' and '.join(broken)}, and the nets do not. To conserve it, put one net "
            "in a rate that the equations share, as in `r = k*S*exp(net(S, X))`.",
        )
        * bool(broken),
        links=tuple(sorted(columns.items())),
    )
    system = dataclasses.replace(system, regularizers=study_regularizers(spec, system, study.origin))
    candidates(spec, system, study.origin)
    if spec.fit.penalty:
        parse_regularizer(spec.fit.penalty.regularizer, system, f"{study.origin}, fit.penalty")
    return system


def _parameter(name: str, spec: ParameterSpec, correlated: bool) -> Parameter:
    assert spec.range
    low, high = spec.range
    tenfold = low > 0 and high >= 10 * low * (1 - 1e-12) and not spec.periodic
    log = spec.scale == "log" if spec.scale else tenfold
    per, varies = (None if own is None else str(own) for own in (spec.per, spec.varies))
    return Parameter(
        name, low, high, log, spec.periodic, per, spec.unit, spec.tolerance, _prior(spec), varies, correlated
    )


def _prior(spec: ParameterSpec) -> Prior | None:
    match spec.prior:
        case {"normal": [mean, sd]}:
            return Prior(mean, sd, log=False)
        case {"lognormal": [median, factor]}:
            return Prior(math.log(median), math.log(factor), log=True)
    return None


def _with_plain_lags(model: Statements, study: Study) -> Statements:
    """The equations with each lag written in parameters, so that it needs no definition."""
    derived = model.derived(study.spec.parameters)

    def visit(node: Expr) -> Expr:
        if node.op == "delay":
            return substitute(node, derived)
        return Expr(node.op, tuple([visit(arg) for arg in node.args]), node.value)

    with at(f"{study.origin}, equations"):
        return dataclasses.replace(model, formulas={key: visit(e) for key, e in model.formulas.items()})


def _roles(
    study: Study, columns: Mapping[str, str], inputs: tuple[str, ...], derived: tuple[str, ...]
) -> tuple[tuple[str, str, str | None], ...]:
    data, model = study.spec.data, study.statements
    roles = {}
    for key in model.formulas:
        kind = "state" if key in model.states else "formula"
        roles[key] = (
            f"measured {kind}" if key in columns else "derived" if key in derived else f"hidden {kind}"
        )
    for key in inputs:
        course = data.course(key)
        roles[key] = listed(["input", "held" if course == "hold" else course] if course else ["input"])
    roles |= dict.fromkeys(model.codes, "code of each series")
    for key in initial_columns(study):
        roles.setdefault(key, "read from the first row")
    for key, parameter in study.spec.parameters.items():
        per = f", per {parameter.per}" if parameter.per else ""
        per += f", varies by {parameter.varies}" if parameter.varies else ""
        roles[key] = f"fitted parameter{per}" if parameter.range else "known parameter"
    return tuple((key, role, columns.get(key)) for key, role in roles.items())
