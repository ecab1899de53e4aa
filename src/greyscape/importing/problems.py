"""A PEtab problem of either version, in one form."""

import contextlib
import logging
import math
import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import yaml
from petab import v1, v2
from petab.v1.math import sympify_petab

from greyscape.importing.mathematics import from_sympy
from greyscape.importing.network import Network, document, read_network
from greyscape.study import limits
from greyscape.study.errors import StudyError, at, listed, quoted
from greyscape.study.expressions import Expr, number

BASES = {"log": 1.0, "log10": math.log(10)}
"""The natural logarithm of each logarithm's base."""


class Period(NamedTuple):
    time: float
    changes: dict[str, Expr]


class Observable(NamedTuple):
    formula: Expr
    sd: Expr
    family: str
    placeholders: tuple[str, ...]


class Measurement(NamedTuple):
    series: str
    time: float
    observable: str
    value: float
    overrides: tuple[Expr, ...]
    """One for each of its observable's placeholders."""


@dataclass
class Problem:
    network: Network
    parameters: dict[str, Any] = field(default_factory=dict)
    """As under a study's `[parameters]`."""
    series: dict[str, list[Period]] = field(default_factory=dict)
    observables: dict[str, Observable] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def formula(self, given: Any) -> Expr:
        parsed = sympify_petab(given) if isinstance(given, str | int | float) else given
        return from_sympy(parsed, self.network.names)

    def add_parameter(
        self, key: str, nominal: Any, ends: Sequence[Any] | None, prior: Any = None, **more: Any
    ) -> None:
        """`prior` is a kind, as PEtab 2 names it, and its numbers."""
        with at(f"the parameter {quoted(key)}"):
            if ends is None:
                if pd.isna(nominal):
                    raise StudyError("it is not estimated, and has no nominal value.")
                self.parameters[self.network.names(key)] = float(nominal)
                return
            low, high = (math.nan if end is None else float(end) for end in ends)
            match prior:
                case "uniform" | "log-uniform", [least, most]:
                    low, high = max(low, least), min(high, most)
                case "normal", [mean, sd]:
                    more["prior"] = {"normal": [mean, sd]}
                case "log-normal", [mean, sd]:
                    more["prior"] = {"lognormal": [math.exp(mean), math.exp(sd)]}
                case kind, _:
                    raise StudyError(f"a prior of the kind {quoted(kind)} is not supported.")
            if not math.isfinite(high - low):
                raise StudyError("bounds that are not finite are not supported. Give it wide ones.")
            if not pd.isna(nominal):
                if not low <= nominal <= high and not math.isclose(nominal, min(max(nominal, low), high)):
                    self.notes.append(f"The range of `{key}` is widened to hold its nominal value.")
                low, high, more["guess"] = min(low, nominal), max(high, nominal), float(nominal)
            self.parameters[self.network.names(key)] = {"range": [float(low), float(high)], **more}

    def add_observable(
        self,
        key: str,
        formula: Any,
        sd: Any,
        distribution: str,
        base: float | None,
        placeholders: Sequence[str],
    ) -> None:
        """With a `base`, the noise is of the logarithm to that base."""
        with at(f"the observable {quoted(key)}"):
            if distribution not in ("normal", "laplace") or (base and distribution != "normal"):
                raise StudyError(f"{'log-' * bool(base)}{distribution} noise is not supported.")
            size = self.formula(sd)
            size = size if base in (None, 1.0) else Expr("*", (size, Expr("log", (number(10),))))
            self.observables[self.network.names(key)] = Observable(
                self.formula(formula), size, "log" if base else distribution, tuple(placeholders)
            )


