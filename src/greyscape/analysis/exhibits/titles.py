"""What axes are called: the user's names, with the columns' headers, which hold their units."""

import re

from greyscape.fitting.context import Context


def variable(context: Context, name: str) -> str:
    if name == "t":
        data = context.spec.data
        if data.time_unit:
            return f"t ({data.time_unit})"
        return data.time if isinstance(data.time, str) else "t"
    column = next((column for key, _, column in context.system.roles if key == name), None)
    if not column or re.fullmatch(r"column \d+", column) or column.casefold() == name.casefold():
        return name
    return f"{name}: {column}"


def equation(context: Context, name: str) -> str:
    return f"d{name}/dt" if name in context.system.equations.states else name


def parameter(context: Context, index: int) -> str:
    found = context.system.parameters[index]
    return f"{found.name} ({found.unit})" if found.unit else found.name


def series(context: Context, index: int) -> str:
    """Empty if there is only one."""
    return context.data.labels[index] if len(context.data.labels) > 1 else ""
