"""greyscape's side of the timed jobs: `python -m benchmarks.jobs JOB STUDY [ARGUMENT ...]` prints JSON."""

import json
import resource
import sys
from pathlib import Path
from time import perf_counter

import greyscape as gs
from benchmarks.processes import megabytes


def held_out(path):
    """The file of test rows beside a study."""
    return next(path.parent.glob("test.*"))


def explore(path, *overrides):
    """What the recipe does: fit, draw `norm` and `corr`, estimate, and score the test rows."""
    fit = gs.fit(gs.Study.read(path, overrides=list(overrides)))
    on = None
    if path.parent.name == "predator_prey":  # as in the recipe, the slices are those of one window
        on = path.with_name("data.csv").read_text().splitlines()[1].split(",")[0]
    estimates = [fit.landscape(regularizer, on=on).estimate for regularizer in ("norm", "corr")]
    return {"estimate": estimates[0], "mse": fit.predict(held_out(path), using="hybrid").mse}


def one_more_landscape(path):
    fit = gs.fit(gs.Study.read(path, overrides=["fit.adapt=exact"]))
    fit.landscape("norm").values.load()
    start = perf_counter()
    points = fit.landscape("norm * corr").values.size
    return {"timed": perf_counter() - start, "points": points}


def theory(path):
    return {"estimate": gs.fit_theory(gs.Study.read(path))}


def score(path, saved):
    return {"mse": gs.load(saved).predict(held_out(path), using="hybrid").mse}


def calls(path, scratch):
    """Each Python call's seconds, with the process's peak memory so far."""
    from greyscape.data.load import load

    measured = {}

    def timed(name, call, *arguments):
        start = perf_counter()
        value = call(*arguments)
        measured[name] = [perf_counter() - start, megabytes(resource.getrusage(resource.RUSAGE_SELF))]
        return value

    study = timed("Study.read", lambda: gs.Study.read(path))
    timed("data.load", load, study)
    timed("fit_theory", lambda: gs.fit_theory(study))
    fit = timed("fit", gs.fit, study)
    timed("fit.landscape", lambda: fit.landscape("norm * corr").values)
    timed("fit.predict", lambda: fit.predict(held_out(path)).table)
    result = timed("analyse", gs.analyse, fit)
    timed("result.report", result.report, Path(scratch) / "report.html")
    timed("fit.save", fit.save, Path(scratch) / "saved")
    timed("load", gs.load, Path(scratch) / "saved")
    return measured


JOBS = {job.__name__: job for job in (explore, one_more_landscape, theory, score, calls)}

if __name__ == "__main__":
    name, study_path, *rest = sys.argv[1:]
    print(json.dumps(JOBS[name](Path(study_path), *rest), default=float))