def _files(config: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each file that the YAML names, with its key."""
    if isinstance(config, dict):
        for inner, value in config.items():
            yield from _files(value, str(inner))
    elif isinstance(config, list):
        for value in config:
            yield from _files(value, key)
    elif key.endswith(("_file", "_files")) or key == "location":
        yield key, config


def _config(path: Path) -> dict[str, Any]:
    """It names only files in its own folder, and no model in a language that is code."""
    if path.stat().st_size > limits.STUDY_BYTES or re.search(
        r"(^|[\s\[{,])[&*]\w", text := path.read_text("utf-8-sig"), re.MULTILINE
    ):
        raise StudyError("this YAML file is too large, or has aliases. Write each list out.")
    if not isinstance(config := yaml.safe_load(text), dict) or "format_version" not in config:
        raise StudyError("this is no PEtab problem: it has no `format_version`.")
    if extensions := config.get("extensions"):
        raise StudyError(f"the extension {listed(extensions)} is not supported.")
    for own in (config, *config.get("problems", ())):
        own.pop("visualization_files", None)
        for model in own.get("model_files", {}).values():
            if model["language"] != "sbml":
                raise StudyError(
                    f"a model in {quoted(model['language'])} is not supported. Convert it to SBML."
                )
    folder = path.parent.resolve()
    for _, file in _files(config):
        found = (folder / str(file)).resolve()
        if ":" in str(file) or Path(str(file)).is_absolute() or not found.is_relative_to(folder):
            raise StudyError(
                f"{quoted(file)} is outside the problem's folder. Copy it in, and name it there."
            )
        if not found.is_file() or found.stat().st_size > limits.TABLE_BYTES:
            raise StudyError(f"there is no file {quoted(file)}, or it has over {limits.TABLE_BYTES:,} bytes.")
    return config


def _model_file(config: dict[str, Any], folder: Path) -> Path:
    models = [folder / file for key, file in _files(config) if key in ("sbml_files", "location")]
    if len(models) != 1:
        raise StudyError(f"a problem with {len(models)} models is not supported. Import one at a time.")
    document(models[0])
    return models[0]


@contextlib.contextmanager
def _complaints() -> Generator[list[logging.LogRecord]]:
    logger, handler = logging.getLogger("petab"), BufferingHandler(capacity=10**6)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _prior_of_version_1(row: pd.Series) -> Any:
    kind, given = row.get("objectivePriorType"), row.get("objectivePriorParameters")
    if pd.isna(kind) or not kind or pd.isna(given):
        return None
    numbers, base = [float(own) for own in str(given).split(";")], BASES.get(row.parameterScale)
    if kind.startswith("parameterScale"):
        kind = kind.removeprefix("parameterScale").lower()
        if base and kind == "uniform":
            return kind, [math.exp(base * own) for own in numbers]
        return (f"log-{kind}", [base * own for own in numbers]) if base else (kind, numbers)
    return kind.replace("logN", "log-n"), numbers


def _version_1(config: dict[str, Any], folder: Path) -> Problem:
    model, read = _model_file(config, folder), v1.Problem.from_yaml(config, base_path=str(folder))
    with _complaints() as records:
        if v1.lint_problem(read):
            raise ValueError(next(own.getMessage() for own in records if own.levelno >= logging.ERROR))
    problem = Problem(
        read_network(model, [*read.parameter_df.index, *read.observable_df.index, *read.condition_df])
    )
    network = problem.network
    for key, row in read.parameter_df.iterrows():
        ends = (row.lowerBound, row.upperBound) if int(row.estimate) else None
        scale = "log" if row.parameterScale in BASES and row.lowerBound > 0 else "linear"
        problem.add_parameter(str(key), row.get("nominalValue"), ends, _prior_of_version_1(row), scale=scale)
    for key, row in read.observable_df.iterrows():
        row = row.dropna()
        holders = [
            own
            for column, kind in (("observableFormula", "observable"), ("noiseFormula", "noise"))
            for own in v1.get_formula_placeholders(row[column], key, kind)
        ]
        base = BASES.get(row.get("observableTransformation"))
        problem.add_observable(
            str(key),
            row.observableFormula,
            row.noiseFormula,
            row.get("noiseDistribution") or "normal",
            base,
            holders,
        )

    def changes(condition: str) -> dict[str, Expr]:
        own = read.condition_df.loc[condition].drop("conditionName", errors="ignore").dropna()
        return {network.names(key): problem.formula(value) for key, value in own.items()}

    for _, row in read.measurement_df.iterrows():
        before, label = row.dropna().get("preequilibrationConditionId"), row.simulationConditionId
        periods = [Period(0.0, changes(label))]
        if before:
            # An empty cell keeps a state as it settled, and gives anything else the model's value again.
            undone = {
                key: own
                for key in changes(before)
                if key not in network.rates and (own := network.values[key])
            }
            label, periods = (
                f"{label} after {before}",
                [Period(-math.inf, changes(before)), Period(0.0, undone | changes(label))],
            )
        problem.series[label] = periods
        given = (
            v1.split_parameter_replacement_list(row.get(own, math.nan))
            for own in ("observableParameters", "noiseParameters")
        )
        overrides = tuple(problem.formula(own) for part in given for own in part)
        problem.measurements.append(
            Measurement(
                label, float(row.time), network.names(row.observableId), float(row.measurement), overrides
            )
        )
    return problem


def _version_2(config: dict[str, Any], folder: Path) -> Problem:
    model, read = _model_file(config, folder), v2.Problem.from_yaml(config, base_path=folder)
    for issue in (own for own in read.validate() if own.level >= v2.lint.ValidationIssueSeverity.ERROR):
        raise ValueError(issue.message)
    for own in (own for own in read.mappings if own.model_id not in (None, own.petab_id)):
        raise StudyError(
            f"the mapping of {quoted(own.petab_id)} to another identifier is not supported. Use the model's "
            "own."
        )
    problem = Problem(read_network(model, [own.id for own in (*read.parameters, *read.observables)]))
    spelt = problem.network.names
    for own in read.parameters:
        prior = own.prior_distribution and (str(own.prior_distribution), own.prior_parameters)
        problem.add_parameter(own.id, own.nominal_value, (own.lb, own.ub) if own.estimate else None, prior)
    for own in read.observables:
        kind, holders = (
            str(own.noise_distribution),
            [str(key) for key in (*own.observable_placeholders, *own.noise_placeholders)],
        )
        problem.add_observable(
            own.id,
            own.formula,
            own.noise_formula,
            kind.removeprefix("log-"),
            1.0 if kind.startswith("log-") else None,
            holders,
        )
    conditions = {
        own.id: {spelt(change.target_id): problem.formula(change.target_value) for change in own.changes}
        for own in read.conditions
    }
    experiments = {
        own.id: [
            Period(
                period.time,
                {
                    key: value
                    for condition in period.condition_ids
                    for key, value in conditions[condition].items()
                },
            )
            for period in own.sorted_periods
        ]
        for own in read.experiments
    }
    for own in read.measurements:
        periods = experiments.get(own.experiment_id, [])
        label = own.experiment_id or "no experiment"
        problem.series[label] = (
            periods if periods and periods[-1].time > -math.inf else [*periods, Period(0.0, {})]
        )
        overrides = tuple(map(problem.formula, (*own.observable_parameters, *own.noise_parameters)))
        problem.measurements.append(
            Measurement(label, own.time, spelt(own.observable_id), own.measurement, overrides)
        )
    return problem


def read_problem(path: Path) -> Problem:
    with at(path.name):
        try:
            config = _config(path)
            major = str(config["format_version"]).partition(".")[0]
            if major not in ("1", "2"):
                raise StudyError(f"version {quoted(config['format_version'])} of PEtab is not supported.")
            return (_version_1 if major == "1" else _version_2)(config, path.parent.resolve())
        except StudyError, OSError:
            raise
        except Exception as error:  # The package and its parsers fail in a dozen ways on a faulty problem.
            raise StudyError(
                f"this is not a valid PEtab problem: {' '.join(str(error).split())[:400]}"
            ) from error
