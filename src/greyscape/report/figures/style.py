"""The look that all figures share. The colours are Okabe and Ito's, which colour-blind readers tell apart."""

import html
import math
from collections.abc import Sequence
from typing import Any

Figure = dict[str, Any]

INK, GREY, RULE = "#1c2733", "#66727f", "#e6eaee"
THEORY, CORRECTION, HYBRID = "#0072b2", "#d55e00", "#009e73"
ALLOWED, BAND, VEIL = "rgba(230,159,0,0.22)", "rgba(213,94,0,0.22)", "rgba(226,230,235,0.9)"
RANGES = {"allowed": ALLOWED, "likely": "rgba(0,158,115,0.38)"}
"""The shades of a parameter's two ranges, the wider first."""
DASHES = ("dash", "dot", "dashdot")

_FONT = '-apple-system, "Segoe UI", Roboto, Helvetica, Arial, sans-serif'
_AXIS = {
    "automargin": True,
    "exponentformat": "e",
    "gridcolor": RULE,
    "linecolor": "#c3cad2",
    "showline": True,
    "tickfont": {"size": 11, "color": GREY},
    "ticklabelstandoff": 3,
    "title": {"font": {"size": 12}, "standoff": 8},
    "zeroline": False,
}
TEMPLATE = {
    "layout": {
        "font": {"family": _FONT, "size": 12, "color": INK},
        "hoverlabel": {"bgcolor": "white", "bordercolor": "#c3cad2", "font": {"color": INK}},
        "hovermode": "closest",
        "legend": {"orientation": "h", "x": 0, "y": 1.0, "yanchor": "bottom"},
        "margin": {"l": 56, "r": 12, "t": 10, "b": 42},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


def text(value: object, longest: int = 48) -> str:
    """Plotly reads tags in labels, and in a notebook TeX too."""
    label = str(value)
    label = label if len(label) <= longest else label[: longest - 1] + "…"
    return html.escape(label, quote=False).replace("$", "&#36;").replace("%", "&#37;")


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": text(title)}} | options


def log_ticks(low: float, high: float) -> dict[str, Any]:
    """Round numbers, written in full, for a log scale over this range."""
    decades = math.log10(high / low)
    fine = (1, 1.2, 1.5, *range(2, 10))
    leads = fine if decades < 0.6 else (1, 2, 5) if decades < 1.5 else (1, 3) if decades < 3 else (1,)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1, math.ceil(decades / 8) or 1)
    ticks = [float(f"{lead}e{power}") for power in powers for lead in leads]
    return {"tickvals": ticks, "ticktext": [f"{tick:g}" for tick in ticks]}


def figure(data: list[dict[str, Any]], height: int, **layout: Any) -> Figure:
    return {"data": data, "layout": {"template": TEMPLATE, "height": height} | layout}


def line(
    name: str, x: Any, y: Any, colour: str, width: float = 2, dash: str = "solid", **more: Any
) -> Figure:
    style = {"color": colour, "width": width, "dash": dash}
    return {"type": "scatter", "mode": "lines", "name": text(name), "x": x, "y": y, "line": style} | more


def dots(name: str, x: Any, y: Any, marker: dict[str, Any], **more: Any) -> Figure:
    return {"type": "scatter", "mode": "markers", "name": text(name), "x": x, "y": y, "marker": marker} | more


def colour_bar(title: str, **options: Any) -> dict[str, Any]:
    return {
        "title": {"text": text(title, 36), "side": "right", "font": {"size": 12}},
        "thickness": 10,
        "outlinewidth": 0,
        "exponentformat": "e",
        "tickfont": {"size": 11, "color": GREY},
        "xpad": 6,
        "ypad": 0,
    } | options


def bars(direction: str, values: Sequence[Any], intervals: Sequence[Any], colour: str) -> dict[str, Any]:
    """Error bars along "x" or "y". A value or an interval may be None."""
    pairs = [
        (v, ends) if v is not None and ends else (0, (0, 0))
        for v, ends in zip(values, intervals, strict=True)
    ]
    lengths = {
        "array": [ends[1] - value for value, ends in pairs],
        "arrayminus": [value - ends[0] for value, ends in pairs],
    }
    return {f"error_{direction}": lengths | {"color": colour, "thickness": 2, "width": 0}}
