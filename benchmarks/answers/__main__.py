"""How often greyscape answers, and how often rightly, beside a plain fit and PySINDy on the same data.

Seeds below 1000 are for development. Those from 1000 are for the report, and are run once.
Each run is appended to --out as it ends, and is not made again, even if it failed: stop at any time, and go
on later or ask for the --summary. After changing greyscape, delete that file or name another.
"""

from pathlib import Path

from benchmarks import harness, runner
from benchmarks.answers.generator import outline
from benchmarks.answers.rates import greyscape_answer, summarise
from benchmarks.answers.theories import THEORIES
from benchmarks.answers.trial import trial

KEY = ("method", "seed")
METHODS = ("greyscape", "pysindy")


def _number(value):
    if isinstance(value, list):
        return f"[{', '.join(map(_number, value))}]"
    return "-" if value is None else f"{value:.4g}"


def line(record):
    """One run of greyscape, for reading."""
    first = record.get("first")
    said = first and f"{first['kinds']} {first['formulas'] or first['says']}{' TRUE' * first['is_true']}"
    parameters = [
        f"{name}={found['truth']:.4g}{' (due)' * found['due']}: {_number(found.get('estimate'))} "
        f"{_number(found.get('likely'))} {found.get('verdict')}"
        f"{' WRONG' * (greyscape_answer(found) is False)}"
        for name, found in record["parameters"].items()
    ]
    problem = "{seed} {theory} {strength} {noise} | {group} {size:.0%} {edit}".format(**record)
    return " | ".join([problem, record.get("failed") or said or "no explanation", *parameters])


def main():
    parser = harness.command_line(__doc__, THEORIES)
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=[0, 100], help="from the first, up to the second"
    )
    parser.add_argument("--method", choices=METHODS, nargs="+", default=["greyscape"], help="which to run")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/answers.jsonl"))
    parser.add_argument("--summary", action="store_true", help="fit nothing; summarise what --out holds")
    parser.add_argument("--show", action="store_true", help="also print a line for each run of greyscape")
    arguments = parser.parse_args()

    seeds = [seed for seed in range(*arguments.seeds) if outline(seed)[0] in arguments.names]
    if not arguments.summary:
        finished = runner.read(arguments.out, KEY)
        due = [
            (method, seed) for seed in seeds for method in arguments.method if (method, seed) not in finished
        ]
        runner.run(trial, due, arguments.out, arguments.jobs, "{0[method]} {0[seed]} {0[theory]}".format)
    logged = runner.read(arguments.out, KEY)
    records = [logged[method, seed] for method in METHODS for seed in seeds if (method, seed) in logged]
    if arguments.show:
        print(*(line(record) for record in records if record["method"] == "greyscape"), "", sep="\n")
    harness.publish(summarise(records), arguments.json)


if __name__ == "__main__":
    main()
