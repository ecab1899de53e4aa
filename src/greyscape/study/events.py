"""The `[[events]]` tables: states that are set to other values when a condition comes true."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from greyscape.study.errors import StudyError, at, guess, listed, quoted
from greyscape.study.expressions import Expr, number
from greyscape.study.formulas import parse
from greyscape.study.statements import Statements, respelt
from greyscape.study.system import Event

if TYPE_CHECKING:
    from greyscape.study.schema import Spec

_RUNNING = ("net", "readout", "delay", "call")


def read_events(spec: Spec, model: Statements, origin: str) -> Iterator[tuple[str, Event]]:
    """Each with its place, for messages."""

    def formula(text: str | float) -> Expr:
        found = parse(respelt(text, spec.parameters), forms=()) if isinstance(text, str) else number(text)
        for key in sorted(model.needs(found) & {*model.defined, *model.codes}):
            if key in model.codes or any(node.op in _RUNNING for node in model.formulas[key].walk()):
                raise StudyError(
                    f"an event cannot use `{key}`, which is or has a net, a code, a readout or a delay."
                )
        return found

    for count, event in enumerate(spec.events, 1):
        with at(place := f"{origin}, event {count}"):
            for key in (key for key in event.set if key not in model.states):
                raise StudyError(
                    f"{quoted(key)} is not a state.{guess(key, model.states)} Those are "
                    f"{listed(model.states)}."
                )
            if spec.grid or spec.process:
                raise StudyError(
                    "events do not go with a [grid] or with [process] noise. Remove one or the other."
                )
            changes = tuple((model.states.index(key), formula(own)) for key, own in event.set.items())
            found = Event(formula(event.when), changes)
        yield place, found
