"""One run: a system, a kind of noise and a seed, fitted and set beside the truth."""

from time import perf_counter

import greyscape as gs
from benchmarks.classical import classical_estimates
from benchmarks.trust import oracle
from benchmarks.trust.systems import SYSTEMS

_KEPT = ("estimate", "interval", "allowed", "tolerance", "verdict", "decided_by", "theory_only")


def trial(name, noise, seed, classical):
    """A record that holds all that the summary needs, so that no summary fits or simulates."""
    system = SYSTEMS[name]
    record = {"system": name, "noise": noise, "seed": seed, "half": system.half}
    record |= {"ratio": oracle.blind_spot_ratio(system), "blind": oracle.in_blind_spot(system)}
    ideal = oracle.ideal_half_widths(system, noise)
    start = perf_counter()
    try:
        study = system.study(seed, noise)
        results = gs.analyse(gs.fit(study, seed=seed)).to_dict()
        record["seconds"] = perf_counter() - start
        penalised = classical_estimates(study, seed) if classical else {}
    except Exception as error:
        return record | {"failed": f"{type(error).__name__}: {error}"}
    record["parameters"] = {
        parameter: {key: results["parameters"][parameter][key] for key in _KEPT}
        | {"truth": truth, "ideal": ideal[parameter], "classical": penalised.get(parameter)}
        for parameter, truth in system.truth.items()
    }
    record["detected"] = results["missing"]["detected"]
    if system.one_term and record["detected"]:
        (equation,) = system.missing
        formulas = [term["formula"] for term in (results["missing"]["terms"] or {}).get(equation) or []]
        record["terms"] = formulas
        record["named"] = [oracle.is_missing_term(system, equation, formula) for formula in formulas]
    return record
