"""The page of a sweep: for each parameter, each seed's estimate and interval, by setting."""

from typing import Any

import pandas as pd

from greyscape.report import embedding, wording
from greyscape.report.figures import style
from greyscape.report.figures.style import Figure
from greyscape.report.rendering import render

MOST_PANELS = 24


def _panel(name: str, rows: pd.DataFrame, settings: list[str], title: str) -> Figure:
    """The seeds of a setting stand side by side."""
    places = rows.setting.map(settings.index) + 0.5 * ((rows.seed + 0.5) / (rows.seed.max() + 1) - 0.5)
    known: Any = rows.astype(object).where(rows.notna(), None)
    values = known.estimate.tolist()
    intervals = [None if None in ends else ends for ends in zip(known.low, known.high, strict=True)]
    points = style.dots(
        "estimate",
        places.tolist(),
        values,
        {"color": style.INK, "size": 8},
        text=[
            f"seed {row.seed}: {wording.VERDICTS[row.verdict]}"
            + f", {wording.NEGLIGIBLE}" * bool(row.negligible)
            + f", tolerance {wording.tolerance({'tolerance': row.tolerance})}"
            for row in rows.itertuples()
        ],
        hoverinfo="y+text",
        **style.bars("y", values, intervals, style.INK),
    )
    bands = [
        style.line(
            key,
            [x for place in places.tolist() for x in (place, place, None)],
            [
                y
                for ends in zip(known[f"{key}_low"], known[f"{key}_high"], strict=True)
                for y in (*ends, None)
            ],
            colour,
            14,
            hoverinfo="skip",
            zorder=-1,
        )
        for key, colour in style.RANGES.items()
    ]
    ticks = {"tickvals": list(range(len(settings))), "ticktext": [style.text(s, 24) for s in settings]}
    xaxis = style.axis(title, range=[-0.5, len(settings) - 0.5], showgrid=False, **ticks)
    return style.figure([points, *bands], 280, xaxis=xaxis, yaxis=style.axis(name))


def sweep_page(table: pd.DataFrame, keys: list[str]) -> str:
    labels = [", ".join(map(str, values)) or "as written" for values in table[keys].to_numpy(object)]
    groups = list(table.assign(setting=labels).groupby("parameter", sort=False))
    settings = list(dict.fromkeys(labels))
    figures = {
        str(name): _panel(str(name), rows, settings, ", ".join(keys)) for name, rows in groups[:MOST_PANELS]
    }
    data = embedding.pack({"figures": figures})
    return render("sweep.html", figures=figures, count=len(groups), data=data, digest="none")
