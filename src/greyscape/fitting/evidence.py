"""How strongly the data call for the nets: the evidence of a linearised model, by the heads' prior."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from greyscape.fitting.objective import Objective
from greyscape.fitting.solution import Solution
from greyscape.fitting.unknowns import HEADS

LOOSEST, TIGHTEST = 1e-2, 1e12
"""Of the heads' precision: a correction about ten times as large as the theory, and a millionth of it."""
RIDGES = np.logspace(3, -13, 65)
"""Those tried, over the largest power: from nets that are off, to the precision of the arithmetic."""
MOST_CORRELATED, LEAST_EFFECTIVE = 0.98, 10
"""However smooth the residuals are, a hundredth of them, and at least ten, count as independent."""
FAINTEST = 1e-7
"""Of the heads' whole power. Below it, a pull that is known by finite differences is mostly their error."""


class Spectrum(NamedTuple):
    """What some heads can do to the residuals that the other unknowns cannot."""

    effects: Float[np.ndarray, "residuals heads"]
    """Orthogonal columns."""
    powers: Float[np.ndarray, " heads"]
    """Their squared lengths."""
    freedom: float
    """The residuals' degrees of freedom before these heads are fitted."""

    @classmethod
    def of(cls, effects: np.ndarray, freedom: float) -> Spectrum:
        powers, axes = np.linalg.eigh(effects.T @ effects)
        return cls(effects @ axes, np.maximum(powers, 1e-15 * powers[-1] + 1e-300), max(freedom, 1.0))

    def best(
        self, residuals: Float[np.ndarray, "residuals draws"]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each draw: the largest gain in log evidence, the ridge that gives it, and the squares left.

        The noise level is unknown, and the prior's variance is the noise's over the ridge.
        """
        ridges = self.powers[-1] * RIDGES
        total = np.maximum(np.sum(residuals**2, axis=0), 1e-300)
        left = total - 1 / (self.powers + ridges[:, None]) @ (self.effects.T @ residuals) ** 2
        left = np.maximum(left, 1e-12 * total)
        cost = np.log1p(self.powers / ridges[:, None]).sum(axis=1, keepdims=True)
        gains = (self.freedom * np.log(total / left) - cost) / 2
        best, draws = gains.argmax(axis=0), np.arange(len(total))
        return gains[best, draws], ridges[best], left[best, draws]

    def left(
        self, residuals: Float[np.ndarray, " residuals"], ridge: float
    ) -> Float[np.ndarray, " residuals"]:
        return residuals - self.effects @ (self.effects.T @ residuals / (self.powers + ridge))

    def unknowns(self, ridge: float) -> float:
        """The degrees of freedom that the heads take."""
        return float(np.sum(self.powers / (self.powers + ridge)))


def with_pull(
    residual: Float[np.ndarray, "residuals 1"], effects: Float[np.ndarray, "residuals k"], pull: np.ndarray
) -> np.ndarray:
    """The residual, changed as little as makes its products with these effects larger by `pull`."""
    if not pull.any():
        return residual
    gram = effects.T @ effects
    return residual + effects @ np.linalg.solve(
        gram + FAINTEST * np.trace(gram) * np.eye(len(gram)), pull[:, None]
    )


def best_ridge(objective: Objective, solution: Solution) -> tuple[float, float]:
    """The heads' precision with the most evidence, and the degrees of freedom that all unknowns then take.

    Residuals that follow one another are fewer than they seem. Taken as independent, they would call for
    huge weights that trace the noise, and then forecast wildly.
    """
    assert solution.correction
    unknowns = objective.unknowns(solution)
    heads, base = (
        objective.linearise(solution, free, scoring=True)
        for free in (unknowns.only(HEADS), unknowns.free({HEADS: True}))
    )
    effects = heads.dense
    bare = effects @ solution.correction.weights - base.residual
    left = base.unexplained(np.c_[effects, bare])
    spectrum, target = Spectrum.of(left[:, :-1], len(bare) - base.unknowns), left[:, -1:]
    if base.marginal:
        target = with_pull(target, left[:, :-1], -base.unseen_by(heads, base.inverse(0.0)))
    _, (ridge,), _ = spectrum.best(target)
    rho = np.clip(
        objective.observations.autocorrelation(spectrum.left(target[:, 0], ridge)), 0, MOST_CORRELATED
    )
    effective = max(spectrum.freedom * (1 - rho) / (1 + rho), min(spectrum.freedom, LEAST_EFFECTIVE))
    _, (ridge,), (squares,) = spectrum._replace(freedom=effective).best(target)
    # The noise is taken to fall at most threefold in one round, as the linearisation holds no further.
    precision = ridge * spectrum.freedom / max(squares, 0.1 * spectrum.freedom)
    least = LOOSEST * spectrum.freedom / effective
    return float(np.clip(precision, least, TIGHTEST)), base.unknowns + spectrum.unknowns(ridge)
