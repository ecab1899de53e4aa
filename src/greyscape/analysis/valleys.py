"""Descending a surface from many starts, and telling points from valleys."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from greyscape.analysis.chart import Chart
from greyscape.analysis.descent import descend

APART = 2e-3
"""In units of the ranges: points nearer than this are the same minimum."""


class Minimum(NamedTuple):
    chart: Chart
    value: float
    loose: Bool[np.ndarray, " parameters"]
    """The parameters that vary along its valley. An isolated minimum has none."""
    valley: Float[np.ndarray, "points parameters"]


def explore(
    chart: Chart,
    value: Callable[[np.ndarray, np.ndarray], np.ndarray],
    starts: np.ndarray,
    reach: float = np.inf,
) -> list[tuple[np.ndarray, Minimum]]:
    """The minima of `value(x, units)` that these starts lead to, each with its coordinates."""
    context, size = chart.adaptation.context, starts.shape[1]
    spans = np.sum(chart.tangents**2, axis=0)

    def confined(x: np.ndarray) -> np.ndarray:
        x = np.clip(x, -reach, reach)
        for _ in range(3 if chart.refits.any() else 1):
            scaled_points = chart.scaled_points(x)
            x = (
                x
                + np.where(context.space.periodic, 0, np.clip(scaled_points, 0, 1) - scaled_points)
                @ chart.tangents
                / spans
            )
        return x

    def plain(x: np.ndarray) -> np.ndarray:
        rows = x.reshape(-1, size)
        return value(rows, context.space.inside(chart.scaled_points(rows))).reshape(x.shape[:-1])

    nudges = min(0.02, reach / 2) * np.r_[np.eye(size), -np.eye(size)]
    typical = np.nan_to_num(
        np.abs(plain(confined(starts[0] + nudges)) - plain(confined(starts[:1]))).max(), posinf=0
    )

    def walled(x: np.ndarray, _: np.ndarray) -> np.ndarray:
        inner = confined(x)
        return plain(inner) + 100 * typical * np.sum((x - inner) ** 2, axis=-1)

    ends = confined(descend(walled, starts)[0])
    values = plain(ends)
    kept: list[int] = []
    scaled_points = context.space.inside(chart.scaled_points(ends))
    for k in np.argsort(values, kind="stable"):
        if np.isfinite(values[k]) and all(
            context.space.gap(scaled_points[k], scaled_points[other]).max() > APART for other in kept
        ):
            kept.append(k)
    found: list[tuple[np.ndarray, Minimum]] = []
    while kept and len(found) < 8:
        k = kept.pop(0)
        # From a minimum that is a point, every small push leads back. In a valley, some lead elsewhere.
        pushed = confined(ends[k] + nudges)
        rise = np.nan_to_num(np.abs(plain(pushed) - values[k]).max(), posinf=0)
        back = confined(descend(walled, pushed)[0])
        after, level = plain(back), 1e-5 * rise + 1e-11 * abs(values[k])
        loose = (
            context.space.gap(context.space.inside(chart.scaled_points(back)), scaled_points[k]) > APART
        )[after <= values[k] + level].any(axis=0)
        if loose.any() and after.min() < values[k] - 1e-2 * rise:
            # It was no minimum, only a place where the descent had stalled.
            ends[k], values[k] = back[after.argmin()], after.min()
            scaled_points[k] = context.space.inside(chart.scaled_points(ends[k]))
            if all(
                context.space.gap(scaled_points[k], m.chart.scaled).max() > APART
                and values[k] < m.value - level
                for _, m in found
            ):
                kept.insert(0, k)
            continue
        members = [k] + [other for other in kept if loose.any() and values[other] <= values[k] + 100 * level]
        loose = loose | (context.space.gap(scaled_points[members], scaled_points[k]) > APART).any(axis=0)
        kept = [other for other in kept if other not in members]
        found.append(
            (
                ends[k],
                Minimum(
                    replace(chart, scaled=scaled_points[k]), float(values[k]), loose, scaled_points[members]
                ),
            )
        )
    found.sort(key=lambda item: item[1].value)
    # A higher point that only a range's edge holds up is no minimum of the regularizer itself.
    edge = [
        (
            (np.abs(m.chart.scaled - 0.5) > 0.5 - 1e-6)
            & ~context.space.periodic
            & chart.directions.any(axis=1)
        ).any()
        for _, m in found
    ]
    return [
        item
        for k, item in enumerate(found)
        if not edge[k] or item[1].value <= found[0][1].value + 1e-6 * typical
    ]
