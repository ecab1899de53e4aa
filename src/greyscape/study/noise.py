"""The `[noise]` and `[process]` tables: how measurements scatter, and how states are shaken."""

import contextlib
import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from greyscape.study.errors import StudyError, listed
from greyscape.study.expressions import Expr
from greyscape.study.formulas import parse
from greyscape.study.statements import respelt
from greyscape.study.system import Scatter

if TYPE_CHECKING:
    from greyscape.study.study import Study

TRAINABLE = ("normal", "log", "poisson")
"""The families whose residuals do not depend on a fitted level, so that minibatches can do without one."""
FILTERABLE = ("normal", "log")
"""Those that a Kalman filter can take."""


def noise_keys(study: Study, name: str) -> dict[str, Any]:
    """A measured name's entry, written out as a table."""
    entry = study.spec.noise.get(name, {})
    return entry if isinstance(entry, dict) else {"family" if isinstance(entry, str) else "sd": entry}


def _parsed(study: Study) -> dict[str, Expr]:
    """Each `sd` that can be read as a formula. A lone name that the study lacks is a column's header."""
    found, own = {}, {*study.spec.parameters, *study.statements.formulas}
    for name in study.spec.noise:
        if isinstance(text := noise_keys(study, name).get("sd"), str):
            with contextlib.suppress(StudyError):
                formula = parse(respelt(text, study.spec.parameters), forms=())
                if formula.names() and (formula.op != "name" or formula.value in own):
                    found[name] = formula
    return found


def _others(study: Study, formula: Expr) -> list[str]:
    """The names in it that the equations and parameters do not give."""
    model, parameters = study.statements, study.spec.parameters
    return sorted(formula.names() - {"t", *parameters, *model.formulas, *model.free(parameters)})


def sd_names(study: Study) -> list[str]:
    """The columns that formulas for an sd may read."""
    return [key for formula in _parsed(study).values() for key in _others(study, formula)]


def sd_formulas(study: Study, columns: Collection[str]) -> dict[str, Expr]:
    """Text such as `std-err` is a formula only if each of its names has a meaning. Else it is a header."""
    return {name: own for name, own in _parsed(study).items() if set(_others(study, own)) <= set(columns)}


def sd_columns(study: Study, columns: Collection[str] = ()) -> dict[str, str | int]:
    """Each known sd's column, once the names of `columns` have theirs."""
    given = {name: noise_keys(study, name).get("sd") for name in study.spec.noise}
    formulas = sd_formulas(study, columns)
    return {name: sd for name, sd in given.items() if isinstance(sd, str | int) and name not in formulas}


def unknown_in_sd(study: Study, name: str, columns: Collection[str]) -> list[str]:
    """What keeps an sd from being a formula, if it looks like one."""
    formula = _parsed(study).get(name)
    return [key for key in _others(study, formula) if key not in columns] if formula else []


def scatter(study: Study, name: str, columns: Collection[str]) -> Scatter:
    keys = noise_keys(study, name)
    declared = "sd" in keys and name not in sd_formulas(study, columns)
    return Scatter(
        keys.get("family", "normal"), declared, keys.get("below", -math.inf), keys.get("above", math.inf)
    )


def needs_second_order(study: Study, columns: Collection[str]) -> list[str]:
    """The keys that only a second-order fit can serve."""
    keys = [f"process.{state}" for state in study.spec.process]
    keys += [f"parameters.{key}.prior" for key, own in study.spec.parameters.items() if own.prior]
    keys += [f"parameters.{key}.varies" for key, own in study.spec.parameters.items() if own.varies]
    keys += ["events"] * bool(study.spec.events) + ["analysis.reactions"] * bool(
        study.spec.analysis.reactions
    )
    keys += ["population.codes"] * bool(study.spec.population.codes)
    keys += ["equations, readout"] * any(node.op == "readout" for _, node in study.statements.nodes())
    keys += [f"doses.{state}.lag" for state, own in study.spec.doses.items() if own.lag]
    for name in study.spec.noise:
        own = scatter(study, name, columns)
        if own.family not in TRAINABLE or own.limited or name in sd_formulas(study, columns):
            keys.append(f"noise.{name}")
    return keys


def trained_by(study: Study) -> list[str]:
    """What in the study asks for a network that trains on minibatches."""
    spec, fit = study.spec, study.spec.fit
    keys = [
        f"fit.{key}"
        for key in ("penalty", "latent", "width", "depth", "activation", "epochs")
        if getattr(fit, key)
    ]
    keys += [f'adapt = "{fit.adapt}"'] * (fit.adapt in ("learned", "none"))
    keys += ["a network of your own"] * (study.network is not None)
    return keys + ['per = "window"'] * any(own.per == "window" for own in spec.parameters.values())


def check_noise(study: Study, columns: Collection[str]) -> None:
    """The noise goes with the rest of the study."""
    spec, trains = study.spec, trained_by(study)
    for key in needs_second_order(study, columns) if trains else ():
        raise StudyError(
            f"{study.origin}, {key}: this does not go with {listed(trains)}, whose network trains on "
            "minibatches.\nRemove one or the other."
        )
    if not spec.process:
        return
    hindrances = ["a [grid]"] * bool(spec.grid) + [f"the total of `{key}`" for key in study.statements.totals]
    for name in spec.noise:
        own = scatter(study, name, columns)
        hindrances += [f'the "{own.family}" noise of `{name}`'] * (own.family not in FILTERABLE)
        hindrances += [f"the limit of `{name}`"] * own.limited
    if hindrances:
        raise StudyError(
            f"{study.origin}, process: a Kalman filter cannot take {listed(hindrances)}.\nRemove one "
            "or the other."
        )
