"""Reports as text, JSON or YAML."""

import json
import sys
from collections import defaultdict
from functools import singledispatch
from typing import Any

from kubectl_kproxy.cli import fleet_views, history_views, node_views, service_views
from kubectl_kproxy.cli.console import coloured_diff, fitted, width
from kubectl_kproxy.cli.layout import MOST_ROWS, findings, pairs, paragraphs, table
from kubectl_kproxy.model import counted, listed, shortened
from kubectl_kproxy.reports.base import Document, Report
from kubectl_kproxy.reports.changes import ChangeReport, Difference
from kubectl_kproxy.reports.cleanup import Cleanup
from kubectl_kproxy.reports.options import Explanation, Values, Verification
from kubectl_kproxy.syntax.credentials import redact_all


def render(report: Report, output: str | None) -> str:
    """Return a report as text, or in the `output` format."""
    if isinstance(report, Document):
        # A document has had its credentials dealt with already, and its text is YAML where it can be.
        is_plain = output is None or report.content is None
        return report.text if is_plain else _encode(report.content, output)
    if output:
        return _encode(redact_all(report.data()), output)
    text = view(report)
    return text and f"{text.rstrip()}\n"


def _encode(data: Any, output: str | None) -> str:
    text = json.dumps(data, indent=2) + "\n"
    if output == "json":
        return text
    from kubectl_kproxy.syntax import go_yaml

    return go_yaml.dump(json.loads(text))


@singledispatch
def view(report: Report) -> str:
    """Format a report as text. A plain Report is a refusal, which has nothing for stdout."""
    if type(report) is not Report:
        raise NotImplementedError(type(report))
    return ""


@view.register
def _summary(report: ChangeReport | Verification) -> str:
    return fitted(report.summary, sys.stdout)


@view.register
def _cleanup(report: Cleanup) -> str:
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for node in report.nodes:
        if len(report.nodes) <= MOST_ROWS:
            groups[node.name, node.state, node.detail].append(node.name)
        else:
            groups["", node.state, node.reason].append(node.name)
    rows = [(listed(names, 2), *cells) for (_, *cells), names in groups.items()]
    return paragraphs(
        fitted(report.summary, sys.stdout), table(("NODE", "STATE", "DETAIL"), rows), findings(report.findings)
    )


@view.register
def _explanation(report: Explanation) -> str:
    if len(report.options) > 1:
        rows = [
            (row.name, row.field or "-", row.type, row.default or "-", row.flag_versions or row.field_versions)
            for row in report.options
        ]
        return table(("NAME", "FIELD", "TYPE", "DEFAULT", "VERSIONS"), rows, spare="FIELD")
    (row,) = report.options
    beside = "also used with --config" if row.flag_beats_file else "ignored with --config"
    return f"{row.name}: {row.summary}\n\n" + pairs({
        "Flag": row.flag and f"--{row.flag} ({row.flag_versions}; {beside})",
        "Field": row.field and f"{row.field} ({row.field_versions})",
        "Type": row.type,
        "Default": row.default or "none",
        "Values": ", ".join(row.choices),
        "Accepts": row.accepts,
        "Used in": row.modes and f"{listed(row.modes)} mode",
        "Refused": row.forbidden,
    })  # fmt: skip


@view.register
def _difference(report: Difference) -> str:
    if not (report.missing or report.extra):
        compared = counted(len(report.settings), "setting")
        return f"no difference from {report.source} ({compared} compared)" if report.settings else "no settings"
    lists = {
        f"Set in {report.source}, but not in the cluster": report.missing,
        f"Set in the cluster, but not in {report.source}": report.extra,
    }
    lines = [f"{label}: {listed([shortened(text) for text in texts], 10)}" for label, texts in lists.items() if texts]
    return coloured_diff(report.diff) + fitted("\n".join(lines), sys.stdout)


@view.register
def _values(report: Values) -> str:
    def shown(text: str | None) -> str:
        return "?" if text is None else text or '""'

    def nodes(names: list[str]) -> str:
        if len(names) == len(everyone) > 1:
            return f"all {len(names)}"
        return f"{len(names)} of {len(everyone)}" if len(names) > max(3, len(everyone) / 2) else listed(names, 3)

    is_narrow = width(sys.stdout) < 120
    everyone = {name for value in report.values for name in value.nodes}
    # A warning has named the nodes that cannot be read, and they need no row of their own for each option.
    read = {name for value in report.values if value.running is not None for name in value.nodes}
    seen = {(value.name, value.configured, value.source) for value in report.values if value.running is not None}
    rows = [
        (
            v.name,
            shown(v.configured),
            v.source or "?",
            "(the same)" if is_narrow and len(v.running or "") > 24 and v.running == v.configured else shown(v.running),
            nodes(v.nodes),
        )
        for v in report.values
        if read.intersection(v.nodes) or (v.name, v.configured, v.source) not in seen
    ]
    return table(("NAME", "CONFIGURED", "FROM", "RUNNING", "NODES"), rows)


view.register(history_views.history)
view.register(fleet_views.fleet)
view.register(node_views.status)
view.register(node_views.probe)
view.register(node_views.logs)
view.register(service_views.service)
view.register(service_views.top)
view.register(service_views.dump)
