"""Several figures as the panels of one."""

from typing import Any

from greyscape.report.figures import style
from greyscape.report.figures.style import Figure


def _suffix(number: int) -> str:
    return "" if number == 1 else str(number)


def tiled(figures: list[Figure], columns: int = 2) -> Figure:
    """Each has one x axis, and one y axis or a second that lies over it."""
    columns = min(columns, len(figures))
    rows = -(-len(figures) // columns)
    data: list[Figure] = []
    layout: dict[str, Any] = {"annotations": [], "showlegend": False}
    for k, figure in enumerate(figures):
        row, column = divmod(k, columns)
        across = [(column + 0.14 * bool(column)) / columns, (column + 0.76 + 0.14 * bool(column)) / columns]
        up = [1 - (row + (0.8 if rows > 1 else 1)) / rows, 1 - row / rows]
        x, y, over = (_suffix(number) for number in (k + 1, 2 * k + 1, 2 * k + 2))
        own = figure["layout"]
        layout[f"xaxis{x}"] = own["xaxis"] | {"domain": across, "anchor": f"y{y}"}
        layout[f"yaxis{y}"] = own["yaxis"] | {"domain": up, "anchor": f"x{x}"}
        if "yaxis2" in own:
            layout[f"yaxis{over}"] = own["yaxis2"] | {"overlaying": f"y{y}", "anchor": f"x{x}"}
        inside = {"xref": f"x{x} domain", "yref": f"y{y} domain"}
        layout["annotations"] += [note | inside for note in own.get("annotations", [])]
        for trace in figure["data"]:
            trace = trace | {"xaxis": f"x{x}", "yaxis": f"y{over if 'yaxis' in trace else y}"}
            if "colorbar" in trace:
                trace["colorbar"] = trace["colorbar"] | {
                    "x": across[1],
                    "y": sum(up) / 2,
                    "len": up[1] - up[0],
                }
            data.append(trace)
    return style.figure(data, rows * (figures[0]["layout"]["height"] + 20), **layout)
