"""A regularizer on one slice, the hybrid's error on it, and the split at one of its points.

Each trace that the page changes is known to it by its `meta`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from greyscape.analysis.exhibits.lists import compact
from greyscape.report.figures import style
from greyscape.report.figures.style import Figure

Sheet = dict[str, Any]

DECADES = 6
"""How far below the highest value a log scale reaches."""
_STAR = {"symbol": "star", "size": 15, "color": "white", "line": {"color": style.INK, "width": 1.3}}
_VALLEY = {"size": 6, "color": "white", "line": {"color": style.INK, "width": 1.2}}
_ESTIMATE = {"size": 22, "color": "rgba(255,255,255,0.4)", "line": {"color": style.INK, "width": 2}}
_PICK = {"symbol": "cross", "size": 12, "color": style.CORRECTION, "line": {"color": "white", "width": 1}}
_EXPLANATION = {
    "symbol": "triangle-up",
    "size": 12,
    "color": style.HYBRID,
    "line": {"color": "white", "width": 1},
}
_HEIGHT = 0.8
"""With one parameter, explanations stand at this share of the height, clear of the minima."""
_CROWDED = 0.03
"""An explanation within this share of each range of a better one goes unnumbered, so that numbers stay
legible."""
_GREYS = [[0, "#ffffff"], [1, "#2b3642"]]


def _frame(sheet: Sheet, data: list[Figure], height_axis: dict[str, Any], **layout: Any) -> Figure:
    axes = []
    for title, log, nodes in zip(sheet["titles"], sheet["log"], sheet["axes"], strict=True):
        ends = [nodes[0], nodes[-1]]
        scale = style.log_ticks(*ends) | {"type": "log"} if log else {}
        shown = np.log10(ends).tolist() if log else ends
        axes.append(style.axis(title, range=shown, **scale))
    if len(axes) == 2:
        flat = {"showgrid": False, "ticks": "outside", "tickcolor": "#c3cad2"}
        return style.figure(data, 340, xaxis=axes[0] | flat, yaxis=axes[1] | flat, **layout)
    return style.figure(data, 280, xaxis=axes[0], yaxis=height_axis, hovermode="x", **layout)


def _points(role: str, name: str, sheet: Sheet, places: list[dict[str, float]], marker: Figure) -> Figure:
    """On a plane. With one parameter they are upright lines, through the whole height."""
    x, *rest = ([place[key] for place in places] for key in sheet["names"])
    if rest:
        return style.dots(name, x, rest[0], marker, meta=role, cliponaxis=False, hoverinfo="x+y+name")
    colour, dash = (style.CORRECTION, "solid") if role == "pick" else (style.INK, "dot")
    upright = [value for place in x for value in (place, place, None)], [0, 1, None] * len(x)
    return style.line(name, *upright, colour, 1.5, dash, meta=role, yaxis="y2", hoverinfo="skip")


def _marks(sheet: Sheet, estimate: dict[str, float] | None) -> list[Figure]:
    return [
        _points("estimate", "estimate", sheet, [estimate] if estimate else [], _ESTIMATE),
        _points("pick", "picked", sheet, [], _PICK) | {"hoverinfo": "skip"},
    ]


def _upright(sheet: Sheet) -> dict[str, Any]:
    hidden = {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}
    return {} if sheet["axes"][1:] else {"yaxis2": hidden}


def _notes(text: str) -> list[dict[str, Any]]:
    place = {"xref": "paper", "yref": "paper", "x": 0.5, "y": 0.97, "showarrow": False}
    return [place | {"text": text, "bgcolor": "white", "borderpad": 4}] * bool(text)


def _heat(axes: list[Any], z: Any, **options: Any) -> Figure:
    return {"type": "heatmap", "x": axes[0], "y": axes[1], "z": z} | options


def _veil(sheet: Sheet) -> list[Figure]:
    """Over the places where the hybrid fits clearly worse, so that no minimum is read there."""
    axes, worse, name = sheet["axes"], sheet["worse"], "fits worse"
    if worse is None:
        return []
    options = {"name": name, "meta": "worse", "hoverinfo": "skip"}
    if axes[1:]:
        return [_heat(axes, worse, colorscale=[[0, style.VEIL], [1, style.VEIL]], showscale=False, **options)]
    shade = {"fill": "tozeroy", "fillcolor": style.VEIL, "yaxis": "y2"}
    steps = {"line": {"shape": "hvh", "width": 0}}
    return [style.line(name, axes[0], [flag or 0 for flag in worse], style.VEIL) | options | shade | steps]


def _unveiled(sheet: Sheet, heights: np.ndarray) -> dict[str, float]:
    """The colours' range. They are spent on the places that a belief can choose among."""
    clear = heights[np.isfinite(heights) & np.isnan(np.array(sheet["worse"], float))]
    varies = sheet["worse"] and len(clear) and np.ptp(clear)
    return {"zmin": float(clear.min()), "zmax": float(clear.max())} if varies else {}


