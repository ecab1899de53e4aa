"""The sister methods' experiments: python -m benchmarks.sisters CASE --series 100

It fits the population, and forecasts new series from their first rows.
"""

import argparse
import time
from importlib.resources import files

import greyscape as gs
from benchmarks.sisters import data
from greyscape.examples.populations import shifted_pendulums

CASES = {
    "latent_patients": (data.latent_patients, files(__package__), 5),
    "forced_pendulums": (data.forced_pendulums, files(__package__), 50),
    "shifted_pendulums": (shifted_pendulums, files("greyscape.examples") / "studies", 50),
}
"""Each with the folder of its study, and its rows of warm-up."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("case", choices=CASES)
parser.add_argument("--series", type=int, default=100)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
simulate, folder, warmup = CASES[options.case]
tables = simulate(options.seed, options.series, test_series=100)
study = gs.Study.read(str(folder / f"{options.case}.toml")).replace(data=tables["data.csv"])
began = time.perf_counter()
fit = gs.fit(study)
print(f"Fitted in {time.perf_counter() - began:.0f} s.", flush=True)
for using in ("theory", "hybrid"):
    print(
        f"Test RMSE of the {using}: {fit.predict(tables['test.csv'], using, warmup=warmup).mse ** 0.5:.3f}",
        flush=True,
    )
