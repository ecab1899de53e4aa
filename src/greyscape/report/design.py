"""A planned experiment in the terminal."""

from typing import Any

from greyscape.report import rounding
from greyscape.report.text import joined, table_of, wrap
from greyscape.study.errors import counted, listed


def _outlook(results: dict[str, Any]) -> list[str]:
    entries, other = results["parameters"], results["also_measure"]
    done = [key for key, own in entries.items() if own["settled_already"]]
    settled = [key for key, own in entries.items() if own["settles"] and key not in done]
    stuck = [key for key, own in entries.items() if own["out_of_reach"]]
    later = [key for key in entries if key not in done + settled + stuck]
    said = [f"The data already settle {listed(done)}."] * bool(done)
    said += [f"It may settle {listed(settled)}."] * bool(settled)
    if wider := [key for key, own in entries.items() if (own["gain"] or 0) < 1]:
        said.append(f"The range of {listed(wider)} may even widen, since more may be missing out there.")
    said += [f"{listed(later)} will take more experiments, or wider limits."] * bool(later)
    if stuck:
        said.append(f"Within these limits, no experiment on the measured names can settle {listed(stuck)}.")
        said.append(
            f"Measure `{other['name']}` too: to 2%, it narrows "
            f"{listed(f'{key} {rounding.plain(gain, 2)} times' for key, gain in other['gains'].items())}."
            if other
            else "No other name of the study would. Widen the limits, or measure the process itself that "
            "each one sets."
        )
    return wrap(" ".join(said))


def summary(results: dict[str, Any]) -> str:
    starts = listed(f"{key} = {rounding.plain(value, 4)}" for key, value in results["starts"].items())
    rows = [["", f"{results['range']} now", "times narrower", "at random", "expected", "tolerance"]]
    for key, own in results["parameters"].items():
        gains = (rounding.plain(own[which], 2) for which in ("gain", "gain_at_random"))
        sizes = (f"±{rounding.plain(own[which], 2)}" for which in ("half_width", "tolerance"))
        rows.append([key, rounding.span(own["now"]), *gains, *sizes])
    return joined(
        [
            wrap(
                f"The next experiment: {counted(results['rows'], 'row')}"
                + f", starting from {starts}" * bool(starts)
                + "."
            ),
            table_of(rows),
            _outlook(results),
            wrap(
                "These gains are the most to hope for: new data often show more that is missing, and other "
                "formulas to explain it."
            ),
        ]
    )
