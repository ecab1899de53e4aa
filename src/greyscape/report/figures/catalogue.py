"""The figures of a result, by name: "estimate/g", "landscape/norm/a, b", "data/x/run 1" and so on."""

from typing import Any

from greyscape.analysis.entries import judged
from greyscape.analysis.exhibits.gallery import Gallery, explained_values
from greyscape.report import wording
from greyscape.report.figures import estimates, fields, fits, landscapes, population, search
from greyscape.report.figures.style import Figure
from greyscape.report.wording import Results


def key(*parts: str | None) -> str:
    return "/".join(part for part in parts if part)


def sheet_name(sheet: dict[str, Any]) -> str:
    return ", ".join(sheet["names"])


def owner(found: dict[str, Any]) -> str | None:
    """What names the error and the split of a landscape. Those of the study's own rows are shared."""
    return found["on"] and found["name"]


def marked(results: Results, found: dict[str, Any], sheet: dict[str, Any]) -> dict[str, float] | None:
    """The study's estimate, if it has one and the landscape is of its own rows."""
    firsts = {family.name: family.first for family in wording.families(judged(results))}
    decided = all(firsts[name]["estimate"] is not None for name in sheet["names"])
    return found["atlas"]["at"] | explained_values(results) if decided and not found["on"] else None


def _landscapes(results: Results, drawn: list[dict[str, Any]]) -> dict[str, Figure]:
    figures, estimates = {}, {}
    for found in drawn:
        explanations = results["explanations"] if wording.is_explained(results) and not found["on"] else []
        for sheet, values in zip(found["atlas"]["sheets"], found["values"], strict=True):
            pair = sheet_name(sheet)
            if (beside := key("error", owner(found), pair)) not in figures:
                estimates[beside] = marked(results, found, sheet)
                figures[beside] = landscapes.error(sheet, estimates[beside])
            figures[key("landscape", found["name"], pair)] = landscapes.landscape(
                sheet, found["name"], values, found["minima"], estimates[beside], explanations=explanations
            )
        split = found["atlas"]["split"]
        for equation in split["equations"]:
            figures[key("split", owner(found), equation["name"])] = landscapes.split(split, equation)
    return figures


def catalogue(results: Results, gallery: Gallery) -> dict[str, Figure]:
    figures = {
        key("estimate", family.name): estimates.estimates(family, results["run"]["belief"])
        for family in wording.families(judged(results))
    }
    figures |= _landscapes(results, gallery.landscapes(results))
    for panel in gallery.correction(results)["panels"]:
        figures[key("correction", panel["equation"], panel["variable"])] = fits.correction(panel)
    for name in results.get("population", ()):
        figures[key("population", name)] = population.groups(results, name)
    for panel in gallery.predictive(results):
        figures[key("predictive", panel["name"])] = population.predictive_check(panel)
    if wording.searched(results):
        figures["waterfall"] = search.waterfall(results["search"])
    if curves := gallery.curves():
        for series in curves["series"]:
            for name in series["names"]:
                figures[key("data", name, series["label"])] = fits.data_and_fits(curves, series, name)
    if frames := gallery.frames():
        for name, panels in frames["fields"].items():
            figures |= {key("frames", name, panel): fields.frames(frames, name, panel) for panel in panels}
    return figures
