"""The text of `describe service`, `top` and `dump`."""

import sys
from collections import defaultdict

from kubectl_kproxy.cli import layout
from kubectl_kproxy.cli.console import fitted, safe
from kubectl_kproxy.cli.node_views import named_targets
from kubectl_kproxy.model import listed
from kubectl_kproxy.reports.services import Dump, EndpointRow, LoadRow, ServiceDescription, Top

_COLOURS = {"TCP ok": "ok", **dict.fromkeys(("missing", "stale", "TCP failed"), "problem")}
_WORDS = {"unchecked": "not checked", "unused": "not used"}
_READY = {True: "yes", False: "no", None: "-"}
# A Service with more endpoints shows only those that have something wrong, and the first of the rest.
_MOST_ENDPOINTS = 40


def service(report: ServiceDescription) -> str:
    """Format the result of `describe service`. Nodes that are alike share a table."""
    words = [report.service, *(" ".join(frontend) for frontend in report.frontends)]
    policies = ["internalTrafficPolicy Local"] if report.internal_policy == "Local" else []
    if report.external_policy:
        policies.append(f"externalTrafficPolicy {report.external_policy}")
    alike: dict[tuple[EndpointRow, ...], list[str]] = defaultdict(list)
    same_rules: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for node in report.nodes:
        alike[node.endpoints].append(node.traffic.name)
        if node.raw_rules is not None:
            same_rules[node.raw_rules].append(node.traffic.name)
    return layout.paragraphs(
        fitted("\n".join("  ".join(line) for line in (words, policies)), sys.stdout),
        *(_endpoints(rows, names) for rows, names in alike.items() if rows),
        named_targets([node.traffic for node in report.nodes], with_endpoints=False),
        *(
            "\n".join([f"rules on {listed(names)}:", *map(safe, lines or ["none"])])
            for lines, names in same_rules.items()
        ),
        layout.findings(report.findings),
    )


def _endpoints(rows: tuple[EndpointRow, ...], nodes: list[str]) -> str:
    def is_wrong(row: EndpointRow) -> bool:
        return row.in_rules in ("missing", "stale") or row.connection == "failed"

    shown = [row for at, row in enumerate(rows) if at < _MOST_ENDPOINTS or is_wrong(row)]
    cells = [
        (
            row.address if row.protocol == "TCP" else f"{row.address}/{row.protocol}",
            row.pod or "-",
            row.node or "-",
            _READY[row.is_ready],
            _WORDS.get(row.in_rules, row.in_rules),
            "not tested" if row.connection == "untested" else f"{row.protocol} {row.connection}",
        )
        for row in shown
    ]
    table = layout.table(("ENDPOINT", "POD", "NODE", "READY", "IN THE RULES", "CONNECTION"), cells, _COLOURS)
    more = f"\nand {len(rows) - len(shown)} more; -o json has all" if len(shown) < len(rows) else ""
    return f"on {listed(nodes)}:\n{table}{more}"


def top(report: Top) -> str:
    """Format the result of `top`."""
    header = ("NODE", "SERVICES", "ENDPOINTS", "SYNC FULL/PARTIAL", "CONNTRACK", "DROPS", "MEMORY")
    return layout.paragraphs(layout.table(header, list(map(_load, report.nodes))), layout.findings(report.findings))


def _load(row: LoadRow) -> list[object]:
    def seconds(value: float | None) -> str:
        if value is None:
            return "-"
        return f"{value * 1000:.0f}ms" if value < 1 else f"{value:.1f}s"

    # Where a version has only one mean, it is that of both kinds.
    sync = row.sync_seconds and seconds(row.sync_seconds)
    if row.full_sync_seconds is not None:
        sync = f"{seconds(row.full_sync_seconds)}/{seconds(row.partial_sync_seconds)}"
    conntrack: object = row.conntrack_entries
    if row.conntrack_entries is not None and row.conntrack_limit:
        conntrack = f"{row.conntrack_entries / row.conntrack_limit:.0%} of {row.conntrack_limit}"
    memory = row.memory_bytes and f"{row.memory_bytes / 2**20:.0f}Mi"
    cells = (row.name, row.services, row.endpoints, sync, conntrack, row.conntrack_drops, memory)
    return ["?" if cell is None else cell for cell in cells]


def dump(report: Dump) -> str:
    """Format the result of `dump`."""
    return layout.paragraphs(fitted(report.summary, sys.stdout), layout.findings(report.findings))
