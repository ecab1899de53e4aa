"""The search for explanations: screen sets of edits, fit the most promising, and screen again at the best."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from greyscape.analysis.explaining.beam import Beam
from greyscape.analysis.explaining.bench import Bench
from greyscape.analysis.explaining.catalogue import MOST_EDITS, Edit, key_of
from greyscape.analysis.explaining.screen import Screen, basis_of, screen_of
from greyscape.analysis.explaining.sites import Place
from greyscape.fitting import shooting, thresholds
from greyscape.fitting.objective import Fitted
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.posterior import Curvature, Posterior
from greyscape.fitting.solution import Solution, Status
from greyscape.model.edits import Edits
from greyscape.model.runtime import in_parallel

ROUNDS = 5
"""Of screening. It ends sooner, once the best has not changed."""
MORE_RIVALS = 4
"""Sets that are fitted besides, if they look as good as the best. Weak data leave many."""
FITTED, FITTED_OTHERS = 8, 2
"""Sets that are fitted after a screen: of the size that looks best, and of each other size."""
AMPLE_ROWS, LEAST_FITTED = 600, 3
"""A simulation costs by its rows. Past this many, fewer sets are fitted in proportion, down to this few."""
MARGIN = 20.0
"""Points by which a set may look worse than the best of its size or less, and still be fitted."""
FIRST_ORDER_ERROR = {"network": 1e-3, "explanation": 3e-5}
"""The share of the squares to be explained that a screen's own error may be, at each kind of path."""
FAR = 0.1
"""An error, in units of the data's variance, from which a fit begins on short segments."""
OPENING, FIT = Marquardt(4, 0.1, fit_noise=True), Marquardt(16, 0.1, fit_noise=True)
BRIEF = Marquardt(6, 0.5, fit_noise=True)


class Trial(NamedTuple):
    edits: tuple[Edit, ...]
    fitted: Fitted
    deviance: float

    @property
    def key(self) -> frozenset[Any]:
        return key_of(self.edits)


def temperature(posterior: Posterior) -> float:
    """How many times larger the gain of a needless edit is than χ² says, for uneven and correlated noise."""
    coloured = posterior.noise.coloured_transposed(basis_of(posterior.curvature.linear.dense))
    return max(float(np.mean(np.sum(coloured**2, axis=0))) if coloured.size else 1.0, 1.0)


