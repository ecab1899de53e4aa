"""How often the verdicts, intervals and named terms are right, on simulated systems.

Each run is appended to --out as it ends, and is not made again: stop at any time, and go on later or
ask for the --summary. After changing greyscape, delete that file or name another.
"""

from itertools import product
from pathlib import Path

from benchmarks import harness, runner
from benchmarks.trust.rates import summarise
from benchmarks.trust.simulator import NOISES
from benchmarks.trust.systems import SYSTEMS

KEY = ("system", "noise", "seed")


def main():
    parser = harness.command_line(__doc__, SYSTEMS)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--half", choices=["design", "held-out"])
    parser.add_argument("--noise", choices=NOISES, nargs="+", default=NOISES)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/trust.jsonl"))
    parser.add_argument("--no-classical", action="store_true", help="leave out the classical penalised fit")
    parser.add_argument("--summary", action="store_true", help="fit nothing; summarise what --out holds")
    arguments = parser.parse_args()

    names = [name for name in arguments.names if arguments.half in (None, SYSTEMS[name].half)]
    # Five seeds of every system come before the next five, so that a partial run is balanced.
    wanted = sorted(product(names, arguments.noise, range(arguments.seeds)), key=lambda key: key[2] // 5)
    if not arguments.summary:
        from benchmarks.trust.trial import trial

        finished = {key for key, record in runner.read(arguments.out, KEY).items() if "failed" not in record}
        due = [(*key, not arguments.no_classical) for key in wanted if key not in finished]
        runner.run(trial, due, arguments.out, arguments.jobs, "{0[system]} {0[noise]}".format)
    records = runner.read(arguments.out, KEY)
    harness.publish(summarise([records[key] for key in wanted if key in records]), arguments.json)


if __name__ == "__main__":
    main()
