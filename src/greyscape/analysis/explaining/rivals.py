"""From the search's trials to the answer: which are adequate, which are rivals, and the values they span."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from greyscape.analysis import population, quantities
from greyscape.analysis.allowance import allowance_factor, tolerances
from greyscape.analysis.explaining.bench import Bench
from greyscape.analysis.explaining.catalogue import MOST_EDITS, Edit
from greyscape.analysis.explaining.screen import Screen, screen_of
from greyscape.analysis.explaining.search import FIT, OPENING, Search, Trial, temperature
from greyscape.analysis.explaining.sites import HIDDEN_NAME, Place, written_out
from greyscape.analysis.explaining.writing import Writing
from greyscape.analysis.intervals import Intervals, first_order
from greyscape.analysis.misfit import misfit_of, reach_of
from greyscape.analysis.quantities import Range, each_entry
from greyscape.analysis.regularizers import plain
from greyscape.analysis.theory_only import FLAT, open_sides
from greyscape.fitting import accuracy, hybrid, shooting, thresholds
from greyscape.fitting.explanations import Explanation, Explanations
from greyscape.fitting.fit import Fit
from greyscape.fitting.objective import Fitted
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.posterior import Curvature, Posterior
from greyscape.fitting.unknowns import HEADS
from greyscape.model.caching import once
from greyscape.model.edits import NUMBERS, ONE, SLOTS, Edits
from greyscape.study.expressions import Expr, evaluate, functions, name

MOST_LISTED, MOST_INADEQUATE, MOST_EXTRAS = 8, 3, 80
"""Rivals that are written out; the same if none is adequate; and one-coefficient edits tried on the best."""
LEAST_INDEPENDENT = 30
"""However slow a misfit is, the score takes the data as at least this many independent numbers."""
FAR_WORSE = 4.0
"""Times the hybrid's squared error: residuals twice as large."""
POLISH = Marquardt(30, 1e-3, fit_noise=True)


class Judged:
    """A trial with its intervals."""

    def __init__(self, fit: Fit, trial: Trial) -> None:
        self.fit, self.trial = fit, trial
        self.posterior = Posterior(Curvature(trial.fitted))

    @property
    def scaled(self) -> np.ndarray:
        return self.trial.fitted.solution.scaled

    @once
    def intervals(self) -> Intervals:
        space = self.fit.context.space
        least = thresholds.RESOLUTION * np.minimum(
            np.abs(space.values(self.scaled, space.owner) / space.slopes(self.scaled)), 1
        )
        half = each_entry(self.posterior.half_widths, self.posterior.curvature)
        return Intervals(self.posterior, np.maximum(half, least * self.fit.context.dynamic))

    @once
    def found(self) -> Range:
        return first_order(self.posterior, self.scaled, self.intervals.half)

    @once
    def left(self) -> Float[np.ndarray, " measured"]:
        """Of the residuals, what is not noise: by their own look, or since the hybrid leaves clearly less."""
        better = self.fit.local.posterior
        misfit = misfit_of(self.trial.fitted, better)
        counts = self.trial.fitted.objective.observations.counts
        floor = np.maximum(
            better.noise_levels() * better.curvature.fitted.solution.noise,
            thresholds.NETS_ERROR * self.fit.context.scale,
        )
        freedom = np.maximum(np.minimum(better.noise.freedom, counts.sum()) * counts / counts.sum(), 1)
        ratio = misfit.size / floor
        worse = (ratio > thresholds.NET_FINDS_MORE) & (
            special.chdtrc(freedom, freedom * ratio**2) < thresholds.MISFITS
        )
        return np.maximum(misfit.excess, worse * np.sqrt(np.maximum(misfit.size**2 - floor**2, 0)))

    @once
    def adequate(self) -> bool:
        if not self.left.any():
            return True
        fit, space, curvature = self.fit, self.fit.context.space, self.posterior.curvature
        reach = each_entry(lambda axes: reach_of(self.left, self.posterior, axes), curvature)
        reach *= allowance_factor(fit.context) * space.slopes(self.scaled)
        return bool(np.all(reach <= tolerances(fit, fit.baseline.trace, self.scaled)))

    def far_off(self, guide: Fitted) -> bool:
        """Whether it fails to describe the data, and the hybrid comes much nearer."""
        return self.trial.fitted.error() > FAR_WORSE * guide.error() and not self.adequate

    @property
    def pinned(self) -> np.ndarray:
        """The entries whose interval is centred on an edge of their range, or nearly."""
        low, high = self.fit.context.space.bounds
        return np.minimum(self.scaled - low, high - self.scaled) <= 1e-6


