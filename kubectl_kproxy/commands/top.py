"""`top`: how much each node's kube-proxy has to do, and how full its conntrack table is."""

from dataclasses import replace

from kubectl_kproxy.dataplane.checker import RuleChecker, Subject
from kubectl_kproxy.dataplane.node_check import NodeCheck
from kubectl_kproxy.diagnose import load
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import Reading
from kubectl_kproxy.observe.inventory import KubeProxy, Selection
from kubectl_kproxy.reports.services import LoadRow, Top
from kubectl_kproxy.session import Session


def run(session: Session, selection: Selection) -> Top:
    """Read the metrics, the rules and the conntrack table of the selected nodes."""
    inventory = session.inspector.inspect(selection)
    if not inventory.proxies:
        raise session.runs_otherwise(())
    readable = [each for each in inventory.ready if isinstance(each.reading, Reading)]
    checker = RuleChecker(session.api)
    checks = checker.check_once([Subject.for_proxy(each) for each in readable])
    findings = [
        *load.review_syncs(readable, checker.services),
        *load.review_conntrack({name: check.conntrack for name, check in checks.items()}),
        *inventory.warn_of_unreadable(),
        *load.note_unchecked("the rules", {name: check.unchecked_because for name, check in checks.items()}),
    ]
    return Top(
        exit_code=Exit.OK if readable and len(readable) == len(inventory.ready) else Exit.NOT_VERIFIED,
        findings=findings,
        nodes=[_row(each, checks.get(each.node.name)) for each in inventory.proxies],
    )


def _row(proxy: KubeProxy, check: NodeCheck | None) -> LoadRow:
    reading = proxy.reading
    if not (check and isinstance(reading, Reading)):
        return LoadRow(name=proxy.node.name)
    row = LoadRow(
        name=proxy.node.name,
        mode=reading.mode,
        sync_seconds=reading.sync_seconds or None,
        full_sync_seconds=reading.full_sync_seconds,
        partial_sync_seconds=reading.partial_sync_seconds,
        conntrack_entries=check.conntrack.entries,
        conntrack_limit=check.conntrack.limit,
        conntrack_drops=check.conntrack.drops,
        memory_bytes=round(reading.memory) or None,
    )
    return row if check.unchecked_because else replace(row, services=check.services, endpoints=check.endpoints)
