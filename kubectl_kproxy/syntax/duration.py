"""Go's duration strings."""

import re
from decimal import Decimal

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9}
_NANOSECONDS["h"] = 60 * _NANOSECONDS["m"]
_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h)"


def nanoseconds(text: str) -> int:
    """Parse a duration such as 1m30s, in nanoseconds. Raise ValueError if Go would reject it."""
    if not re.fullmatch(rf"[-+]?(0|({_PART})+)", text):
        raise ValueError("expected a duration with a unit, such as 30s, 1m30s or 24h")
    total = sum(int(Decimal(number) * _NANOSECONDS[unit]) for number, unit in re.findall(_PART, text))
    if total >= 2**63:
        raise ValueError("expected a duration under 292 years")
    return -total if text.startswith("-") else total


def seconds(text: str) -> float:
    """Parse a duration, in seconds."""
    return nanoseconds(text) / 1e9


def roughly(span: float) -> str:
    """Format a number of seconds in at most two units, such as 1m05s or 15m."""
    minutes, rest = divmod(round(span), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m" if minutes else f"{hours}h"
    if minutes:
        return f"{minutes}m{rest:02}s" if rest else f"{minutes}m"
    return f"{rest}s"


def age(span: float) -> str:
    """Format a number of seconds in one unit, as kubectl's AGE column does."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if span >= 2 * size:
            return f"{int(span // size)}{unit}"
    return f"{max(0, round(span))}s"
