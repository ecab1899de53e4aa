"""Results in the terminal."""

from typing import Any

from greyscape.analysis.entries import judged
from greyscape.report import answer, population, reactions, rounding, wording
from greyscape.report.text import MOST_ROWS, joined, table_of, wrap
from greyscape.report.wording import Results
from greyscape.study.errors import counted, listed

MOST_ENTRIES, MOST_RIVALS = 4, 3
MOST_STATISTICS = 12
"""Rows, which leaves room for the noise of eight measured names."""


def _linked(columns: dict[str, str | None]) -> str:
    if len(columns) > 2 and all(name == column for name, column in columns.items()):
        return f"{', '.join(columns)} (the columns of these names)"
    return ", ".join(name + f' (column "{column}")' * bool(column) for name, column in columns.items())


def _heading(results: Results) -> list[list[str]]:
    return [
        wrap(results["title"] or "") + wrap(wording.size(results)),
        wrap(wording.undescribed(results)) + wrap(wording.no_hybrid(results)),
    ]


def _answer(results: Results) -> list[list[str]]:
    if not (found := answer.answer(results)):
        return []
    rows, lines = answer.rows(results), [answer.title(results)]
    for row in rows[: 1 + MOST_RIVALS]:
        lines += wrap(f"{row.number}. {row.says}", 2, 3)
        lines += wrap(f"Then {row.values}." + f" It scores {row.score} worse." * (row.number > 1), 5)
    if left := len(rows[1 + MOST_RIVALS :]):
        lines.append(f"  ... and {left} more, in the report")
    return [
        ["Answer", *wrap(found.lead, 2), *wrap(found.caveat, 2), *wrap(f"Next: {found.step}", 2)],
        lines,
    ]


def _model(results: Results) -> list[list[str]]:
    columns: dict[str, dict[str, str | None]] = {}
    for entry in results.get("names", []):
        columns.setdefault(entry["role"], {})[entry["name"]] = entry["column"]
    roles = [f"{role}: {_linked(own)}" for role, own in columns.items()]
    return [
        ["Equations as fitted", *(line for text in results["equations"] for line in wrap(text, 2, 4))],
        ["Names", *(line for text in roles for line in wrap(text, 2, 4))] * bool(roles),
    ]


def _parameters(results: Results) -> list[str]:
    if not judged(results):
        return []
    entries, notes = {}, []
    for family in wording.families(judged(results)):
        unit = family.first["unit"]
        if len(family.entries) > MOST_ENTRIES:
            count = counted(len(family.entries), "value")
            allowed = f"allowed {rounding.span(family.allowed)}, estimated " * (not family.usable)
            notes.append(f"{family.name}: {count}, {allowed}from {family.extent} {unit or ''}".strip())
            continue
        for label, entry in family.entries.items():
            name = family.name if family.single else f"{family.name}[{label}]"
            entries[name + f" ({unit})" * bool(unit)] = entry
        if spread := family.first.get("per_window"):
            low, median, high = (rounding.plain(spread[key]) for key in ("low", "median", "high"))
            notes.append(f"{family.name} by window: median {median}, and 90% are from {low} to {high}")
    entries |= results["derived"]
    columns = wording.columns(results, entries)
    rows = [["", *columns], *map(list, zip(entries, *columns.values(), strict=True))]
    notes.append(wording.negligible(judged(results)))
    if any(len(family.entries) > MOST_ENTRIES for family in wording.families(judged(results))):
        notes.append("Each value, with its interval, is in the table of parameters (parameters.csv).")
    deciders = {e["decided_by"] for e in judged(results).values() if e["interval"]} - {
        "data",
        "penalty",
    }
    key = []
    if deciders and rows[1:]:
        source = (
            "the best explanation"
            if "explanation" in deciders
            else f"the belief `{results['run']['belief']}`"
        )
        likely = "`likely` also covers explanations that fit about as well. " * ("likely" in columns)
        key = wrap(
            f"An interval holds if {source} is right. {likely}`allowed` also covers a missing term "
            "that mimics the theory.",
            2,
        )
    return ["Parameters", *table_of(rows) * bool(rows[1:]), *(x for n in notes for x in wrap(n, 2, 4)), *key]


