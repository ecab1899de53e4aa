"""Time and peak memory of every command and Python call, and how `run` grows with the size of a study.

The studies are enlarged from the held-out half of the trust benchmark. "Cold" starts with an empty
compile cache, and "warm" with the cache that the cold run left. Memory is that of the largest process.
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import harness
from benchmarks.processes import GREYSCAPE, cold_and_warm, measure, module

# Each size has ten times the data or the parameters of the last.
GROWTH = {
    "rows": [1_000, 10_000, 100_000, 1_000_000],
    "times": [200, 2_000, 20_000],
    "series": [10, 100, 1_000],
    "parameters": [2, 20],
    "side": [26, 81, 256],
}
INPUTS = {"small": ("series", 10), "large": ("rows", 100_000), "field": ("side", 81)}


def write(kind, size, folder):
    measure(module("workloads", kind, str(size), folder))
    return folder / "study.toml"


def costs(cold, warm):
    return {"cold s": cold.seconds, "warm s": warm.seconds, "peak MB": max(cold.megabytes, warm.megabytes)}


def growth(kind, folder, options):
    last = None
    for size in GROWTH[kind][: options.sizes]:
        command = [GREYSCAPE, "run", write(kind, size, folder), "--out"]
        row = costs(*cold_and_warm(lambda scratch, command=command: [*command, scratch], options.limit))
        if last:
            row |= {
                "warm time ×": row["warm s"] / last["warm s"],
                "memory ×": row["peak MB"] / last["peak MB"],
            }
        yield {"size": size, **row}
        last = row


def commands(kind, size, folder, options):
    study, saved = write(kind, size, folder), folder / "saved"
    test = next(folder.glob("test.*"))
    measure([GREYSCAPE, "run", study, "--out", saved, "--set", "split.confirm=0.2"], limit=options.limit)

    def copy(scratch):
        return shutil.copytree(saved, scratch / "saved")

    lines = {
        "--help": lambda _: [],
        "example": lambda scratch: ["damped_pendulum", scratch],
        "check": lambda _: [study],
        "run": lambda scratch: [study, "--out", scratch],
        "explore": lambda scratch: [copy(scratch), "--regularizer", "product=norm * corr"],
        "predict": lambda scratch: [saved, test, "--out", scratch / "predicted.csv"],
        "confirm": lambda scratch: [
            copy(scratch),
            "--regularizer",
            "norm",
            "--data",
            next(folder.glob("data.*")),
        ],
        "sweep": lambda scratch: [study, "--seeds", "2", "--jobs", "2", "--out", scratch],
    }
    for name, line in lines.items():
        runs = cold_and_warm(lambda at, name=name, line=line: [GREYSCAPE, name, *line(at)], options.limit)
        yield {"command": name, **costs(*runs)}


def calls(kind, size, folder, options):
    study = write(kind, size, folder)
    cold, warm = cold_and_warm(lambda scratch: module("jobs", "calls", study, scratch), options.limit)
    for name, (seconds, peak) in cold.result.items():
        yield {"call": name, "cold s": seconds, "warm s": warm.result[name][0], "peak MB so far": peak}


TABLES = {
    "Commands": {f"commands_{name}": partial(commands, *study) for name, study in INPUTS.items()},
    "Python calls": {f"calls_{name}": partial(calls, *study) for name, study in INPUTS.items()},
    "Growth of `run`": {kind: partial(growth, kind) for kind in GROWTH},
}
CASES = {name: case for cases in TABLES.values() for name, case in cases.items()}

if __name__ == "__main__":
    parser = harness.command_line(__doc__, CASES)
    parser.add_argument("--sizes", type=int, help="grow through only this many sizes")
    parser.add_argument("--limit", type=float, default=900, help="seconds before a process counts as failed")
    arguments = parser.parse_args()

    def run_case(name):
        with tempfile.TemporaryDirectory() as temporary:
            yield from CASES[name](Path(temporary), arguments)

    rows = harness.collect(arguments.names, run_case)
    tables = {title: [row for row in rows if row["case"] in cases] for title, cases in TABLES.items()}
    harness.publish(tables, arguments.json)
