"""The order in which a study's fits are made.

Each fit is a function of the data that it is given. Validation fits get data from which the held-out
measurements are gone. The fits to all the data may start from those, never the reverse.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from greyscape.data.splits import hold_out
from greyscape.fitting import hybrid, learned, reactions, steady, thresholds
from greyscape.fitting.baseline import Baseline
from greyscape.fitting.context import Context
from greyscape.fitting.fit import FAILURES, Fit, Unfinished, equation_weights
from greyscape.fitting.forecast import HeldOut, clearly_better
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.objective import Fitted, Objective
from greyscape.fitting.search import Theory, fit_theory, polish_theory
from greyscape.fitting.solution import Status
from greyscape.fitting.training import Trainer
from greyscape.fitting.waking import woken
from greyscape.model import structure
from greyscape.model.absorption import absorbed, suspects
from greyscape.model.terms import survey
from greyscape.study.errors import StudyError
from greyscape.study.regularizers import parse_regularizer

INNER_SHARE = 0.1
"""Of the rows that a fit is given, kept aside to choose between fixed features and a deep network."""
WARM_EFFORT = 0.2
"""Of a training's steps, that are added once the held-out rows are."""
DEEP_COST = 3
"""How many times more a deep network's derivative costs than fixed features', and a solver's step than a
row."""
RK4_STAGES, MOST_STEPS = 4, 16
"""Evaluations in a step, and the most steps between rows that count against a sample's size."""
THEORY, VALIDATION, INNER = 0, 1, 4
"""What a job's random numbers are for. Each purpose has a stream of its own."""
COPIED_POINTS = 2000
"""On which the network alone is made a copy of the theory."""


class Job(NamedTuple):
    seed: int
    monitor: Monitor
    module: Any = None
    """The user's own network."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers polish the search's starts."""

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose])

    def held_out(self, context: Context, share: float, purpose: int) -> HeldOut:
        rows = hold_out(context.data, context.used, share, dynamic=context.dynamic, rng=self.rng(purpose))
        return HeldOut(context, rows)


def _adaptation(context: Context) -> str:
    options, system = context.spec.fit, context.system
    if options.adapt != "auto":
        return options.adapt
    if context.encodes or options.penalty:
        return "learned"
    return "exact" if all(absorbed(system, structure.hybrid(system))) else "refit"


def _with_features(base: Baseline) -> Fitted:
    model = structure.hybrid(base.context.system)
    objective = base.objective(model, base.context.plan.pilot_sample)
    start = replace(base.theory.solution, correction=base.correction(model))
    return hybrid.correct(objective, woken(objective, start, base.trace, base.seed))


def _only_noise_left(fitted: Fitted) -> bool:
    objective, solution = fitted
    standard = objective.residuals(solution) / solution.noise[objective.observations.name]
    rough = objective.observations.autocorrelation(standard) < thresholds.ROUGH_AS_NOISE
    return (objective.context.dynamic and rough) or fitted.error() < thresholds.TRAINED


def _first_hybrid(base: Baseline, job: Job, *, may_train: bool) -> Fitted:
    """Fixed features where they suffice; else a deep network, if it is asked for or forecasts clearly
    better."""
    context, options = base.context, base.context.spec.fit
    trainer = Trainer(base, job.monitor, job.module)
    if may_train and (
        job.module is not None or options.width or options.depth or options.activation or options.epochs
    ):
        return trainer.hybrid(base.segments)
    features = job.monitor.stage("features", lambda: _with_features(base))
    if not (may_train and context.plan.may_train) or _only_noise_left(features):
        return features
    inner = job.held_out(context, INNER_SHARE, INNER)
    deep = trainer.hybrid(context.segments(context.used & ~inner.rows))
    better = clearly_better(inner.relative(inner.errors(deep)), inner.relative(inner.errors(features)))
    return deep if better else features


def _second_order(base: Baseline, first: Fitted, cost: float = 1.0) -> Objective:
    """The model of `first` on as many rows as the plan affords."""
    (objective, solution), context = first, base.context
    assert solution.correction
    cost *= len(solution.correction.weights) + context.start_count + context.space.count
    cost *= (
        DEEP_COST * min(objective.predictor.evaluations / RK4_STAGES, MOST_STEPS) if context.dynamic else 1
    )
    cost *= context.population.effort
    cost *= context.longest_stride  # Dense rows add little to their neighbours, and cannot run side by side.
    return base.objective(objective.model, context.plan.second_order_sample(cost))


