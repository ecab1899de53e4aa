"""The signs that a study's noise has outliers, or grows with the signal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from greyscape.analysis.explaining.amendments import Amendment
from greyscape.analysis.explaining.screen import basis_of
from greyscape.analysis.misfit import misfit_of, named_rows, wild
from greyscape.analysis.restating import study_of
from greyscape.fitting import thresholds
from greyscape.fitting.context import Context
from greyscape.fitting.fit import Fit
from greyscape.fitting.objective import Fitted
from greyscape.fitting.observations import most_likely
from greyscape.fitting.posterior import Curvature
from greyscape.model.likelihoods import FAMILIES, Sample
from greyscape.study.errors import counted
from greyscape.study.keys import plain
from greyscape.study.noise import noise_keys

DOMINANT, ROWS_TO_OUTVOTE = 0.9, 10
"""A row that has this leverage decides its own fit, which is suspect among so many rows for each unknown."""


def _advantage(fitted: Fitted, index: int, family: str, without: Sequence[int] = ()) -> float:
    """Of this family over the normal, in −2 log likelihood, less what its shape costs; `without` some rows.

    Residuals that follow one another count for less.
    """
    objective, solution = fitted
    own, context, observations = (
        objective.compared(solution)[index],
        objective.context,
        objective.observations,
    )
    kept = ~np.isin(observations.row[observations.name == index], without)
    sample = Sample(*(None if part is None else part[kept] for part in own.sample))  # type: ignore[arg-type]
    least = thresholds.NETS_ERROR * context.scale[index] if context.free_level[index] else None
    deviances = []
    for likelihood in (FAMILIES[key].of(sample.measured) for key in ("normal", family)):
        shape = likelihood.shape.first if likelihood.shape else 1.0
        deviances.append(
            likelihood.deviance(
                sample, *most_likely(likelihood, sample, own.level, shape, least, objective.fitted_share)
            )
        )
    rho = observations.autocorrelation(np.sign(objective.residuals(solution)))
    return (deviances[0] - deviances[1]) * (1 - rho**2) / (1 + rho**2) - np.log(len(sample.mean))


def _enough(fitted: Fitted, index: int) -> float:
    return max(
        thresholds.NOISE_EDIT, thresholds.NOISE_EDIT_SHARE * fitted.objective.observations.counts[index]
    )


def _wild(fitted: Fitted, index: int) -> list[int]:
    return wild(fitted, index, thresholds.OUTLYING / special.ndtri(0.75))


def _has_outliers(fitted: Fitted, index: int) -> bool:
    """Lone rows must be most of why heavy tails fit better.

    Else those would only excuse stretches of misfit.
    """
    if not (rows := _wild(fitted, index)):
        return False
    advantage = _advantage(fitted, index, "student")
    return bool(advantage > max(_enough(fitted, index), 2 * _advantage(fitted, index, "student", rows)))


def _grows(fitted: Fitted, index: int) -> bool:
    return bool(_advantage(fitted, index, "combined") > _enough(fitted, index))


def _dominant(theory: Fitted) -> np.ndarray:
    """The residuals of a regression that decide their own fit, as one at a wild input does."""
    linear = Curvature(theory).linear
    if theory.objective.context.dynamic or len(linear.residual) < ROWS_TO_OUTVOTE * linear.unknowns:
        return np.zeros(0, int)
    return np.flatnonzero(np.sum(basis_of(linear.dense) ** 2, axis=1) > DOMINANT)


def _of_the_noise(context: Context, families: dict[int, str], aside: np.ndarray, *, clear: bool) -> Amendment:
    """Unless the signs are `clear`, the theory alone must bear it out before the nets are fitted."""
    names, study = context.system.equations.measured, study_of(plain(context.spec))
    signs = {"student": _has_outliers, "combined": _grows}

    def whole(fitted: Fitted) -> Fitted:
        objective, solution = fitted
        if not aside.size:
            return fitted
        own = replace(objective.context, data=replace(objective.context.data, measured=context.data.measured))
        return Fitted(objective.on(own.segments(own.used), own), solution)

    def borne_out(fitted: Fitted) -> list[int]:
        return [index for index, family in families.items() if signs[family](whole(fitted), index)]

    def clause(fitted: Fitted, index: int) -> str:
        if families[index] == "combined":
            return f"the noise of {names[index]} grows with its size"
        rows = _wild(whole(fitted), index)
        count, places = counted(len(rows), "outlier"), named_rows(context, rows, index)
        return f"the measurement of {names[index]} has {count} ({places})"

    def gross(fitted: Fitted, index: int) -> bool:
        """Mild outliers may be a misfit where rows are sparse, as at the start of an absorption."""
        least = thresholds.GROSS_SHARE * fitted.objective.observations.counts[index]
        return families[index] == "combined" or _advantage(fitted, index, "student") > least

    def entry(index: int) -> Any:
        keys = noise_keys(study, names[index])
        return keys | {"family": families[index]} if keys else families[index]

    return Amendment(
        "noise",
        {f"noise.{names[k]}": entry(k) for k in families},
        lambda fitted, _: ", and ".join(clause(fitted, k) for k in borne_out(fitted)),
        len(families),
        lambda fitted: bool(borne_out(fitted)),
        early=not clear,
        slight="student" not in families.values(),
        decisive=lambda fitted: any(gross(whole(fitted), index) for index in borne_out(fitted)),
        aside=aside,
    )


def before_the_search(fit: Fit) -> Iterator[Amendment]:
    """Noise that would mislead the search, as the hybrid's residuals show it.

    Among few rows an outlier drags the theory and draws the net, so a faint sign of one is followed up too.
    """
    context, hybrid, observations = fit.context, fit.forecast, fit.theory.objective.observations
    if misfit_of(hybrid).fails.any():  # What it leaves is then no noise. Gross outliers hide any misfit.
        return
    dominant, clear, faint = _dominant(fit.theory), {}, {}
    for index, noise in enumerate(context.system.noise):
        if (
            noise.family != "normal"
            or context.models_sd[index]
            or not hybrid.objective.observations.counts[index]
        ):
            continue
        grows = context.free_level[index] and _grows(hybrid, index)
        due = ["combined"] * bool(grows) + ["student"] * _has_outliers(hybrid, index)
        if due:
            clear[index] = max(due, key=lambda family: _advantage(hybrid, index, family))
        elif index in observations.name[dominant] or (
            _wild(fit.theory, index) and _advantage(fit.theory, index, "student") > 0
        ):
            faint[index] = "student"
    if clear or faint:
        yield _of_the_noise(context, clear | faint, observations.row[dominant], clear=bool(clear))
