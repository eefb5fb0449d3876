"""Tables and lists that fit the terminal."""

import sys
from collections.abc import Mapping, Sequence
from itertools import accumulate, zip_longest

from kubectl_kproxy.cli import wrapping
from kubectl_kproxy.cli.console import labelled, paint, safe, width
from kubectl_kproxy.model import Finding

# With more nodes than this, those that are alike share a row.
MOST_ROWS = 20
_GAP = 2


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[object]],
    colours: Mapping[str, str] | None = None,
    spare: str | None = None,
) -> str:
    """Format a table that fits the terminal. No word is broken, so that it can be copied.

    `colours` gives the kind of paint for a cell's text. The `spare` column is left out if there is no room.
    """
    cells = [list(header), *([safe(" ".join(str(cell).splitlines())) for cell in row] for row in rows)]
    room = width(sys.stdout)
    gaps = _GAP * (len(header) - 1)
    if spare and sum(wrapping.columns(cells, sys.maxsize)) + gaps > room:
        kept = [[cell for name, cell in zip(header, row, strict=True) if name != spare] for row in cells]
        return f"{table(kept[0], kept[1:], colours)}\n\n{spare} is left out for want of room; a pipe shows it"
    widths = wrapping.columns(cells, room - gaps)
    starts = list(accumulate((each + _GAP for each in widths[:-1]), initial=0))
    edge = max(room, sum(widths) + gaps)

    def placed(line: Sequence[str]) -> str:
        """Join the cells of one line. After a word that sticks out, the row continues below it."""
        text = ""
        used = -_GAP
        for cell, own in filter(lambda pair: pair[0], zip(line, starts, strict=True)):
            start = max(0, min(own, edge - len(cell)))
            text += " " * (start - max(used, 0)) if start >= used + _GAP else "\n" + " " * start
            text = text + paint(cell, (colours or {}).get(cell, ""), sys.stdout)
            used = start + len(cell)
        return text

    def folded(cell: str, most: int) -> list[str]:
        return wrapping.at_spaces(cell, most) if len(cell) > most else [cell]

    lines = [line for row in cells for line in zip_longest(*map(folded, row, widths), fillvalue="")]
    return "\n".join(filter(None, map(placed, lines)))


def pairs(rows: Mapping[str, object]) -> str:
    """Format aligned `Key: value` lines. Empty values are left out, and a list takes a line for each item."""
    indent = max((len(key) + 3 for key, value in rows.items() if value), default=0)
    lines = [
        wrapping.sentence(
            safe(" ".join(str(item).splitlines())),
            width(sys.stdout),
            (f"{key}:" if at == 0 else "").ljust(indent),
            " " * indent,
        )
        for key, value in rows.items()
        if value
        for at, item in enumerate(value if isinstance(value, list) else [value])
    ]
    return "\n".join(lines)


def findings(found: Sequence[Finding]) -> str:
    """Format findings, each with its hint."""
    return "\n".join(labelled(each.level, each.message, each.hint, sys.stdout) for each in found)


def paragraphs(*parts: str) -> str:
    """Join the parts that are not empty, with a blank line between them."""
    return "\n\n".join(filter(None, parts))