def _population(results: Results) -> list[str]:
    if not (rows := population.rows(results)):
        return []
    return [
        "Population",
        *table_of(rows),
        *(line for text in population.notes(results) for line in wrap(text, 2)),
    ]


def _verdicts(results: Results) -> list[str]:
    if not judged(results):
        return []
    lines = ["Verdicts", *wrap(wording.confirmation(results), 2)]
    advice = wording.advice(wording.families(judged(results)))
    for verdict, step, whom in advice[:MOST_ROWS]:
        lines += wrap(f"{whom}: {wording.VERDICTS[verdict]}", 2, 2) + wrap(step, 6)
    return lines + ["  ... and more, in parameters.csv"] * (len(advice) > MOST_ROWS)


def _missing(results: Results) -> list[str]:
    answer, reason = wording.missing(results)
    lines = [f"Is something missing? {answer}.", *wrap(reason, 2)]
    if rows := reactions.rows(results):
        lines += wrap(reactions.finding(results), 2) + table_of(rows)
    for name, terms in wording.unlisted_terms(results).items():
        best, rivals = terms[0], [term["formula"] for term in terms[1:]]
        text = (
            f"{wording.equation(results, name)} may lack {best['formula']}, with {wording.fitted_with(best)}"
        )
        lines += wrap(text, 2, 4)
        more = f"; and {len(rivals) - MOST_RIVALS} more" * (len(rivals) > MOST_RIVALS)
        lines += wrap(f"About as good: {'; '.join(rivals[:MOST_RIVALS])}{more}", 6) * bool(rivals)
    return lines


def _forecasts(results: Results) -> list[str]:
    answer, reason = wording.forecasting(results)
    lines = [f"Which model to forecast with? {answer}.", *wrap(reason, 2)]
    if not wording.validated(results):
        return lines
    names, errors = wording.errors(results, MOST_ROWS)
    rows = [[f"{results['validation_kind']} RMSE", *(wording.MODELS[key] for key in errors)]]
    return lines + table_of(rows + [list(row) for row in zip(names, *errors.values(), strict=True)], 8)


def _statistics(results: Results) -> list[str]:
    rows = wording.statistics(results)
    notes = (
        line for text in (wording.incomparable(results), wording.searched(results)) for line in wrap(text, 2)
    )
    return ["Statistics", *table_of(rows, MOST_STATISTICS), *notes] if rows else []


def summary(results: Results) -> str:
    count = len(results["explored"])
    log = wrap(f"The log holds {counted(count, 'exploration')}.") * bool(count)
    parts = (_parameters, _population, _verdicts, _missing, _forecasts, _statistics)
    return joined(
        [*_heading(results), *_answer(results), *_model(results), *(part(results) for part in parts), log]
    )


def _explored(results: Results, entry: dict[str, Any]) -> list[list[str]]:
    rows = [["", "estimate", f"{wording.percent(results['run']['level'])} interval", "the study's estimate"]]
    for name, found in entry["parameters"].items():
        own = results["parameters"].get(name, {"estimate": None, "interval": None})
        value = rounding.estimate(found["estimate"], found["interval"])
        rows.append(
            [
                name,
                "not decided" if found["estimate"] is None else value,
                rounding.span(found["interval"]),
                wording.estimate(own),
            ]
        )
    minima = results["regularizers"][entry["name"]]["minima"]
    lines = ["Minima, lowest first"]
    for minimum in minima[:4]:
        at = listed((f"{key} = {rounding.plain(value, 4)}" for key, value in minimum["at"].items()), 8)
        place = "at" if minimum["isolated"] else "along a valley through"
        lines += wrap(f"{rounding.plain(minimum['value'])} {place} {at}", 2, 4)
    count = sum(other["command"] == "explore" for other in results["explored"])
    fixed = [f.name for f in wording.families(judged(results)) if f.first["decided_by"] == "data"]
    return [
        table_of(rows, 12)
        + wrap(f"The data decide {listed(fixed, 8)}, whatever the belief.", 2) * bool(fixed),
        lines * (len(minima) > 1 or not minima[0]["isolated"]),
        wrap(f"Logged as exploration {count}: each try is a reuse of the data."),
    ]