def _minima(sheet: Sheet, minima: list[dict[str, Any]]) -> list[Figure]:
    isolated = [minimum for minimum in minima if minimum["isolated"]]
    # A valley that lies above the lowest minimum is of no interest, and is mostly a range's edge.
    # Nor is one drawn on a slice of more parameters, which its points miss.
    valley = [at for m in minima[:1] for at in m.get("valley", []) if len(at) == len(sheet["names"])]
    if sheet["axes"][1:]:
        return [
            _points("valley", "valley", sheet, valley, _VALLEY),
            _points("minima", "minimum", sheet, [minimum["at"] for minimum in isolated], _STAR),
        ]
    name, options = sheet["names"][0], {"cliponaxis": False, "hoverinfo": "skip"}
    floor = [at[name] for at in valley], [minima[0]["value"] for _ in valley]
    points = [m["at"][name] for m in isolated], [m["value"] for m in isolated]
    return [
        style.dots("valley", *floor, _VALLEY, meta="valley", **options),
        style.dots("minimum", *points, _STAR, meta="minima", **options),
    ]


def _explanations(sheet: Sheet, explanations: Sequence[dict[str, Any]]) -> list[Figure]:
    """Each at its own values of the parameters, with its number in the list."""
    if not explanations:
        return []
    places = np.array([[own["at"][name] for own in explanations] for name in sheet["names"]])
    shares = np.array(
        [
            np.interp(own, axis, np.linspace(0, 1, len(axis)))
            for own, axis in zip(places, sheet["axes"], strict=True)
        ]
    ).T
    numbers = [
        str(k + 1) * bool((np.abs(shares[:k] - own).max(axis=1) > _CROWDED).all())
        for k, own in enumerate(shares)
    ]
    x, *rest = places.tolist()
    y, axis = (rest[0], "y") if rest else ([_HEIGHT] * len(x), "y2")
    options = {
        "meta": "explanations",
        "mode": "markers+text",
        "text": numbers,
        "textposition": "top right",
        "textfont": {"color": style.INK, "weight": "bold", "shadow": "0 0 3px white"},
        "hovertext": [style.text(f"{k}. {own['says']}", 100) for k, own in enumerate(explanations, 1)],
        "hoverinfo": "text",
        "cliponaxis": False,
        "yaxis": axis,
    }
    return [style.dots("explanations", x, y, _EXPLANATION, **options)]


