"""Run one experiment on an example's folder, and print its result as JSON."""

import argparse
import json
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.baselines.recipe.clock import Clock

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name", choices=["toy", "pendulum", "reaction_diffusion", "predator_prey"])
parser.add_argument("folder", type=Path)
parser.add_argument("--steps", type=int, help="time this many steps of each loop, and extrapolate")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

torch.manual_seed(arguments.seed)
clock = Clock(arguments.steps)
found = import_module(f"{__package__}.{arguments.name}").run(arguments.folder, clock)
times = {"skipped_seconds": clock.skipped, "seconds": clock.whole, "seconds_each": clock.each}
print(json.dumps(times if clock.skipped else times | found))  # a model cut short has no result to show
