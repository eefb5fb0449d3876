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
    """No word is broken, so that it can be copied. `colours` says, for the text of a cell, as what it is painted.
    The `spare` column is left out where the terminal is too narrow."""
    cells = [list(header), *([safe(" ".join(str(cell).splitlines())) for cell in row] for row in rows)]
    room, gaps = width(sys.stdout), _GAP * (len(header) - 1)
    if spare and sum(wrapping.columns(cells, sys.maxsize)) + gaps > room:
        kept = [[cell for name, cell in zip(header, row, strict=True) if name != spare] for row in cells]
        return f"{table(kept[0], kept[1:], colours)}\n\n{spare} is left out for want of room; a pipe shows it"
    widths = wrapping.columns(cells, room - gaps)
    starts = list(accumulate((each + _GAP for each in widths[:-1]), initial=0))
    edge = max(room, sum(widths) + gaps)

    def placed(line: Sequence[str]) -> str:
        """After a word that sticks out, the row goes on below it."""
        text, used = "", -_GAP
        for cell, own in filter(lambda pair: pair[0], zip(line, starts, strict=True)):
            start = max(0, min(own, edge - len(cell)))
            text += " " * (start - max(used, 0)) if start >= used + _GAP else "\n" + " " * start
            text, used = text + paint(cell, (colours or {}).get(cell, ""), sys.stdout), start + len(cell)
        return text

    def folded(cell: str, most: int) -> list[str]:
        return wrapping.at_spaces(cell, most) if len(cell) > most else [cell]

    lines = [line for row in cells for line in zip_longest(*map(folded, row, widths), fillvalue="")]
    return "\n".join(filter(None, map(placed, lines)))


def pairs(rows: Mapping[str, object]) -> str:
    """A list takes a line for each item."""
    indent = max((len(key) + 3 for key, value in rows.items() if value), default=0)
    lines = [
        wrapping.sentence(
            safe(" ".join(str(item).splitlines())),
            width(sys.stdout),
            (f"{key}:" * (at == 0)).ljust(indent),
            " " * indent,
        )
        for key, value in rows.items()
        if value
        for at, item in enumerate(value if isinstance(value, list) else [value])
    ]
    return "\n".join(lines)


def findings(found: Sequence[Finding]) -> str:
    return "\n".join(labelled(each.level, each.message, each.hint, sys.stdout) for each in found)
