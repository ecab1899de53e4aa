"""Fitting a study, and what a fit can do."""

import os
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from greyscape.analysis import placing, scenarios
from greyscape.analysis.choosing import choice, part, reported
from greyscape.analysis.estimates import surface_of
from greyscape.analysis.explained import default_model, explanations_of
from greyscape.analysis.prediction import Predicted
from greyscape.analysis.surface import Surface
from greyscape.api import exporting
from greyscape.api.admission import admit
from greyscape.api.landscape import Landscape
from greyscape.api.numerics import computing
from greyscape.api.prediction import Prediction
from greyscape.data import load as reading
from greyscape.data.dataset import Dataset
from greyscape.data.sources import named_sources
from greyscape.fitting import fit as fitting
from greyscape.fitting import search
from greyscape.fitting.adaptation import Adaptation
from greyscape.fitting.context import Context
from greyscape.fitting.monitor import Monitor, Reporter
from greyscape.fitting.objective import Fitted
from greyscape.fitting.stages import Job, fit_study
from greyscape.model.fitted import FittedModel, Numbers
from greyscape.model.terms import Terms
from greyscape.store import archive, fits, ownership
from greyscape.store.checkpoints import Checkpoints
from greyscape.store.files import Content, write_atomically
from greyscape.store.folder import FIT
from greyscape.study import limits
from greyscape.study.errors import StudyError, listed
from greyscape.study.regularizers import parse_regularizer
from greyscape.study.study import Overrides, Study

