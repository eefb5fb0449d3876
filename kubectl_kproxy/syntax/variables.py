"""The kubelet's expansion of $(NAME) in commands, arguments and environment values."""

import re
from collections.abc import Mapping

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def references(text: str) -> list[str]:
    """Return the names of the variables that a text refers to."""
    return [match[1] for match in _REFERENCE.finditer(text, 0, _end(text)) if match[1]]


def expand(text: str, values: Mapping[str, str]) -> str:
    """Replace each $(NAME) that has a value, and each $$ with $."""
    head = _REFERENCE.sub(lambda match: "$" if match[0] == "$$" else values.get(match[1], match[0]), text[: _end(text)])
    return head + unescape(text[_end(text) :])


def _end(text: str) -> int:
    """Return where the last reference ends. Beyond it, the pattern would search to the end from every $(."""
    return text.rfind(")") + 1


def escape(text: str) -> str:
    """Keep $$ from being read as one dollar sign. $(NAME) stays a reference."""
    return text.replace("$$", "$$$$")


def unescape(text: str) -> str:
    """Replace each $$ with $."""
    return text.replace("$$", "$")
