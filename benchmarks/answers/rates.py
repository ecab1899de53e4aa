"""Rates from the trials' records. Each rule gives a record's outcomes: none, where it does not apply.

Every run counts. What is null or absent, as after a crash, is no answer and covers nothing.
"""

from collections import Counter
from statistics import median

from benchmarks.answers.oracle import TOLERANCE
from benchmarks.trust.oracle import Z90
from benchmarks.trust.rates import covers, grouped, rate

SURE = ("stable", "explained")


def _is_near(estimate, found, tolerance=None):
    return abs(estimate - found["truth"]) <= (tolerance or TOLERANCE * abs(found["truth"]))


# A judge says whether a method's sure answer for a parameter is right, or gives None if it has none.


def greyscape_answer(found):
    return _is_near(found["estimate"], found, found["tolerance"]) if found.get("verdict") in SURE else None


def textbook_interval(found):
    plain = found.get("theory_only") or {}
    estimate, stderr = plain.get("estimate"), plain.get("stderr")
    return None if None in (estimate, stderr) else [estimate - Z90 * stderr, estimate + Z90 * stderr]


def plain_answer(found):
    if (interval := textbook_interval(found)) is None:
        return None
    estimate = found["theory_only"]["estimate"]
    return _is_near(estimate, found) if interval[1] - estimate <= TOLERANCE * abs(estimate) else None


def sindy_answer(found):
    return None if found.get("estimate") is None else _is_near(found["estimate"], found)


def right(judge):
    return lambda record: [judge(found) is True for found in record["parameters"].values() if found["due"]]


def wrong(judge):
    return lambda record: [judge(found) is False for found in record["parameters"].values()]


def holds(interval):
    return lambda record: [covers(interval(found), found) for found in record["parameters"].values()]


def first_is_true(group):
    return lambda record: [record.get("first", {}).get("is_true", False)] if record["group"] == group else []


def has_likely(record):
    return [bool(found.get("likely")) for found in record["parameters"].values()]


def is_due(record):
    return [found["due"] for found in record["parameters"].values()]


GREYSCAPE = {
    "sure and right, where an answer is due": (right(greyscape_answer), "75%; 90% inside"),
    "sure, but outside the tolerance": (wrong(greyscape_answer), "at most 3%"),
    "`likely` holds the truth": (holds(lambda found: found.get("likely")), "88%"),
    "`allowed` holds the truth": (holds(lambda found: found.get("allowed")), "95%"),
    "the true term or its twin is first (runs)": (first_is_true("inside"), "90%"),
    '"nothing is missing" is first, where so (runs)': (first_is_true("nothing"), "93%"),
    "`likely` is given": (has_likely, None),
    "an answer is due": (is_due, None),
}
PLAIN = {
    "sure and right, where an answer is due": (right(plain_answer), None),
    "sure, but outside the tolerance": (wrong(plain_answer), None),
    "the textbook interval holds the truth": (holds(textbook_interval), None),
}
SINDY = {
    "right, where an answer is due": (right(sindy_answer), None),
    "outside the tolerance": (wrong(sindy_answer), None),
}


def rates_table(rules, records, timed=True):
    if not records:
        return []
    groups = {"all": records}
    for key in ("strength", "group"):
        groups |= dict(sorted(grouped(records, key).items()))
    rows = [
        {"rate": name, **{label: rate(rule, group) for label, group in groups.items()}, "goal": goal}
        for name, (rule, goal) in rules.items()
    ]
    seconds = {label: median(record["seconds"] for record in group) for label, group in groups.items()}
    return rows + [{"rate": "median seconds", **seconds}] * timed


def theory_row(name, records):
    rates = {label: rate(rule, records) for label, (rule, _) in list(GREYSCAPE.items())[:-2]}
    return {"theory": name, "runs": len(records), **rates, "seconds": median(r["seconds"] for r in records)}


def summarise(records):
    methods = grouped(records, "method")
    ours, sindy = methods["greyscape"], [each for each in methods["pysindy"] if each.get("applies", True)]
    shared = {record["seed"] for record in sindy}
    skipped = Counter(record["theory"] for record in methods["pysindy"] if record["seed"] not in shared)
    return {
        "greyscape": rates_table(GREYSCAPE, ours),
        "The plain fit": rates_table(PLAIN, ours, timed=False),
        "PySINDy, which gives no interval, so that every estimate counts": rates_table(SINDY, sindy),
        "greyscape, where PySINDy applies": rates_table(GREYSCAPE, [r for r in ours if r["seed"] in shared]),
        "PySINDy does not apply: a state is hidden, or the theory is not linear in its coefficients": [
            {"theory": name, "runs": runs} for name, runs in sorted(skipped.items())
        ],
        "greyscape on each theory": [theory_row(*group) for group in sorted(grouped(ours, "theory").items())],
        "Failed runs": [
            {key: record[key] for key in ("method", "seed", "theory", "failed")}
            for record in records
            if "failed" in record
        ],
    }
