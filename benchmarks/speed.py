"""greyscape against the alternatives: whole processes, on the same data and cores.

"Cold" starts with an empty compile cache, and "warm" with the cache that the cold run left.
Where the recipe takes over a minute, 50 passes of each of its loops are timed and the rest extrapolated.
Its error is then the figure measured with the authors' code; --whole runs it to the end instead.
Times are single runs, so use an idle machine.
"""

import tempfile
from functools import cache, partial
from pathlib import Path

from benchmarks import harness
from benchmarks.processes import GREYSCAPE, cold_and_warm, measure, module

AUTHORS_MSE = {"pendulum": 0.016, "predator_prey": 0.0036, "reaction_diffusion": 0.01**2}


class Bench:
    """Each example is written once, and each recipe run once, however many cases use it."""

    def __init__(self, folder, whole):
        self.folder, self.whole = folder, whole
        self.study, self.recipe = cache(self._study), cache(self._recipe)

    def _study(self, example):
        measure([GREYSCAPE, "example", example, self.folder / example])
        return self.folder / example / "study.toml"

    def _recipe(self, example):
        steps = ["--steps", "50"] if example in AUTHORS_MSE and not self.whole else []
        return measure(module("baselines.recipe", example, self.study(example).parent, *steps))

    def ours(self, job, example, *overrides):
        return cold_and_warm(lambda _: module("jobs", job, self.study(example), *overrides))


def comparison(against, baseline, cold, warm, target):
    times = {"baseline s": baseline, "cold s": cold, "warm s": warm}
    return {
        "against": against,
        **times,
        "cold ×": baseline / cold,
        "warm ×": baseline / warm,
        "target ×": target,
    }


def errors(baseline, ours, note):
    return {"baseline MSE": baseline, "our MSE": ours, "note": note}


def recipe_label(recipe):
    return "recipe, extrapolated" if recipe.result["skipped_seconds"] else "recipe"


def against_recipe(example, target, bench, overrides=()):
    recipe = bench.recipe(example)
    cold, warm = bench.ours("explore", example, *overrides)
    seconds = recipe.seconds + recipe.result["skipped_seconds"]
    row = comparison(recipe_label(recipe), seconds, cold.seconds, warm.seconds, target)
    if "mse" in recipe.result:
        return row | errors(recipe.result["mse"], cold.result["mse"], "test rows")
    return row | errors(AUTHORS_MSE[example], cold.result["mse"], "test rows; the authors' code's error")


def one_more_landscape(example, bench):
    recipe = bench.recipe(example)
    cold, warm = (process.result for process in bench.ours("one_more_landscape", example))
    seconds = recipe.result["seconds"]["landscape"]
    row = comparison(recipe_label(recipe), seconds, cold["timed"], warm["timed"], "1000")
    return row | {"note": f"in process; our {cold['points']} points against 400"}


def whole_run(bench):
    study = bench.study("damped_pendulum")
    baseline = measure(module("baselines.diffrax_hybrid", study.parent))
    cold, warm = cold_and_warm(lambda scratch: [GREYSCAPE, "run", study, "--out", scratch])
    measure([GREYSCAPE, "run", study, "--out", bench.folder / "scored"])
    mse = measure(module("jobs", "score", study, bench.folder / "scored")).result["mse"]
    row = comparison("one Diffrax fit", baseline.seconds, cold.seconds, warm.seconds, "2 cold, 5 warm")
    return row | errors(baseline.result["mse"], mse, "damped_pendulum's test rows")


def theory_only(bench):
    lmfit = module("baselines.lmfit_theory", bench.study("lynx_hare").parent)
    baseline = measure(lmfit)
    cold, warm = bench.ours("theory", "lynx_hare")
    misfits = [measure([*lmfit, side.output]).result["mse"] for side in (baseline, cold)]
    row = comparison("lmfit", baseline.seconds, cold.seconds, warm.seconds, "5 warm")
    return row | errors(*misfits, "lynx_hare's fitted rows; 16 starts each")


LEARNED = ["fit.adapt=learned"]
CASES = {
    "toy": partial(against_recipe, "toy", "3 cold, 10 warm"),
    "pendulum": partial(against_recipe, "pendulum", "50"),
    "predator_prey": partial(against_recipe, "predator_prey", "25"),
    "reaction_diffusion": partial(against_recipe, "reaction_diffusion", "500"),
    "toy_learned": partial(against_recipe, "toy", "2", overrides=LEARNED),
    "pendulum_learned": partial(against_recipe, "pendulum", "10", overrides=LEARNED),
    "reaction_diffusion_learned": partial(against_recipe, "reaction_diffusion", "50", overrides=LEARNED),
    "pendulum_landscape": partial(one_more_landscape, "pendulum"),
    "reaction_diffusion_landscape": partial(one_more_landscape, "reaction_diffusion"),
    "whole_run": whole_run,
    "theory_only": theory_only,
}

if __name__ == "__main__":
    parser = harness.command_line(__doc__, CASES)
    parser.add_argument("--whole", action="store_true", help="extrapolate nothing; this takes hours")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        shared = Bench(Path(temporary), arguments.whole)
        rows = harness.collect(arguments.names, lambda name: [CASES[name](shared)])
    harness.publish({"Speed": rows}, arguments.json)