def _final_hybrid(base: Baseline, job: Job, first: Fitted) -> tuple[Fitted, Fitted | None]:
    """From the first hybrid, the one that forecasts from all the data, and that at its second-order optimum.

    There is no optimum where a network has trained on all of large data and nothing else is left to fit:
    a fit to a sample could only make it worse.
    """
    context, solution = base.context, first.solution
    assert solution.correction
    if not solution.correction.trains:
        if context.plan.numbers <= context.plan.pilot_sample:
            whole = first if first.objective.context is context else _with_features(base)
            return whole, whole
        pilot = base.objective(first.objective.model, context.plan.pilot_sample)
        start = replace(solution, states=base.theory.solution.states)
        whole = Fitted(pilot, start)
        if not whole.error() < thresholds.EXACT:
            whole = hybrid.correct(_second_order(base, first), start)
        return whole, whole
    if not np.array_equal(first.objective.segments.used, context.used):
        solution = Trainer(base, job.monitor, job.module).continued(
            "training on all rows", first, WARM_EFFORT
        )
    objective = _second_order(base, first, DEEP_COST)
    sampled = objective.segments.counts().sum() < base.segments.counts().sum()
    if sampled and not objective.layout.estimated.any() and all(absorbed(context.system, objective.model)):
        trained = objective.scored(replace(solution, ridge=hybrid.RELAXED), fit_noise=True)
        # Training has no test of convergence, but it must at least have done as well as the theory.
        gained = objective.error(trained) <= replace(objective, model=base.theory.objective.model).error(
            replace(trained, scaled=base.theory.solution.scaled, correction=None)
        ) * (1 + thresholds.SETTLED_SHARE)
        return Fitted(
            objective, replace(trained, status=Status.CONVERGED if gained else Status.STALLED)
        ), None
    tuned = hybrid.tune(objective, solution, context.plan.steps(hybrid.ROUNDS) // 2)
    # On a sample that fit knows less than the trained weights, which forecast better.
    forecast = replace(tuned, scaled=solution.scaled, correction=solution.correction) if sampled else tuned
    return Fitted(objective, forecast), Fitted(objective, tuned)


@dataclass(frozen=True)
class _Stages:
    job: Job
    held: HeldOut
    blind: Baseline
    """Without the held-out rows."""
    base: Baseline

    def second_order(self, fit: Fit, *, may_train: bool) -> tuple[Fit, Fitted]:
        """The fit with its hybrid, and the hybrid that has not seen the held-out rows."""
        job = self.job
        job.monitor.step("fitting the hybrid")
        first = job.monitor.stage("first hybrid", lambda: _first_hybrid(self.blind, job, may_train=may_train))
        forecast, optimum = job.monitor.stage("hybrid", lambda: _final_hybrid(self.base, job, first))
        if not np.isfinite(forecast.error()):
            raise Unfinished("it blows up, or is undefined, where the theory is not")
        relaxed, directions, accurate = forecast, fit.directions, True
        if optimum:
            relaxed, directions, accurate = job.monitor.stage("relaxed", lambda: hybrid.relax(optimum))
        checks = fit.checks | {
            "optimiser": fit.checks["optimiser"] and relaxed.status() is Status.CONVERGED,
            "solver": fit.checks["solver"] and bool(accurate),
        }
        return replace(fit, forecast=forecast, hybrid=relaxed, directions=directions, checks=checks), first

    def trained(self, fit: Fit, pilot: Fitted | None) -> tuple[Fit, Fitted]:
        """The same for `learned` and `none`. `pilot` is the second-order hybrid without the held-out rows."""
        job, context = self.job, fit.context
        blind, trainer = (Trainer(base, job.monitor, job.module) for base in (self.blind, self.base))
        found = learned.train(blind, trainer, self.held, pilot, adapts=fit.adapt == "learned")
        reader = None
        if any(parameter.per == "window" for parameter in context.system.parameters):
            formula = parse_regularizer(context.spec.belief, context.system)
            weights = equation_weights(context, found.whole.objective.model, self.base.scales)
            reader = trainer.read_parameters(found.whole, formula, weights)
        checks = fit.checks | {"adaptation": found.sound}
        fit = replace(
            fit, forecast=found.whole, trained=found.whole, spread=found.spread, reader=reader, checks=checks
        )
        return fit, found.tested

    def with_nets(self, fit: Fit, *, may_train: bool = True) -> Fit:
        context, held, adapt = fit.context, self.held, _adaptation(fit.context)
        fit, tested = replace(fit, adapt=adapt, scales=self.base.scales), None
        trains = adapt in ("learned", "none")
        if not context.encodes:
            fit, tested = self.second_order(fit, may_train=may_train and not trains)
        if trains:
            fit, tested = self.trained(fit, tested)
        assert tested
        self.job.monitor.step("scoring the held-out rows")
        errors, plain = held.errors(tested), held.errors(self.blind.theory)
        better = (
            held.rows.any()
            and not context.encodes
            and held.prefers(tested, self.blind.theory, (errors, plain))
        )
        validation = {"theory": held.rmse(plain), "hybrid": held.rmse(errors)}
        return replace(fit, validation=validation, predict_with="hybrid" if better else "theory")


def _searched(job: Job, name: str, search: Callable[[], Theory]) -> Theory:
    """A checkpoint gives a fit back on the study's own context, which lacks the windows of a chaotic one."""
    theory = Theory(*job.monitor.stage(name, search))
    objective, solution = theory.fitted
    if (context := objective.context.in_windows(int(theory.window))) is objective.context:
        return theory
    return theory._replace(fitted=Fitted(objective.on(objective.segments, context), solution))


def _with_suspects(theory: Theory, suspects: tuple[str, ...]) -> Theory:
    objective, solution = theory.fitted
    context = reactions.with_suspects(objective.context, suspects)
    return theory._replace(fitted=Fitted(objective.on(objective.segments, context), solution))


def _theory_alone(job: Job, theory: Theory, held: HeldOut, blind: Baseline) -> Fit:
    return Fit(
        seed=job.seed,
        held=held.rows,
        theory=theory.fitted,
        tested_theory=blind.theory,
        forecast=theory.fitted,
        rivals=theory.rivals,
        waterfall=theory.waterfall,
        directions=np.eye(held.context.space.count),
        checks={
            "optimiser": theory.fitted.status() is Status.CONVERGED,
            "solver": bool(theory.accurate),
            "search": bool(theory.confirmed),
        }
        | steady.check(theory.fitted),
    )


def fit_edited(
    context: Context, seed: int, admits: Callable[[Fitted], bool] | None, near: Fitted | None
) -> Fit | None:
    """A study that edits another, with no validation. None if its theory is not one that it `admits`.

    Given a fit that is `near` its own, it needs no search.
    """
    job = Job(seed, Monitor())
    theory = polish_theory(context, near) if near else fit_theory(context, job.rng(THEORY), part_of=context)
    if admits and not admits(theory.fitted):
        return None
    base = Baseline(theory.fitted, seed)
    held = HeldOut(base.context, np.zeros(len(context.series), bool))
    return _Stages(job, held, base, base).with_nets(_theory_alone(job, theory, held, base), may_train=False)


def fit_study(context: Context, job: Job, rows: np.ndarray | None = None) -> Fit:
    """`rows` are those to hold out, if not the study's own."""
    monitor = job.monitor
    held = (
        job.held_out(context, context.spec.split.validation, VALIDATION)
        if rows is None
        else HeldOut(context, rows)
    )
    monitor.step("fitting the theory alone")
    tested = None
    if held.rows.any():
        tested = _searched(
            job,
            "tested theory",
            lambda: fit_theory(held.blind, job.rng(THEORY), part_of=context, scheduler=job.scheduler),
        )
    theory = _searched(
        job, "theory", lambda: fit_theory(context, job.rng(THEORY), earlier=tested, scheduler=job.scheduler)
    )
    ranked: list[dict[str, Any]] = []
    if context.spec.analysis.reactions and context.spec.fit.nets and not context.spec.analysis.suspects:
        monitor.step("screening the reactions")
        ranked = monitor.stage("reactions", lambda: reactions.screened(theory.fitted, job.seed))
        suspects = reactions.suspects_of(ranked)
        context, theory = reactions.with_suspects(context, suspects), _with_suspects(theory, suspects)
        held, tested = HeldOut(context, held.rows), tested and _with_suspects(tested, suspects)
        monitor.about(context)
    base = Baseline(theory.fitted, job.seed)
    blind = Baseline(tested.fitted, job.seed) if tested else base
    if window := blind.context.plan.chaotic_window:
        held = HeldOut(context.in_windows(window), held.rows)
    plain = replace(_theory_alone(job, theory, held, blind), reactions=ranked)
    if context.spec.fit.nets:
        try:
            return _Stages(job, held, blind, base).with_nets(plain)
        except StudyError:
            raise
        except FAILURES as error:
            plain = plain.without_nets(error)
    return replace(plain, validation={"theory": held.rmse(held.errors(blind.theory))})


def network_alone(fit: Fit) -> Fitted:
    """Fixed features in place of the theory, fitted without the held-out rows."""
    return fit.variants.get("network", lambda: _network_alone(fit))


def _network_alone(fit: Fit) -> Fitted:
    base, system = Baseline(fit.tested_theory, fit.seed), fit.context.system
    model, few = structure.network_alone(system), base.trace.thinned(COPIED_POINTS)
    # It begins as a copy of the theory, which gives its hidden states a meaning.
    start = replace(base.theory.solution, correction=base.correction(model))
    start = base.regressed(model, start, few, survey(structure.hybrid(system), few)[0])
    return hybrid.correct(base.objective(model, fit.context.plan.pilot_sample), start, parameters=False)


def unrestricted(fit: Fit) -> Fit:
    """The same study with a bare net added to each equation in which a missing term would matter."""
    spec, system = fit.context.spec, fit.context.system
    model = structure.hybrid(system)
    system = replace(system, equations=structure.add_nets(model, suspects(model)).equations)
    spec = spec.model_copy(update={"fit": type(spec.fit)(solver=spec.fit.solver)})
    context, (objective, solution) = replace(fit.context, spec=spec, system=system), fit.theory
    theory = Fitted(objective.on(objective.segments, context), solution)
    base, held = Baseline(theory, fit.seed), HeldOut(context, np.zeros_like(fit.held))
    plain = replace(fit, theory=theory, trained=None, directions=np.eye(context.space.count))
    return _Stages(Job(fit.seed, Monitor()), held, base, base).with_nets(plain, may_train=False)
