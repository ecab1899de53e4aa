"""Trials in worker processes, logged as they end, so that a benchmark can stop and go on later."""

import json
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context


def read(path, fields):
    """The logged records, by their values of `fields`. A later record replaces an earlier one."""
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return {tuple(record[name] for name in fields): record for record in map(json.loads, lines)}


def run(trial, due, path, jobs, describe):
    """Append the record `trial(*arguments)` to `path` for each of `due`, and print `describe(record)`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pool = ProcessPoolExecutor(jobs, get_context("spawn"))
    try:
        futures = [pool.submit(trial, *arguments) for arguments in due]
        for count, future in enumerate(as_completed(futures), 1):
            record = future.result()
            with path.open("a", encoding="utf-8") as log:
                log.write(json.dumps(record) + "\n")
            outcome = record.get("failed") or f"{record['seconds']:.1f} s"
            print(f"{count}/{len(due)}", describe(record), outcome, file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)
