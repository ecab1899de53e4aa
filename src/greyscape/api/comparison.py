"""Comparing theories of the same data."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from greyscape.analysis.comparing import compared
from greyscape.api.fit import Pathlike, Progress, as_study, context_of
from greyscape.api.numerics import computing
from greyscape.api.plain import PlainValues
from greyscape.fitting.monitor import Reporter
from greyscape.fitting.stages import Job
from greyscape.report import comparison
from greyscape.study.errors import StudyError
from greyscape.study.study import Study


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(PlainValues):
    """It prints itself."""

    @property
    def table(self) -> pd.DataFrame:
        """A row for each study, best first."""
        rows = [
            {key: own for key, own in entry.items() if key != "parameters"}
            for entry in self._results["studies"]
        ]
        return pd.json_normalize(rows).set_index("study")

    def __repr__(self) -> str:
        return comparison.summary(self._results)


def _theory_alone(study: Study) -> Study:
    """Without the keys that are only about the nets."""
    fit = study.spec.fit
    return study.replace(fit={"nets": False, "solver": fit.solver, "starts": fit.starts}, network=None)


@computing()
def compare(
    studies: Iterable[Study | Pathlike], seed: int = 0, *, progress: Progress | None = None
) -> Comparison:
    """Fit each study's theory alone, on the same rows, and score it on the same held-out ones."""
    given = [studies] if isinstance(studies, str) else list(studies)
    if len(given) < 2:
        raise StudyError("To compare takes two or more studies of the same data.")
    read = list(map(as_study, given))
    names = [
        (own.spec.title or own.origin) if own is source else str(source)
        for own, source in zip(read, given, strict=True)
    ]
    names = [f"{name} ({k})" if names.count(name) > 1 else name for k, name in enumerate(names, 1)]
    contexts = [context_of(_theory_alone(own), seed) for own in read]
    return Comparison(compared(names, contexts, Job(int(seed), Reporter(progress))))
