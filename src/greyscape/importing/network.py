"""An SBML model as states, rates and formulas."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import libsbml

from greyscape.importing.mathematics import folded, from_sbml
from greyscape.study.errors import StudyError, at, quoted
from greyscape.study.expressions import Expr, name, number
from greyscape.study.formulas import RESERVED
from greyscape.study.regularizers import TERMS
from greyscape.study.trees import UNITY, ZERO

MOST_BYTES = 20_000_000
HARMLESS_PACKAGES = ("core", "layout", "render", "groups")
"""Those that change no equation."""


class Names:
    """Identifiers keep their spelling, unless a study reserves it. New names differ from them all."""

    def __init__(self, identifiers: Iterable[str]) -> None:
        self._taken = {own.casefold() for own in (*identifiers, *RESERVED, *TERMS)}
        self._changed: dict[str, str] = {}

    def fresh(self, wanted: str) -> str:
        while wanted.casefold() in self._taken:
            wanted += "_"
        self._taken.add(wanted.casefold())
        return wanted

    def __call__(self, identifier: str) -> str:
        if identifier in (*RESERVED, *TERMS) and identifier not in self._changed:
            self._changed[identifier] = self.fresh(identifier)
        return self._changed.get(identifier, identifier)


@dataclass
class Trigger:
    when: Expr
    changes: dict[str, Expr]
    at_start: bool = False
    """Whether it fires if its condition holds from the start."""


@dataclass
class Network:
    """A species' name stands for its concentration, or for its amount if it has only substance units."""

    title: str
    names: Names
    values: dict[str, Expr | None] = field(default_factory=dict)
    """At the start, of all that no rule defines; None where the model gives none."""
    rates: dict[str, Expr] = field(default_factory=dict)
    definitions: dict[str, Expr] = field(default_factory=dict)
    reactions: list[str] = field(default_factory=list)
    events: list[Trigger] = field(default_factory=list)
    compartments: list[str] = field(default_factory=list)
    species: list[str] = field(default_factory=list)


