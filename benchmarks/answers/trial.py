"""One run: a seed's problem, solved by one method and set beside the truth."""

from time import perf_counter

from benchmarks.answers import oracle
from benchmarks.answers.generator import draw

_KEPT = ("estimate", "likely", "allowed", "tolerance", "verdict", "theory_only")


def trial(method, seed):
    """A record that holds all that the summary needs. A crash leaves the truth in it, with no answer."""
    problem = draw(seed)
    record = {
        "method": method,
        "seed": seed,
        "theory": problem.name,
        "edit": str(problem.edit),
        "kind": problem.edit.kind,
        "group": problem.edit.group,
        "size": problem.size,
        "strength": problem.strength,
        "noise": problem.noise_kind,
        "parameters": oracle.facts(problem),
    }
    solve, start = _solver(method), perf_counter()
    try:
        results = solve(problem, seed)
    except Exception as error:
        return record | {"failed": f"{type(error).__name__}: {error}", "seconds": perf_counter() - start}
    record["seconds"] = perf_counter() - start
    if results is None:
        return record | {"applies": False}
    for name, found in record["parameters"].items():
        found |= {key: results["parameters"][name].get(key) for key in _KEPT}
    if results.get("explanations"):
        record["first"] = _first_explanation(problem, results)
    return record


def _solver(method):
    """A function of a problem and a seed. The method's library is imported before the clock starts."""
    if method == "greyscape":
        import greyscape as gs

        def solve(problem, seed):
            return gs.analyse(gs.fit(problem.study(seed, problem.noise_kind), seed=seed)).to_dict()
    else:
        from benchmarks.answers.sindy import estimates

        def solve(problem, seed):
            found = estimates(problem, seed)
            return found and {"parameters": {name: {"estimate": value} for name, value in found.items()}}

    return solve


def _first_explanation(problem, results):
    first = {key: results["explanations"][0].get(key) for key in ("says", "kinds", "equations", "adequate")}
    terms = (results.get("missing") or {}).get("terms") or {}
    best = {name: listed[0] for name, listed in terms.items() if listed}
    formulas = {name: term["formula"] for name, term in best.items() if term["score"] == 0}
    is_true = oracle.is_true_explanation(problem, first["kinds"], formulas)
    return first | {"formulas": formulas, "is_true": is_true}
