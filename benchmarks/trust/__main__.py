"""How often the verdicts, intervals and named terms are right, on simulated systems.

Each run is appended to --out as it ends, and is not made again: stop at any time, and go on later or
ask for the --summary. After changing greyscape, delete that file or name another.
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import product
from multiprocessing import get_context
from pathlib import Path

from benchmarks import harness
from benchmarks.trust.rates import summarise
from benchmarks.trust.simulator import NOISES
from benchmarks.trust.systems import SYSTEMS


def read(path):
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return {(each["system"], each["noise"], each["seed"]): each for each in map(json.loads, lines)}


def run(due, arguments):
    from benchmarks.trust.trial import trial

    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    pool = ProcessPoolExecutor(arguments.jobs, get_context("spawn"))
    try:
        futures = [pool.submit(trial, *key, not arguments.no_classical) for key in due]
        for count, future in enumerate(as_completed(futures), 1):
            record = future.result()
            with arguments.out.open("a", encoding="utf-8") as log:
                log.write(json.dumps(record) + "\n")
            outcome = record.get("failed") or f"{record['seconds']:.1f} s"
            print(f"{count}/{len(due)}", record["system"], record["noise"], outcome, file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)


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
        finished = {key for key, record in read(arguments.out).items() if "failed" not in record}
        run([key for key in wanted if key not in finished], arguments)
    records = read(arguments.out)
    harness.publish(summarise([records[key] for key in wanted if key in records]), arguments.json)


if __name__ == "__main__":
    main()