def document(path: Path) -> Any:
    if path.stat().st_size > MOST_BYTES:
        raise StudyError(f"{path.name}: a model's file is at most {MOST_BYTES:,} bytes.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise StudyError(f"{path.name}: SBML is text in UTF-8, and this is not.") from None
    if "<!DOCTYPE" in text or "<!ENTITY" in text:
        raise StudyError(f"{path.name}: a DOCTYPE can read other files, and SBML has none. Remove it.")
    read = libsbml.readSBMLFromString(text)
    for error in map(read.getError, range(read.getNumErrors())):
        if error.getSeverity() >= libsbml.LIBSBML_SEV_ERROR:
            raise StudyError(
                f"{path.name}, line {error.getLine()}: this is not valid SBML. "
                f"{' '.join(error.getMessage().split())[:400]}"
            )
    if read.getModel() is None:
        raise StudyError(f"{path.name}: it holds no SBML model.")
    for package in sorted(
        {own.getPackageName() for own in read.getListOfAllElements()} - {*HARMLESS_PACKAGES}
    ):
        raise StudyError(f"{path.name}: the SBML package {quoted(package)} is not supported.")
    return read


def _times(factor: Expr, formula: Expr) -> Expr:
    return formula if factor == UNITY else Expr("*", (factor, formula))


@dataclass
class _Reader:
    model: Any
    network: Network

    def formula(self, element: Any, local: dict[str, str] | None = None) -> Expr:
        functions = {own.getId(): own for own in self.model.getListOfFunctionDefinitions()}
        return from_sbml(
            element.getMath(), functions, lambda key: (local or {}).get(key) or self.network.names(key)
        )

    def volume(self, species: Any) -> str | None:
        """The compartment, if the species' name stands for a concentration in it."""
        compartment = self.model.getCompartment(species.getCompartment())
        plain = species.getHasOnlySubstanceUnits() or compartment.getSpatialDimensionsAsDouble() == 0
        return None if plain else self.network.names(compartment.getId())

    def read_values(self) -> None:
        model, network, spelt = self.model, self.network, self.network.names
        for own in model.getListOfCompartments():
            network.compartments.append(spelt(own.getId()))
            network.values[spelt(own.getId())] = number(own.getSize()) if own.isSetSize() else None
        for own in model.getListOfParameters():
            network.values[spelt(own.getId())] = number(own.getValue()) if own.isSetValue() else None
        for own in model.getListOfSpecies():
            size, value = name(spelt(own.getCompartment())), None
            if own.isSetInitialConcentration():
                value = number(own.getInitialConcentration())
                value = value if self.volume(own) or value == ZERO else Expr("*", (value, size))
            elif own.isSetInitialAmount():
                value = number(own.getInitialAmount())
                value = Expr("/", (value, size)) if self.volume(own) and value != ZERO else value
            network.species.append(spelt(own.getId()))
            network.values[spelt(own.getId())] = value
        for own in model.getListOfInitialAssignments():
            with at(f"the initial assignment of {quoted(own.getSymbol())}"):
                network.values[spelt(own.getSymbol())] = self.formula(own)

    def read_rules(self) -> None:
        network = self.network
        for rule in self.model.getListOfRules():
            if rule.isAlgebraic():
                raise StudyError("an algebraic rule is not supported. Solve it for one of its names.")
            with at(f"the rule of {quoted(key := network.names(rule.getVariable()))}"):
                (network.rates if rule.isRate() else network.definitions)[key] = self.formula(rule)
        network.values = {key: own for key, own in network.values.items() if key not in network.definitions}

    def _share(self, reference: Any) -> Expr:
        if reference.isSetStoichiometryMath():
            return self.formula(reference.getStoichiometryMath())
        given = number(reference.getStoichiometry() if reference.isSetStoichiometry() else 1)
        if not reference.isSetId():
            return given
        key = self.network.names(reference.getId())
        if key not in self.network.definitions:
            self.network.values.setdefault(key, given)
        return name(key)

    def _flows(self) -> Iterator[tuple[str, str, Expr]]:
        """Each species, the sign, and the amount that a reaction gives it."""
        network = self.network
        for reaction in self.model.getListOfReactions():
            with at(f"the reaction {quoted(key := network.names(reaction.getId()))}"):
                if reaction.isSetFast() and reaction.getFast():
                    raise StudyError("a fast reaction is not supported.")
                if not (law := reaction.getKineticLaw()):
                    raise StudyError("it has no kinetic law.")
                local = {}
                for own in (*law.getListOfParameters(), *law.getListOfLocalParameters()):
                    if own.getId() not in local:
                        local[own.getId()] = network.names.fresh(f"{key}_{own.getId()}")
                        network.values[local[own.getId()]] = (
                            number(own.getValue()) if own.isSetValue() else None
                        )
                network.definitions[key] = self.formula(law, local)
                network.reactions.append(key)
                for sign, side in (("-", reaction.getListOfReactants()), ("+", reaction.getListOfProducts())):
                    yield from ((own.getSpecies(), sign, _times(self._share(own), name(key))) for own in side)

    def read_reactions(self) -> None:
        network, sums = self.network, dict[str, Expr]()
        for species, sign, flow in self._flows():
            first = flow if sign == "+" else Expr("neg", (flow,))
            sums[species] = Expr(sign, (sums[species], flow)) if species in sums else first
        for own in self.model.getListOfSpecies():
            key, volume = network.names(own.getId()), self.volume(own)
            if key in network.definitions or key in network.rates or own.getConstant():
                continue
            terms = []
            if own.getId() in sums and not own.getBoundaryCondition():
                factor = own.getConversionFactor() or self.model.getConversionFactor()
                flow = _times(name(network.names(factor)) if factor else UNITY, sums[own.getId()])
                terms.append(Expr("/", (flow, name(volume))) if volume else flow)
            if volume in network.definitions and self._varies(network.definitions[volume]):
                raise StudyError(
                    f"the compartment {quoted(volume)} changes by an assignment rule, which is not "
                    "supported. Give it a rate rule."
                )
            if volume in network.rates:  # The amount stays as the compartment grows.
                terms.append(
                    Expr("neg", (Expr("/", (Expr("*", (name(key), network.rates[volume])), name(volume))),))
                )
            if terms:
                network.rates[key] = folded("+", terms)

    def _varies(self, formula: Expr) -> bool:
        network = self.network
        return bool(formula.names() & {"t", *network.species, *network.rates, *network.definitions})

    def read_events(self) -> None:
        network = self.network
        for count, event in enumerate(self.model.getListOfEvents(), 1):
            with at(f"the event {quoted(event.getId() or count)}"):
                for what in ("a delay",) * event.isSetDelay() + ("a priority",) * event.isSetPriority():
                    raise StudyError(f"{what} is not supported.")
                changes = {
                    network.names(own.getVariable()): self.formula(own)
                    for own in event.getListOfEventAssignments()
                }
                for species in self.model.getListOfSpecies():
                    key, volume = network.names(species.getId()), self.volume(species)
                    if volume in changes and key not in network.definitions and not species.getConstant():
                        amount = Expr("*", (changes.get(key, name(key)), name(volume)))
                        changes[key] = Expr("/", (amount, changes[volume]))
                trigger = event.getTrigger()
                if changes:
                    at_start = self.model.getLevel() > 2 and not trigger.getInitialValue()
                    network.events.append(Trigger(self.formula(trigger), changes, at_start))


def read_network(path: Path, others: Iterable[str] = ()) -> Network:
    """`others` are the identifiers of a problem's tables."""
    read = document(path)
    model = read.getModel()
    names = Names([*(own.getId() for own in model.getListOfAllElements() if own.isSetId()), *others])
    reader = _Reader(model, Network(model.getName() or model.getId(), names))
    with at(path.name):
        reader.read_values()
        reader.read_rules()
        reader.read_reactions()
        reader.read_events()
    return reader.network
