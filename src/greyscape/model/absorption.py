"""Which parameters the nets can absorb any change of, read off the equations.

For such a parameter the whole right-hand side g is the same at every value, so f_D(θ) = g − f_T(θ).
"""

import functools
from typing import NamedTuple

from greyscape.model.structure import Model, everything
from greyscape.study.expressions import JUMPS, Expr
from greyscape.study.system import Net, System


class _Use(NamedTuple):
    """What a formula depends on, from one net's point of view."""

    unseen: bool = False
    """It depends on a variable that the net cannot see."""
    parameters: frozenset[str] = frozenset()
    leaks: frozenset[str] = frozenset()
    """The parameters whose derivative depends on such a variable."""


def _use(model: Model, net: Net, formula: Expr) -> _Use:
    eq = model.equations
    definitions = dict(eq.definitions)
    seen = {*net.sees, *(definitions.get(arg.value) for arg in net.sees if arg.op == "name")}

    @functools.cache
    def visit(node: Expr) -> _Use:
        if node.op in ("number", "net") or (node.op == "name" and node.value in eq.constants):
            return _Use()
        if node.op == "name" and node.value in eq.parameters:
            return _Use(parameters=frozenset([node.value]))
        if node.op == "name" and node.value not in definitions:
            return _Use(unseen=node not in seen)
        uses = [visit(arg) for arg in ([definitions[node.value]] if node.op == "name" else node.args)]
        parameters = frozenset().union(*(use.parameters for use in uses))
        if node in seen and not parameters:
            return _Use()
        beyond = node.op == "delay"
        if eq.grid and node.op in ("laplacian", "diff"):
            nested = sum(below.op in ("laplacian", "diff") for below in node.walk())
            beyond = net.reach < nested * eq.grid.order // 2 or (nested > 1 and len(eq.grid.spacing) > 1)
        unseen = beyond or any(use.unseen for use in uses)
        leaks = frozenset().union(*(use.leaks for use in uses))
        if node.op in ("*", "/"):
            for this, other in (uses, uses[::-1]):
                if other.unseen or (node.op == "/" and this is uses[1] and this.unseen):
                    leaks |= this.parameters
        elif node.op in JUMPS or (
            unseen and node.op not in ("+", "-", "neg", "name")
        ):  # A smooth net cannot move a jump.
            leaks = parameters
        return _Use(unseen, parameters, leaks)

    return visit(formula)


def additive_nets(model: Model, target: str) -> list[Net]:
    """The nets that are added to this target, up to a constant factor, and act on no other."""
    eq = model.equations
    definitions = dict(eq.definitions)
    blind = Net((), False, 0, target)

    def steady(node: Expr) -> bool:
        return not _use(model, blind, node).unseen and all(below.op != "net" for below in node.walk())

    @functools.cache
    def added(node: Expr) -> frozenset[int]:
        if node.op == "net":
            return frozenset([node.value])
        if node.op == "name" and node.value in definitions:
            return added(definitions[node.value])
        if node.op in ("+", "-", "neg"):
            return frozenset().union(*map(added, node.args))
        if node.op in ("*", "/") and steady(node.args[1]):
            return added(node.args[0])
        return added(node.args[1]) if node.op == "*" and steady(node.args[0]) else frozenset()

    elsewhere = frozenset().union(*(used for key, used in model.reached.items() if key != target))
    return [eq.nets[k] for k in added(model.formulas[target]) - elsewhere if k in model.active]


def absorbed(system: System, model: Model) -> tuple[bool, ...]:
    """For each parameter, whether the exact adaptation is valid.

    Each equation that it stands in must have an additive net that sees all that ∂f_T/∂θ depends on. It may
    be in no observation equation, start or sd, and have one value for all the data. And the measurements
    must fix every state, or else the hybrid could warp a hidden one.
    """
    eq = model.equations
    if set(eq.fixed) != set(eq.states):
        return (False,) * len(eq.parameters)
    definitions = dict(eq.definitions)
    blocked = {parameter.name for parameter in system.parameters if parameter.group not in (None, "window")}
    blind = Net((), False, 0, "")
    for formula in (*model.initial, *dict(eq.spreads).values(), *eq.jump_formulas):
        blocked |= _use(model, blind, formula).parameters if formula else set()
    for target, formula in model.formulas.items():
        nets = [] if eq.states and target in definitions else additive_nets(model, target)
        present = set(_use(model, blind, formula).parameters)
        blocked |= present.intersection(*(_use(model, net, formula).leaks for net in nets))
    return tuple(parameter not in blocked for parameter in eq.parameters)


def visible(model: Model) -> tuple[str, ...]:
    """The states and inputs that the correction can depend on."""
    eq = model.equations
    added = {net for key in model.formulas for net in additive_nets(model, key)}
    names = {key for net in eq.nets for seen in net.sees for key in seen.names()}
    for key, formula in reversed(eq.definitions):
        names |= formula.names() if key in names else set()
    return tuple(key for key in eq.states + eq.inputs if key in names or added != set(eq.nets))


def has_factors(model: Model) -> bool:
    """Whether a net is multiplied by something, which may make it vanish somewhere."""
    return any(
        node.op == "*" and any(arg.op == "net" for arg in node.args) for node in model.equations.nodes()
    )


def unconstrained(model: Model) -> bool:
    """Whether every net sees everything, and none has a factor."""
    eq, seen = model.equations, set(everything(model))
    reach = eq.grid.order // 2 if eq.grid else 0
    return not has_factors(model) and all(seen <= set(net.sees) and net.reach >= reach for net in eq.nets)


def as_by_default(model: Model) -> bool:
    """Whether the nets rule out no more than those that a study gets if it writes none."""

    def has_a_net(key: str) -> bool:
        """A rate may use a measured formula, whose net then acts on that too."""
        formula = model.formulas[key]
        return bool(additive_nets(model, key)) or (formula.op == "+" and formula.args[1].op == "net")

    return unconstrained(model) and all(map(has_a_net, model.equations.carriers))


def exposed(model: Model) -> tuple[bool, ...]:
    """For each parameter, whether it is in a start, or an observation with no net, and the nets are bare.

    What is missing may lie there too, as a second compartment does, and no net would show it.
    """
    eq, blind = model.equations, Net((), False, 0, "")
    formulas = [f for key, f in model.formulas.items() if key not in (*eq.states, *model.corrected)] * bool(
        eq.states
    )
    used = set().union(
        *(_use(model, blind, f).parameters for f in (*formulas, *model.initial, *eq.jump_formulas) if f)
    )
    return tuple(parameter in used and unconstrained(model) for parameter in eq.parameters)


def suspects(model: Model) -> tuple[str, ...]:
    """Where a missing term would bias the parameters: the default nets' places, and hidden states' rates."""
    eq = model.equations
    rates = [state for state in eq.states if model.reached[state].intersection(eq.parameters)]
    return tuple(dict.fromkeys([*eq.carriers, *rates]))


def restricted(model: Model) -> bool:
    """Whether the nets as written rule out something that a bare `+ net()` on each suspect would allow."""
    eq = model.equations
    reach, seen = eq.grid.order // 2 if eq.grid else 0, set(everything(model))
    return not all(
        any(seen <= set(net.sees) and net.reach >= reach for net in additive_nets(model, key))
        for key in suspects(model)
    )
