"""The search for explanations: screen sets of edits, fit the most promising, and screen again at the best."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from greyscape.analysis.explaining.bench import Bench
from greyscape.analysis.explaining.catalogue import Edit
from greyscape.analysis.explaining.screen import Screen, screen_of
from greyscape.analysis.explaining.sites import Place
from greyscape.fitting import shooting, thresholds
from greyscape.fitting.objective import Fitted, Solution
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.posterior import Curvature, Posterior
from greyscape.model.edits import NUMBERS, SLOTS, Edits
from greyscape.model.runtime import in_parallel

MOST_EDITS = SLOTS - 1
ROUNDS, BEAM, BRANCHES = 5, 4, 10
"""Of screening; sets of each size that a screen extends; and the best extensions of each that it keeps."""
FITTED, FITTED_OTHERS = 8, 2
"""Sets that are fitted after a screen: of the size that looks best, and of each other size."""
MARGIN = 20.0
"""Points by which a set may look worse than the best of its size or less, and still be fitted."""
FIRST_ORDER_ERROR = {"network": 1e-3, "explanation": 3e-5}
"""The share of the squares to be explained that a screen's own error may be, at each kind of path."""
COLLINEAR = 1e-6
FAR = 0.1
"""An error, in units of the data's variance, from which a fit begins on short segments."""
FIT, BRIEF = Marquardt(20, 0.1, fit_noise=True), Marquardt(6, 0.5, fit_noise=True)


class Trial(NamedTuple):
    edits: tuple[Edit, ...]
    fitted: Fitted
    deviance: float

    @property
    def key(self) -> frozenset[Any]:
        return _key(self.edits)


def _key(edits: Sequence[Edit]) -> frozenset[Any]:
    return frozenset(edit.family for edit in edits)


