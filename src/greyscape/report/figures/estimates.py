"""Each parameter's estimates: by the theory alone and under each belief, over its allowed and likely
ranges."""

from typing import Any

import numpy as np

from greyscape.data.segments import evenly
from greyscape.report import rounding
from greyscape.report.figures import style
from greyscape.report.figures.style import Figure
from greyscape.report.wording import Family

MOST_BELIEFS, MOST_ENTRIES = 8, 40
_GLOSSES = {"norm": "norm (smallest)", "corr": "corr (uncorrelated)", "spatial": "spatial (local)"}
_PLAIN = {"color": style.THEORY, "symbol": "diamond", "size": 9}
_CHOSEN = {"color": style.INK, "size": 10}
_OTHER = {"color": "white", "size": 8, "line": {"color": style.GREY, "width": 2}}


def _said(entry: dict[str, Any]) -> str:
    interval = f" ({rounding.span(entry['interval'])})" if entry["interval"] else ""
    return rounding.estimate(entry["estimate"], entry["interval"]) + interval


def _marks(
    name: str, entries: list[dict[str, Any]], places: list[float], marker: dict[str, Any], along: str
) -> Figure:
    values, intervals = ([entry[key] for entry in entries] for key in ("estimate", "interval"))
    colour = marker.get("line", marker)["color"]
    x, y = (values, places) if along == "x" else (places, values)
    bars = style.bars(along, values, intervals, colour)
    return style.dots(name, x, y, marker, text=list(map(_said, entries)), hoverinfo="text+name", **bars)


def _value_axis(family: Family, entries: list[dict[str, Any]]) -> dict[str, Any]:
    unit = family.first["unit"]
    ends = [end for e in entries for end in (e["estimate"], *(e["allowed"] or ())) if end is not None]
    log = family.first["range"][0] > 0 and bool(ends) and max(ends) > 30 * min(ends) > 0
    scale = style.log_ticks(min(ends), max(ends)) | {"type": "log"} if log else {}
    return style.axis(family.name + f" ({unit})" * bool(unit), **scale)


def _beliefs(entry: dict[str, Any], belief: str | None) -> list[tuple[str, dict[str, Any], dict[str, Any]]]:
    if belief is None:
        return []
    if entry["decided_by"] == "data":
        return [("hybrid (any belief)", entry, _CHOSEN)]
    if entry["decided_by"] == "explanation":
        beliefs = list(entry["by_regularizer"].items())[-MOST_BELIEFS:]
        return [
            ("best explanation", entry, _CHOSEN),
            *((_GLOSSES.get(key, key), own, _OTHER) for key, own in beliefs),
        ]
    chosen = "with the penalty" if entry["decided_by"] == "penalty" else _GLOSSES.get(belief, belief)
    others = [item for item in entry["by_regularizer"].items() if item[0] != belief][-MOST_BELIEFS:]
    others = [] if entry["decided_by"] == "penalty" else others
    return [(chosen, entry, _CHOSEN), *((_GLOSSES.get(key, key), own, _OTHER) for key, own in others)]


def _shade(key: str, x: list[Any], y: list[Any]) -> Figure:
    """One of `style.RANGES`, by its corners."""
    colour = style.RANGES[key]
    return style.line(key, x, y, colour, 0, fill="toself", fillcolor=colour, hoverinfo="skip")


def _single(family: Family, belief: str | None) -> Figure:
    entry = family.first
    rows = [("theory alone", entry["theory_only"], _PLAIN), *_beliefs(entry, belief)]
    if spread := entry.get("per_window"):
        across = {"estimate": spread["median"], "interval": [spread["low"], spread["high"]]}
        rows.append(("90% of the windows", across, {"color": style.HYBRID, "symbol": "square", "size": 8}))
    data, bottom = [], len(rows) - 0.5
    for key in filter(entry.get, style.RANGES):
        data.append(_shade(key, [entry[key][k] for k in (0, 1, 1, 0)], [-0.5, -0.5, bottom, bottom]))
    if allowed := entry["allowed"]:
        room = {"size": 60, "opacity": 0}  # Plotly leaves room around markers, but not around a fill.
        data.append(style.dots("room", allowed, [0, 0], room, hoverinfo="skip"))
    data += [_marks(name, [own], [k], marker, "x") for k, (name, own, marker) in enumerate(rows)]
    undecided = {"text": "<i>does not decide it</i>", "xref": "paper", "x": 0.5, "showarrow": False}
    labels = {"tickvals": list(range(len(rows))), "ticktext": [style.text(row[0], 20) for row in rows]}
    return style.figure(
        data,
        56 + 24 * len(rows),
        xaxis=_value_axis(family, [entry]),
        yaxis=labels | {"range": [bottom, -0.5], "showline": False, "showgrid": False, "fixedrange": True},
        annotations=[
            undecided | {"y": k, "font": {"color": style.GREY, "size": 11}}
            for k, (_, own, _) in enumerate(rows)
            if own["estimate"] is None
        ],
        margin={"l": 124, "t": 4},
        showlegend=False,
    )


def _several(family: Family, belief: str | None) -> Figure:
    """An entry a column. Of many, an even choice from the least estimate to the greatest."""
    labels = list(family.entries)
    if len(labels) > MOST_ENTRIES:
        order = np.argsort([family.entries[label]["estimate"] or 0 for label in labels])
        labels = [labels[k] for k in evenly(order, MOST_ENTRIES)]
    entries, places = [family.entries[label] for label in labels], list(range(len(labels)))
    shades = [
        _shade(
            key,
            [x for k in places for x in (k - 0.35, k + 0.35, k + 0.35, k - 0.35, None)],
            [
                y
                for e in entries
                for low, high in [e[key] or [None] * 2]
                for y in (low, low, high, high, None)
            ],
        )
        for key in style.RANGES
        if any(e[key] for e in entries)
    ]
    small = {"size": 7 if len(labels) <= 16 else 5}
    data = [
        *shades,
        _marks(
            "theory alone",
            [e["theory_only"] for e in entries],
            [k - 0.15 for k in places],
            _PLAIN | small,
            "y",
        ),
    ]
    if belief:
        name = "best explanation" if family.first["decided_by"] == "explanation" else "hybrid"
        data.append(_marks(name, entries, [k + 0.15 for k in places], _CHOSEN | small, "y"))
    step = -(-len(labels) // 14)
    ticks = {"tickvals": places[::step], "ticktext": [style.text(label, 12) for label in labels[::step]]}
    some = f" ({len(labels)} of {len(family.entries):,}, by estimate)" * (len(labels) < len(family.entries))
    xaxis = style.axis(f"series or group{some}", showgrid=False, range=[-0.6, len(labels) - 0.4], **ticks)
    return style.figure(data, 210, xaxis=xaxis, yaxis=_value_axis(family, entries))


def estimates(family: Family, belief: str | None) -> Figure:
    """With no nets there is no `belief`, and only the theory's estimates are drawn."""
    return _single(family, belief) if family.single else _several(family, belief)
