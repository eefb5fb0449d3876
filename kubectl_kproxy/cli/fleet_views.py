"""The text of a command on several clusters: a row for each, and then the problems."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from kubectl_kproxy.cli import layout
from kubectl_kproxy.cli.console import fitted, labelled
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import listed, shortened
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.reports.changes import Difference
from kubectl_kproxy.reports.fleet import ClusterResult, Fleet
from kubectl_kproxy.reports.options import Values

_COLOURS = {
    **dict.fromkeys(("ok", "done", "checked"), "ok"),
    **dict.fromkeys(("failed", "refused"), "problem"),
    **dict.fromkeys(("unknown", "not verified", "paused"), "warning"),
}


def fleet(report: Fleet) -> str:
    """Format the result of a command with --contexts."""
    rows = [(each.context, each.state, _headline(each.report)) for each in report.clusters]
    return layout.paragraphs(
        layout.table(("CONTEXT", "STATE", "RESULT"), rows, _COLOURS),
        "\n".join(line for each in report.clusters for line in _problems(each)),
        fitted(report.summary, sys.stdout),
    )


def _headline(report: Report | None) -> str:
    if isinstance(report, Values):
        return _running_values(report)
    if isinstance(report, Difference):
        differing = [shortened(text, 40) for text in (*report.missing, *report.extra)]
        return f"differs in {listed(differing, 3)}" if differing else "no difference"
    summary = str(getattr(report, "summary", "")).partition("\n")[0]
    return summary or ("see the error below" if report and report.error else "-")


def _running_values(report: Values) -> str:
    """Return each option with the values that the nodes run, and the configured one where that differs."""
    running: dict[str, dict[str, None]] = defaultdict(dict)
    for row in report.values:
        text = "?" if row.running is None else row.running or '""'
        is_unloaded = None not in (row.running, row.configured) and row.running != row.configured
        running[row.name][f"{text}(configured:{row.configured})" if is_unloaded else text] = None
    return " ".join(f"{name}={'|'.join(texts)}" for name, texts in running.items())


def _problems(result: ClusterResult) -> Iterator[str]:
    report = result.report
    if report is None or report.exit_code is Exit.OK:
        return
    prefix = f"{result.context}: "
    shown = (each for each in report.findings if each.level != "note" and each.message != report.error)
    yield from (layout.findings([replace(each, message=prefix + each.message)]) for each in shown)
    for line in str(getattr(report, "summary", "")).splitlines()[1:]:
        yield labelled("problem", prefix + line, "", sys.stdout)
    if report.error or report.hint:
        yield labelled(
            "error" if report.error else "warning", prefix + (report.error or result.state), report.hint, sys.stdout
        )
