"""Which network makes the correction: fixed features where they suffice, and else a deep one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from greyscape.data.pieces import Pieces
from greyscape.fitting import building, hybrid
from greyscape.fitting.forecast import clearly_better
from greyscape.fitting.groundwork import PILOT, Groundwork
from greyscape.fitting.problem import Fitted, Problem, Solution
from greyscape.model import parts
from greyscape.model.absorption import absorbed


def _affordable(ground: Groundwork, fitted: Fitted, share: float = 1.0) -> Problem:
    """The model on all rows, or on as many as keep its Jacobian to about a second and 250 MB."""
    problem, solution = fitted
    unknowns = len(problem.pack(solution)) - problem.first_head + problem.count + len(ground.context.labels)
    steps = 2**problem.solver.level if problem.solver.method == "rk4" else 16
    residuals = share * 3e7 / unknowns / (3 * steps if ground.context.dynamic else 1)
    return ground.problem(problem.model, ground.pieces, max(int(residuals), 2 * PILOT))


def _shallow(ground: Groundwork, pieces: Pieces, start: Solution) -> Fitted:
    model = parts.hybrid(ground.context.system)
    network = building.make_network(ground.context, model, ground.trace, ground.scales)
    return hybrid.correct(ground.problem(model, pieces, PILOT), replace(start, network=network))


def _only_noise_left(fitted: Fitted) -> bool:
    """Whether the residuals of a simulation are as rough in time as noise is."""
    problem, solution = fitted
    misfit = problem.misfit(problem.pack(solution), solution.network) / solution.noise[problem.residuals.name]
    return problem.context.dynamic and problem.residuals.persistence(misfit) < 0.5


def _is_exact(ground: Groundwork, fitted: Fitted) -> bool:
    """Whether the error is negligible, on the held-out rows too."""
    if fitted.problem.error(fitted.solution) >= hybrid.NEGLIGIBLE:
        return False
    return not ground.held.any() or bool(
        np.mean(ground.relative(ground.errors(fitted)) ** 2) < 4 * hybrid.NEGLIGIBLE
    )


def _on_all_rows(ground: Groundwork, first: Fitted) -> Fitted:
    if not ground.large:
        return _shallow(ground, ground.pieces, ground.theory.fitted.solution) if ground.held.any() else first
    return first if _is_exact(ground, first) else hybrid.correct(_affordable(ground, first), first.solution)


def _deep(ground: Groundwork, warm: Solution | None = None) -> Fitted:
    """Trained without the held-out rows; or, from `warm`, a little more on all rows."""
    model, start, trainer = ground.deep(), ground.piecewise, ground.trainer
    if warm:
        start = replace(start, network=warm.network, unit=warm.unit)
        solution = trainer.train(
            "training on all rows", model, ground.pieces, ground.solver, start, effort=0.2, warm=True
        )
    else:
        start = trainer.fresh(model, start, ground.training)
        solution = trainer.train("training the hybrid", model, ground.training, ground.solver, start)
    return Fitted(ground.problem(model, ground.training, 2 * PILOT), solution)


def fit_hybrids(ground: Groundwork, *, may_train: bool) -> tuple[Fitted, Fitted, Fitted | None]:
    """The hybrid without the held-out rows; with them, to forecast; and at its second-order optimum.

    There is no third where a network has trained on all of large data and nothing else is left to fit:
    a fit to a sample could only make it worse. `may_train` allows a deep network.
    """
    options, stage = ground.context.spec.fit, ground.monitor.stage
    asked = ground.module is not None or any(
        (options.width, options.depth, options.activation, options.epochs)
    )
    first = None
    if not (asked and may_train):
        first = stage("features", lambda: _shallow(ground, ground.training, ground.tested_theory.solution))
        if (
            not (ground.large and may_train)
            or first.problem.error(first.solution) < hybrid.NEGLIGIBLE
            or _only_noise_left(first)
        ):
            return first, (whole := _on_all_rows(ground, first)), whole
    deep = _deep(ground)
    if first and ground.held.any():
        errors = [ground.relative(ground.errors(fitted)) for fitted in (deep, first)]
        if not clearly_better(*errors):
            return first, (whole := _on_all_rows(ground, first)), whole
    trained = _deep(ground, deep.solution).solution if ground.held.any() else deep.solution
    # The heads and the parameters are fitted again by second order, which gives the intervals.
    problem = _affordable(ground, deep, 0.35)
    known_starts = problem.layout.given[:, : problem.count].all()
    if ground.large and known_starts and all(absorbed(ground.context.system, problem.model)):
        return deep, hybrid.as_trained(problem, trained), None
    tuned = hybrid.tune(problem, trained, 1 if ground.large else 4)
    # On large data that fit has only a sample, so the trained weights forecast better.
    forecast = replace(tuned, unit=trained.unit, network=trained.network) if ground.large else tuned
    return deep, Fitted(problem, forecast), Fitted(problem, tuned)