def landscape(
    sheet: Sheet,
    name: str,
    values: list[Any],
    minima: list[dict[str, Any]],
    estimate: dict[str, float] | None = None,
    *,
    log: bool = False,
    explanations: Sequence[dict[str, Any]] = (),
) -> Figure:
    """`values` has the first parameter along a row. Where the data decide, the minima are not marked."""
    array = np.array(values, float)
    log = log and np.nanmin(array, initial=0) >= 0 and np.nanmax(array, initial=0) > 0
    floor = np.nanmax(array, initial=0) / 10**DECADES
    ring, pick = _marks(sheet, estimate)
    lowest = _minima(sheet, [] if sheet["decides"] == "data" else minima)
    marks = [*_veil(sheet), ring, *lowest, *_explanations(sheet, explanations), pick]
    if sheet["axes"][1:]:
        heights = np.log10(np.maximum(array, floor)) if log else array
        trace = _heat(
            sheet["axes"],
            compact(heights) if log else values,
            **_unveiled(sheet, heights),
            customdata=values,
            colorscale="Viridis",
            reversescale=True,
            colorbar=style.colour_bar("log₁₀ " * bool(log) + name),
            hovertemplate="%{x:.4g}, %{y:.4g}: %{customdata:.3g}<extra></extra>",
        )
    else:
        trace = style.line(name, sheet["axes"][0], values, "#453781", 2.5)
        trace["hovertemplate"] = "%{y:.3g}<extra></extra>"
    height = style.axis(name, **({"type": "log", "dtick": 1} if log else {"rangemode": "tozero"}))
    data = [trace | {"meta": "values", "name": style.text(name)}, *marks]
    notes = _notes("Grey: the hybrid fits worse" if sheet["worse"] else "")
    return _frame(sheet, data, height, annotations=notes, showlegend=False, **_upright(sheet))


def error(sheet: Sheet, estimate: dict[str, float] | None = None) -> Figure:
    """On a scale of at least fourfold, so that an error that hardly changes looks flat."""
    axes, values, title = sheet["error"]["axes"], sheet["error"]["values"], "error (% of the data's spread)"
    array = np.array(values, float)
    known = array[np.isfinite(array)]
    low = max(known.min(), 1e-12) if len(known) else 1.0
    high = max(min(known.max(initial=0), 300.0), 4 * low)
    ticks = style.log_ticks(low / 2, high)
    if axes[1:]:
        trace = _heat(
            axes,
            compact(np.log10(np.maximum(array, low))),
            customdata=values,
            zmin=float(np.log10(low / 1.2)),
            zmax=float(np.log10(high)),
            colorscale=_GREYS,
            colorbar=style.colour_bar(title, **ticks | {"tickvals": np.log10(ticks["tickvals"]).tolist()}),
            hovertemplate="%{x:.4g}, %{y:.4g}: %{customdata:.3g}%<extra></extra>",
        )
    else:
        trace = style.line(
            "error", axes[0], values, style.GREY, 2.5, hovertemplate="%{y:.3g}%<extra></extra>"
        )
    shown = np.log10([low / 2, high]).tolist()
    height = style.axis(title, type="log", range=shown, **ticks)
    note = "" if len(known) else "These data have no measurements to compare with."
    if len(known) == array.size and known.max() <= 1.02 * low:
        note = f"The same everywhere: {low:.2g}%"
    data = [trace | {"meta": "error"}, *_marks(sheet, estimate)]
    return _frame(sheet, data, height, annotations=_notes(note), showlegend=False, **_upright(sheet))


def split(found: dict[str, Any], equation: dict[str, Any]) -> Figure:
    """At the point that the slices go through. With no one variable to follow, against the hybrid's value."""
    weights = np.array(found["weights"][0] or [np.nan] * len(equation["theory"]))
    theory, correction = (weights @ np.array(equation[part], float) for part in ("theory", "correction"))
    total = compact(theory + correction)
    parts = [
        ("sum", "their sum: the hybrid", total, "#c3cad2", 7),
        ("theory", "theory", compact(theory), style.THEORY, 2.2),
        ("correction", "correction", compact(correction), style.CORRECTION, 2.2),
    ]
    data = [
        style.line(name, found["x"], y, colour, width, meta=role)
        if found["x"]
        else style.dots(name, total, y, {"color": colour, "size": 5}, meta=role)
        for role, name, y, colour, width in parts
    ]
    yaxis = style.axis(equation["title"], zeroline=True, zerolinecolor="#c3cad2")
    return style.figure(data, 250, xaxis=style.axis(found["title"]), yaxis=yaxis)
