"""What a simulation knows beyond the measured names: hidden states, and defined names."""

import jax
import numpy as np
from jaxtyping import Float

from greyscape.fitting.objective import Fitted
from greyscape.model.naming import named
from greyscape.model.simulation import Trajectory
from greyscape.model.terms import Trace
from greyscape.study.system import Equations


def _netted(equations: Equations) -> set[str]:
    """The defined names that a net has a part in."""
    found: set[str] = set()
    for key, formula in equations.definitions:
        if formula.names() & found or any(node.op == "net" for node in formula.walk()):
            found.add(key)
    return found


def unmeasured(fitted: Fitted) -> tuple[str, ...]:
    """The defined names that have no column, and vary."""
    system = fitted.objective.context.system
    return tuple(
        key
        for key, _ in system.equations.definitions
        if key not in system.equations.measured + system.derived
    )


def hidden_values(
    fitted: Fitted, path: Trajectory, shift: Float[np.ndarray, " parameters"]
) -> dict[str, Float[np.ndarray, "rows *grid"]]:
    """A name of the theory's own takes the reported parameters, which lie `shift` from the simulated ones."""
    (objective, solution), names = fitted, unmeasured(fitted)
    context, layout, eq = objective.context, objective.layout, objective.context.system.equations
    states = layout.by_row(path.points.states)
    found = {key: states[:, k] for k, key in enumerate(eq.states) if key not in eq.measured}
    if not names:
        return found
    points = jax.tree.map(lambda own: own.reshape(layout.rows.size, *own.shape[2:]), path.points)
    scaled = solution.scaled_in(context, layout.rows.ravel())

    def at(scaled: np.ndarray) -> np.ndarray:
        own = named(
            objective.model, names, Trace(context.setting, solution.correction, points, scaled, np.zeros(0))
        )
        return layout.by_row(own.reshape(*layout.rows.shape, *own.shape[1:]))

    simulated, netted = at(scaled), _netted(eq)
    reported = at(scaled + shift) if shift.any() else simulated
    return found | {key: (simulated if key in netted else reported)[:, k] for k, key in enumerate(names)}
