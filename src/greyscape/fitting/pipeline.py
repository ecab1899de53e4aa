"""The order in which a study's fits are made."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from greyscape.data.pieces import Pieces, cut
from greyscape.data.splits import hold_out
from greyscape.fitting import accuracy, building, hybrid, shooting, theory
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit, equation_weights
from greyscape.fitting.forecast import clearly_better, held_out, rmse
from greyscape.fitting.minibatch import Penalty
from greyscape.fitting.monitor import Monitor
from greyscape.fitting.problem import Fitted, Problem, Solution
from greyscape.fitting.training import HORIZON, Trainer
from greyscape.model import parts
from greyscape.model.absorption import absorbed
from greyscape.model.parts import Kind, Model
from greyscape.model.runtime import in_parallel, spread_points
from greyscape.model.terms import Trace
from greyscape.study.errors import StudyError
from greyscape.study.regularizers import parse_regularizer

SAMPLE = 100_000
"""The most residuals that a second-order fit of the hybrid takes."""


def choose_adaptation(context: Context) -> str:
    options, system = context.spec.fit, context.system
    valid = absorbed(system, parts.hybrid(system))
    if context.encodes and options.adapt not in ("auto", "learned"):
        raise StudyError(f'fit.adapt: an encoder needs "learned", not "{options.adapt}". Remove `adapt`.')
    if options.adapt == "exact" and not all(valid):
        name = system.equations.parameters[valid.index(False)]
        raise StudyError(
            f'fit.adapt: "exact" needs nets that can absorb any change of every parameter, and these cannot for '
            f'`{name}`.\nUse "auto", or "refit".'
        )
    if options.adapt != "auto":
        return options.adapt
    return "learned" if context.encodes or options.penalty else "exact" if all(valid) else "refit"


@dataclass(frozen=True)
class Pipeline:
    context: Context
    seed: int
    monitor: Monitor
    module: Any = None
    """The user's own network."""
    found: theory.Theory | None = None
    """The theory's fit, if it is known already."""

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose])

    @cached_property
    def pieces(self) -> Pieces:
        return self.context.pieces(self.context.used)

    @cached_property
    def held(self) -> np.ndarray:
        context = self.context
        return hold_out(
            context.data,
            context.used,
            context.spec.split.validation,
            dynamic=context.dynamic,
            rng=self.rng(1),
        )

    @cached_property
    def training(self) -> Pieces:
        return self.context.pieces(self.context.used & ~self.held)

    @cached_property
    def large(self) -> bool:
        return bool(self.pieces.lengths.sum() * self.context.width > hybrid.LARGE)

    @cached_property
    def theory(self) -> theory.Theory:
        def search() -> theory.Theory:
            return theory.fit_theory(self.context, self.pieces, self.rng(0))

        return self.found or theory.Theory(*self.monitor.stage("theory", search))

    @cached_property
    def trace(self) -> Trace:
        return building.observed_trace(self.theory.fitted)

    @cached_property
    def scales(self) -> np.ndarray:
        return building.target_scales(self.context, parts.hybrid(self.context.system), self.trace)

    @cached_property
    def trainer(self) -> Trainer:
        module = None if self.module is None else building.split_module(self.module)[0]
        return Trainer(self.context, self.trace, self.scales, self.seed, self.monitor, module, self.large)

    def deep(self, build: Any, **options: Any) -> Model:
        kind: Kind = "deep" if self.module is None else "module"
        static = None if self.module is None else building.split_module(self.module)[1]
        return build(
            self.context.system,
            kind,
            activation=self.context.spec.fit.activation or "tanh",
            module=static,
            **options,
        )

    def problem(self, model: Model, pieces: Pieces, residuals: int = SAMPLE) -> Problem:
        """The model on these pieces, or on a sample of them, with a solver that suits a hybrid."""
        sampled = shooting.within(self.context, pieces, residuals, self.rng(2))
        like = self.theory.fitted.problem
        problem = replace(like.on(sampled, self.context), model=model, solver=self.solver)
        return replace(problem, lanes=0) if self.large else problem

    @cached_property
    def solver(self) -> Any:
        return accuracy.cheapest(*self.theory.fitted, 0.01).solver

    def shallow(self, model: Model, pieces: Pieces, start: Solution, residuals: int = SAMPLE) -> Fitted:
        """Fit the heads of fixed features, and the parameters with them if the model has the theory."""
        problem = self.problem(model, pieces, residuals)
        start = replace(start, network=building.make_network(self.context, model, self.trace, self.scales))
        if model.equations == self.context.system.equations or "off" not in model.kinds:
            return hybrid.correct(problem, start)
        # A network alone begins as a copy of the theory, which gives its hidden states a meaning.
        few = building.thinned(self.trace, 2000)
        wanted = building.terms_at(self.theory.fitted.problem.model, few, 0 * few.unit[0])[0]
        return hybrid.correct(
            problem, building.imitate(problem, start, few, wanted, self.scales), parameters=False
        )

    @cached_property
    def piecewise(self) -> Solution:
        """The theory's solution with states for minibatches to start from: near the data at every row."""
        problem, solution = self.theory.fitted
        if not problem.count or not shooting.all_fixed(self.context) or all(self.context.read_off):
            return solution
        guess = self.context.guess
        if len(self.context.state_columns) < problem.count:
            short = problem.on(cut(self.pieces, self.context.data, HORIZON // 2))
            solution = short.solve(
                replace(solution, states=guess), replace(theory.ROUGH, iterations=5, parameters=False)
            )
        measured = np.isin(np.arange(problem.count), list(self.context.state_columns))
        return replace(solution, states=np.where(measured, guess, solution.states))

    def trained_deep(self, name: str, model: Model, pieces: Pieces, start: Solution | None = None) -> Fitted:
        """Train a deep network on minibatches, then fit its heads and the parameters again by second order."""
        warm = start is not None
        begin = (
            replace(self.piecewise, network=start.network, unit=start.unit)
            if start
            else self.trainer.fresh(model, self.piecewise, pieces)
        )
        solution = self.trainer.train(
            name, model, pieces, self.solver, begin, effort=0.25 if warm else 1.0, warm=warm
        )
        problem = self.problem(model, pieces)
        return Fitted(problem, solution)

    def polished(self, fitted: Fitted) -> Fitted:
        return Fitted(fitted.problem, hybrid.tune(fitted.problem, fitted.solution, 1 if self.large else 4))

    def _wants_depth(self) -> bool:
        options = self.context.spec.fit
        return self.module is not None or any(
            (options.width, options.depth, options.activation, options.epochs)
        )

    def _at_noise_floor(self, fitted: Fitted) -> bool:
        """Whether what is left is negligible, or as rough in time as noise is."""
        problem, solution = fitted
        misfit = (
            problem.misfit(problem.pack(solution), solution.network) / solution.noise[problem.residuals.name]
        )
        rough = self.context.dynamic and problem.residuals.persistence(misfit) < 0.5
        return rough or problem.error(solution) < hybrid.NEGLIGIBLE

    def hybrids(self, start: Solution) -> tuple[Fitted, Fitted]:
        """The hybrid fitted without the held-out rows, and on all rows."""
        model, validates = parts.hybrid(self.context.system), self.held.any()
        if not self._wants_depth():
            first = self.shallow(model, self.training, start, SAMPLE // 4 if self.large else SAMPLE)
            if not self.large:
                return first, self.shallow(
                    model, self.pieces, self.theory.fitted.solution
                ) if validates else first
            final = self.problem(model, self.pieces)
            if self._at_noise_floor(first):
                return first, hybrid.correct(final, first.solution)
        deep = self.trained_deep("training the hybrid", self.deep(parts.hybrid), self.training)
        if not self._wants_depth() and validates:
            errors = [self.errors(fitted) for fitted in (deep, first)]
            if not clearly_better(*(error / self.context.scale[name] for error, name in errors)):
                return first, hybrid.correct(final, first.solution)
        whole = (
            self.trained_deep("training on all rows", deep.problem.model, self.pieces, deep.solution)
            if validates
            else deep
        )
        return deep, self.polished(whole)

    def errors(self, fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
        forecast = held_out(fitted, self._validated) if self.held.any() else None
        return forecast.errors() if forecast else (np.zeros(0), np.zeros(0, int))

    @cached_property
    def _validated(self) -> np.ndarray:
        """The held-out rows that are scored: all, or as many whole series as have about a million numbers."""
        series = self.context.series
        chosen = np.unique(series[self.held])
        sizes = np.bincount(series[self.held])[chosen] * self.context.width
        return self.held & np.isin(series, chosen[: max(np.searchsorted(np.cumsum(sizes), 1e6), 1)])

    def _penalty(self, model: Model) -> Penalty | None:
        if not (penalty := self.context.spec.fit.penalty):
            return None
        formula = parse_regularizer(penalty.regularizer, self.context.system, "fit.penalty")
        return Penalty(formula, penalty.weight, equation_weights(self.context, model, self.scales))

    def adaptive(
        self, adapt: str, pilot: Fitted | None, directions: np.ndarray
    ) -> tuple[Fitted, Fitted, tuple[float, float] | None, bool]:
        """Under `learned` or `none`: the fits without and with the held-out rows, and the adaptation's check."""
        context, system, options = self.context, self.context.system, self.context.spec.fit
        cancels = absorbed(system, parts.hybrid(system)) if adapt == "learned" else None
        model = self.deep(parts.hybrid, cancels=cancels, latent=options.latent)
        penalty, start = self._penalty(model), self.piecewise
        if pilot and adapt == "learned":
            known = pilot.solution.states if not self.large else None
            start = replace(start, states=start.states if known is None else known)
            start = replace(
                start, unit=np.where(np.array(cancels)[context.owner], start.unit, pilot.solution.unit)
            )
        solver = pilot.problem.solver if pilot else self.solver._replace(level=min(self.solver.level, 1))
        pieces = self.training
        if options.penalty and options.penalty.transductive:
            pieces = replace(self.pieces, used=self.training.used)
        fresh = self.trainer.fresh(model, start, self.training)

        def on(pieces: Pieces, solution: Solution) -> Fitted:
            problem = replace(self.problem(model, pieces), solver=solver)
            if problem.count and not context.encodes and not context.spec.windows:
                problem = problem.on(cut(problem.pieces, context.data, HORIZON))
            return Fitted(problem, solution)

        for effort in (1.0, 3.0):
            name = f"training the {adapt} hybrid" + " again" * (effort > 1)
            first = on(
                self.training, self.trainer.train(name, model, pieces, solver, fresh, penalty, effort=effort)
            )
            if adapt == "none":
                return first, first, None, True
            spread, adapts = self._spread(first, directions)
            if adapts:
                break
        solution = first.solution
        if self.held.any():
            solution = self.trainer.train(
                "training it on all rows",
                model,
                self.pieces,
                solver,
                solution,
                penalty,
                effort=0.2 * effort,
                warm=True,
            )
        return first, on(self.pieces, solution), spread, adapts

    def _spread(self, learned: Fitted, directions: np.ndarray) -> tuple[tuple[float, float], bool]:
        """The range of the validation loss over the directions that the nets absorb, and whether that is small."""
        context = self.context
        forecast = held_out(learned, self._validated) if self.held.any() else None
        fitted = forecast.fitted if forecast else learned
        adaptation = Adaptation(fitted, np.ones(len(context.labels), bool))
        moves = (
            (0.05 + 0.9 * spread_points(6, len(directions), 0.0) - adaptation.centre)
            @ directions
            @ directions.T
        )
        losses = adaptation.loss(context.inside(adaptation.centre + np.r_[moves, 0 * moves[:1]]), frozen=True)
        return (float(losses.min()), float(losses.max())), bool(losses.max() <= 4 * losses.min() + 0.01)

    def run(self) -> Fit:
        context, system, monitor = self.context, self.context.system, self.monitor
        adapt = choose_adaptation(context)
        monitor.step("fitting the theory alone")
        whole, start = self.theory.fitted, self.theory.fitted.solution
        monitor.step("fitting the hybrid")
        tested = {"theory": whole}
        if self.held.any():
            problem = whole.problem.on(
                shooting.within(context, self.training, theory.MOST_RESIDUALS // 4, self.rng(3))
                if context.data.grid
                else self.training
            )
            tested["theory"] = Fitted(problem, start := problem.solve(start, theory.POLISH))
        self.scales, self.solver  # noqa: B018  Both threads need them.

        def alone() -> Fitted | None:
            if not self.held.any() or context.encodes:
                return None
            return self.shallow(parts.network_alone(system), self.training, start, SAMPLE // 4)

        hybrids, network = in_parallel(
            lambda job: job(),
            [
                lambda: None if context.encodes else monitor.stage("hybrids", lambda: self.hybrids(start)),
                lambda: monitor.stage("network", alone),
            ],
        )
        fitted, checks = (
            {"theory": whole},
            {"optimiser": whole.solution.converged, "solver": self.theory.accurate},
        )
        spread, reader, directions = None, None, np.eye(len(context.labels))
        if hybrids:
            tested["hybrid"], fitted["forecast"] = hybrids
            fitted["hybrid"], directions, accurate = monitor.stage(
                "loosened", lambda: hybrid.loosen(hybrids[1])
            )
            checks = {
                "optimiser": checks["optimiser"] and fitted["hybrid"].solution.converged,
                "solver": checks["solver"] and accurate,
            }
        if adapt in ("learned", "none"):
            tested["hybrid"], fitted["trained"], spread, checks["adaptation"] = self.adaptive(
                adapt, fitted.get("hybrid"), directions
            )
            fitted["forecast"] = fitted["trained"]
        if any(p.per == "window" for p in system.parameters):
            formula = parse_regularizer(context.spec.analysis.estimate_with, system)
            reader = self.trainer.read_parameters(
                fitted["trained"],
                formula,
                equation_weights(context, fitted["trained"].problem.model, self.scales),
            )
        if network:
            tested["network"] = fitted["network"] = network
        monitor.step("scoring the held-out rows")
        errors = {key: self.errors(part) for key, part in tested.items()}
        scaled = {
            key: error
            / np.nanstd(context.data.measured[:10_000], axis=(0, *range(2, context.data.measured.ndim)))[name]
            for key, (error, name) in errors.items()
        }
        better = not context.encodes and clearly_better(scaled["hybrid"], scaled["theory"])
        return Fit(
            context=context,
            seed=self.seed,
            adapt=adapt,
            scales=self.scales,
            held=self.held,
            parts=fitted,
            directions=directions,
            rivals=self.theory.rivals,
            validation={
                key: rmse(context, *errors.get(key, (np.zeros(0), np.zeros(0, int))))
                for key in ("theory", "hybrid", "network")
            },
            predict_with="hybrid" if better else "theory",
            checks=checks,
            notes=self._notes(fitted),
            spread=spread,
            reader=reader,
        )

    def _notes(self, fitted: dict[str, Fitted]) -> tuple[str, ...]:
        notes, total = [], self.pieces.counts().sum()
        for key, what in (
            ("theory", "The theory-only fit rests"),
            ("hybrid", "The hybrid's estimates and intervals rest"),
        ):
            if key in fitted and (count := fitted[key].problem.pieces.counts().sum()) < total:
                notes.append(
                    f"{what} on a random {count:,} of the {total:,} rows, which bounds time and memory."
                )
        if "hybrid" in fitted and not self.large and len(fitted["hybrid"].problem.pieces) > len(self.pieces):
            length = int(np.median(fitted["hybrid"].problem.pieces.counts()))
            notes.append(
                f"No hybrid could follow a whole series from one start, so it was fitted to pieces of about {length} rows."
            )
        return tuple(notes)


def unrestricted(fit: Fit) -> Fit:
    """The same study with a bare net added to each equation that would have had one by default."""
    context, system = fit.context, fit.context.system
    equations = parts.add_nets(parts.hybrid(system), system.equations.carriers).equations
    plain = {
        "fit": type(context.spec.fit)(solver=context.spec.fit.solver),
        "split": type(context.spec.split)(validation=0),
    }
    context = replace(
        context, spec=context.spec.model_copy(update=plain), system=replace(system, equations=equations)
    )
    return Pipeline(
        context, fit.seed, Monitor(), found=theory.Theory(fit.parts["theory"], fit.rivals, True)
    ).run()
