"""The commands. Each imports what it needs itself, so that `--help` and `check` never wait for JAX."""

import contextlib
import re
import sys
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import greyscape as gs
from greyscape import examples
from greyscape.cli.progress import shown
from greyscape.study.errors import StudyError, harmless, quoted

app = typer.Typer(
    help="Fit a theory with a neural correction, and learn which of its parameters to trust.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

StudyFile = Annotated[Path, Argument(metavar="STUDY", help="The study's TOML file.")]
RunFolder = Annotated[Path, Argument(metavar="DIR", help="The folder that `run` wrote.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the study; may be repeated.")
]
Model = Annotated[
    str | None,
    Option("--with", metavar="explanation|hybrid|theory", help="Default: `predict_with` of the results."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of the tables.")]


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(textwrap.fill(harmless(f"note: {warning}"), 80, subsequent_indent="      "), file=sys.stderr)


def _assigned[Value](
    option: str, texts: list[str] | None, read: Callable[[str], Value], like: str
) -> dict[str, Value]:
    """From NAME=VALUE, repeated. A label in brackets may hold an = too."""
    found = {}
    for text in texts or ():
        parts = re.fullmatch(r"\s*([^=\[]+?(?:\[.*\])?)\s*=(.+)", text, re.DOTALL)
        with contextlib.suppress(ValueError):
            if parts:
                found[parts[1]] = read(parts[2])
                continue
        raise StudyError(f"{option}: {quoted(text)} sets no number. Write NAME=VALUE, as in {like}.")
    return found


def _limits(text: str) -> tuple[float, float]:
    """One number is both ends."""
    low, colon, high = text.partition(":")
    return float(low), float(high if colon else low)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"greyscape {gs.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def example(
    name: Annotated[str | None, Argument(help="Without one, list the examples.")] = None,
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="Default: the example's name.")] = None,
) -> None:
    """List the examples, or write one's study and data."""
    if name is None:
        for key, description in examples.names().items():
            print(textwrap.fill(f"{key:20}{description}", 80, subsequent_indent=" " * 20))
    else:
        path = examples.write(name, folder or Path(name))
        print(f"Wrote {path.parent}. Next: greyscape run {path}")


@app.command("import")
def import_model(
    source: Annotated[
        Path, Argument(metavar="PROBLEM.yaml|MODEL.xml", help="A PEtab problem, or an SBML model.")
    ],
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write study.toml and data.csv.")],
) -> None:
    """Write a PEtab problem or an SBML model as a study with its data."""
    path = gs.import_model(source, folder, lambda note: _warn([note]))
    print(harmless(f"Wrote {path.parent}. Next: greyscape run {path}"))


@app.command()
def check(study: StudyFile, settings: Settings = None) -> None:
    """Read a study and its data, and say what was understood."""
    from greyscape.api.admission import admit
    from greyscape.data.describe import describe

    read = gs.Study.read(study, settings or ())
    print("\n".join(describe(read, *admit(read))))


