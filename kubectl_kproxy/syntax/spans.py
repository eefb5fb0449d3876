"""Where two texts differ."""


def differing(old: str, new: str) -> tuple[int, int, str]:
    """Return the span of the new text that differs, and what the old text has there."""
    start = _shared_start(old, new)
    tail = _shared_start(old[start:][::-1], new[start:][::-1])
    return start, len(new) - tail, old[start : len(old) - tail]


def _shared_start(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
