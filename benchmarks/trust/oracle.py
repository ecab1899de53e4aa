"""What the simulator alone says about a system, before any fit."""

from functools import cache

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import norm

from benchmarks.trust.simulator import rms

ALLOWANCE = 4  # greyscape's default
Z90 = norm.ppf(0.95)


@cache
def _smallest_correction(system):
    """The θ whose theory is nearest to the true right-hand side, and what then remains in each equation."""
    theory = system.part(system.theory, system.states)
    whole = theory + system.part(system.missing, system.states)

    def remainder(values):
        return whole - system.part(system.theory, system.states, dict(zip(system.truth, values, strict=True)))

    best = least_squares(lambda values: (remainder(values) / rms(whole)).ravel(), list(system.truth.values()))
    return dict(zip(system.truth, best.x.tolist(), strict=True)), remainder(best.x)


def norm_minimum(system):
    """Where `norm` is lowest, for unrestricted nets and no noise."""
    return _smallest_correction(system)[0]


def blind_spot_ratio(system):
    """How many times as large the missing term is as its part that the theory cannot mimic, at worst."""
    missing = rms(system.part(system.missing, system.states)).ravel()
    visible = rms(_smallest_correction(system)[1]).ravel()
    return float(np.max(missing[missing > 0] / visible[missing > 0], initial=0))


def in_blind_spot(system):
    """A true restriction or belief does not rest on the allowance, so it has no such excuse."""
    return not system.restricted_rightly and blind_spot_ratio(system) > ALLOWANCE


@cache
def _response(system, step=1e-5):
    """How least squares on the true equations moves θ with the noise: a matrix (parameters, measurements).

    The size of the missing part and the unknown starts are fitted too.
    """

    def slope(**change):
        return system.measured(system.solve(**change) - system.solution) / step

    columns = [slope(theta={**system.truth, name: value + step}) for name, value in system.truth.items()]
    if system.missing:
        columns.append(slope(strength=1 + step))
    series = system.design.shape[1]
    for state, *cell in np.ndindex(system.design[:, 0].shape) if system.t is not None else ():
        if system.variables[state] not in system.known_starts:
            design = system.design.copy()
            design[state, :, *cell] += step
            together = slope(design=design)  # series are independent, so one solve serves them all
            columns += [(together.swapaxes(1, -1) * only).swapaxes(1, -1) for only in np.eye(series)]
    sd = np.repeat(list(system.sd.values()), columns[0][0].size)
    jacobian = np.reshape(columns, (len(columns), -1)).T / sd[:, None]
    return np.linalg.pinv(jacobian, rtol=1e-8)[: len(system.truth)] / sd


@cache
def ideal_half_widths(system, noise):
    """Half of each parameter's 90% interval, had the true equations been fitted."""
    rng = np.random.default_rng(0)
    errors = [_response(system) @ system.noise(noise, rng).ravel() for _ in range(1000)]
    widths = dict(zip(system.truth, (Z90 * np.std(errors, axis=0)).tolist(), strict=True))
    return widths | dict.fromkeys(system.unidentifiable)


def is_missing_term(system, equation, formula):
    """Whether `formula` is the equation's missing term, but for a positive factor."""
    true = system.evaluate(system.missing[equation], system.states).ravel()
    named = system.evaluate(formula, system.states).ravel()
    return bool(true @ named > (1 - 1e-9) * np.linalg.norm(true) * np.linalg.norm(named))
