"""The places in a theory at which an edit may stand, and the equations with something put in them."""

import enum
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from greyscape.fitting.context import Context
from greyscape.model import structure
from greyscape.model.structure import Model
from greyscape.study.expressions import Expr, name
from greyscape.study.system import Equations, Net
from greyscape.study.trees import UNITY, ZERO, filled_nets, plus, substitute

HIDDEN_NAME, SEEN = "hidden state", "{} as seen"
"""Names that no user can have, since they hold a space."""


class Place(enum.Enum):
    NET = enum.auto()
    """In place of one of the study's nets."""
    EQUATION = enum.auto()
    FACTOR = enum.auto()
    """One more than what is put in multiplies a term, in every equation that has it."""
    SENSOR = enum.auto()
    INPUT = enum.auto()


@dataclass(frozen=True)
class Site:
    place: Place
    home: str
    """The name whose equation, measurement or input it is in."""
    term: Expr | None = None


def signed_terms(formula: Expr, negative: bool = False) -> list[tuple[Expr, bool]]:
    """The parts of a sum without their signs, and whether each is subtracted."""
    if formula.op not in ("+", "-", "neg"):
        term, own = _unsigned(formula)
        return [(term, own != negative)]
    *first, last = formula.args
    return [own for arg in first for own in signed_terms(arg, negative)] + signed_terms(
        last, negative != (formula.op != "+")
    )


def terms_of(formula: Expr) -> list[Expr]:
    return [term for term, _ in signed_terms(formula)]


def _unsigned(term: Expr) -> tuple[Expr, bool]:
    """`-k*x` is read as `(-k)*x`. This gives `k*x`, and whether a sign was taken off."""
    if term.op == "neg":
        inner, negative = _unsigned(term.args[0])
        return inner, not negative
    if term.op in ("*", "/"):
        left, negative = _unsigned(term.args[0])
        return Expr(term.op, (left, term.args[1])), negative
    return term, False


def formulas_of(equations: Equations) -> dict[str, Expr]:
    return dict(zip(equations.states, equations.rates, strict=True)) | dict(equations.definitions)


def written_out(equations: Equations, formula: Expr) -> Expr:
    """In the theory's states, inputs and parameters alone."""
    return filled_nets(substitute(formula, dict(equations.definitions)), lambda _: ZERO)


def scaling_nets(equations: Equations, term: Expr) -> list[Net]:
    """Those that make a factor of a product on their own, as in k*x*exp(net(x))."""
    if term.op in ("*", "/"):
        return [net for arg in term.args for net in scaling_nets(equations, arg)]
    if filled_nets(term, lambda _: ZERO) != UNITY:
        return []
    return [equations.nets[node.value] for node in term.walk() if node.op == "net"]


def sites_of(context: Context) -> list[Site]:
    """The study's nets come first, under their own numbers."""
    eq, model = context.system.equations, structure.hybrid(context.system)
    formulas = formulas_of(eq)
    sites = [Site(Place.NET, net.home) for net in eq.nets]
    # A rate that is only another state's name, as in dx/dt = v, is a definition.
    homes = [key for key in eq.states if formulas[key].op != "name" or formulas[key].value not in eq.states]
    homes = homes or list(eq.states or eq.measured)
    sites += [Site(Place.EQUATION, key) for key in homes]
    terms = {term: key for key in reversed(homes) for term in terms_of(formulas[key])}
    for term, key in sorted(terms.items(), key=lambda item: homes.index(item[1])):
        if term.op != "net" and written_out(eq, term).names() & set(eq.parameters):
            sites.append(Site(Place.FACTOR, key, term))
    if context.start_count:
        sites += [
            Site(Place.SENSOR, key)
            for k, key in enumerate(eq.measured)
            if k not in eq.totals and not eq.events
        ]
        first = context.data.inputs[context.data.offsets[context.series]]
        used = Counter(node.value for node in model.equations.nodes() if node.op == "name")
        used.subtract(delay.args[0].value for delay in eq.delays)
        varies = zip(eq.inputs, (context.data.inputs != first).any(axis=0), strict=True)
        sites += [Site(Place.INPUT, key) for key, varying in varies if varying and used[key] > 0]
    return sites


def with_edits(
    equations: Equations,
    sites: list[Site],
    put: Mapping[int, Expr],
    factors: Mapping[int, Callable[[Expr], Expr]],
) -> dict[str, Expr]:
    """The formulas with `put` in its sites, and terms changed by `factors`.

    Sensors are left to the caller.
    """
    changed = {sites[k].term: change for k, change in factors.items()}
    inputs = {sites[k].home: more for k, more in put.items() if sites[k].place is Place.INPUT}
    added = {sites[k].home: more for k, more in put.items() if sites[k].place is Place.EQUATION}
    homes = {site.home for site in sites if site.place is Place.EQUATION}

    def in_inputs(node: Expr) -> Expr:
        if node.op == "name" and node.value in inputs:
            return plus(node, inputs[node.value])
        return (
            node
            if node.op in ("net", "delay")
            else Expr(node.op, tuple(map(in_inputs, node.args)), node.value)
        )

    def own(node: Expr) -> Expr:
        return filled_nets(in_inputs(node), lambda net: put.get(net.value, ZERO))

    def in_terms(node: Expr) -> Expr:
        if node.op in ("+", "-", "neg"):
            marks = tuple(Expr("net", value=k) for k in range(len(node.args)))
            return filled_nets(Expr(node.op, marks), lambda mark: in_terms(node.args[mark.value]))
        term = _unsigned(node)[0]
        return changed[term](own(node)) if term in changed else own(node)

    return {
        key: plus(in_terms(formula) if key in homes else own(formula), added.get(key, ZERO))
        for key, formula in formulas_of(equations).items()
    }


def editable_model(context: Context, sites: list[Site], variables: list[Expr]) -> Model:
    """With a net in every site, and, off a grid, the hidden state. Its last net sees the `variables`."""
    eq, plain = context.system.equations, structure.theory_alone(context.system)
    nets = [Expr("net", value=k) for k in range(len(sites) + 1)]

    def scaled_by(net: Expr) -> Callable[[Expr], Expr]:
        return lambda term: Expr("*", (term, plus(UNITY, net)))

    factors = {k: scaled_by(nets[k]) for k, site in enumerate(sites) if site.place is Place.FACTOR}
    formulas = with_edits(eq, sites, dict(enumerate(nets[:-1])), factors)
    seen = {
        SEEN.format(s.home): plus(name(s.home), nets[k])
        for k, s in enumerate(sites)
        if s.place is Place.SENSOR
    }
    hidden = bool(context.start_count)
    equations = replace(
        eq,
        states=eq.states + (HIDDEN_NAME,) * hidden,
        rates=tuple(formulas[key] for key in eq.states) + (nets[-1],) * hidden,
        definitions=(*((key, formulas[key]) for key, _ in eq.definitions), *seen.items()),
        measured=tuple(SEEN.format(key) if SEEN.format(key) in seen else key for key in eq.measured),
        nets=(
            *eq.nets,
            *(Net((), False, 0, site.home) for site in sites[len(eq.nets) :]),
            Net(tuple(variables), False, 0, HIDDEN_NAME),
        ),
    )
    return plain.but(
        equations=equations, initial=plain.initial + (ZERO,) * hidden, kinds=("features",) * len(nets)
    )