def temperature(posterior: Posterior) -> float:
    """How many times larger the gain of a needless edit is than χ² says, for uneven and correlated noise."""
    columns = posterior.curvature.linear.dense
    basis, strengths, _ = np.linalg.svd(
        columns / (np.linalg.norm(columns, axis=0) + 1e-300), full_matrices=False
    )
    coloured = posterior.noise.coloured_transposed(basis[:, strengths > COLLINEAR])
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
        self._choice = 2 * np.log(max(len({edit.family for edit in self.edits}), 2))
        self._hottest = self.temperature

    def penalty(self, edits: Sequence[Edit]) -> float:
        """BIC's for each number, and for each edit the cost of choosing it among so many."""
        starts = any(edit.free_start for edit in edits) * (
            np.log(self._count) + 2 * len(self.bench.sample.segments)
        )
        return float(sum(edit.unknowns * np.log(self._count) + self._choice for edit in edits) + starts)

    def score(self, trial: Trial) -> float:
        return trial.deviance / self.temperature + self.penalty(trial.edits)

    def ranked(self) -> list[Trial]:
        """Of twins, the one that the catalogue has first leads."""
        order = {edit.family: k for k, edit in reversed(list(enumerate(self.edits)))}
        usable = [trial for trial in self.trials.values() if np.isfinite(trial.deviance)]
        return sorted(
            usable,
            key=lambda t: (
                self.score(t) + sum(order.get(e.family, 0) for e in t.edits) / (len(self.edits) + 1)
            ),
        )

    def fit(self, edits: Sequence[Edit], *starts: Solution, optimiser: Marquardt = FIT) -> Trial:
        begun = [self.bench.start(edits, start) for start in starts]
        error, (objective, solution) = min(((own.error(), own) for own in begun), key=lambda pair: pair[0])
        if error > FAR and (short := shooting.stages(objective)[:-1]):
            solution = short[0].solve(begun[0].solution, BRIEF)
            solution = (
                solution if objective.error(solution) < error else min(begun, key=Fitted.error).solution
            )
        solution = objective.solve(solution, optimiser)
        assert isinstance(solution.correction, Edits)
        numbers = solution.correction.numbers().tolist()
        edits = tuple(replace(edit, numbers=tuple(own)) for edit, own in zip(edits, numbers, strict=False))
        return Trial(edits, Fitted(objective, solution), _deviance(Fitted(objective, solution)))

    def add(self, jobs: Sequence[tuple[Sequence[Edit], Sequence[Solution]]]) -> None:
        for trial in in_parallel(lambda job: self.fit(job[0], *job[1]), jobs):
            if trial.key not in self.trials or trial.deviance < self.trials[trial.key].deviance:
                self.trials[trial.key] = trial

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
        effects = screen.effects(edits)
        lengths = np.linalg.norm(effects, axis=2, keepdims=True) + 1e-300
        flat = (effects / lengths).reshape(-1, effects.shape[2])
        used = np.flatnonzero(lengths.ravel() > 1e-299)
        flat[used] = screen.unexplained(flat[used].T).T
        columns, target = flat.reshape(effects.shape), screen.unexplained(screen.target[:, None])[:, 0]
        grams, costs = (
            columns @ columns.transpose(0, 2, 1),
            np.array([self.penalty([edit]) for edit in edits]),
        )
        floor = error * target @ target + 1e-300
        scores: dict[tuple[int, ...], float] = {}

        def score(squares: Any, cost: Any) -> Any:
            return screen.count * np.log(np.maximum(squares, 0) + floor) / self.temperature + cost

        def extend(chosen: tuple[int, ...]) -> None:
            own = columns[list(chosen)].reshape(-1, len(target))
            powers, axes = np.linalg.eigh(own @ own.T)
            basis = (axes[:, powers > COLLINEAR] / np.sqrt(powers[powers > COLLINEAR])).T @ own
            left = target - basis.T @ (basis @ target)
            products = (flat @ np.c_[basis.T, left]).reshape(len(edits), NUMBERS, -1)
            shared, pulls = products[..., :-1], products[..., -1:]
            fresh = grams - shared @ shared.transpose(0, 2, 1) + COLLINEAR * np.eye(NUMBERS)
            gains = np.sum(pulls * np.linalg.solve(fresh, pulls), axis=(1, 2))
            scores[chosen] = score(left @ left, costs[list(chosen)].sum())
            looks, families = score(left @ left - gains, costs[list(chosen)].sum() + costs), set()
            for k in np.argsort(looks, kind="stable").tolist():
                if edits[k].family not in families and self.compatible([edits[j] for j in chosen], edits[k]):
                    families.add(edits[k].family)
                    scores[tuple(sorted((*chosen, k)))] = looks[k]
                    if len(families) == BRANCHES:
                        break

        def best(size: int) -> list[tuple[int, ...]]:
            found: dict[frozenset[Any], tuple[int, ...]] = {}
            for chosen in sorted((own for own in scores if len(own) == size), key=scores.__getitem__):
                found.setdefault(_key([edits[k] for k in chosen]), chosen)
            return list(found.values())

        for size in range(MOST_EDITS):
            own = [c for c in itertools.combinations(range(len(kept)), size) if size >= len(kept) - 1]
            for chosen in dict.fromkeys([*own, *best(size)[:BEAM]] or [()]):
                extend(chosen)
        for size in range(2, MOST_EDITS + 1):  # An edit that was chosen early may be better swapped.
            for chosen in best(size)[:1]:
                for fewer in itertools.combinations(chosen, size - 1):
                    extend(fewer)
        least, best_size = scores[()], len(min(scores, key=scores.__getitem__))
        for size in range(1, MOST_EDITS + 1):
            sets = best(size)
            better = bool(sets) and scores[sets[0]] < least
            least = min([least, *(scores[chosen] for chosen in sets[:1])])
            # A set that only adds to a better one is left to the rivals' one more edit.
            sets = [
                c
                for c in sets
                if scores[c] < least + MARGIN * (better or size == 1) and not _needless(c, scores)
            ]
            for chosen in sets[: FITTED if size in (best_size, max(len(kept), 1)) else FITTED_OTHERS]:
                own_edits = [edits[k] for k in chosen]
                if self._worth_fitting(_key(own_edits)):
                    index = list(chosen)
                    yield screen.start(own_edits, effects[index], columns[index] * lengths[index])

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
        self._tries: dict[frozenset[Any], int] = {}
        bench.start((), theory).objective.prepare(bench.start((), theory).solution)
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
            self.add([(own, [best.fitted.solution]) for own in fewer if _key(own) not in self.trials])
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
    """−2 log likelihood up to a constant. Residuals within the solver's own error count as that large."""
    objective, context = fitted.objective, fitted.objective.context
    least = thresholds.ROUNDING * (3 if context.dynamic else 1) * context.scale
    variances = fitted.sizes() ** 2 + least**2
    deviance = objective.observations.counts @ np.where(
        context.fits_level, np.log(variances / context.scale**2), variances
    )
    return float(deviance) if np.isfinite(deviance) else np.inf
