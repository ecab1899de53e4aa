"""The waterfall of the search for the theory's optimum."""

import math
from typing import Any

from greyscape.analysis.exhibits.lists import compact
from greyscape.report.figures import style
from greyscape.report.figures.style import Figure

MOST_STARTS = 1000
"""That are drawn, the best first."""


def waterfall(search: dict[str, Any]) -> Figure:
    """A flat step is an optimum that several starts found. The scale is that of log(1 + gap), which has 0."""
    gaps, best = search["waterfall"][:MOST_STARTS], search["reached_best"]
    heights, ranks = compact([math.log10(1 + gap) for gap in gaps]), list(range(1, len(gaps) + 1))
    texts, top = [f"{gap:.3g}" for gap in gaps], math.ceil(max(1, *heights))
    ticks = [0, *(10.0**power for power in range(0, top + 1, math.ceil(top / 6)))]
    data = [
        style.dots(name, ranks[own], heights[own], {"color": colour, "size": 6}, text=texts[own])
        | {"hoverinfo": "text"}
        for name, own, colour in (
            ("reached the best", slice(best), style.HYBRID),
            ("ended elsewhere", slice(best, None), style.GREY),
        )
    ]
    return style.figure(
        data,
        240,
        xaxis=style.axis("start, by rank"),
        yaxis=style.axis(
            "log-likelihood below the best",
            tickvals=[math.log10(1 + tick) for tick in ticks],
            ticktext=[f"{tick:g}" for tick in ticks],
            range=[-0.05 * top, 1.05 * top + 0.05],
        ),
    )
