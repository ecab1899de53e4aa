"""Results as tables, and tables as CSV."""

from typing import Any

import pandas as pd

from greyscape.analysis.entries import judged


def parameters(results: dict[str, Any]) -> pd.DataFrame:
    """A row for each parameter, with NaN for what cannot be had."""

    def row(found: dict[str, Any]) -> dict[str, Any]:
        (low, high), (allowed_low, allowed_high), likely = (
            found[key] or [float("nan")] * 2 for key in ("interval", "allowed", "likely")
        )
        numbers = {
            "estimate": found["estimate"],
            "low": low,
            "high": high,
            "allowed_low": allowed_low,
            "allowed_high": allowed_high,
            "tolerance": found["tolerance"],
            "breakdown": found["breakdown"],
            "theory_only": found["theory_only"]["estimate"],
            "theory_only_stderr": found["theory_only"]["stderr"],
        }
        words = {
            key: found[key]
            for key in ("verdict", "decided_by", "unit", "next_step", "confirmed", "negligible")
        }
        numbers = {key: float("nan") if value is None else value for key, value in numbers.items()}
        return numbers | words | {"likely_low": likely[0], "likely_high": likely[1]}

    def own(found: dict[str, Any]) -> dict[str, Any]:
        low, high = found["interval"] or [float("nan")] * 2
        return {"estimate": found["estimate"], "low": low, "high": high}

    rows = {key: row(found) for key, found in judged(results).items()}
    rows |= {key: own(found) for key, found in results["parameters"].items() if key not in rows}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("parameter")


def csv_text(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it. A number does not."""
    formula = r"^(?![+-]?[\d.]+([eE][+-]?\d+)?$)(?=\s*[=+\-@]|[\t\r])"
    table = table.set_axis(pd.Series(table.columns, dtype=object).replace(formula, "'", regex=True), axis=1)
    return table.replace(formula, "'", regex=True).to_csv(index=False, lineterminator="\n")
