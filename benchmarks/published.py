"""The published experiments, with each of our figures beside the paper's and the project's goal.

The papers are Takeishi and Kalousis (AISTATS 2023) and Yin et al. (APHYNITY, ICLR 2021). "Theirs" is
quoted from them, or from a run of the authors' code. --small shrinks the data, to try the harness out.
"""

import tempfile
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter

import numpy as np

import greyscape as gs
from benchmarks import harness
from benchmarks.classical import classical_estimates
from benchmarks.jobs import held_out
from benchmarks.trust.systems import SYSTEMS, rough
from greyscape import examples
from greyscape.examples.simulated import PENDULUM_W2

DIFFUSION = {"a": 0.0015, "b": 0.005}
SMALL = {
    "pendulum": {"episodes": 6, "test_episodes": 2},
    "predator_prey": {"windows": 200},
    "reaction_diffusion": {"series": 8, "test_series": 2, "size": 12},
    "damped_wave": {"series": 6, "test_series": 2, "size": 24},
}


@dataclass
class Bench:
    folder: Path
    small: bool
    seeds: int

    def example(self, name, *overrides, seed=0, **settings):
        """An example's study and its file of test rows."""
        settings |= SMALL.get(name, {}) if self.small else {}
        path = examples.write(name, tempfile.mkdtemp(dir=self.folder), seed, **settings)
        return gs.Study.read(path, overrides=list(overrides)), held_out(path)


def figure(name, ours, theirs=None, goal=None):
    return {"figure": name, "ours": ours, "theirs": theirs, "goal": goal}


def timed_fit(study, seed=0):
    start = perf_counter()
    return gs.fit(study, seed=seed), perf_counter() - start


def minima(fit, regularizer):
    found = fit.landscape(regularizer).minima
    return [minimum["at"] if minimum["isolated"] else "a valley" for minimum in found]


def percent_off(estimate, truth):
    return estimate and {name: 100 * (estimate[name] / value - 1) for name, value in truth.items()}


def mse(fit, test, at=None):
    return fit.predict(test, using="hybrid", at=at).mse


def extremes(values):
    return {"least": min(values), "most": max(values)}


def toy(bench):
    study, test = bench.example("toy")
    fit = gs.fit(study)
    yield figure("minima of `norm`", minima(fit, "norm"), "(√2, π/4)")
    yield figure("minima of `corr + normdif`", minima(fit, "corr + normdif"), "(1, 0) and (1, π/2)")
    yield figure("minima of `corr + normdif + c^2`", minima(fit, "corr + normdif + c^2"), "(1, 0)")
    yield figure("minima of `corr`", minima(fit, "corr"), goal="a valley")
    yield figure("test MSE", mse(fit, test), 0.018)


def pendulum(adapt, bench):
    study, test = bench.example("pendulum", f"fit.adapt={adapt}")
    fit, seconds = timed_fit(study)
    yield figure("g under `norm`", fit.landscape("norm").estimate, 10.1, "within 3% of 10")
    yield figure("g under `corr`", fit.landscape("corr").estimate, "9.95; 10.3 in a rerun")
    yield figure("test MSE", mse(fit, test), 0.016, "at most 0.008")
    across = [mse(fit, test, {"g": g}) for g in (8.0, 9.0, 10.0, 11.0, 12.0)]
    yield figure("test MSE over g's range", extremes(across), "alike", "within 25%")
    yield figure("seconds to fit", seconds)


def reaction_diffusion(adapt, goal, bench):
    study, test = bench.example("reaction_diffusion", f"fit.adapt={adapt}")
    fit, seconds = timed_fit(study)
    yield figure("test RMSE over 15 frames", mse(fit, test) ** 0.5, "about 0.01", f"at most {goal}")
    corners = [mse(fit, test, {"a": a, "b": b}) ** 0.5 for a, b in product([0.001, 0.002], [0.001, 0.01])]
    yield figure("test RMSE at the corners of the (a, b) range", extremes(corners), "alike", "alike")
    for regularizer, theirs, aim in [("spatial", None, "within 2"), ("norm", "misses", None)]:
        off = percent_off(fit.landscape(regularizer).estimate, DIFFUSION)
        yield figure(f"% off under `{regularizer}`", off, theirs, aim)
    yield figure("minima of `norm * corr`", minima(fit, "norm * corr"), "several, one near the truth")
    yield figure("seconds to fit", seconds)


