"""A theory given as Python functions, turned into the same trees as written equations."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from greyscape.study.errors import StudyError, listed, quoted
from greyscape.study.expressions import Expr, name, number
from greyscape.study.formulas import NAME, RESERVED
from greyscape.study.statements import Statements


@dataclass(frozen=True)
class Component:
    """One entry of the dict that a user's function returns, as a function of plain operands."""

    role: str
    function: Callable[..., Any] = field(hash=False)
    arguments: tuple[tuple[str, ...], ...]
    """The keys of each dict that the function takes."""
    key: str

    def __call__(self, *operands: Any) -> Any:
        values = iter(operands)
        result = self.function(*({key: next(values) for key in keys} for keys in self.arguments))
        if not isinstance(result, Mapping) or self.key not in result:
            got = f"the keys {listed(result)}" if isinstance(result, Mapping) else type(result).__name__
            raise StudyError(
                f"study, {self.role}: the function returned {got}, with no `{self.key}`.\n"
                "Return a dict with an entry for each state and output."
            )
        return result[self.key]

    def __str__(self) -> str:
        return f"{self.role}.{self.key}"


@dataclass(frozen=True)
class Callables:
    """`theory(x, theta)` and `combine(theory, net, x)`, all of whose arguments and results are dicts."""

    theory: Callable[..., Any]
    states: tuple[str, ...]
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    combine: Callable[..., Any] | None

    def statements(self, parameters: tuple[str, ...], origin: str, *, timed: bool) -> Statements:
        """In a regression with no time, `t` is 0, so that a bare net sees all that the theory does."""
        self._check(parameters, origin)
        targets, x = (*self.states, *self.outputs), (*self.states, *self.inputs, "t")
        operands = tuple(
            number(0) if key == "t" and not (timed or self.states) else name(key) for key in (*x, *parameters)
        )
        formulas = {
            key: Expr("call", operands, Component("theory", self.theory, (x, parameters), key))
            for key in targets
        }
        if self.combine:
            nets = (Expr("net", value=key) for key in targets)
            operands = (*formulas.values(), *nets, *operands[: len(x)])
            formulas = {
                key: Expr("call", operands, Component("combine", self.combine, (targets, targets, x), key))
                for key in targets
            }
        return Statements(formulas, self.states, self.outputs, dict.fromkeys(targets, f"{origin}, theory"))

    def _check(self, parameters: tuple[str, ...], origin: str) -> None:
        if not callable(self.theory) or not (self.combine is None or callable(self.combine)):
            raise StudyError(f"{origin}: `theory` and `combine` must be functions. Text goes in `equations`.")
        if not self.states and not self.outputs:
            raise StudyError(
                f"{origin}: `theory` needs the names of its results. Give `states` or `outputs`."
            )
        names = [*self.states, *self.outputs, *self.inputs, *parameters]
        for key in names:
            if not isinstance(key, str) or not re.fullmatch(NAME, key) or key in RESERVED:
                raise StudyError(f"{origin}: {quoted(key)} cannot be a name. Use letters, digits and _.")
            if names.count(key) > 1:
                raise StudyError(
                    f"{origin}: `{key}` is twice among the states, outputs, inputs and parameters. Keep one."
                )
