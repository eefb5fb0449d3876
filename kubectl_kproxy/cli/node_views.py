"""The text of `status`, `probe` and `logs`."""

import sys
from collections import defaultdict
from collections.abc import Sequence

from kubectl_kproxy.cli import layout
from kubectl_kproxy.cli.console import fitted, paint, safe
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import counted, in_words, listed
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.logs import LogLine, Logs
from kubectl_kproxy.reports.probe import AttemptRow, Probe, TrafficRow
from kubectl_kproxy.reports.status import Page, Status, StatusRow
from kubectl_kproxy.syntax.duration import age

_COLOURS = {
    **dict.fromkeys(("ok", "TCP ok", "UDP ok"), "ok"),
    **dict.fromkeys(("unknown", "not tested", "not checked", "NotReady"), "warning"),
    **dict.fromkeys(
        ("failing", "crashing", "not responding", "disconnected", "wrong", "TCP failed", "UDP failed"), "problem"
    ),
}
_COLUMNS = {"old": "EXISTING", "clusterIP": "CLUSTERIP", "nodePort": "NODEPORT", "dns": "DNS", "healthCheck": "HEALTH"}
_STATES = ("ok", "untested", "failed")
# Only `-o wide` and JSON always have these findings. The first would come on every run, and the others in an outage.
_SAID_BY_THE_CHANGE = (FindingReason.OVERWRITTEN,)
_ABOUT_UPGRADES = (FindingReason.HAND_EDIT, FindingReason.DEPRECATED)
_RULES = {"ok": "ok", "failed": "wrong", "unchecked": "not checked"}


def logs(report: Logs) -> str:
    """Format the result of `logs`."""
    return log_lines(report.lines, is_shared=len(report.nodes) > 1)


def log_lines(lines: Sequence[LogLine], *, is_shared: bool) -> str:
    """Format log lines. With `is_shared`, each begins with its node's name."""
    return "".join(safe(f"[{line.node}] {line.text}" if is_shared else line.text) + "\n" for line in lines)


def probe(report: Probe) -> str:
    """Format the result of `probe`."""
    return layout.paragraphs(
        _verdict(report),
        _traffic(report.nodes),
        layout.findings(report.findings),
    )


def status(report: Status) -> str:
    """Format the result of `status`."""
    owner = f", with kube-proxy owned by {report.owner} ({report.owner_evidence})" if report.owner else ""
    workloads = report.workloads
    noun = "selected node" if report.is_selection else "node"
    facts = layout.pairs({
        "Context": f"{report.context} ({report.server})",
        "Distribution": report.distribution + owner,
        "Runs as": [
            " ".join(filter(None, [each.runs_as, each.name, f"{each.version}, on {counted(each.nodes, noun)}"]))
            for each in workloads
        ],
        "Settings in": list(dict.fromkeys(each.settings_in for each in workloads)),
        "Reverted by": report.overwrites or "nothing known",
    })  # fmt: skip
    pages = [_page(node, node.page, report.now) for node in report.nodes if node.page]
    nodes = [_nodes(report)] if report.nodes and not pages else pages
    has_problems = report.exit_code == Exit.CHECK_FAILED
    hidden = (*_SAID_BY_THE_CHANGE, *(_ABOUT_UPGRADES if has_problems else ()))
    shown = [each for each in report.findings if report.is_wide or each.reason not in hidden]
    is_untested = report.traffic is None and not has_problems and report.nodes
    return layout.paragraphs(
        _verdict(report),
        layout.findings([each for each in shown if each.level != "note"]),
        *nodes,
        _traffic(report.traffic or []),
        facts,
        layout.findings([each for each in shown if each.level == "note"]),
        "Service traffic was not tested. To test it, add --probe." if is_untested else "",
    )


def _verdict(report: Status | Probe) -> str:
    kind = {Exit.OK: "ok", Exit.NOT_VERIFIED: "warning"}.get(report.exit_code, "problem")
    return paint(fitted(report.summary, sys.stdout), kind, sys.stdout)


def _ago(moment: float, now: float) -> str:
    return age(now - moment) if moment else "?"


