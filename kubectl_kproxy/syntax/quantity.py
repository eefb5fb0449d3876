"""Kubernetes quantities, such as 100m and 256Mi."""

import re
from fractions import Fraction

_SCALES = {"n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000), "": Fraction(1)}
_SCALES |= {letter: Fraction(1000**power) for power, letter in enumerate("kMGTPE", 1)}
_SCALES |= {f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)}


def amount(text: str) -> Fraction:
    """Return the exact value of a quantity. Raise ValueError for any other text."""
    match = re.fullmatch(r"\+?((?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(?:[eE][-+]?[0-9]{1,2}$)?)(\w*)", text)
    if not match or match[2] not in _SCALES:
        raise ValueError("expected a quantity, such as 100m or 256Mi")
    return Fraction(match[1]) * _SCALES[match[2]]
