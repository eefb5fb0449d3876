"""Tables and lists that fit the terminal."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest

from kubectl_kproxy.cli import wrapping
from kubectl_kproxy.cli.console import labelled, paint, safe, width
from kubectl_kproxy.model import Finding

# With more nodes than this, those that are alike share a row.
MOST_ROWS = 20


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[object]],
    colours: Mapping[str, str] | None = None,
    spare: str | None = None,
) -> str:
    """Format a table that fits the terminal. No word is broken, so that it can be copied.

    Columns that do not fit continue on a further line of each row, except the `spare` column, which is left out.
    `colours` gives the kind of paint for a cell's text.
    """
    cells = [list(header), *([safe(" ".join(str(cell).splitlines())) for cell in row] for row in rows)]
    stack = wrapping.stack_columns(cells, width(sys.stdout))
    if spare and len(stack) > 1:
        kept = [[cell for name, cell in zip(header, row, strict=True) if name != spare] for row in cells]
        note = f"The column {spare} does not fit. To see it, pipe the output to cat."
        return paragraphs(table(kept[0], kept[1:], colours), note)

    def join(texts: Sequence[str], sizes: Iterable[int]) -> str:
        padded = (
            paint(text, (colours or {}).get(text, ""), sys.stdout) + " " * (size - len(text))
            for text, size in zip(texts, sizes, strict=True)
        )
        return wrapping.GAP.join(padded)

    lines = []
    for row in cells:
        for at, widths in enumerate(stack):
            folded = (wrapping.fold_cell(row[column], size) for column, size in widths.items())
            indent = wrapping.INDENT if at else ""
            lines += [indent + join(texts, widths.values()) for texts in zip_longest(*folded, fillvalue="")]
    return "\n".join(line.rstrip() for line in lines if line.strip())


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
