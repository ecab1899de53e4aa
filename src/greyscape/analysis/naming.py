"""Short formulas for the missing term.

Regressing them on the correction would pick the wrong ones, as the part that mimics the theory is gone
from it. So each is fitted together with the theory, against the data, and ranked by extended BIC.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from greyscape.analysis.estimates import Estimate
from greyscape.analysis.missing import smaller
from greyscape.fitting.context import Context
from greyscape.fitting.evidence import head_effects
from greyscape.fitting.objective import Solution
from greyscape.fitting.optimise import Marquardt
from greyscape.fitting.unknowns import HEADS
from greyscape.model import structure
from greyscape.model.absorption import visible
from greyscape.model.corrections import Library
from greyscape.model.runtime import in_parallel
from greyscape.model.terms import in_batches, pointwise
from greyscape.study.formulas import parse

MOST_TERMS, BEAM, MOST_RIVALS, CLOSE = 8, 12, 10, 6.0


def library(extents: dict[str, np.ndarray]) -> list[str]:
    """Candidate terms, given the least value, greatest value and spread of each variable."""
    names = [key for key, (_, _, spread) in extents.items() if spread > 0][:12]
    terms = ["1", *names, *(f"{x}^2" for x in names), *(f"{x}^3" for x in names)]
    if len(names) <= 6:
        terms += [f"{x}*{y}" for x, y in itertools.combinations(names, 2)]
    if len(names) <= 3:
        terms += [f"{x}^2*{y}" for x, y in itertools.permutations(names, 2)]
    for x in names:
        low, high, _ = extents[x]
        terms += [f"{x}*abs({x})"] if low < 0 < high else []
        terms += [f"sqrt(abs({x}))"] if low > -0.02 * high else []
        terms += [f"sin({x})", f"cos({x})"] if 1.5 < high - low < 15 and max(high, -low) < 15 else []
    return terms


def _search(effects: np.ndarray, target: np.ndarray, score: Any) -> list[tuple[int, ...]]:
    """The best subsets of the columns, by a beam that adds one at a time and then tries swaps."""
    gram, pull, total = effects.T @ effects, effects.T @ target, target @ target
    usable = np.flatnonzero(np.diag(gram) > 1e-9)
    scores: dict[tuple[int, ...], float] = {(): score(total, 0)}

    def extend(chosen: tuple[int, ...]) -> None:
        index = list(chosen)
        solved = np.linalg.solve(
            gram[np.ix_(index, index)] + 1e-13 * np.eye(len(index)), np.c_[gram[index], pull[index]]
        )
        left, fresh = (
            total - pull[index] @ solved[:, -1],
            np.diag(gram) - np.sum(gram[index] * solved[:, :-1], axis=0),
        )
        gains = (pull - gram[:, index] @ solved[:, -1]) ** 2 / np.maximum(fresh, 1e-10)
        for k in usable[fresh[usable] > 1e-10].tolist():
            scores[tuple(sorted((*chosen, k)))] = score(left - gains[k], len(chosen) + 1)

    for size in range(MOST_TERMS):
        for chosen in sorted((c for c in scores if len(c) == size), key=scores.__getitem__)[:BEAM]:
            extend(chosen)
    for _ in range(3):
        best = min(scores, key=scores.__getitem__)
        for fewer in itertools.chain(*(itertools.combinations(best, max(len(best) - k, 0)) for k in (1, 2))):
            extend(fewer)
    ranked = sorted((c for c in scores if c), key=scores.__getitem__)
    # A rival that only adds terms to a better formula says nothing new.
    close = [c for c in ranked[:200] if scores[c] < scores[ranked[0]] + 2 * CLOSE]
    return [c for k, c in enumerate(close) if not any(set(better) < set(c) for better in close[:k])][
        :MOST_RIVALS
    ]


def _formula(terms: list[tuple[float, str]]) -> str:
    text = " + ".join(f"{factor:.4g}" if term == "1" else f"{factor:.4g}*{term}" for factor, term in terms)
    return text.replace("+ -", "- ")


def _evened(estimate: Estimate) -> Context:
    """The data weighted by their uneven noise. Else terms would be added to trace the noisiest rows."""
    context, posterior = estimate.fit.context, estimate.posterior
    if context.data.grid:
        return context
    residuals, sd = posterior.curvature.fitted.objective.observations, context.data.sd.copy()
    sd[residuals.row, residuals.name] *= posterior.noise.sizes
    return replace(context, data=replace(context.data, sd=sd))


def name_terms(estimate: Estimate) -> dict[str, list[dict[str, Any]]]:
    """For each equation, the formulas that fit about as well as the best, best first."""
    fit, chart, context = estimate.fit, estimate.chart, estimate.fit.context
    eq, hybrid = context.system.equations, chart.adaptation.fitted.objective
    trace = chart.adaptation.trace(chart.solution)
    extents = dict(zip(eq.states + eq.inputs, np.asarray(trace.extent).T, strict=True))
    terms = library({key: extents[key] for key in visible(hybrid.model)})
    targets = tuple(
        dict.fromkeys(eq.carriers + tuple(key for key in hybrid.model.corrected if key in eq.states))
    )
    model = structure.add_nets(
        structure.theory_alone(context.system), targets, "terms", tuple(map(parse, terms))
    )
    objective = smaller(hybrid, context.plan.named_sample)
    plain = objective.layout
    objective, few = (
        replace(objective.on(objective.segments, _evened(estimate)), model=model),
        trace.thinned(4000),
    )
    moved = chart.adaptation.moves(chart.solution, chart.scaled)
    wanted = in_batches(hybrid.model, pointwise, few, moved[None], 1)[0, 1]
    correction = fit.baseline.correction(model, lambda seen, _: Library.of(seen), few)
    start = replace(
        chart.solution,
        scaled=chart.solution.scaled + moved[context.space.owner],
        correction=correction,
        ridge=1e-2,
    )
    start = fit.baseline.regressed(model, start, few._replace(scaled=few.scaled + moved), wanted)
    steps = 10 if chart.adaptation.steps else 4
    full = Marquardt(steps, 0.1)(objective, start)
    if not (np.isfinite(full.loss) and full.correction):
        return {}
    (base, effects), unknowns = head_effects(objective, full), objective.unknowns(full)
    heads, lengths = full.correction.weights, np.linalg.norm(effects, axis=0) + 1e-300
    left = base.unexplained(np.c_[effects / lengths, effects @ heads - base.residual])
    rho = estimate.posterior.noise.correlation
    count = max((len(left) - base.unknowns) * (1 - rho) / (1 + rho), 5.0)
    floor = np.sum((1e-3 * context.scale / full.noise)[objective.observations.name] ** 2)

    def score(squares: float, size: int) -> float:
        return count * np.log(max(squares, 0) + floor) + size * (np.log(count) + 2 * np.log(len(heads)))

    def refit(chosen: tuple[int, ...]) -> tuple[float, tuple[int, ...], Solution]:
        index, free = list(chosen), np.isin(np.arange(len(heads)), chosen)
        change = -heads
        change[index] += np.linalg.lstsq(left[:, index], left[:, -1])[0] / lengths[index]
        following = -base.inverse(0.0)(base.transposed(base.residual + effects @ change))
        vector = (unknowns.vector + unknowns.whole({HEADS: change}) + following).clip(*unknowns.bounds)
        start = objective.solution(replace(full, ridge=0.0), unknowns, vector)
        solution = Marquardt(steps, 0.05, fixed={HEADS: ~free})(objective, start)
        misfit = objective.residuals(solution) / full.noise[objective.observations.name]
        return float(np.nan_to_num(score(misfit @ misfit, len(chosen)), nan=np.inf)), chosen, solution

    rivals = sorted(in_parallel(refit, _search(left[:, :-1], left[:, -1], score)), key=lambda rival: rival[0])
    theory = fit.theory
    worst, least = theory.error(), hybrid.error(chart.solution)
    factors = np.outer(correction.scales, 1 / next(iter(correction.bodies.values())).spread).ravel()
    named: dict[str, dict[tuple[int, ...], dict[str, Any]]] = {}
    for points, chosen, solution in rivals:
        explained = float(
            np.clip(
                (worst - replace(objective, layout=plain).error(solution)) / max(worst - least, 1e-300), 0, 1
            )
        )
        if not points <= rivals[0][0] + CLOSE or explained < 0.5:
            continue
        values = unknowns.part(HEADS, objective.unknowns(solution).vector) * factors
        for place, key in enumerate(targets):
            if own := tuple(k for k in chosen if k // len(terms) == place):
                entry = {
                    "formula": _formula([(values[k], terms[k % len(terms)]) for k in own]),
                    "score": points - rivals[0][0],
                    "explained": explained,
                    "parameters": dict(
                        zip(
                            eq.parameters,
                            context.space.values(context.space.mean @ solution.scaled),
                            strict=True,
                        )
                    ),
                }
                named.setdefault(key, {}).setdefault(own, entry)
    return {key: list(entries.values()) for key, entries in named.items()}
