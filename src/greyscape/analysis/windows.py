"""The values that the parameters' encoder reads off each window."""

from typing import Any

import jax
import numpy as np

from greyscape.fitting.fit import Fit
from greyscape.fitting.objective import Objective
from greyscape.fitting.training import read_window, windows
from greyscape.model.runtime import compiled


@compiled()
def _read(encoder: Any, seen: Any) -> Any:
    return jax.vmap(lambda window: read_window(encoder, window))(seen)


def window_values(fit: Fit, objective: Objective | None = None) -> dict[str, np.ndarray]:
    """Each per-window parameter's value in each segment of `problem`, by default the fit's own."""
    if fit.reader is None or fit.trained is None:
        return {}
    objective = objective or fit.trained.objective
    values = fit.context.space.values(_read(fit.reader, windows(objective.context, objective.segments)))
    return {p.name: values[:, k] for k, p in enumerate(fit.context.system.parameters) if p.per == "window"}
