"""The command line and the output that every benchmark shares: names in, Markdown and JSON out."""

import argparse
import json
import os
import platform
import sys
from pathlib import Path


def command_line(description, cases):
    """A parser whose `names` are the chosen cases, or all of them."""

    def case(name):
        if name not in cases:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(cases)}")
        return name

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", type=case, default=list(cases), help="\n".join(cases))
    parser.add_argument("--json", type=Path, help="write the JSON to this file, instead of printing it")
    return parser


def collect(names, measure):
    """The rows that `measure(name)` yields. A case that fails becomes a row, and the others still run."""
    rows = []
    for name in names:
        try:
            for row in measure(name):
                rows.append({"case": name, **row})
                print(rows[-1], file=sys.stderr, flush=True)
        except Exception as error:
            rows.append({"case": name, "failed": f"{type(error).__name__}: {error}"})
            print(rows[-1], file=sys.stderr, flush=True)
    return rows


def publish(tables, path=None):
    """Print each titled list of rows as Markdown, then all as JSON. Exit with 1 if any row failed."""
    for title, rows in tables.items():
        if rows:
            print(f"### {title}\n\n{markdown(rows)}\n")
    machine = {"system": platform.platform(), "cores": os.cpu_count(), "python": platform.python_version()}
    text = json.dumps({"machine": machine, "tables": tables}, default=float)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n", "utf-8")
    else:
        print(text)
    sys.exit(any(row.get("failed") for rows in tables.values() for row in rows))


def markdown(rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([_cell(row.get(name)) for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value):
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
        case dict():
            return ", ".join(f"{name} {_cell(item)}" for name, item in value.items())
        case list():
            return "; ".join(map(_cell, value))
    return " ".join(str(value).split()).replace("|", "\\|")
