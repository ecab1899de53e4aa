"""The values that the parameters' encoder reads off each window."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from greyscape.fitting.fit import Fit
from greyscape.fitting.problem import Problem
from greyscape.fitting.training import read_window, windows
from greyscape.model.runtime import compiled


@compiled(0)
def _read(activation: str, encoder: Any, seen: Any) -> Any:
    return jax.vmap(lambda window: read_window(encoder, window, activation))(seen)


def window_values(fit: Fit, problem: Problem | None = None) -> dict[str, np.ndarray]:
    """Each per-window parameter's value in each piece of `problem`, by default the fit's own."""
    if fit.reader is None:
        return {}
    problem = problem or fit.parts["trained"].problem
    values = fit.context.values(
        _read(problem.model.activation, fit.reader, windows(problem.context, problem.pieces))
    )
    return {p.name: values[:, k] for k, p in enumerate(fit.context.system.parameters) if p.per == "window"}
