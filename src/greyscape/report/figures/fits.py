"""The correction against a variable, and the data against both models."""

from typing import Any

import numpy as np

from greyscape.analysis.exhibits.lists import compact
from greyscape.report.figures import style
from greyscape.report.figures.style import Figure

_MODELS = {"hybrid": ("hybrid", style.HYBRID, "solid"), "theory": ("theory alone", style.THEORY, "dash")}


def correction(panel: dict[str, Any]) -> Figure:
    knots, faint = panel["knots"], {"color": "rgba(102,114,127,0.35)", "size": 4}
    data = [style.dots("at the data", panel["x"], panel["y"], faint, hoverinfo="skip")]
    if band := panel["band"]:
        outline = knots + knots[::-1], band[0] + band[1][::-1]
        data.append(
            style.line("band", *outline, style.BAND, 0, fill="toself", fillcolor=style.BAND, hoverinfo="skip")
        )
    data.append(style.line("correction", knots, panel["curve"], style.CORRECTION, 2.5))
    for dash, (formula, values) in zip(style.DASHES, panel["formulas"].items(), strict=False):
        data.append(style.line(formula, knots, values, style.INK, 1.5, dash, hoverlabel={"namelength": -1}))
    tick = {"symbol": "line-ns-open", "size": 9, "color": "rgba(102,114,127,0.45)"}
    data.append(
        style.dots(
            "where the data lie", panel["x"], [0] * len(panel["x"]), tick, yaxis="y2", hoverinfo="skip"
        )
    )
    across, up = panel["titles"]
    yaxis = style.axis(f"correction to {up}", zeroline=True, zerolinecolor="#c3cad2")
    rug = {"domain": [0, 0.05], "range": [-1, 1], "visible": False, "fixedrange": True}
    xaxis = style.axis(across, anchor="y2")
    return style.figure(data, 270, xaxis=xaxis, yaxis=yaxis | {"domain": [0.06, 1]}, yaxis2=rug)


def _within_reach(measured: np.ndarray, models: list[np.ndarray]) -> dict[str, Any]:
    """A range that a model which blew up cannot flatten the data in."""
    known, drawn = (array[np.isfinite(array)] for array in (measured, np.concatenate(models)))
    if not (len(known) and len(drawn) and (spread := np.ptp(known))):
        return {}
    low, high = known.min() - spread, known.max() + spread
    if low <= drawn.min() and drawn.max() <= high:
        return {}
    ends = max(low, min(drawn.min(), known.min())), min(high, max(drawn.max(), known.max()))
    return {"range": [float(ends[0] - spread / 20), float(ends[1] + spread / 20)]}


def _held_stretch(x: list[float] | None, held: np.ndarray, measured: np.ndarray) -> list[dict[str, Any]]:
    """A shade over the held-out rows, if they lie together. Among many markers the open ones do not show."""
    rows = np.flatnonzero(held)
    if not x or len(rows) < 2 or (np.isfinite(measured) & ~held)[rows[0] : rows[-1]].any():
        return []
    ends = {"x0": x[rows[0]], "x1": x[rows[-1]], "y0": 0, "y1": 1, "yref": "paper"}
    label = {"text": "held out", "textposition": "top center", "font": {"size": 11, "color": style.GREY}}
    look = {"fillcolor": "rgba(102,114,127,0.08)", "line": {"width": 0}, "layer": "below"}
    return [{"type": "rect", "label": label} | ends | look]


def data_and_fits(found: dict[str, Any], series: dict[str, Any], name: str) -> Figure:
    """With the residuals below. With no one variable to follow, against the measurement itself."""
    own, held = series["names"][name], np.array(series["held"], bool)
    measured, x, title = np.array(own["data"], float), series["x"] or own["data"], found["titles"][name]
    size = 6 if len(x) <= 150 else 3.5
    markers = {
        "data": (~held, {"color": style.INK, "size": size}),
        "held out": (held, {"color": style.INK, "size": size + 1, "symbol": "circle-open"}),
    }
    across, up = (np.array(values, object) for values in (x, own["data"]))
    data = [
        style.dots(label, across[rows].tolist(), up[rows].tolist(), marker)
        for label, (rows, marker) in markers.items()
        if rows.any()
    ]
    models = {key: np.array(own[key], float) for key in _MODELS if key in own}
    for key in models:
        label, colour, dash = _MODELS[key]
        marker = {"color": colour, "size": size - 1, "symbol": "diamond" if key == "theory" else "circle"}
        data.append(
            style.line(label, x, own[key], colour, 2, dash)
            if series["x"]
            else style.dots(label, x, own[key], marker)
        )
        below = {"yaxis": "y2", "showlegend": False}
        data.append(style.dots(f"data − {label}", x, compact(measured - models[key], 3), marker, **below))
    residuals = style.axis("residual", domain=[0, 0.26], zeroline=True, zerolinecolor=style.GREY, nticks=6)
    return style.figure(
        data,
        340,
        xaxis=style.axis(found["x_title"] or f"measured {title}", anchor="y2"),
        yaxis=style.axis(title, domain=[0.32, 1], **_within_reach(measured, list(models.values()))),
        yaxis2=residuals,
        shapes=_held_stretch(series["x"], held, measured),
    )