Pathlike = str | os.PathLike[str]
Progress = Callable[[str, float | None], object]
"""Called with the name of a stage, and the share of it that is done if that is known."""


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The theory alone and the hybrid, fitted to one study. Nothing changes it."""

    study: Study
    core: fitting.Fit

    @property
    def adapt(self) -> str | None:
        """How the correction follows the parameters: "exact", "refit", "learned" or "none"; None with no
        nets."""
        return self.core.adapt

    @property
    @computing()
    def predict_with(self) -> str:
        """As in the results: "explanation", "hybrid" or "theory". It takes the search for explanations."""
        return default_model(self.core)

    @computing()
    def landscape(self, regularizer: str | Callable[[Terms], Any] = "norm", on: Any = None) -> Landscape:
        """A regularizer over the parameters' ranges, with no new fit.

        `regularizer` is a name, a formula, or a JAX function of the terms, whose mean is taken. `on` is a
        series' label, "window:N", or other data, which need no measurements but those that start a series.
        """
        self.core.require_landscapes("draw a landscape")
        core, adaptation = self.core, self._adaptation(on)
        if callable(regularizer):
            name = getattr(regularizer, "__name__", "function").strip("<>")
            return Landscape(name, core, Surface(adaptation, regularizer, core.weights))
        formula = parse_regularizer(regularizer, core.context.system)
        return Landscape(regularizer, core, surface_of(core, formula, adaptation))

    def _adaptation(self, on: Any) -> Adaptation:
        if on is None:
            return self.core.adaptation
        if isinstance(on, str | int | np.integer):
            if placing.names_a_part(self.core, str(on)):
                return placing.on_part(self.core, str(on))
            if not (Path(str(on)).suffix[1:2].isalpha() or Path(str(on)).is_file()):
                raise placing.unknown_part(self.core, str(on))
        return placing.on_data(self.core, self._read(on))

    def _read(self, data: Any, overrides: Overrides = ()) -> Dataset:
        """Other data. The study's own come without their sealed rows, if it has any."""
        context = self.core.context
        new = reading.load_new(self.study, context.system, data, overrides)
        if not context.spec.split.confirm:
            return new
        own, given = _sources(self.study), _sources(self.study.replace(file=data), Path.cwd())
        if given == own or new.sha256 == context.data.sha256:
            return replace(
                context.data, notes=("These are the study's own data, so the sealed rows are left out.",)
            )
        if given & own:
            raise StudyError(
                "These are part of the study's data, some of which are sealed until `confirm`.\n"
                "Give other data, or all of the study's, from which the sealed rows are then left out."
            )
        return new

    @computing()
    def predict(
        self,
        data: Any = None,
        using: str | None = None,
        at: Mapping[str, float] | None = None,
        warmup: int | None = None,
        overrides: Overrides = (),
        draws: int = 0,
        *,
        start: Mapping[str, float] | None = None,
        until: Any = None,
        step: float | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> Prediction:
        """Simulate each series of `data` from its start. Without `data`, those of the fit.

        `using` is "explanation", "theory", "hybrid" or "network", and by default `predict_with`. `at` sets
        parameters, and `start` states. Other starts are estimated from the first `warmup` rows. `overrides`
        change keys of `[data]`. `draws` adds so many curves that are as likely.

        In place of `data`, `until` is the end of one series with a row every `step`, or a list of its times.
        Each of its `inputs` is a number, a formula of `t`, or a value for each time.
        """
        if until is None and (step is not None or inputs):
            raise StudyError(
                "`step` and the inputs are those of a simulation with no data. Give `until` too."
            )
        if until is not None and data is not None:
            raise StudyError("Give data to predict, or `until`. The data have times of their own.")
        if not (isinstance(draws, int | np.integer) and 0 <= draws <= limits.DRAWS):
            raise StudyError(f"draws: give a whole number up to {limits.DRAWS:,}.")
        if warmup is not None and not (isinstance(warmup, int | np.integer) and warmup >= 1):
            raise StudyError("warmup: it counts measured rows. Give a whole number from 1.")
        if overrides and data is None:
            raise StudyError("overrides: they say how to read `data`. Give the data too.")
        context = self.core.context
        if data is not None:
            context = replace(context, data=self._read(data, overrides), only=None)
        using = using or self.predict_with
        core, which, context = choice(self.core, using, context)
        if until is not None:
            context = scenarios.on_a_grid(part(core, which), until, step, inputs or {}, start or {})
        context = scenarios.with_constants(scenarios.starting_at(context, start or {}), at or {})
        at = {key: own for key, own in (at or {}).items() if key not in context.system.equations.constants}
        predicted = Predicted(core, which, context, at, warmup, draws)
        predicted.fitted  # noqa: B018  A wrong model or value is refused here, and not on first use.
        return Prediction(using, predicted)

    def _pointwise(self, using: str) -> tuple[Fitted, Numbers]:
        core, using, context = choice(self.core, using, self.core.context)
        (objective, solution), equations = (fitted := part(core, using)), context.system.equations
        for lacks, what in (
            (equations.grid, "a grid"),
            (equations.delays, "a delay"),
            (objective.model.latent, "an encoder"),
        ):
            if lacks:
                raise StudyError(
                    f"A model with {what} is no function of one point's states and inputs. Use `predict`."
                )
        simulated = core.context.space.mean @ solution.scaled
        return fitted, Numbers(
            core.context.setting, solution.correction, simulated, reported(core, fitted), solution.auxiliary
        )

    @computing()
    def model(self, using: str | None = None) -> FittedModel:
        """The model that `predict` simulates, as functions. A parameter with `per` takes its common value."""
        fitted, numbers = self._pointwise(using or self.predict_with)
        return FittedModel(fitted.objective.model, numbers)

    @computing()
    def export(self, path: Pathlike, using: str | None = None) -> str:
        """Write that model as a NumPy module (.py), a MATLAB function (.m) or SBML (.xml).

        It returns which model that was. It replaces an earlier export, and no other file.
        """
        exporting.claim(path := Path(path))
        using = using or self.predict_with
        exporting.export(path, *self._pointwise(using), using, self.study.spec.title)
        return using

    @computing()
    def save(self, path: Pathlike) -> None:
        """Write one file. It holds the explanations and the data that were fitted, but never the sealed rows.

        It replaces an earlier fit, and no other file.
        """
        path = _file(path)
        ownership.claim({path: archive.is_fit})
        write_atomically(path, stored(self, path))

    def __repr__(self) -> str:
        return f"Fit({self.study!r}, adapt={self.adapt!r}, seed={self.core.seed})"


def _sources(study: Study, folder: Path | None = None) -> set[Path | int]:
    """What tells the study's files, or its objects in memory, from others; nothing if the files are gone."""
    study = study.replace()
    study.folder = folder or study.folder
    try:
        return {s.resolve() if isinstance(s, Path) else id(s) for s in named_sources(study).values()}
    except StudyError:
        return set()


def stored(fit: Fit, path: Path) -> Content:
    tree = fits.to_tree(fit.core, explanations_of(fit.core), fit.study, path)
    return lambda file: archive.write(file, tree)


def _file(path: Pathlike) -> Path:
    return Path(path) / FIT if Path(path).is_dir() else Path(path)


def as_study(study: Study | Pathlike) -> Study:
    return study if isinstance(study, Study) else Study.read(study)


def context_of(study: Study, seed: int, *, to_fit: bool = True) -> Context:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise StudyError("seed: give a whole number from 0.")
    system, data, _ = admit(study, to_fit=to_fit)
    return Context.of(study.spec, system, data)


@computing()
def fit(
    study: Study | Pathlike,
    seed: int = 0,
    *,
    progress: Progress | None = None,
    checkpoint: Pathlike | None = None,
    scheduler: str | None = None,
) -> Fit:
    """Fit a study, or the one in a TOML file. The same seed gives the same fit.

    A long fit keeps its state in the file `checkpoint`, and resumes from it. A study with functions or a
    network of your own never does, since a change in them cannot be seen. With the address of a Dask
    `scheduler`, its workers polish the search's starts.
    """
    study = as_study(study)
    context = context_of(study, seed)
    with _watching(progress) as monitor:
        if checkpoint is not None and study.callables is None and study.network is None:
            monitor = Checkpoints(Path(checkpoint), context, int(seed), monitor)
        return Fit(study, fit_study(context, Job(int(seed), monitor, study.network, scheduler)))


@contextmanager
def _watching(progress: Progress | None) -> Generator[Monitor]:
    """Ctrl-C reaches the main thread alone. Training on another stops at its next step."""
    over = threading.Event()

    def tell(stage: str, share: float | None) -> None:
        if over.is_set():
            raise CancelledError
        if progress:
            progress(stage, share)

    try:
        yield Reporter(tell)
    finally:
        over.set()


@computing()
def fit_theory(study: Study | Pathlike, seed: int = 0) -> dict[str, float]:
    """The maximum-likelihood parameters of the theory alone, with no network and no verdict."""
    context = context_of(as_study(study), seed)
    scaled = search.fit_theory(context, Job(int(seed), Monitor()).rng(0)).fitted.solution.scaled
    return dict(
        zip(context.space.names, context.space.values(scaled, context.space.owner).tolist(), strict=True)
    )


def _theory_at(study: Study | Pathlike, at: Mapping[str, float] | None) -> Fitted:
    context = context_of(as_study(study), 0, to_fit=False)
    space = context.space
    guesses = {key: p.guess for key, p in context.spec.parameters.items() if p.guess is not None}
    scaled = space.with_values(space.with_values(np.full(len(space.owner), np.nan), guesses), at or {})
    if unset := [space.names[k] for k in np.flatnonzero(np.isnan(scaled))]:
        raise StudyError(
            f"at: there is no value for {listed(unset)}. Give each one in `at`, or a `guess` in the study."
        )
    return search.fit_at(context, scaled)


@computing()
def log_likelihood(study: Study | Pathlike, at: Mapping[str, float] | None = None) -> float:
    """Of the theory alone, with every constant, at each parameter's `guess` unless `at` sets it.

    Noise levels and starts that the study leaves unknown take their most likely values.
    """
    objective, solution = _theory_at(study, at)
    return objective.log_likelihood(solution) if np.isfinite(solution.loss) else -np.inf


@computing()
def simulate(study: Study | Pathlike, at: Mapping[str, float] | None = None) -> pd.DataFrame:
    """The theory at those same values, with no fit: `series`, `t` and each measured name, by row."""
    objective, solution = _theory_at(study, at)
    data, names = objective.context.data, objective.context.system.equations.measured
    if data.grid:
        raise StudyError("`simulate` gives a table, and the study is of a field. Use `predict` on a fit.")
    values = objective.layout.by_row(objective.simulate(solution).predicted)
    places = {"series": np.array(data.labels)[data.series], "t": objective.context.times}
    table = pd.DataFrame(places | dict(zip(names, values.T, strict=True)), index=data.source)
    return table[data.source >= 0].sort_index()


def load(path: Pathlike, study: Study | None = None) -> Fit:
    """Open a saved fit, or the folder of a run. `study` is needed if it had functions or its own network."""
    core, study = fits.load(_file(path), study)
    return Fit(study, core)