def _nodes(report: Status) -> str:
    groups: dict[tuple[str, ...], list[StatusRow]] = defaultdict(list)
    is_each = report.is_wide or len(report.nodes) <= layout.MOST_ROWS
    for node in report.nodes:
        groups[node.name if is_each else "", in_words(node.state), node.version or "?", node.mode or "?"].append(node)
    rows = []
    for (_, *cells), members in groups.items():
        one = members[0]
        starts = sorted(node.started for node in members if node.started) or [0]
        ages = " to ".join(dict.fromkeys(_ago(start, report.now) for start in (starts[-1], starts[0])))
        name = one.name if len(members) == 1 else counted(len(members), "node")
        row = [name, *cells, sum(node.restarts or 0 for node in members), ages]
        if report.is_wide:
            lag = "?" if one.lag is None else age(one.lag)
            row += [_ago(one.synced, report.now), lag, one.health_port or "?", one.pod or "-", one.image or "-"]
        rows.append(row)
    more = ("LAST-SYNC", "LAG", "HEALTH-PORT", "POD", "IMAGE") if report.is_wide else ()
    return layout.table(("NODE", "STATE", "VERSION", "MODE", "RESTARTS", "AGE", *more), rows, _COLOURS)


def _page(node: StatusRow, page: Page, now: float) -> str:
    ending = {"OOMKilled": ", the last after an OOM kill", "Crashed": ", the last after it exited"}.get(
        page.last_ending or "", ""
    )
    return layout.pairs({
        "Node": node.name,
        "State": in_words(node.state),
        "Pod": node.pod,
        "Image": node.image,
        "Runs": node.mode and f"{node.version or '?'} in {node.mode} mode",
        "Started": node.started and f"{_ago(node.started, now)} ago",
        "Restarts": node.pod and f"{node.restarts}{ending}",
        "Last sync": node.mode and (f"{_ago(node.synced, now)} ago" if node.synced else "never"),
        "Sync lag": node.lag is not None and (f"changes have waited {age(node.lag)}" if node.lag else "none"),
        "Health port": node.health_port,
        "Values": node.mode and ([f"{name}={value}" for name, value in page.values.items()] or "all at their defaults"),
        "Recent errors": node.pod and (page.errors or "none"),
        "Events": page.events,
    })  # fmt: skip


def _traffic(nodes: Sequence[TrafficRow]) -> str:
    return layout.paragraphs(_usual_targets(nodes), named_targets(nodes))


def _usual_targets(nodes: Sequence[TrafficRow]) -> str:
    """Format a row for each node and origin, with a column for each kind of target."""

    def column(attempt: AttemptRow) -> str:
        return f"{_COLUMNS[attempt.kind]}/v6" if attempt.family == "IPv6" else _COLUMNS[attempt.kind]

    usual = {node.name: [each for each in node.targets if each.kind in _COLUMNS] for node in nodes}
    ordered = sorted((each for own in usual.values() for each in own), key=lambda each: list(_COLUMNS).index(each.kind))
    columns = list(dict.fromkeys(map(column, ordered)))
    if not columns and all(node.rules.state == "unchecked" for node in nodes):
        return ""
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for node in nodes:
        for at, origin in enumerate(dict.fromkeys(attempt.origin for attempt in usual[node.name]) or ["-"]):
            own = (each for each in usual[node.name] if each.origin == origin)
            # Of several health check ports, the worst is shown.
            states = {column(each): _result(each) for each in sorted(own, key=lambda each: _STATES.index(each.state))}
            rules = "" if at else _RULES[node.rules.state]
            cells = [rules, origin, *(states.get(name, "-") for name in columns)]
            groups[node.name if len(nodes) <= layout.MOST_ROWS else "", *cells].append(node.name)
    rows = [
        (names[0] if len(names) == 1 else counted(len(names), "node"), *cells) for (_, *cells), names in groups.items()
    ]
    return layout.table(("NODE", "RULES", "FROM", *columns), rows, _COLOURS)


def named_targets(nodes: Sequence[TrafficRow], *, with_endpoints: bool = True) -> str:
    """Format a row for each result of each address of the Services that were asked for."""
    left_out = {*_COLUMNS} if with_endpoints else {*_COLUMNS, "endpoint"}
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for node in nodes:
        for each in (each for each in node.targets if each.kind not in left_out):
            target = {
                "service": f"ClusterIP {each.address}",
                "serviceNodePort": f"NodePort {each.address.rpartition(':')[2]}",
            }.get(each.kind, f"{each.address} {each.pod or ''}".rstrip())
            groups[str(each.service), target, each.origin, _result(each)].append(node.name)
    rows = [(*cells, listed(names, 3)) for cells, names in groups.items()]
    rows.sort(key=lambda row: (row[0], row[1][0].isdigit() or row[1][0] == "[", row[1]))
    return layout.table(("SERVICE", "TARGET", "FROM", "RESULT", "NODES"), rows, _COLOURS) if rows else ""


def _result(attempt: AttemptRow) -> str:
    return "not tested" if attempt.state == "untested" else f"{attempt.protocol} {attempt.state}"
