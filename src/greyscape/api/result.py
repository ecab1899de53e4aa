"""What a fit says of each parameter, with the log of what was explored and confirmed."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from greyscape.analysis.confirm import Belief, confirm
from greyscape.analysis.confirmation import is_independent, with_confirmations
from greyscape.analysis.designing.advice import designed
from greyscape.analysis.entries import judged
from greyscape.analysis.exhibits.gallery import Gallery
from greyscape.analysis.explained import best_of
from greyscape.analysis.findings import findings
from greyscape.analysis.regularizers import edge_warnings, plain, regularizer_findings
from greyscape.api.design import Design, table_of
from greyscape.api.fit import Fit, Progress
from greyscape.api.numerics import computing
from greyscape.api.plain import PlainValues
from greyscape.data.load import load
from greyscape.fitting.fit import Unfinished
from greyscape.fitting.monitor import Reporter
from greyscape.report import page, tables, terminal
from greyscape.report.equations import as_fitted
from greyscape.report.figures.catalogue import catalogue
from greyscape.report.figures.wrapping import Figures
from greyscape.report.study_text import study_text
from greyscape.store.files import write_atomically
from greyscape.study.errors import StudyError, quoted
from greyscape.study.regularizers import parse_regularizer

if TYPE_CHECKING:
    import plotly.graph_objects as go


@dataclass(frozen=True, eq=False, repr=False)
class Result(PlainValues):
    """It prints itself. `explore` and `confirm` return a new one, with one more entry in its log."""

    fit: Fit
    _gallery: Gallery

    @property
    def parameters(self) -> pd.DataFrame:
        return tables.parameters(self._results)

    @cached_property
    @computing()
    def figures(self) -> Mapping[str, go.Figure]:
        """The report's figures by name, such as "estimate/g" or "landscape/norm/a, b"."""
        return Figures(catalogue(self._results, self._gallery))

    @computing()
    def to_html(self) -> str:
        """The report: one page, which opens offline."""
        return page.page(self._results, self._gallery, study_text(self.fit.core.context.spec))

    def report(self, path: str | os.PathLike[str]) -> None:
        write_atomically(path, self.to_html())

    def _formula(self, regularizer: str) -> str:
        """The formula of an explored regularizer's name. Anything else is left as it is."""
        own = {key for key, _, _ in self.fit.core.context.system.regularizers}
        known = self._results["regularizers"]
        return known[regularizer]["formula"] if regularizer in known.keys() - own else regularizer

    @computing()
    def explore(self, name: str, formula: str | None = None, on: Any = None) -> Result:
        """One more regularizer, with no new fit. Without `formula`, `name` is one, or names one."""
        core, results, gallery = self.fit.core, self.to_dict(), self._gallery
        core.require_landscapes("explore a regularizer")
        formula = formula or self._formula(name)
        tree = parse_regularizer(formula, core.context.system, f"regularizer {quoted(name)}")
        own = {key: (text, known) for key, text, known in core.context.system.regularizers}
        if name in own and own[name][1] != tree:
            raise StudyError(
                f"regularizer: {quoted(name)} is already {quoted(own[name][0])}. Choose another name."
            )
        formula = own[name][0] if name in own else formula
        if on is None:
            entry, estimates = regularizer_findings(core, formula, tree)
            for key, estimate in estimates.items():
                results["parameters"][key]["by_regularizer"][name] = estimate
        else:
            landscape = self.fit.landscape(formula, on)
            place = str(on) if isinstance(on, str | int | os.PathLike) else "data in memory"
            entry = {"formula": formula, "minima": landscape.minima, "on": place}
            estimates = {
                key: {"estimate": value, "interval": None} for key, value in landscape.estimate.items()
            }
            if name in results["regularizers"] and results["regularizers"][name].get("on") != place:
                name = f"{name} on {place}"
            gallery = gallery.with_placed(name, entry, landscape._surface)
        if name not in own:
            results["regularizers"].pop(name, None)  # The newest comes last.
        results["regularizers"][name] = entry
        logged = {"command": "explore", "name": name, "formula": formula, "on": entry.get("on")}
        results["explored"].append(logged | {"parameters": estimates})
        results["warnings"] = list(dict.fromkeys([*results["warnings"], *edge_warnings(core, tree)]))
        return Result(results, self.fit, gallery)

    def _to_confirm(self, regularizer: str | None, using: str | None) -> tuple[Belief, str, str]:
        """The belief, and its name and formula for the log."""
        core, results = self.fit.core, self._results
        if using not in (None, "explanation"):
            raise StudyError(
                f"There is no {quoted(using)} to confirm with. Choose explanation, or name a regularizer."
            )
        if using and regularizer:
            raise StudyError("Confirm one thing: the explanation, or a regularizer. Leave the other out.")
        explained = any(entry["decided_by"] == "explanation" for entry in judged(results).values())
        if using or (explained and regularizer is None):
            best = best_of(core, "confirm the explanation")
            return best, "the best explanation", best.says
        if core.adapt and regularizer is None:
            raise StudyError("regularizer: name the one belief that you have settled on, such as `norm`.")
        regularizer = regularizer or "norm"
        formula = self._formula(regularizer)
        tree = parse_regularizer(formula, core.context.system)
        if not core.adapt:
            return tree, "the theory alone", "the theory alone"
        return tree, regularizer, results["regularizers"].get(regularizer, {}).get("formula", formula)

    @computing()
    def confirm(
        self, regularizer: str | None = None, *, using: str | None = None, progress: Progress | None = None
    ) -> Result:
        """Estimate afresh on the sealed rows, under this one regularizer or with `using="explanation"`.

        With neither, it confirms the explanation that gave the estimates, or a theory that has no nets.
        A parameter that differs there can no longer be used. Only the first fit of those rows is independent.
        """
        study, core, results = self.fit.study, self.fit.core, self.to_dict()
        if not study.spec.split.confirm:
            raise StudyError(
                f"{study.origin}, split.confirm: no rows were sealed, so there is nothing to confirm on.\n"
                "Set confirm = 0.2 under [split] before you explore, and run the study again."
            )
        belief, name, text = self._to_confirm(regularizer, using)
        if study.frame is None and not study.spec.data.file:
            raise StudyError("The sealed rows were in memory. Open the fit with its study: study=study.")
        found = confirm(core, load(study)[1], belief, Reporter(progress), study.network)
        logged: dict[str, Any] = {"command": "confirm", "name": name, "formula": text}
        logged |= {
            "independent": is_independent(results),
            "rows_seen": results["data"].get("sealed_rows_seen", 0),
        }
        results["explored"].append(logged | plain(found))
        return Result(with_confirmations(results), self.fit, self._gallery)

    @computing()
    def design(
        self,
        vary: Mapping[str, tuple[float, float]],
        narrow: str | Sequence[str] = (),
        *,
        of: str | None = None,
        rows: int | None = None,
        progress: Progress | None = None,
    ) -> Design:
        """The next experiment, with each start, input, dose or the time "t" of `vary` within its limits.

        It narrows the range `of` these parameters, "likely" or "allowed"; by default of those with no answer.
        """
        core, names = self.fit.core, [narrow] if isinstance(narrow, str) else narrow
        results, experiments = designed(
            core, judged(self._results), vary, names, of, rows, Reporter(progress)
        )
        return Design(results, table_of(self.fit.study, core.context, experiments))

    def __repr__(self) -> str:
        return terminal.summary(self._results)

    def _repr_html_(self) -> str:
        return page.notebook_summary(self._results)


def as_analysed(fit: Fit, results: dict[str, Any]) -> Fit:
    """The fit that these results are of. If the hybrid's analysis failed, it has no nets either."""
    if results["run"]["adapt"] or not fit.adapt:
        return fit
    return replace(fit, core=fit.core.without_nets(Unfinished("its analysis did not finish")))


@computing()
def analyse(fit: Fit, *, progress: Progress | None = None) -> Result:
    """Estimates, intervals, allowed ranges and verdicts, and the test for a missing term."""
    results = findings(fit.core, Reporter(progress))
    fit = as_analysed(fit, results)
    roles = fit.core.context.system.roles
    results["equations"] = as_fitted(fit.core.context.system, nets=bool(fit.adapt))
    results["names"] = [{"name": name, "role": role, "column": column} for name, role, column in roles]
    return Result(with_confirmations(results), fit, Gallery(fit.core))
