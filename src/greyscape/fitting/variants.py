"""Other models of a fitted study, made when first asked for: the network alone, and unrestricted nets."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

from greyscape.fitting import building, hybrid
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit
from greyscape.fitting.forecast import rmse
from greyscape.fitting.groundwork import PILOT, Groundwork
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.pipeline import fit_study
from greyscape.fitting.problem import Fitted
from greyscape.fitting.theory import Theory
from greyscape.model import parts
from greyscape.model.absorption import suspects


class Alone(NamedTuple):
    fitted: Fitted
    validation: dict[str, float | None]


def _ground(fit: Fit, context: Context) -> Groundwork:
    return Groundwork(context, fit.seed, Monitor(), found=Theory(fit.parts["theory"], fit.rivals, True))


@functools.lru_cache(maxsize=1)
def network_alone(fit: Fit) -> Alone:
    """Fixed features in place of the theory, fitted without the held-out rows."""
    ground, model = _ground(fit, fit.context), parts.network_alone(fit.context.system)
    problem = ground.problem(model, ground.training, PILOT)
    network = building.make_network(fit.context, model, ground.trace, fit.scales)
    # It begins as a copy of the theory, which gives its hidden states a meaning.
    start, few = replace(ground.tested_theory.solution, network=network), building.thinned(ground.trace, 2000)
    wanted = building.targets_at(parts.hybrid(fit.context.system), few)
    fitted = hybrid.correct(
        problem, building.imitate(problem, start, few, wanted, fit.scales), parameters=False
    )
    return Alone(fitted, rmse(fit.context, *ground.errors(fitted)))


def unrestricted(fit: Fit) -> Fit:
    """The same study with a bare net added to each equation in which a missing term would matter."""
    spec, system = fit.context.spec, fit.context.system
    model = parts.hybrid(system)
    equations = parts.add_nets(model, suspects(model)).equations
    plain = {"fit": type(spec.fit)(solver=spec.fit.solver), "split": type(spec.split)(validation=0)}
    context = replace(
        fit.context, spec=spec.model_copy(update=plain), system=replace(system, equations=equations)
    )
    return fit_study(_ground(fit, context), may_train=False)
