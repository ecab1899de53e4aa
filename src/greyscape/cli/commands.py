"""The commands. Each imports what it needs itself, so that `--help` and `check` never wait for JAX."""

import contextlib
import sys
import textwrap
from collections.abc import Iterable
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
AsJson = Annotated[bool, Option("--json", help="Print results.json instead of the table.")]


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(textwrap.fill(harmless(f"note: {warning}"), 80, subsequent_indent="      "), file=sys.stderr)


def _named_number(text: str) -> tuple[str, float]:
    key, _, value = text.rpartition("=")
    with contextlib.suppress(ValueError):
        if key.strip():
            return key.strip(), float(value)
    raise StudyError(f"--at: {quoted(text)} sets no number. Write NAME=VALUE, as in g=9.81.")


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
    json: AsJson = False,
) -> None:
    """Fit a study, judge its parameters, and write the report."""
    read = gs.Study.read(study, settings or ())
    out = out or study.with_suffix(".out")
    with shown() as progress:
        result = gs.run(read, out, seed, progress=progress)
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
    data: Annotated[Path, Argument(help="The file to predict.")],
    out: Annotated[Path | None, Option(metavar="FILE", help=".csv or .npz. Default: print the CSV.")] = None,
    using: Annotated[
        str | None,
        Option("--with", metavar="explanation|hybrid|theory", help="Default: `predict_with` of the results."),
    ] = None,
    at: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Set a parameter; may be repeated.")
    ] = None,
    warmup: Annotated[int | None, Option(min=1, help="Rows to estimate each series' start from.")] = None,
    draws: Annotated[int, Option(metavar="N", help="Add so many curves that are as likely.")] = 0,
    settings: Settings = None,
) -> None:
    """Simulate other data with a fit, and print the error if they hold measurements."""
    from greyscape.report import tables, terminal

    if out and out.exists() and data.exists() and out.samefile(data):
        raise StudyError(f"--out: {out} is the data to predict. Choose another file.")
    values = dict(map(_named_number, at or ()))
    prediction = gs.load(folder).predict(data, using, values, warmup, settings or (), draws)
    if out:
        prediction.save(out)
    else:
        print(tables.csv_text(prediction.table.replace(r"[\x00-\x1f\x7f-\x9f]", " ", regex=True)), end="")
    _warn(prediction.notes)
    text = terminal.prediction(prediction.using, prediction.errors)
    print(text, file=sys.stdout if out else sys.stderr)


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