@app.command()
def run(
    study: StudyFile,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: the study's name with .out.")] = None,
    seed: Annotated[int, Option(min=0, help="Of the starts, the validation rows and the training.")] = 0,
    settings: Settings = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Of a Dask scheduler, for the search's starts.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Fit a study, judge its parameters, and write the report."""
    read = gs.Study.read(study, settings or ())
    out = out or study.with_suffix(".out")
    with shown() as progress:
        result = gs.run(read, out, seed, progress=progress, scheduler=scheduler)
    _warn(result.to_dict()["warnings"])
    print(result.to_json() if json else f"{result}\n\nReport: {harmless(str(out / 'report.html'))}\n", end="")


@app.command()
def explore(
    folder: RunFolder,
    regularizer: Annotated[str, Option(metavar="NAME=FORMULA", help='Such as "mix=corr + normdif".')],
    on: Annotated[
        str | None, Option(metavar="SERIES_OR_FILE", help="A series, window:N, or a file of other data.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Draw one more landscape, with no new fit."""
    from greyscape.api.runs import amend
    from greyscape.report.terminal import logged

    name, _, formula = (part.strip() for part in regularizer.partition("="))
    if "(" in name or not formula or formula.startswith("=") or name.endswith(("<", ">", "!")):
        name, formula = regularizer.strip(), ""
    known: list[str] = []

    def explored(before: gs.Result) -> gs.Result:
        known.extend(before.to_dict()["warnings"])
        progress("drawing the landscape", None)
        return before.explore(name, formula or None, on)

    with shown() as progress:
        result = amend(folder, explored, progress)
    _warn(warning for warning in result.to_dict()["warnings"] if warning not in known)
    print(result.to_json() if json else logged(result.to_dict()) + "\n", end="")


@app.command()
def predict(
    folder: RunFolder,
    data: Annotated[Path | None, Argument(help="The file to predict. Without one, give --until.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help=".csv or .npz. Default: print the CSV.")] = None,
    using: Model = None,
    until: Annotated[
        float | None, Option(metavar="T", help="Simulate up to this time, with no data.")
    ] = None,
    step: Annotated[float | None, Option(metavar="DT", help="The time between its rows.")] = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="NAME=FORMULA", help="An input of it, as a number or a formula of t."),
    ] = None,
    start: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Set a state's start; may be repeated.")
    ] = None,
    at: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Set a parameter; may be repeated.")
    ] = None,
    warmup: Annotated[int | None, Option(min=1, help="Rows to estimate each series' start from.")] = None,
    draws: Annotated[int, Option(metavar="N", help="Add so many curves that are as likely.")] = 0,
    settings: Settings = None,
) -> None:
    """Simulate other data or a chosen start with a fit, and print the error of any measurements."""
    from greyscape.report import tables, terminal

    if data is None and until is None:
        raise StudyError("Give the file to predict, or simulate without one: --until T --step DT.")
    if out and data and out.exists() and data.exists() and out.samefile(data):
        raise StudyError(f"--out: {out} is the data to predict. Choose another file.")
    values, starts = _assigned("--at", at, float, "g=9.81"), _assigned("--start", start, float, "x=1")
    courses = _assigned("--input", inputs, str, "u=1")
    prediction = gs.load(folder).predict(
        data,
        using,
        values,
        warmup,
        settings or (),
        draws,
        start=starts,
        until=until,
        step=step,
        inputs=courses,
    )
    if out:
        prediction.save(out)
    else:
        print(tables.csv_text(prediction.table.replace(r"[\x00-\x1f\x7f-\x9f]", " ", regex=True)), end="")
    _warn(prediction.notes)
    text = terminal.prediction(prediction.using, prediction.errors if data else {})
    print(text, file=sys.stdout if out else sys.stderr)


@app.command()
def export(
    folder: RunFolder,
    to: Annotated[
        Path, Option(metavar="FILE", help=".py for NumPy, .m for MATLAB or Octave, .xml for SBML.")
    ],
    using: Model = None,
) -> None:
    """Write a fitted model as a file that other programs run."""
    print(f"Wrote the {gs.load(folder).export(to, using)} to {harmless(str(to))}.")


@app.command()
def compare(
    studies: Annotated[list[Path], Argument(metavar="STUDY STUDY ...", help="Of the same data.")],
    seed: Annotated[int, Option(min=0, help="Of the starts and the validation rows.")] = 0,
    json: AsJson = False,
) -> None:
    """Compare theories by likelihood and held-out error, and show how their parameters move."""
    with shown() as progress:
        found = gs.compare(studies, seed, progress=progress)
    print(found.to_json() if json else f"{found}\n", end="")


@app.command()
def design(
    folder: RunFolder,
    vary: Annotated[
        list[str] | None,
        Option(metavar="NAME=LOW:HIGH", help="Limits of a start, an input, a dose or t; may be repeated."),
    ] = None,
    narrow: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A parameter to settle. Default: all that have no answer."),
    ] = None,
    of: Annotated[
        str | None,
        Option(metavar="likely|allowed", help="The range to narrow. Default: likely, if there is one."),
    ] = None,
    rows: Annotated[
        int | None, Option(metavar="N", help="Default: as many as a series of the data has.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The table to fill in. Default: print it.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Plan the experiment that would best settle the parameters."""
    from greyscape.report.tables import csv_text

    limits = _assigned("--vary", vary, _limits, "x=-3:3")
    with shown() as progress:
        found = gs.load_result(folder).design(limits, narrow or (), of=of, rows=rows, progress=progress)
    if out:
        found.save(out)
    if json:
        print(found.to_json(), end="")
    elif out:
        print(f"{found}\n\nFill in {harmless(str(out))}, and add it to `file` under [data].")
    else:
        print("\n".join(map(harmless, csv_text(found.table).splitlines())))
        print(found, file=sys.stderr)


@app.command()
def confirm(
    folder: RunFolder,
    regularizer: Annotated[
        str | None,
        Option(metavar="NAME", help="The one belief that you have settled on, in place of an explanation."),
    ] = None,
    using: Annotated[
        str | None,
        Option("--with", metavar="explanation", help="The default, if the estimates are the best one's."),
    ] = None,
    data: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Where the study's data are now, if they have moved.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Estimate afresh on the sealed data, and compare."""
    from greyscape.api.runs import amend
    from greyscape.report.terminal import logged

    def confirmed(before: gs.Result) -> gs.Result:
        if data:
            moved = before.fit.study.replace(file=[path.absolute() for path in data])
            before = replace(before, fit=replace(before.fit, study=moved))
        return before.confirm(regularizer, using=using, progress=progress)

    with shown() as progress:
        result = amend(folder, confirmed, progress)
    print(result.to_json() if json else logged(result.to_dict()) + "\n", end="")


@app.command()
def sweep(
    study: StudyFile,
    seeds: Annotated[int, Option(min=1, help="Fit with each seed below this.")] = 1,
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=A,B,C", help="Values of a key; may be repeated.")
    ] = None,
    jobs: Annotated[int | None, Option(min=1, help="Local processes. Default: one a usable core.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Of a Dask scheduler.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: the study's name with .sweep.")] = None,
    settings: Settings = None,
) -> None:
    """Fit a study over seeds and settings, and compare the estimates."""
    from greyscape import sweep as sweeps
    from greyscape.report.terminal import swept

    read, varied = gs.Study.read(study, settings or ()), dict(map(sweeps.values_to_vary, vary or ()))
    out = out or study.with_suffix(".sweep")
    with shown() as progress:
        table = sweeps.sweep(
            read, seeds, varied, jobs, scheduler, out, lambda n, of: progress(f"{n} of {of} fits done", None)
        )
    print(f"{swept(table, list(varied))}\n\nTable and plot: {harmless(str(out))}")