@dataclass(eq=False)
class Search:
    bench: Bench
    edits: list[Edit]
    temperature: float
    """At most; that of the best trial takes over if it is lower."""
    trials: dict[frozenset[Any], Trial] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._count = len(self.bench.sample.observations.place)
        self._order = {edit.family: k for k, edit in reversed(list(enumerate(self.edits)))}
        self._choice = 2 * np.log(max(len(self._order), 2))
        self._tries: dict[frozenset[Any], int] = {}
        self._hottest = self.temperature
        rows = self.bench.sample.segments.lengths.sum() * self.bench.context.dynamic
        self._effort = AMPLE_ROWS / max(rows * self.bench.context.population.effort, AMPLE_ROWS)

    def cost(self, unknowns: int) -> float:
        """Of one edit: BIC's for each number, and that of choosing the edit among so many."""
        return float(unknowns * np.log(self._count) + self._choice)

    def penalty(self, edits: Sequence[Edit]) -> float:
        starts = any(edit.free_start for edit in edits) * (
            np.log(self._count) + 2 * len(self.bench.sample.segments)
        )
        return float(sum(self.cost(edit.unknowns) for edit in edits) + starts)

    def score(self, trial: Trial) -> float:
        """With Hurvich and Tsai's correction for small samples, lest a few rows be fitted exactly."""
        fitted = len(self.bench.context.space.owner) + sum(edit.unknowns for edit in trial.edits) + 1
        few_rows = 2 * fitted * (fitted + 1) / max(self._count - fitted - 1, 1 / fitted)
        return trial.deviance / self.temperature + self.penalty(trial.edits) + few_rows

    def ranked(self) -> list[Trial]:
        """Of twins, the one that the catalogue has first leads."""
        usable = [trial for trial in self.trials.values() if np.isfinite(trial.deviance)]
        return sorted(
            usable,
            key=lambda t: (
                self.score(t) + sum(self._order.get(e.family, 0) for e in t.edits) / (len(self.edits) + 1)
            ),
        )

    def fit(self, edits: Sequence[Edit], *starts: Solution, optimiser: Marquardt) -> Trial:
        begun = [self.bench.start(edits, start) for start in starts]
        error, (objective, solution) = min(((own.error(), own) for own in begun), key=lambda pair: pair[0])
        if error > FAR and (short := shooting.stages(objective)[:-1]):
            solution = short[0].solve(begun[0].solution, BRIEF)
            solution = (
                solution if objective.error(solution) < error else min(begun, key=Fitted.error).solution
            )
        return self._stepped(edits, Fitted(objective, solution), optimiser)

    def _stepped(self, edits: Sequence[Edit], start: Fitted, optimiser: Marquardt) -> Trial:
        # Only gains that count in the score are worth a step.
        objective, optimiser = (
            start.objective,
            replace(optimiser, tolerance=optimiser.tolerance * self.temperature),
        )
        solution = objective.solve(start.solution, optimiser)
        assert isinstance(solution.correction, Edits)
        numbers = solution.correction.numbers().tolist()
        edits = tuple(replace(edit, numbers=tuple(own)) for edit, own in zip(edits, numbers, strict=False))
        return Trial(edits, Fitted(objective, solution), _deviance(Fitted(objective, solution)))

    def add(self, jobs: Sequence[tuple[Sequence[Edit], Sequence[Solution]]]) -> None:
        """All get a few steps. Then each goes on only while it may yet come near the best."""
        begun = self._keep(in_parallel(lambda job: self.fit(job[0], *job[1], optimiser=OPENING), jobs))
        worst = min(map(self.score, self.trials.values()), default=np.inf) + MARGIN

        def go_on(trial: Trial) -> Trial:
            to_beat = trial.fitted.solution.loss - self.temperature * (self.score(trial) - worst)
            return self._stepped(trial.edits, trial.fitted, replace(FIT, to_beat=to_beat))

        unsettled = [trial for trial in begun if trial.fitted.solution.status is Status.MAX_STEPS]
        self._keep(in_parallel(go_on, unsettled))

    def _keep(self, trials: list[Trial]) -> list[Trial]:
        for trial in trials:
            if trial.key not in self.trials or trial.deviance <= self.trials[trial.key].deviance:
                self.trials[trial.key] = trial
        return trials

    def compatible(self, chosen: Sequence[Edit], edit: Edit) -> bool:
        once_only = self.bench.sites[edit.site].place is Place.FACTOR
        return not any(
            other.family == edit.family
            or (other.hides_a_state and edit.hides_a_state)
            or (once_only and other.site == edit.site)
            for other in chosen
        )

    def _screened(
        self, screen: Screen, kept: Sequence[Edit], error: float
    ) -> Iterator[tuple[list[Edit], Solution]]:
        """The sets that look best and have not been fitted well, with starts. `kept` are the path's own."""
        edits = [*kept, *self.edits]
        beam = Beam(screen, edits, np.array([self.penalty([edit]) for edit in edits]), self.compatible)
        scores = beam.scores(self.temperature, error, len(kept))
        least, best_size = scores[()], len(min(scores, key=scores.__getitem__))
        for size in range(1, MOST_EDITS + 1):
            sets = beam.best(scores, size)
            gains = bool(sets) and scores[sets[0]] < least
            least = min([least, *(scores[chosen] for chosen in sets[:1])])
            # A set that only adds to a better one is left to the rivals' one more edit.
            sets = [own for own in sets if not _needless(own, scores)]
            near = [own for own in sets if scores[own] < least + MARGIN * (gains or size == 1)]
            count = round(FITTED_OTHERS * self._effort)
            if size in (best_size, max(len(kept), 1)):
                count = max(round(FITTED * self._effort), LEAST_FITTED)
            # Numbers inside an edit make it look better than it is, so the best plain sum is always tried.
            plain = [own for own in sets if all(edits[k].linear for k in own)][: int(gains)]
            close = [own for own in near[count:] if scores[own] < least + thresholds.RIVALS and bool(kept)]
            # Hidden states have exact twins far away, where the first order does not see how well they fit.
            hides = size == len(kept) and any(edit.hides_a_state for edit in kept)
            twins = [own for own in sets if hides and any(edits[k].hides_a_state for k in own)][:FITTED]
            due = (
                own
                for own in dict.fromkeys([*plain, *twins, *near[:count], *close])
                if self._worth_fitting(key_of([edits[k] for k in own]))
            )
            yield from map(beam.start, itertools.islice(due, count + 1 + round(MORE_RIVALS * self._effort)))

    def _worth_fitting(self, key: frozenset[Any]) -> bool:
        """A set that fitted badly gets one more try, from a path nearer to the data."""
        self._tries[key] = self._tries.get(key, 0) + 1
        if key not in self.trials:
            return self._tries[key] == 1
        return (
            self._tries[key] == 2 and self.score(self.trials[key]) > self.score(self.ranked()[0]) + 2 * MARGIN
        )

    def run(self, guide: Fitted | None) -> None:
        """`guide` is the hybrid, if the theory misfits."""
        bench, theory = self.bench, self.bench.fit.theory.solution
        objective, unedited = bench.start((), theory)
        objective.prepare(unedited)
        self.add([((), [theory])])
        paths: list[tuple[Fitted, Sequence[Edit], float]] = (
            [(guide, (), FIRST_ORDER_ERROR["network"])] if guide else []
        )
        seen: set[frozenset[Any]] = set()
        for _ in range(ROUNDS):
            if not self.edits or not (ranked := self.ranked()):
                return
            if ranked[0].key not in seen and not (bench.context.data.grid and (guide or ranked[0].edits)):
                paths.append(
                    (
                        ranked[0].fitted,
                        ranked[0].edits,
                        FIRST_ORDER_ERROR["explanation" if ranked[0].edits else "network"],
                    )
                )
                seen.add(ranked[0].key)
            if not paths:
                return
            proposed = [
                job
                for path, kept, error in paths
                for job in self._screened(screen_of(bench, path), kept, error)
            ]
            self.add(
                [
                    (edits, [start, replace(start, scaled=ranked[0].fitted.solution.scaled)])
                    for edits, start in proposed
                ]
            )
            paths = []
            self.prune()

    def prune(self) -> None:
        """Try the best without each of its edits, as long as that is better still; then hear its noise."""
        best = None
        while best is not (best := self.ranked()[0]) and best.edits:
            fewer = itertools.combinations(best.edits, len(best.edits) - 1)
            self.add(
                [(own, [best.fitted.solution]) for own in fewer if own and key_of(own) not in self.trials]
            )
        self.temperature = min(temperature(Posterior(Curvature(self.ranked()[0].fitted))), self._hottest)

    def refine(self, bench: Bench, count: int) -> None:
        """Go on with a finer solver, and with only this many of the best trials."""
        kept, self.bench, self.trials = self.ranked()[:count], bench, {}
        self.add([(trial.edits, [trial.fitted.solution]) for trial in kept])
        self.prune()


def _needless(chosen: tuple[int, ...], scores: dict[tuple[int, ...], float]) -> bool:
    fewer = itertools.combinations(chosen, len(chosen) - 1)
    return len(chosen) > 1 and any(scores.get(own, np.inf) < scores[chosen] for own in fewer)


def _deviance(fitted: Fitted) -> float:
    """The loss, but residuals within the solver's own error count as that large."""
    (objective, solution), context = fitted, fitted.objective.context
    least = thresholds.ROUNDING * (3 if context.dynamic else 1) * context.scale
    deviance = solution.loss + objective.observations.counts @ (
        np.log1p((least / solution.noise) ** 2) * context.fits_level
    )
    # A level at its floor no longer follows the residuals, which could then go on lowering the loss.
    if (floored := solution.noise <= thresholds.NOISE_FLOOR * context.scale).any():
        deviance += objective.observations.counts @ (floored * (1 - (fitted.sizes() / solution.noise) ** 2))
    return float(deviance) if np.isfinite(deviance) else np.inf
