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
from greyscape.fitting import building
from greyscape.fitting.context import Context
from greyscape.fitting.evidence import head_effects
from greyscape.fitting.marquardt import Marquardt
from greyscape.fitting.problem import Solution
from greyscape.model import parts
from greyscape.model.absorption import visible
from greyscape.model.runtime import in_parallel
from greyscape.study.formulas import parse

RESIDUALS = 8000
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
    context, noise = estimate.fit.context, estimate.noise
    if context.data.grid:
        return context
    residuals, sd = noise.curvature.fitted.problem.residuals, context.data.sd.copy()
    sd[residuals.row, residuals.name] *= noise.sizes
    return replace(context, data=replace(context.data, sd=sd))


def name_terms(estimate: Estimate) -> dict[str, list[dict[str, Any]]]:
    """For each equation, the formulas that fit about as well as the best, best first."""
    fit, chart, context = estimate.fit, estimate.chart, estimate.fit.context
    eq, hybrid = context.system.equations, chart.adaptation.fitted.problem
    trace = chart.adaptation.trace(chart.solution)
    extents = dict(zip(eq.states + eq.inputs, np.asarray(trace.extent).T, strict=True))
    terms = library({key: extents[key] for key in visible(hybrid.model)})
    targets = tuple(
        dict.fromkeys(eq.carriers + tuple(key for key in hybrid.model.corrected if key in eq.states))
    )
    model = parts.add_nets(parts.theory_alone(context.system), targets, "terms", tuple(map(parse, terms)))
    problem = smaller(hybrid, RESIDUALS)
    plain = problem.layout
    problem, few = (
        replace(problem.on(problem.pieces, _evened(estimate)), model=model),
        building.thinned(trace, 4000),
    )
    moved = chart.adaptation.moves(chart.solution, chart.unit)
    wanted = building.terms_at(hybrid.model, few, moved)[1]
    network = building.make_network(context, model, few, fit.scales)
    start = replace(
        chart.solution, unit=chart.solution.unit + moved[context.owner], network=network, prior=1e-2
    )
    start = building.imitate(problem, start, few._replace(unit=few.unit + moved), wanted, fit.scales)
    steps = 10 if chart.adaptation.steps else 4
    full = Marquardt(steps, 0.1)(problem, start)
    if not np.isfinite(full.loss):
        return {}
    base, effects = head_effects(problem, full)
    heads, lengths = problem.pack(full)[problem.first_head :], np.linalg.norm(effects, axis=0) + 1e-300
    left = base.unexplained(np.c_[effects / lengths, effects @ heads - base.residual])
    rho = estimate.noise.rho
    count = max((len(left) - base.unknowns) * (1 - rho) / (1 + rho), 5.0)
    floor = np.sum((1e-3 * context.scale / full.noise)[problem.residuals.name] ** 2)

    def score(squares: float, size: int) -> float:
        return count * np.log(max(squares, 0) + floor) + size * (np.log(count) + 2 * np.log(len(heads)))

    def refit(chosen: tuple[int, ...]) -> tuple[float, tuple[int, ...], Solution]:
        index, free = list(chosen), np.isin(np.arange(len(heads)), chosen)
        change = np.zeros(problem.first_head + len(heads))
        change[problem.first_head :] = -heads
        change[problem.first_head + np.array(index)] += (
            np.linalg.lstsq(left[:, index], left[:, -1])[0] / lengths[index]
        )
        change -= base.inverse(0.0)(base.pull(base.residual + effects @ change[problem.first_head :]))
        unknowns = np.clip(problem.pack(full) + change, *problem.bounds(len(change)))
        solution = Marquardt(steps, 0.05, heads=free)(problem, problem.unpack(unknowns, full, prior=0.0))
        misfit = problem.misfit(problem.pack(solution), solution.network) / full.noise[problem.residuals.name]
        return float(np.nan_to_num(score(misfit @ misfit, len(chosen)), nan=np.inf)), chosen, solution

    rivals = sorted(in_parallel(refit, _search(left[:, :-1], left[:, -1], score)), key=lambda rival: rival[0])
    theory = fit.parts["theory"]
    worst, least = theory.problem.error(theory.solution), hybrid.error(chart.solution)
    factors = np.outer(network["scales"], 1 / next(iter(network["bodies"].values()))["spread"]).ravel()
    named: dict[str, dict[tuple[int, ...], dict[str, Any]]] = {}
    for points, chosen, solution in rivals:
        explained = float(
            np.clip(
                (worst - replace(problem, layout=plain).error(solution)) / max(worst - least, 1e-300), 0, 1
            )
        )
        if not points <= rivals[0][0] + CLOSE or explained < 0.5:
            continue
        values = problem.pack(solution)[problem.first_head :] * factors
        for place, key in enumerate(targets):
            if own := tuple(k for k in chosen if k // len(terms) == place):
                entry = {
                    "formula": _formula([(values[k], terms[k % len(terms)]) for k in own]),
                    "score": points - rivals[0][0],
                    "explained": explained,
                    "parameters": dict(
                        zip(eq.parameters, context.values(context.mean @ solution.unit), strict=True)
                    ),
                }
                named.setdefault(key, {}).setdefault(own, entry)
    return {key: list(entries.values()) for key, entries in named.items()}