class Standing(NamedTuple):
    """What it takes to compare the best explanations of two searches, whose samples may differ."""

    deviance: float
    """−2 log likelihood for each measurement, with every constant."""
    measurements: int
    penalty: float
    temperature: float
    choice: float
    """What one more edit costs before its numbers."""

    def with_edit(self, unknowns: int) -> Standing:
        return self._replace(penalty=self.penalty + self.choice + unknowns * np.log(self.measurements))

    def behind(self, other: Standing) -> float:
        """In points of score, under the noise of the one that leaves less."""
        count, temperature = min(self.measurements, other.measurements), min(self, other).temperature
        return (self.deviance - other.deviance) * count / temperature + self.penalty - other.penalty


class Found(NamedTuple):
    explanations: Explanations
    search: Search
    best: Judged
    rivals: Sequence[Judged] = ()

    @property
    def standing(self) -> Standing:
        search, trial = self.search, self.best.trial
        count = len(trial.fitted.objective.observations.place)
        deviance = (trial.deviance + trial.fitted.objective.constant) / count
        return Standing(deviance, count, search.penalty(trial.edits), search.temperature, search.cost(0))


def _obeys(bench: Bench, screen: Screen, edit: Edit, belief: Expr) -> bool:
    """Whether an edit is as the structural beliefs in this formula say."""
    site, eq = bench.sites[edit.site], bench.context.system.equations
    if site.place in (Place.SENSOR, Place.INPUT) or edit.hides_a_state:
        return False
    term = written_out(eq, site.term) if site.term else Expr("number", value=1.0)
    used = term.names().union(*(written_out(eq, bench.formulas[k]).names() for k in edit.variables))
    for node in belief.walk():
        if node == name("spatial") and any(own.op in ("laplacian", "diff") for own in term.walk()):
            return False
        if node.op == "dependence" and used & set(node.value):
            return False
        if node.op == "norm_where":
            known = bench.context.space.known(bench.fit.adaptation.centre)
            at = {
                key: evaluate(arg, known, functions(np))
                for key, arg in zip(node.value, node.args, strict=True)
            }
            if not screen.vanishes(edit, at):
                return False
    return True


def further_edits(search: Search, trial: Trial) -> dict[Edit, float]:
    """Those of one coefficient, at 0 and simplest first; with the share that the theory cannot mimic."""
    screen = screen_of(search.bench, trial.fitted)
    edits = [
        e
        for e in search.edits
        if e.linear and e.family not in trial.key and search.compatible(trial.edits, e)
    ]
    edits.sort(key=lambda edit: -edit.variables.count(ONE))
    return {replace(edit, numbers=(0.0, *edit.numbers[1:])): screen.visible_share(edit) for edit in edits}


def _extras(search: Search, best: Judged) -> list[tuple[Edit, float, Range]]:
    """The best trial with each further edit of one coefficient, to first order: its gain, and the entries.

    Those that the theory can mimic almost wholly are left out. That is the blind spot.
    """
    bench, trial, posterior = search.bench, best.trial, best.posterior
    visible = [edit for edit, share in further_edits(search, trial).items() if share > thresholds.MIMICKED]
    edits, curvature = visible[:MOST_EXTRAS], posterior.curvature
    spare, columns = SLOTS - len(trial.edits), []
    for begin in range(0, len(edits), spare):
        objective, solution = bench.start(
            [*trial.edits, *edits[begin : begin + spare]], trial.fitted.solution
        )
        own = np.arange(SLOTS * NUMBERS) < len(trial.edits) * NUMBERS
        free = objective.unknowns(solution).only(HEADS, ~own)
        columns.append(objective.linearise(solution, free, scoring=True))
    if not columns:
        return []
    effects = np.concatenate([own.dense for own in columns], axis=1)
    effects /= (lengths := np.linalg.norm(effects, axis=0) + 1e-300)
    unseen = np.concatenate([posterior.unseen_by(own) for own in columns]) / lengths
    following = posterior.solve(curvature.linear.transposed(effects))
    left = effects - curvature.linear.apply(following)
    squares = np.sum(left**2, axis=0) + 1e-300
    sizes = -(curvature.linear.residual @ left + unseen) / squares
    errors = np.linalg.norm(posterior.noise.coloured_transposed(left), axis=0) / squares
    found = []
    for k in np.flatnonzero(squares > thresholds.ABSORBED_WHOLLY**2):
        response = -curvature.of_entries(following[:, k])
        half = np.hypot(best.intervals.half, errors[k] * response)
        centre = best.scaled + sizes[k] * response
        edit = replace(edits[k], numbers=(sizes[k] / lengths[k], *edits[k].numbers[1:]))
        found.append(
            (edit, sizes[k] ** 2 * squares[k] / search.temperature, first_order(posterior, centre, half))
        )
    return found


