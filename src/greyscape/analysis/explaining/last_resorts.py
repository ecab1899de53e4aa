"""What is tried if no formula describes the data: a net of one variable, and then process noise."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import special

from greyscape.analysis.explaining.amendments import Amendment, statements_of
from greyscape.analysis.explaining.catalogue import FREE, Edit
from greyscape.analysis.explaining.rivals import Found
from greyscape.analysis.explaining.screen import basis_of, screen_of
from greyscape.analysis.explaining.sites import Place, plus
from greyscape.fitting import thresholds
from greyscape.fitting.objective import Fitted
from greyscape.fitting.posterior import Curvature
from greyscape.model import structure
from greyscape.model.absorption import as_by_default
from greyscape.model.edits import ONE, Shape
from greyscape.study.errors import listed
from greyscape.study.expressions import Expr, name
from greyscape.study.noise import FILTERABLE
from greyscape.study.printing import show

KNOTS = 12
"""Of the broken line that stands for a net of one variable."""


def _white(fitted: Fitted) -> bool:
    """Whether no name's innovations follow one another."""
    observations, residuals = fitted.objective.observations, fitted.objective.residuals(fitted.solution)
    limits = np.maximum(
        -special.ndtri(thresholds.MISFITS / 2) / np.sqrt(np.maximum(observations.counts, 1)), thresholds.WHITE
    )
    return all(
        abs(observations.autocorrelation(residuals * (observations.name == k))) < own
        for k, own in enumerate(limits)
    )


def _shaken(found: Found) -> Iterator[Amendment]:
    context = found.search.bench.context
    eq, plain_noise = context.system.equations, all(own.family in FILTERABLE for own in context.system.noise)
    if context.cuttable and plain_noise and not (eq.process or eq.totals or context.data.censored.size):
        states = [site.home for site in found.search.bench.sites if site.place is Place.EQUATION]
        clause = f"there is process noise, which shakes {listed(states)} at random"
        yield Amendment(
            "noise",
            {"process": dict.fromkeys(states, "estimate")},
            lambda *_: clause,
            len(states),
            _white,
            early=True,
        )


def _broken_line(site: int, x: int, values: np.ndarray) -> list[Edit]:
    knots = np.quantile(values, np.arange(KNOTS) / KNOTS).tolist()
    hinges = [
        Edit("net", site, "", "", Shape.ABOVE, (x, ONE, ONE), (1.0, knot, 1.0), (FREE, None, None))
        for knot in knots
    ]
    return [Edit("net", site, "", ""), *hinges]


def _smaller_net(found: Found) -> Iterator[Amendment]:
    """The one equation and variable in which a free curve comes nearest to the hybrid's correction."""
    bench = found.search.bench
    context, eq = bench.context, bench.context.system.equations
    written = not as_by_default(structure.hybrid(context.system)) or not all(net.bare for net in eq.nets)
    if written or len(eq.states + eq.inputs) < 2:
        return
    screen, left = screen_of(bench, bench.guide), {}
    target = screen.unexplained(screen.target[:, None])[:, 0]
    for (index, site), x in itertools.product(
        enumerate(bench.sites), bench.varying([*map(name, eq.states + eq.inputs)])
    ):
        if site.place is Place.EQUATION:
            basis = basis_of(
                screen.unexplained(screen.effects(_broken_line(index, x, bench.surveyed[x]))[:, 0].T)
            )
            left[site.home, bench.formulas[x]] = np.sum((target - basis @ (basis.T @ target)) ** 2)
    noise = np.sum(Curvature(bench.guide).linear.residual ** 2)
    enough = thresholds.NET_FINDS_MORE**2 * noise + thresholds.NET_LEAVES * target @ target
    if min(left.values(), default=np.inf) < enough:
        (home, variable), model = min(left, key=left.__getitem__), statements_of(context)
        formulas = {key: bench.without_nets(key) for key in model.formulas}
        formulas[home] = plus(formulas[home], Expr("net", (variable,)))
        subject = f"the rate of {home}" if home in eq.states else f"the value of {home}"
        clause = f"{subject} has a term in {show(variable)} alone, which no simple formula fits"
        yield Amendment(
            "net", {"equations": "\n".join([*model.lines(formulas), ""])}, lambda *_: clause, KNOTS
        )


def if_inadequate(found: Found) -> Iterator[Amendment]:
    yield from _smaller_net(found)
    yield from _shaken(found)
