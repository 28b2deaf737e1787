"""Number formats. Each gives `MISSING` for None and for a non-finite value."""

import math
from collections.abc import Iterable
from typing import TypeGuard

MISSING = "-"


def is_finite(value: float | None) -> TypeGuard[float]:
    """Return whether `value` is neither None, NaN nor infinite."""
    return value is not None and math.isfinite(value)


def format_number(value: float | None, digits: int = 4, sign: str = "", peers: Iterable[float | None] = ()) -> str:
    """Format to `digits` significant digits of the largest of `value` and `peers`, so that their decimals agree."""
    if not is_finite(value):
        return MISSING
    if not 1e-7 < abs(value) < 1e15:
        return f"{value:{sign}.{digits}g}" if value else "0"
    magnitude = max(abs(number) for number in (value, *peers) if is_finite(number))
    return f"{value:{sign},.{max(0, digits - 1 - math.floor(math.log10(magnitude)))}f}"


def format_fixed(value: float | None, decimals: int = 0) -> str:
    """Format with thousands separators and `decimals` decimals."""
    return f"{value:,.{decimals}f}" if is_finite(value) else MISSING


def format_percent(value: float | None, sign: str = "") -> str:
    """Format a fraction as a percentage. `sign="+"` also signs a positive value."""
    return f"{value:{sign}.1%}" if is_finite(value) else MISSING


def format_interval(low: float | None, high: float | None, sign: str = "") -> str:
    """Format as "LOW to HIGH". One non-finite bound reads "no limit"."""
    if not is_finite(low) and not is_finite(high):
        return MISSING
    return " to ".join(
        format_number(bound, sign=sign, peers=(low, high)) if is_finite(bound) else "no limit" for bound in (low, high)
    )
