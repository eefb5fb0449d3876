"""Wraps text to a width, so that every command in it can still be copied."""

import re
import textwrap
from collections.abc import Iterator, Sequence

# Stands in for the spaces of a quoted command.
_GLUE = "\ue000"
_QUOTED = re.compile(r"`[^`]*`")
_CODE = re.compile(r"^\s|^kubectl |[|\"{}<>\\]| '|\s--?[\w-]+=|^\S+( \S+){0,2} -")
# A column of sentences is not folded to less than this.
_NARROWEST = 14
GAP = "  "
INDENT = "    "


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


def stack_columns(cells: Sequence[Sequence[str]], room: int) -> list[dict[int, int]]:
    """Spread a table's columns over as few lines as possible. Return, for each line, its columns with their widths."""
    whole = [max(map(len, column)) for column in zip(*cells, strict=True)]
    words = [max(map(len, " ".join(column).split())) for column in zip(*cells, strict=True)]
    least = [max(word, min(size, _NARROWEST)) for word, size in zip(words, whole, strict=True)]
    lines: list[list[int]] = [[]]

    def fits(widths: Sequence[int], line: int) -> bool:
        return sum(widths) + len(GAP) * (len(widths) - 1) + (len(INDENT) if line else 0) <= room

    def widen(columns: Sequence[int], line: int) -> dict[int, int]:
        for limit in range(min(max(whole), room), 0, -1):
            widths = {column: max(least[column], min(limit, whole[column])) for column in columns}
            if fits(list(widths.values()), line):
                break
        return widths

    for column in range(len(whole)):
        if lines[-1] and not fits([least[each] for each in (*lines[-1], column)], len(lines) - 1):
            lines.append([])
        lines[-1].append(column)
    return [widen(columns, line) for line, columns in enumerate(lines)]


def fold_cell(cell: str, width: int) -> list[str]:
    """Return the lines of a table's cell. One that fits keeps its own spaces."""
    return at_spaces(cell, width) if len(cell) > width else [cell]


def _folded(text: str, width: int, first: str, rest: str) -> Iterator[str]:
    """Yield the lines of a text, broken at the end of a clause where that leaves the line more than half full."""
    while len(lines := at_spaces(text, width - len(first))) > 1:
        marks = (". ", "; ", ": ", *([" ("] if text.endswith(")") else []), ", ")
        ends = (text.rfind(mark, max(0, width // 2 - len(first)), len(lines[0]) + len(mark)) for mark in marks)
        end = next((at + 1 for at in ends if 0 < at <= len(lines[0])), len(lines[0]))
        yield first + text[:end].rstrip()
        text = text[end:].lstrip()
        first = rest
    yield first + text


def at_spaces(text: str, width: int) -> list[str]:
    """Wrap text at spaces only."""
    return textwrap.wrap(text, max(width, 1), break_long_words=False, break_on_hyphens=False)
