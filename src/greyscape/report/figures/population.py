"""Each group against its population, and the visual predictive check."""

from statistics import NormalDist
from typing import Any

import numpy as np

from greyscape.analysis.entries import own_values
from greyscape.analysis.exhibits.lists import compact
from greyscape.analysis.exhibits.predictive import PERCENTILES
from greyscape.report.figures import style
from greyscape.report.figures.style import Figure
from greyscape.report.wording import Results

MOST_GROUPS, MOST_LABELLED = 200, 16
"""That are drawn, evenly by rank; and that have their labels on the axis."""
_TAILS, _MIDDLE = "rgba(0,114,178,0.18)", "rgba(213,94,0,0.22)"


def groups(results: Results, name: str) -> Figure:
    """In the order of their values. The shade holds the study's level of the population."""
    own, entry, found = results["population"][name], results["parameters"][name], own_values(results, name)
    ranked = sorted((key for key in found if found[key]["interval"]), key=lambda key: found[key]["estimate"])
    ranks = np.unique(np.linspace(0, len(ranked) - 1, min(len(ranked), MOST_GROUPS)).round().astype(int))
    labels, log = [ranked[k] for k in ranks], own["scale"] == "log"
    values, intervals = ([found[key][part] for key in labels] for part in ("estimate", "interval"))
    x, texts = (ranks + 1).tolist(), [style.text(key) for key in labels]
    marker = {"color": style.INK, "size": 6 if len(x) <= 60 else 3}
    bars = style.bars("y", values, intervals, style.GREY)
    bars["error_y"]["thickness"] = 1
    data = [style.dots("own value", x, compact(values), marker, text=texts, hoverinfo="text+y", **bars)]
    ends, drawn = [0.5, len(ranked) + 0.5], [end for pair in intervals for end in pair]
    if (typical := entry["estimate"]) is not None:
        half = NormalDist().inv_cdf((1 + results["run"]["level"]) / 2) * own["spread"]["estimate"]
        low, high = compact(typical * np.exp([-half, half]) if log else [typical - half, typical + half])
        look = {"fill": "toself", "fillcolor": _TAILS, "hoverinfo": "skip"}
        data[:0] = [
            style.line("population", ends + ends[::-1], [low, low, high, high], _TAILS, 0, **look),
            style.line("typical value", ends, [typical] * 2, style.THEORY),
        ]
        drawn += [low, high]
    ticks = {"tickvals": x, "ticktext": texts} if len(x) <= MOST_LABELLED else {}
    scale = {"type": "log"} | style.log_ticks(min(drawn), max(drawn)) if log and drawn else {}
    return style.figure(
        data,
        280,
        xaxis=style.axis(own["varies"] + ("" if ticks else ", by rank"), range=ends, **ticks),
        yaxis=style.axis(name + f" ({entry['unit']})" * bool(entry["unit"]), **scale),
    )


def predictive_check(panel: dict[str, Any]) -> Figure:
    x, faint = panel["middles"], {"color": "rgba(102,114,127,0.4)", "size": 4}
    data = [style.dots("data", panel["x"], panel["y"], faint, hoverinfo="skip")]
    for percentile, observed, (low, high) in zip(PERCENTILES, panel["observed"], panel["bands"], strict=True):
        shade, colour, dash = (
            (_MIDDLE, style.CORRECTION, "solid") if percentile == 50 else (_TAILS, style.THEORY, "dash")
        )
        look = {"fill": "toself", "fillcolor": shade, "hoverinfo": "skip", "showlegend": False}
        data.append(style.line("simulated", x + x[::-1], low + high[::-1], shade, 0, **look))
        data.append(
            style.line(f"{percentile}th percentile", x, observed, colour, 2, dash, mode="lines+markers")
        )
    return style.figure(data, 340, xaxis=style.axis(panel["x_title"]), yaxis=style.axis(panel["title"]))
