"""Wraps text to a width, so that every command in it can still be copied."""

import re
import textwrap
from collections.abc import Iterator, Sequence

# Stands in for the spaces of a quoted command.
_GLUE = "\ue000"
_QUOTED = re.compile(r"`[^`]*`")
_CODE = re.compile(r"^\s|^kubectl |[|\"{}<>\\]| '|\s--?[\w-]+=|^\S+( \S+){0,2} -")
_NARROWEST = 10


def sentence(line: str, width: int, first: str = "", rest: str = "  ") -> str:
    """Wrap a line. A command at its end moves to a line of its own."""
    if len(first + line) <= width:
        return first + line
    words, _, command = line.partition(": kubectl ")
    words = _QUOTED.sub(lambda match: match[0].replace(" ", _GLUE), f"{words}:" if command else words)
    lines = list(_folded(words.expandtabs(), width, first, rest))
    if command:
        lines.append(f"{rest}kubectl {command}")
    return "\n".join(lines).replace(_GLUE, " ")


def advice(line: str, width: int, first: str, rest: str) -> str:
    """Wrap a line of a hint, unless it is a command or part of a file."""
    is_code = _CODE.search(_QUOTED.sub("x", line.partition(": kubectl ")[0]))
    return first + line if is_code else sentence(line, width, first, rest)


def columns(cells: Sequence[Sequence[str]], room: int) -> list[int]:
    """Return the widths of a table's columns.

    The widest give way: first between words, and then by letting a long word stick out. Neither the header nor the
    first column does. A table that still cannot fit is left as it is.
    """
    whole = [max(map(len, column)) for column in zip(*cells, strict=True)]
    words = [max(map(len, " ".join(column).split())) for column in zip(*cells, strict=True)]
    fixed = [words[0], *map(len, cells[0][1:])]
    for least, most in ((words, whole), (fixed, words)):
        for limit in range(max(*most, _NARROWEST), _NARROWEST - 1, -1):
            widths = [max(low, min(limit, high)) for low, high in zip(least, most, strict=True)]
            if sum(widths) <= room:
                return widths
    return whole


def _folded(text: str, width: int, first: str, rest: str) -> Iterator[str]:
    """Yield the lines of a text, broken at the end of a clause where that leaves the line more than half full."""
    while len(lines := at_spaces(text, width - len(first))) > 1:
        marks = ("; ", ": ", " (", ", ") if text.endswith(")") else ("; ", ": ", ", ")
        ends = (text.rfind(mark, max(0, width // 2 - len(first)), len(lines[0]) + len(mark)) for mark in marks)
        end = next((at + 1 for at in ends if 0 < at <= len(lines[0])), len(lines[0]))
        yield first + text[:end].rstrip()
        text = text[end:].lstrip()
        first = rest
    yield first + text


def at_spaces(text: str, width: int) -> list[str]:
    """Wrap text at spaces only."""
    return textwrap.wrap(text, max(width, 1), break_long_words=False, break_on_hyphens=False)
