"""How often 90% intervals hold the truth under each kind of noise, and what outliers do with no key set.

Each run fits a drug's absorption and decay, 80 rows of an ODE, with the noise stated and no nets. The case
`outliers` has 200 rows, of which 2% are moved by 10 to 100 times the noise, and states nothing.
"""

from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import linalg

from benchmarks import harness, runner
from benchmarks.trust.rates import grouped

KA, KE, DOSE, END, SD = 1.2, 0.25, 100.0, 16.0, 2.0
TRUTH = {"ka": KA, "ke": KE}
SHAKING = 3.0
OUTLYING, WILD_ROWS = 0.02, 200
KEY = ("case", "seed")


def curve(t):
    return DOSE * KA / (KA - KE) * (np.exp(-KE * t) - np.exp(-KA * t))


def shaken(rng, t):
    """An Ornstein–Uhlenbeck departure from the curve, drawn exactly."""
    kept = np.exp(-KE * np.diff(t, prepend=0))
    pushes = SHAKING * np.sqrt((1 - kept**2) / (2 * KE)) * rng.normal(size=len(t))
    return linalg.solve_triangular(np.eye(len(t)) - np.diag(kept[1:], -1), pushes, lower=True)


def _normal(rng, mean, _):
    return rng.normal(mean, SD)


def _growing(rng, mean, _):
    return rng.normal(mean, np.hypot(0.5, 0.1 * mean))


CASES = {
    "normal": (_normal, {}),
    "log": (lambda rng, mean, _: mean * rng.lognormal(0, 0.2, len(mean)), {"noise": {"c": "log"}}),
    "combined": (_growing, {"noise": {"c": "combined"}}),
    "formula": (
        _growing,
        {"noise": {"c": {"sd": "sqrt(a^2 + (b*c)^2)"}}, "parameters": {"a": (0.01, 10), "b": (0.001, 1)}},
    ),
    "student": (lambda rng, mean, _: mean + SD * rng.standard_t(3, len(mean)), {"noise": {"c": "student"}}),
    "laplace": (lambda rng, mean, _: rng.laplace(mean, SD), {"noise": {"c": "laplace"}}),
    "poisson": (lambda rng, mean, _: rng.poisson(mean), {"noise": {"c": "poisson"}}),
    "negative_binomial": (
        lambda rng, mean, _: rng.negative_binomial(10, 10 / (10 + mean)),
        {"noise": {"c": "negative_binomial"}},
    ),
    "censored": (_normal, {"noise": {"c": {"below": 10}}}),
    "process": (lambda rng, mean, t: rng.normal(mean + shaken(rng, t), SD), {"process": {"c": "estimate"}}),
    "outliers": (_normal, {}),
}


def _parameters(t, c, keys):
    import greyscape as gs

    study = gs.Study(
        equations="dgut/dt = -ka*gut\ndc/dt = ka*gut - ke*c",
        data={"t": t, "c": c},
        time="t",
        start=0,
        initial={"gut": DOSE, "c": 0},
        **keys | {"parameters": {"ka": (0.5, 10), "ke": (0.02, 0.5)} | keys.get("parameters", {})},
    )
    return gs.analyse(gs.fit(study)).to_dict()["parameters"]


def trial(case, seed):
    (draw, keys), rng, begun = CASES[case], np.random.default_rng(seed), perf_counter()
    rows = WILD_ROWS if case == "outliers" else 80
    t = END * np.arange(1, rows + 1) / rows
    c = draw(rng, curve(t), t)
    found = _parameters(t, c, keys | {"fit": {"nets": False}, "split": {"validation": 0}})
    values = TRUTH
    if case == "outliers":
        wild = rng.choice(rows, round(OUTLYING * rows), replace=False)
        c[wild] += SD * rng.choice([-1, 1], len(wild)) * 10 ** rng.uniform(1, 2, len(wild))
        values = {key: own["estimate"] for key, own in _parameters(t, c, {}).items()}
    inside = [bool(found[key]["interval"][0] <= values[key] <= found[key]["interval"][1]) for key in TRUTH]
    return {
        "case": case,
        "seed": seed,
        "inside": [all(inside)] if case == "outliers" else inside,
        "seconds": perf_counter() - begun,
    }


def main():
    parser = harness.command_line(__doc__, CASES)
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=[0, 100], help="from the first, up to the second"
    )
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/families.jsonl"))
    arguments = parser.parse_args()
    wanted = [(case, seed) for case in arguments.names for seed in range(*arguments.seeds)]
    finished = runner.read(arguments.out, KEY)
    runner.run(
        trial,
        [key for key in wanted if key not in finished],
        arguments.out,
        arguments.jobs,
        "{0[case]}".format,
    )
    records = runner.read(arguments.out, KEY)
    rows = [
        {"case": case, "runs": len(own), "inside": f"{np.mean([record['inside'] for record in own]):.1%}"}
        for case, own in grouped([records[key] for key in wanted], "case").items()
    ]
    harness.publish({"Within the interval": rows}, arguments.json)


if __name__ == "__main__":
    main()
