"""The HTML report: one file, with its script, its style and its data."""

import base64
from typing import Any

from greyscape.analysis.entries import judged
from greyscape.analysis.exhibits.gallery import Gallery
from greyscape.report import captions, embedding, tables, wording
from greyscape.report.figures import fields, landscapes
from greyscape.report.figures.catalogue import catalogue, key, owner, sheet_name
from greyscape.report.rendering import render
from greyscape.report.wording import Results


def _choice(results: Results, found: dict[str, Any]) -> dict[str, Any]:
    """What the page's script needs to switch to one landscape."""
    atlas, split = found["atlas"], found["atlas"]["split"]
    return {
        "name": found["name"],
        "formula": found.get("written_out"),
        "meaning": captions.belief(found),
        "atlas": atlas,
        "values": found["values"],
        "sheets": [
            {
                "name": sheet_name(sheet),
                "landscape": key("landscape", found["name"], sheet_name(sheet)),
                "error": key("error", owner(found), sheet_name(sheet)),
                "note": captions.sheet(results, atlas, sheet),
            }
            for sheet in atlas["sheets"]
        ],
        "left_out": captions.slices(atlas),
        "splits": [key("split", owner(found), equation["name"]) for equation in split["equations"]],
        "split_note": captions.split(split),
    }


def _groups(results: Results) -> list[list[wording.Family]]:
    """Parameters with the same verdicts and next steps go together, so that each is said once.

    Those that failed a `confirm` come first.
    """
    groups: dict[Any, list[wording.Family]] = {}
    for family in wording.families(judged(results)):
        groups.setdefault(tuple(family.verdicts), []).append(family)
    return sorted(groups.values(), key=lambda own: not any(wording.differing(f.entries) for f in own))


def page(results: Results, gallery: Gallery, study: str) -> str:
    """`study` is the text of the study's keys."""
    figures, drawn = catalogue(results, gallery), gallery.landscapes(results)
    choices = [_choice(results, found) for found in drawn]
    data = embedding.pack(
        {"exhibits": gallery.kept, "figures": figures, "landscapes": choices, "decades": landscapes.DECADES}
    )
    table = tables.csv_text(tables.parameters(results).reset_index())
    return render(
        "report.html",
        results=results,
        key=key,
        groups=_groups(results),
        figures=figures,
        choices=choices,
        correction=gallery.correction(results),
        predictive=gallery.predictive(results),
        curves=gallery.curves(),
        frames=gallery.frames(),
        panels=fields.PANELS,
        study=study,
        csv=base64.b64encode(table.encode(errors="replace")).decode() if len(table) < 1e6 else None,
        data=data,
        digest=embedding.digest(results, data),
    )


def notebook_summary(results: Results) -> str:
    """HTML with no script, which any notebook viewer shows."""
    return render("summary.html", results=results)
