"""Numbers as text, with the digits that their uncertainty supports."""

import math
from collections.abc import Sequence

NONE = "-"
BRIEF_DIGITS = 4
"""As many as a sentence can carry. The tables have the rest."""
LEAST_P = 1e-4
"""No model of the noise is true far enough into its tails for a smaller p-value's digits to count."""


def plain(value: float | None, digits: int = 3) -> str:
    """For a number that has no interval."""
    if value is None or not math.isfinite(value):
        return NONE
    return _at(value, _place(value, digits)) if value else "0"


def _place(size: float, digits: int) -> int:
    """The power of ten of the last of these many digits."""
    return int(f"{size:.{digits - 1}e}".partition("e")[2]) - digits + 1


def _at(value: float, place: int) -> str:
    """Rounded to a multiple of 10^place."""
    value = round(value, -place) + 0.0
    if not value:
        return "0"
    power = _place(value, 12) + 11
    if -5 < power < 6:
        return f"{value:.{max(-place, 0)}f}"
    mantissa, _, exponent = f"{value:.{max(power - place, 0)}e}".partition("e")
    return f"{mantissa}e{int(exponent)}"


def _supported(ends: Sequence[float]) -> int:
    """Two digits of the half-width, but no more than seven of the value."""
    half, size = (ends[1] - ends[0]) / 2, max(map(abs, ends)) or 1.0
    return max(_place(half, 2), _place(size, 7)) if half > 0 else _place(size, 7)


def estimate(value: float | None, interval: Sequence[float] | None) -> str:
    if value is None or not interval:
        return plain(value)
    return _at(
        value, min(_supported(interval), _place(value, 2)) if min(interval) > 0 else _supported(interval)
    )


def brief(value: float, interval: Sequence[float] | None) -> str:
    """An estimate for use in a sentence."""
    precise = not interval or _supported(interval) < _place(value, BRIEF_DIGITS)
    return plain(value, BRIEF_DIGITS) if precise else estimate(value, interval)


def span(ends: Sequence[float] | None) -> str:
    """Rounded outward, so that it never claims more than was found. A positive end stays positive."""
    if not ends:
        return NONE
    texts = []
    for end, outward, slack in zip(ends, (math.floor, math.ceil), (1e-6, -1e-6), strict=True):
        place = min(_supported(ends), _place(end, 2)) if ends[0] * ends[1] > 0 else _supported(ends)
        texts.append(_at(outward(end / 10.0**place + slack) * 10.0**place, place))
    return " to ".join(texts)


def p_value(value: float) -> str:
    return f"p < {LEAST_P:g}" if value < LEAST_P else f"p = {value:.2g}"
