"""Studies of any size: `python -m benchmarks.workloads KIND SIZE FOLDER` writes one, with its data."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.trust.systems import SYSTEMS, inputs, ring, rough


def rows(count):
    """A regression."""
    return replace(SYSTEMS["enzyme_inhibited"], design=inputs(0.1, 12, count))


def times(count):
    """One series of an ODE, sampled ever more densely."""
    return replace(SYSTEMS["duffing"], design=ring(2, 2, 1), t=np.linspace(0, 15, count))


def series(count):
    """An ODE whose series each have a start and a parameter of their own."""
    system = SYSTEMS["duffing"]
    own = {"k": {"range": system.ranges["k"], "per": "series"}}
    return replace(system, design=ring(0.8, 2, count), ranges=system.ranges | own)


def parameters(count):
    """A regression on a sum of peaks, each with a height and a width to fit."""
    peaks = range(count // 2)
    truth = {name: value for i in peaks for name, value in [(f"h{i}", 2.0 + i % 3), (f"w{i}", 0.25)]}
    return replace(
        SYSTEMS["decay_few_rows"],
        theory={"y": " + ".join(f"h{i}*exp(-((x - {i})/w{i})^2)" for i in peaks)},
        truth=truth,
        ranges={name: [value / 3, 2 * value] for name, value in truth.items()},
        design=inputs(-1, len(peaks), 1000),
        sd={"y": 0.05},
    )


def side(cells):
    """A field of `cells` × `cells`."""
    return replace(SYSTEMS["allen_cahn_field"], design=rough(-1, 1, 6, cells, cells))


KINDS = {kind.__name__: kind for kind in (rows, times, series, parameters, side)}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def write(system, folder):
    """The test file is the same experiment with other noise."""
    suffix = "npz" if system.spacing else "csv"
    for seed, name in enumerate(["data", "test"]):
        if system.spacing:
            np.savez(folder / f"{name}.npz", **system.data(seed))
        else:
            system.data(seed).to_csv(folder / f"{name}.csv", index=False, float_format="%.9g")
    tables = system.tables
    tables["data"]["file"] = f"data.{suffix}"
    (folder / "study.toml").write_text("".join(f"{key} = {toml(item)}\n" for key, item in tables.items()))


if __name__ == "__main__":
    kind, size, target = sys.argv[1:]
    write(KINDS[kind](int(size)), Path(target))