def reaction_diffusion_noisy(bench):
    study, _ = bench.example("reaction_diffusion", noise=0.01)
    local = "du/dt = a*laplacian(u) + net(u, v)\ndv/dt = b*laplacian(v) + net(u, v)"
    beliefs = {
        "`spatial`": (study, "spatial"),
        "`net(u, v)`": (study.replace(equations=local), "norm"),
    }
    for belief, (variant, regularizer) in beliefs.items():
        off = percent_off(gs.fit(variant).landscape(regularizer).estimate, DIFFUSION)
        yield figure(f"% off under {belief}, with noise of sd 0.01", off, goal="within 5")


def one_dimension(bench):
    """Fisher's equation on a ring, with the defaults."""
    system = replace(SYSTEMS["fisher_field"], nets={"u": "net(u, reach=1)"})
    fit = gs.fit(system.study())
    for regularizer in ("spatial", "norm"):
        off = percent_off(fit.landscape(regularizer).estimate, system.truth)
        yield figure(f"% off under `{regularizer}`", off)
    test = replace(system, design=rough(0.1, 0.9, 12, 32)[:, 8:]).data(noise=None)
    yield figure("test RMSE", mse(fit, test) ** 0.5, goal=f"below the noise, {system.sd['u']}")


def operators(bench):
    """One cosine decays exactly as exp(−Dk²t), so the error of the fitted D is that of the Laplacian."""

    def error(cells, order, boundary):
        x, t = (np.arange(cells) + 0.5) * 2 * np.pi / cells, np.linspace(0, 1, 6)
        data = {"t": t, "u": np.einsum("s,t,x->stx", [1, 2], np.exp(-0.1 * t), np.cos(x))}
        grid = {"spacing": [2 * np.pi / cells], "order": order, "boundary": boundary}
        keys = {"equations": "du/dt = D*laplacian(u)", "parameters": {"D": [0.05, 0.2]}, "time": "t"}
        return gs.fit_theory(gs.Study(data=data, grid=grid, **keys))["D"] - 0.1

    for order, boundary in product([2, 4], ["periodic", "neumann"]):
        observed = float(np.log2(abs(error(8, order, boundary) / error(16, order, boundary))))
        yield figure(f"order of the {boundary} Laplacian, from 8 to 16 cells", observed, goal=order)


def predator_prey(split, bench):
    errors, seconds = [], []
    for seed in range(bench.seeds):
        study, test = bench.example("predator_prey", seed=seed, split=split)
        fit, taken = timed_fit(study, seed)
        errors.append(mse(fit, test))
        seconds.append(taken)
    published = (0.0036, "at most 0.0036") if split == "window" else ()
    yield figure(f"reconstruction MSE on test windows, split by {split}: each seed", errors)
    yield figure("the same: mean", float(np.mean(errors)), *published)
    yield figure("median seconds to fit", float(np.median(seconds)), goal="about 30")


def weights(example, regularizer, bench):
    """How the classical estimate moves with λ and the seed, on one set of data. Ours has no λ."""
    study, _ = bench.example(example)
    seeds = range(bench.seeds)

    def spread(label, estimates):
        for name in estimates[0]:
            yield figure(
                f"{name} over {bench.seeds} seeds: {label}", extremes([at[name] for at in estimates])
            )

    ours = [gs.fit(study, seed=seed).landscape(regularizer).minima[0]["at"] for seed in seeds]
    yield from spread(f"the minimum of `{regularizer}`", ours)
    for kind, weight in product(["inductive", "transductive"], [0.01] if bench.small else [1e-4, 0.01, 1.0]):
        found = [classical_estimates(study, seed, regularizer, weight, kind != "inductive") for seed in seeds]
        yield from spread(f"classical, {kind}, λ = {weight}", found)


