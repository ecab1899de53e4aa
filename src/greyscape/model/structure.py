"""A `Model` says which parts of a study's equations are switched on. Each compiles once."""

import functools
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from greyscape.model.caching import once
from greyscape.study.expressions import Expr, name
from greyscape.study.system import Equations, Net, System

Kind = Literal["off", "features", "trained"]
"""Nets of one kind that see the same share a body."""


@dataclass(frozen=True)
class Model:
    equations: Equations
    initial: tuple[Expr | None, ...]
    kinds: tuple[Kind, ...]
    """The kind of network behind each net."""
    cancels: tuple[bool, ...] | None = None
    """Set when the nets see θ: for each parameter, whether they may also see the change it makes in f_T."""
    latent: int = 0

    def __hash__(self) -> int:
        return self._hash

    @once
    def _hash(self) -> int:
        return hash(tuple(getattr(self, field.name) for field in fields(self)))

    @once
    def formulas(self) -> dict[str, Expr]:
        """The *targets*: each state's rate, and each measured name's formula."""
        eq = self.equations
        measured = {key: formula for key, formula in eq.definitions if key in eq.measured}
        return dict(zip(eq.states, eq.rates, strict=True)) | measured

    @once
    def reached(self) -> dict[str, frozenset[Any]]:
        """For each target, the names and the indices of the nets that it uses, through definitions too."""
        known: dict[str, frozenset[Any]] = {}

        def uses(formula: Expr) -> frozenset[Any]:
            direct = {node.value for node in formula.walk() if node.op in ("name", "net")}
            return frozenset(direct).union(*(known.get(key, ()) for key in direct))

        for key, formula in self.equations.definitions:
            known[key] = uses(formula)
        return {key: uses(formula) for key, formula in self.formulas.items()}

    @once
    def active(self) -> tuple[int, ...]:
        """The nets that are on. Each has a head: the weights of its output layer."""
        return tuple(k for k, kind in enumerate(self.kinds) if kind != "off")

    @once
    def bodies(self) -> tuple[int, ...]:
        """For each active net, the first one that sees the same. They share their hidden layers."""
        views = [
            (self.equations.nets[k].sees, self.equations.nets[k].reach, self.kinds[k]) for k in self.active
        ]
        return tuple(self.active[views.index(view)] for view in views)

    @property
    def corrected(self) -> tuple[str, ...]:
        return tuple(key for key, used in self.reached.items() if used.intersection(self.active))

    def but(self, **changes: Any) -> Model:
        return _shared(replace(self, **changes))


@functools.lru_cache(maxsize=256)
def _shared(model: Model) -> Model:
    """One object for all equal models, so that finding their programs takes no deep comparison."""
    return model


def theory_alone(system: System) -> Model:
    equations = system.equations
    initial = tuple(start.formula if start.kind == "formula" else None for start in system.initial)
    off: Kind = "off"
    return _shared(Model(equations, initial, (off,) * len(equations.nets)))


def hybrid(system: System, kind: Kind = "features", **options: Any) -> Model:
    return theory_alone(system).but(kinds=(kind,) * len(system.equations.nets), **options)


def everything(model: Model) -> tuple[Expr, ...]:
    """What a bare net sees: every state and input in the equations."""
    eq = model.equations
    if bare := [net.sees for net in eq.nets if net.bare]:
        return bare[0]
    return (*map(name, eq.states + eq.inputs), *eq.delays, *map(name, eq.codes))


def add_nets(
    model: Model,
    targets: tuple[str, ...],
    kind: Kind = "features",
    sees: tuple[Expr, ...] | None = None,
    *,
    instead: bool = False,
) -> Model:
    """The model with one more net added to each of these targets, or standing instead of its formula."""
    eq = model.equations
    reach = eq.grid.order // 2 if eq.grid and sees is None else 0
    nets = tuple(
        Net(everything(model) if sees is None else sees, sees is None, reach, key) for key in targets
    )

    def change(key: str, formula: Expr) -> Expr:
        if key not in targets:
            return formula
        net = Expr("net", sees or (), len(eq.nets) + targets.index(key))
        return net if instead else Expr("+", (formula, net))

    equations = replace(
        eq,
        rates=tuple(map(change, eq.states, eq.rates, strict=True)),
        definitions=tuple((key, change(key, formula)) for key, formula in eq.definitions),
        nets=eq.nets + nets,
    )
    return model.but(equations=equations, kinds=model.kinds + (kind,) * len(targets))


def network_alone(system: System, kind: Kind = "features", **options: Any) -> Model:
    """A bare net in place of each formula that has a fitted parameter or a net. Kinematics stay."""
    model = theory_alone(system).but(**options)
    unknown = {*system.equations.parameters, *range(len(system.equations.nets))}
    targets = tuple(key for key, used in model.reached.items() if used & unknown)
    return add_nets(model, targets, kind, instead=True)