def _settled(search: Search) -> tuple[Judged, list[tuple[Edit, float, Range]]]:
    """The best trial, once no further edit of one coefficient improves it; and those further edits."""
    while True:
        trial = search.ranked()[0]
        search.trials[trial.key] = trial = search.fit(trial.edits, trial.fitted.solution, optimiser=POLISH)
        best = Judged(search.bench.fit, trial)
        extras = _extras(search, best)
        due = [
            edit for edit, gain, _ in sorted(extras, key=lambda e: -e[1])[:3] if gain > search.penalty([edit])
        ]
        due = [
            edit
            for edit in due
            if trial.key | {edit.family} not in search.trials and len(trial.edits) < MOST_EDITS
        ]
        search.add([((*trial.edits, edit), [trial.fitted.solution]) for edit in due])
        if search.ranked()[0] is trial:
            return best, extras
        search.prune()


def _searched(bench: Bench, edits: list[Edit], misfits: bool) -> Search:
    fit = bench.fit
    count = len(bench.sample.observations.place)
    search = Search(
        bench, edits, min(2 * temperature(fit.local.posterior), max(count / LEAST_INDEPENDENT, 1))
    )
    search.run(bench.guide if misfits or fit.context.data.grid else None)
    # An explanation that fits far better than the hybrid needs finer steps than it did.
    best = search.ranked()[0]
    if Judged(fit, best).far_off(bench.guide):
        return search  # It misses the data by far more than any solver does.
    finer = accuracy.checked(best.fitted, hybrid.SOLVER_SHARE, lambda o, s: o.solve(s, FIT), coarsen=False)[0]
    if finer.objective.predictor != bench.predictor:
        search.refine(replace(bench, predictor=finer.objective.predictor), MOST_LISTED)
    return search


def _on_more_rows(search: Search, best: Judged) -> Judged:
    """The best explanation of a sample, fitted to as much of the data as the plan affords.

    Its segments stay as short as the sample's. Longer ones would weigh a slow drift more than all else.
    """
    context, few = search.bench.context, search.bench.sample
    bench = replace(search.bench, numbers=context.plan.polished_sample)
    if context.data.grid or len(bench.sample.observations.place) <= len(few.observations.place):
        return best
    if context.cuttable and len(few.segments) > len(np.unique(context.series[few.segments.first])):
        bench = replace(
            bench,
            longest=int(few.segments.counts().max()) * few.segments.stride // bench.sample.segments.stride,
        )
    shown = replace(
        best.trial.fitted.solution, states=context.kind.shown_states(bench.fit.theory.solution.states)
    )
    trial = replace(search, bench=bench).fit(best.trial.edits, shown, optimiser=OPENING)
    lost = not np.isfinite(trial.deviance) or shooting.lost(trial.fitted, best.trial.fitted)
    return best if lost else Judged(bench.fit, trial)


def _written(search: Search, judged: Judged, found: Range, score: float, *, rival: bool) -> Explanation:
    trial, context, curvature = judged.trial, search.bench.context, judged.posterior.curvature
    writing, space, edits = (
        Writing(search.bench, trial.edits),
        context.space,
        trial.fitted.solution.correction,
    )
    assert isinstance(edits, Edits)
    half = judged.posterior.half_widths(curvature.unknowns.whole({HEADS: np.diag(edits.fitted * 1.0)}))
    ends = [
        edits.with_weights((edits.weights + side * half).clip(*edits.bounds)).numbers() for side in (-1, 1)
    ]
    natural = found.natural(space).within(space)
    parameters = {key: natural.entry(k) for k, key in enumerate(space.names)} | {
        key: {"estimate": trial.edits[slot].numbers[k], "interval": [end[slot, k] for end in ends]}
        for (slot, k), key in writing.names.items()
    }
    common = dict(
        zip(
            context.system.equations.parameters,
            space.values(space.mean @ judged.scaled).tolist(),
            strict=True,
        )
    )
    return Explanation(
        says=writing.says(),
        condition=writing.condition(),
        kinds=list(dict.fromkeys(edit.kind for edit in trial.edits)),
        equations=writing.equations,
        terms=writing.terms(),
        adequate=rival or judged.adequate,
        rival=rival,
        score=score,
        error=trial.fitted.error(),
        parameters=plain(parameters),
        common=common,
        scaled=np.array(found),
        keys=writing.keys(common, (ends[1] - ends[0]) / 2),
    )