def aphynity(study, test, truth, belief, theirs):
    """`theirs` is the paper's percentage error and log₁₀ MSE. Several parameters' errors are averaged."""
    fit = gs.fit(study)
    for regularizer, kind in [("norm", "generic"), (belief, "structural")]:
        off = percent_off(fit.landscape(regularizer).estimate, truth)
        error = off and float(np.mean(np.abs(list(off.values()))))
        published = (theirs[0], None) if kind == "generic" else (None, f"at most {theirs[0] / 2}")
        yield figure(f"% error under `{regularizer}` ({kind})", error, *published)
    yield figure("log₁₀ test MSE", float(np.log10(mse(fit, test))), theirs[1])


def aphynity_pendulum(bench):
    example = bench.example("damped_pendulum", series=25, test_series=25, noise=0.0)
    return aphynity(*example, {"w2": PENDULUM_W2}, "norm_where(v=0)", theirs=(4.0, -7.86))


def aphynity_reaction_diffusion(bench):
    truth = {"a": 0.001, "b": 0.005}
    overrides = ["grid.boundary=periodic", "grid.spacing=[0.0625, 0.0625]", "parameters.a=[0.0002, 0.002]"]
    settings = {"source": -0.005, "spacing": 0.0625, "periodic": True, "frames": 30, **truth}
    example = bench.example("reaction_diffusion", *overrides, series=200, test_series=50, **settings)
    return aphynity(*example, truth, "spatial", theirs=(2.3, -5.10))


def aphynity_wave(bench):
    return aphynity(*bench.example("damped_wave"), {"c": 330.0}, "spatial", theirs=(0.3, -4.64))


def tanks(bench):
    study, test = bench.example("tanks")
    fit = gs.fit(study)
    for model in ("theory", "hybrid"):
        yield figure(f"RMSE of the {model} on the validation record", fit.predict(test, using=model).rmse)
    yield figure("`predict_with`", gs.analyse(fit).to_dict()["predict_with"])


CASES = {
    "toy": toy,
    "pendulum": partial(pendulum, "auto"),
    "pendulum_learned": partial(pendulum, "learned"),
    "reaction_diffusion": partial(reaction_diffusion, "auto", 0.002),
    "reaction_diffusion_learned": partial(reaction_diffusion, "learned", 0.01),
    "reaction_diffusion_noisy": reaction_diffusion_noisy,
    "one_dimension": one_dimension,
    "operators": operators,
    "predator_prey": partial(predator_prey, "window"),
    "predator_prey_by_experiment": partial(predator_prey, "experiment"),
    "lambda_toy": partial(weights, "toy", "corr + normdif + c^2"),
    "lambda_pendulum": partial(weights, "pendulum", "corr"),
    "lambda_damped_pendulum": partial(weights, "damped_pendulum", "corr"),
    "aphynity_pendulum": aphynity_pendulum,
    "aphynity_reaction_diffusion": aphynity_reaction_diffusion,
    "aphynity_wave": aphynity_wave,
    "tanks": tanks,
}

if __name__ == "__main__":
    parser = harness.command_line(__doc__, CASES)
    parser.add_argument("--seeds", type=int, default=5, help="of the shuffles, and of the sweeps of λ")
    parser.add_argument("--small", action="store_true", help="shrink the data; the figures then mean little")
    arguments = parser.parse_args()

    def run_case(name):
        with tempfile.TemporaryDirectory() as temporary:
            yield from CASES[name](Bench(Path(temporary), arguments.small, arguments.seeds))

    title = "Published experiments" + (", shrunk" if arguments.small else "")
    harness.publish({title: harness.collect(arguments.names, run_case)}, arguments.json)
