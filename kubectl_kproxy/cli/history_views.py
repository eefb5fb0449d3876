"""The text of `history`."""

import json
from typing import Any

from kubectl_kproxy.cli import layout
from kubectl_kproxy.model import in_words, listed
from kubectl_kproxy.reports.base import moment
from kubectl_kproxy.reports.changes import History, HistoryRow, OtherEdit


def history(report: History) -> str:
    """Format the result of `history`, as one timeline."""
    if report.is_one_change:
        return _details(report.changes[0])
    rows = [*map(_change_row, report.changes), *map(_edit_row, report.other_edits)]
    if not rows:
        return "no change is recorded"
    header = ["ID", "STARTED", "USER", "OUTCOME", "COMMAND"]
    if any(change.note for change in report.changes):
        header.append("REASON")
    table = layout.table(header, [row[: len(header)] for row in sorted(rows, key=lambda row: row[1])])
    legend = "A row without an ID is an edit by another tool. Its USER is that tool's name."
    return layout.paragraphs(table, legend if report.other_edits else "")


def _change_row(row: HistoryRow) -> list[str]:
    until = f" until {row.until}" if row.outcome in ("trial", "paused", "open", "halted") else ""
    command = f"{row.command} on {listed(row.nodes, 3)}{until}" if row.until else row.command
    return [str(row.id), str(row.started), row.user, in_words(row.outcome), command, row.note]


def _edit_row(edit: OtherEdit) -> list[str]:
    what = f"{edit.subject}: {listed(edit.settings, 5)}" if edit.settings else edit.subject
    return [
        "-",
        str(moment(edit.time)),
        edit.manager or "unknown",
        "created" if edit.is_creation else "edited",
        what,
        "",
    ]


def _details(row: HistoryRow) -> str:
    return layout.pairs({
        "Change": row.id,
        "Command": row.command,
        "User": row.user,
        "Reason": row.note,
        "Started": row.started,
        "Finished": row.finished,
        "Outcome": in_words(row.outcome),
        "Error": row.error.splitlines(),
        "Nodes": listed(row.nodes, 10),
        "Until": row.until,
        "Edits": [f"{each.place}: {_value(each.before)} -> {_value(each.after)}" for each in row.edits] or "none",
    })  # fmt: skip


def _value(value: Any) -> str:
    if isinstance(value, dict) and set(value) == {"name", "value"}:  # an environment variable
        value = value["value"]
    return "(unset)" if value is None else json.dumps(value, ensure_ascii=False)
