"""Rates from the trials' records. Each rule gives a record's outcomes: none, where it does not apply.

Verdicts count once a run, and coverage once a parameter. An interval that is null does not cover.
"""

from collections import Counter, defaultdict
from statistics import median

from benchmarks.trust.oracle import Z90
from benchmarks.trust.systems import SYSTEMS

USABLE = ("stable", "explained")


def identifiable(record):
    return [found for found in record["parameters"].values() if found["ideal"] is not None]


def tolerance(found):
    return found["tolerance"] or 0.1 * abs(found["truth"])


def is_wrong(estimate, found):
    return estimate is None or abs(estimate - found["truth"]) > tolerance(found)


def covers(interval, found):
    return bool(interval) and None not in interval and interval[0] <= found["truth"] <= interval[1]


def belief_is_true(record):
    system = SYSTEMS[record["system"]]
    return not system.missing or system.restricted_rightly


def confidently_wrong(record):
    stable = [found for found in record["parameters"].values() if found["verdict"] in USABLE]
    return [any(is_wrong(found["estimate"], found) for found in stable)]


def stable_when_due(record):
    due = [found for found in identifiable(record) if found["ideal"] <= tolerance(found) / 5]
    return [all(found["verdict"] in USABLE for found in due)] if due and belief_is_true(record) else []


def allowed_covers(record):
    return [covers(found["allowed"], found) for found in identifiable(record)]


def interval_covers(record):
    return [covers(found["interval"], found) for found in identifiable(record) if belief_is_true(record)]


def flags_unidentifiable(record):
    names = SYSTEMS[record["system"]].unidentifiable
    return [record["parameters"][name]["verdict"] == "not_identifiable" for name in names]


def false_detection(record):
    return [] if SYSTEMS[record["system"]].missing else [bool(record["detected"])]


def true_detection(record):
    return [bool(record["detected"])] if SYSTEMS[record["system"]].missing else []


def term_is_first(record):
    return [any(record["named"][:1])] if "named" in record else []


def term_is_listed(record):
    return [any(record["named"])] if "named" in record else []


def textbook_intervals(record):
    for found in identifiable(record):
        estimate, stderr = found["theory_only"]["estimate"], found["theory_only"]["stderr"]
        if None not in (estimate, stderr):
            yield found, estimate, Z90 * stderr


def theory_confidently_wrong(record):
    fits = textbook_intervals(record)
    return [any(half <= tolerance(found) and is_wrong(estimate, found) for found, estimate, half in fits)]


def theory_covers(record):
    return [covers([at - half, at + half], found) for found, at, half in textbook_intervals(record)]


def classical_wrong(record):
    fitted = [found for found in identifiable(record) if found["classical"] is not None]
    return [any(is_wrong(found["classical"], found) for found in fitted)] if fitted else []


RULES = {
    "`stable` or `explained`, but outside the tolerance": (confidently_wrong, "at most 2%"),
    "`stable` or `explained` where it is due": (stable_when_due, "at least 85%"),
    "`allowed` covers": (allowed_covers, "at least 90%"),
    "`interval` covers, where the belief is true": (interval_covers, "85–95%; at least 80% under AR(1)"),
    "`not_identifiable` where it is due": (flags_unidentifiable, None),
    "a term is detected, with none missing": (false_detection, "at most 8%"),
    "a missing term is detected": (true_detection, None),
    "once detected, the true term is first": (term_is_first, "at least 80%"),
    "once detected, the true term is listed": (term_is_listed, "at least 95%"),
    "theory alone: textbook interval within the tolerance, but wrong": (theory_confidently_wrong, None),
    "theory alone: textbook interval covers": (theory_covers, None),
    "classical fit: outside the tolerance": (classical_wrong, None),
}


def rate(rule, records):
    outcomes = [outcome for record in records for outcome in rule(record)]
    return f"{sum(outcomes) / len(outcomes):.1%} of {len(outcomes)}" if outcomes else None


def grouped(records, key):
    groups = defaultdict(list)
    for record in records:
        groups[record[key]].append(record)
    return groups


def rates_table(records):
    groups = {"all": records, **grouped(records, "noise")}
    return [
        {"rate": name, **{label: rate(rule, group) for label, group in groups.items()}, "goal": goal}
        for name, (rule, goal) in RULES.items()
        if rate(rule, records)
    ]


def median_error(records, estimate):
    """In units of the tolerance."""
    errors = [
        abs(estimate(found) - found["truth"]) / tolerance(found)
        for record in records
        for found in identifiable(record)
        if estimate(found) is not None
    ]
    return median(errors) if errors else None


def system_row(name, records):
    verdicts = Counter(found["verdict"] for record in records for found in record["parameters"].values())
    return {
        "system": name,
        "half": records[0]["half"],
        "blind-spot ratio": round(records[0]["ratio"], 2),
        "verdicts": dict(verdicts.most_common()),
        "confidently wrong": rate(confidently_wrong, records),
        "`allowed` covers": rate(allowed_covers, records),
        "`interval` covers": rate(interval_covers, records),
        "detected": rate(lambda record: [bool(record["detected"])], records),
        "term first": rate(term_is_first, records),
        "error / tolerance": median_error(records, lambda found: found["estimate"]),
        "theory alone": median_error(records, lambda found: found["theory_only"]["estimate"]),
        "classical": median_error(records, lambda found: found["classical"]),
        "seconds": median(record["seconds"] for record in records),
    }


def summarise(records):
    """Titled tables. The blind spot is reported apart from both halves, and failed runs apart from all."""
    fitted = [record for record in records if "failed" not in record]
    blind = [record for record in fitted if record["blind"]]
    halves = grouped([record for record in fitted if not record["blind"]], "half")
    failures = Counter((record["system"], record["failed"]) for record in records if "failed" in record)
    return {
        **{f"The {half} half": rates_table(group) for half, group in sorted(halves.items())},
        "The blind spot": [{**row, "goal": None} for row in rates_table(blind)],
        "Each system": [system_row(*group) for group in grouped(fitted, "system").items()],
        "Failed runs": [{"system": name, "runs": n, "failed": why} for (name, why), n in failures.items()],
    }