def _confirmed(results: Results, entry: dict[str, Any]) -> list[list[str]]:
    rows = [["", "explored", "sealed rows", "the difference lies in", ""]]
    ranked = wording.differing_first(entry["parameters"])
    for name, found in ranked:
        values = (rounding.estimate(found[key], found["interval"]) for key in ("explored", "estimate"))
        rows.append([name, *values, rounding.span(found["difference_interval"]), wording.agreement(found)])
    return [
        table_of(rows) + wrap(wording.CLOSE_MEANS, 2) * wording.any_close(ranked[:MOST_ROWS]),
        wrap(f"{counted(entry['rows'], 'sealed row')}. {wording.independence(entry)}"),
        _verdicts(results) * bool(wording.differing(judged(results))),
    ]


def logged(results: Results) -> str:
    """The newest entry of the log: an `explore` or a `confirm`."""
    entry = results["explored"][-1]
    title = entry["name"] + f" = {entry['formula']}" * (entry["formula"] != entry["name"])
    if entry["command"] == "confirm":
        return joined([wrap(f"Confirming {title}", 0, 4), *_confirmed(results, entry)])
    on = f", on {entry['on']}" * bool(entry["on"] and not entry["name"].endswith(f" on {entry['on']}"))
    return joined([wrap(f"Exploring {title}{on}", 0, 4), *_explored(results, entry)])


def prediction(using: str, errors: dict[str, dict[str, float | None]]) -> str:
    """`errors` has each kind of error by its title, and then by measured name."""
    lead = f"Predicted with the {wording.MODELS[using]}."
    if not errors:
        return lead
    if all(value is None for own in errors.values() for value in own.values()):
        return "\n".join(
            wrap(f"{lead} There is no error to give: nothing was measured, or the model blew up.")
        )
    names = next(iter(errors.values()))
    rows = [[name, *(rounding.plain(own[name]) for own in errors.values())] for name in names]
    return "\n".join([lead, *table_of([["", *errors], *rows])])


def _widest(found: Any, key: str) -> str:
    """The span of that range over all the seeds of a sweep."""
    low, high = found[[f"{key}_low", f"{key}_high"]].dropna().to_numpy().T
    return rounding.span([low.min(), high.max()] if len(low) else None)


def swept(table: Any, keys: list[str]) -> str:
    """For each setting and parameter of a sweep, how the estimate varies with the seed."""
    blocks = []
    for setting, own in table.groupby(keys, sort=False, dropna=False) if keys else [((), table)]:
        rows = [["", "allowed", "likely", "median", "over the seeds", "tolerance", "commonest verdict"]]
        for name, found in own.groupby("parameter", sort=False):
            values, verdicts = found.estimate.dropna(), found.verdict.value_counts()
            widths = found[["low", "high"]].dropna()
            typical = widths.median().tolist() if len(widths) else None
            ends = [
                rounding.estimate(value, typical) for value in values.agg(["min", "median", "max"]).dropna()
            ]
            numbers = [ends[1], f"{ends[0]} to {ends[2]}"] if ends else [rounding.NONE] * 2
            verdict = f"{wording.VERDICTS[verdicts.index[0]]} ({verdicts.iloc[0]} of {len(found)})"
            if found.negligible.all() and set(verdicts.index) <= set(wording.TRUSTED):
                numbers[0] = wording.NEGLIGIBLE
            tolerance = wording.tolerance({"tolerance": found.tolerance.median()})
            rows.append(
                [str(name), _widest(found, "allowed"), _widest(found, "likely"), *numbers, tolerance, verdict]
            )
        if own.likely_low.isna().all():
            rows = [
                [cell for title, cell in zip(rows[0], row, strict=True) if title != "likely"] for row in rows
            ]
        title = ", ".join(f"{key} = {value}" for key, value in zip(keys, setting, strict=True))
        failed = [f"seed {row.seed} failed: {row.error}" for row in own.dropna(subset="error").itertuples()]
        if count := own[own.described.eq(False)].seed.nunique():
            failed.insert(0, f"No fitted model describes the data, on {counted(count, 'seed')}.")
        lines = table_of(rows, 12) * bool(rows[1:]) + [
            line for text in failed[:3] for line in wrap(text, 2, 4)
        ]
        blocks.append(wrap(title) + lines)
    return joined(blocks)
