"""A population in words: how much each parameter varies."""

import math

from greyscape.report import rounding, wording
from greyscape.report.wording import Results
from greyscape.study.errors import listed

HIGH_SHRINKAGE = 0.3
"""Savic and Karlsson (2009): past it, plots of the groups' own values mislead."""
NOTABLE_CORRELATION = 3.0
"""In standard errors of Fisher's z."""


def rows(results: Results) -> list[list[str]]:
    """With a header. Empty if nothing varies."""
    found = [
        [
            name,
            f"{own['groups']:,}",
            rounding.estimate(own["spread"]["estimate"], own["spread"]["interval"]),
            rounding.span(own["spread"]["interval"]),
            own["scale"],
            f"{own['shrinkage']:.0%}",
        ]
        for name, own in results.get("population", {}).items()
    ]
    interval = f"{wording.percent(results['run']['level'])} interval"
    return [["", "groups", "spread", interval, "scale", "shrinkage"], *found] * bool(found)


def notes(results: Results) -> list[str]:
    population = results["population"]
    found = [
        "The estimates are the typical values. A spread is an sd on the parameter's scale: on a log scale, "
        "0.2 is about 20%. Each group's own values are in parameters.csv."
    ]
    if shrunk := [name for name, own in population.items() if own["shrinkage"] > HIGH_SHRINKAGE]:
        found.append(f"The groups' own values of {listed(shrunk)} lean much on the typical value.")
    for a, own in population.items():
        for b, size in own["correlations"].items():
            if a > b:
                continue
            if own["correlated"] and population[b]["correlated"]:
                found.append(f"{a} and {b} have a correlation of {size:.2f}.")
            elif (
                math.atanh(min(abs(size), 0.999)) * math.sqrt(max(own["groups"] - 3, 0)) > NOTABLE_CORRELATION
            ):
                found.append(
                    f"{a} and {b} were fitted as independent, and show a correlation of {size:.2f}. To allow "
                    "for it, name them as `correlated` under [population]."
                )
    return found