def _details(best: Judged, found: Range) -> dict[str, Any]:
    """What else the results say of the model that gives the estimates."""
    posterior, context, intervals = best.posterior, best.fit.context, best.intervals
    starts = quantities.starts(posterior.curvature, posterior.half_widths)
    derived = {}
    if context.system.derived and context.space.count:
        values = quantities.derived(context, best.scaled)
        ends = values.around(posterior.half_widths(posterior.curvature.by_entries(values.slopes)))
        derived = {key: ends.entry(k) for k, key in enumerate(values.names)}
    reasons = open_sides(intervals, found, np.ones(len(best.scaled), bool))
    reasons |= dict.fromkeys(np.flatnonzero(intervals.flat).tolist(), FLAT)
    return plain(
        {
            "initial": {key: own for key, own in starts.items() if not key.startswith(HIDDEN_NAME)},
            "derived": derived,
            "correlations": quantities.correlations(
                posterior, posterior.curvature.by_entries(context.space.mean.T)
            ),
            "population": population.described(best.trial.fitted),
            "unidentifiable": [reasons.get(k) for k in range(len(best.scaled))],
        }
    )


def _likely(best: Range, rivals: list[Range], extras: list[Range]) -> Float[np.ndarray, "2 entries"]:
    """The further edits are a few of all shapes, so another may move an entry as far the other way."""
    ends = np.array([best.low, best.high])
    spans = [best.estimate + thresholds.AFTER_CHOICE * (ends - best.estimate)]
    spans += [np.array([own.low, own.high]) for own in (*rivals, *extras)]
    spans += [ends - (own.estimate - best.estimate) for own in extras]
    return np.array([np.min(spans, axis=(0, 1)), np.max(spans, axis=(0, 1))])


def explain(fit: Fit, *, misfits: bool, restricted: bool, belief: Expr | None) -> Found:
    """`restricted` keeps to the study's nets, and `belief` to a structural one, unless nothing is then
    adequate."""
    assert fit.hybrid
    predictor = max(
        (own.objective.predictor for own in (fit.theory, fit.hybrid)), key=lambda p: p.evaluations
    )
    if fit.hybrid.objective.predictor.method == predictor.method:
        predictor = fit.hybrid.objective.predictor
    bench = Bench(fit, predictor, fit.context.plan.named_sample)
    edits = bench.in_the_nets() if restricted else bench.anywhere()
    if belief:
        screen = screen_of(bench, bench.start((), fit.theory.solution))
        edits = [edit for edit in edits if _obeys(bench, screen, edit, belief)]
    search = _searched(bench, edits, misfits)
    best, extras = _settled(search)
    if not (best.adequate or best.trial.edits) and len(search.ranked()) > 1:
        # The closest explanation of a misfit is not that nothing is missing.
        del search.trials[best.trial.key]
        best, extras = _settled(search)
    near = [t for t in search.ranked() if search.score(t) <= search.score(best.trial) + thresholds.RIVALS]
    # One that only adds edits to a better one says nothing that the further edits do not.
    near = [t for k, t in enumerate(near) if not any(better.key < t.key for better in near[:k])]
    judged = [best, *(Judged(fit, trial) for trial in near[1:])]
    rivals = [own for own in judged if own.adequate and not (own.pinned & ~best.pinned).any()] * best.adequate
    final = _on_more_rows(search, best) if best.adequate else best
    profiled = np.full(len(best.scaled), best.adequate and final is best)
    found = final.intervals.profiled(final.found, profiled)
    listed = [
        _written(
            search,
            final if own is best else own,
            found if own is best else own.found,
            search.score(own.trial) - search.score(best.trial),
            rival=best.adequate,
        )
        for own in (rivals[:MOST_LISTED] or judged[:MOST_INADEQUATE])
    ]
    if not rivals:
        return Found(Explanations(listed), search, best)
    others = [found, *(own.found for own in rivals[1:])]
    likely = _likely(found if final is best else best.found, others, [own for _, _, own in extras])
    return Found(
        Explanations(listed, likely, at_noise=not best.left.any(), **_details(final, found)),
        search,
        best,
        rivals,
    )
