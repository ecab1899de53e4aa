"""Fit a theory with a neural correction, and learn which of its parameters to trust."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from greyscape.api.comparison import Comparison, compare
    from greyscape.api.design import Design
    from greyscape.api.fit import Fit, fit, fit_theory, load, log_likelihood, simulate
    from greyscape.api.landscape import Landscape
    from greyscape.api.prediction import Prediction
    from greyscape.api.result import Result, analyse
    from greyscape.api.runs import load_result, run
    from greyscape.importing.files import import_model
    from greyscape.study.errors import StudyError
    from greyscape.study.study import Study

__all__ = [
    "Comparison",
    "Design",
    "Fit",
    "Landscape",
    "Prediction",
    "Result",
    "Study",
    "StudyError",
    "analyse",
    "compare",
    "fit",
    "fit_theory",
    "import_model",
    "load",
    "load_result",
    "log_likelihood",
    "run",
    "simulate",
]

# Each name is imported on first use, so that `greyscape check` never waits for JAX.
_HOMES = {
    "study.study": ["Study"],
    "study.errors": ["StudyError"],
    "api.fit": ["Fit", "fit", "fit_theory", "load", "log_likelihood", "simulate"],
    "api.comparison": ["Comparison", "compare"],
    "api.design": ["Design"],
    "importing.files": ["import_model"],
    "api.landscape": ["Landscape"],
    "api.prediction": ["Prediction"],
    "api.result": ["Result", "analyse"],
    "api.runs": ["load_result", "run"],
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
