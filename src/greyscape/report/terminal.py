"""Results as plain text."""

from __future__ import annotations

from typing import Any

from greyscape.report.tables import parameters


def summary(results: dict[str, Any]) -> str:
    return parameters(results).iloc[:, :10].to_string()


def logged(results: dict[str, Any]) -> str:
    """The newest entry of the log: an `explore` or a `confirm`."""
    return str(results["explored"][-1])


def prediction(using: str, kind: str, rmse: dict[str, float | None]) -> str:
    return f"{using} {kind} {rmse}"


def swept(table: Any, keys: list[str]) -> str:
    return table.to_string()
