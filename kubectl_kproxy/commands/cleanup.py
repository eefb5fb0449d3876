"""`cleanup`: remove from each node the rules of every proxy mode that does not run there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from kubectl_kproxy.cluster import discovery
from kubectl_kproxy.dataplane.cleanup import command_pod, node_cleanup
from kubectl_kproxy.dataplane.cleanup.cluster_cleanup import CleanupOptions, ClusterCleanup
from kubectl_kproxy.dataplane.cleanup.node_cleanup import Cleaned, CleanupReason
from kubectl_kproxy.errors import Exit, KproxyError, LockLost, Refused, grant_hint
from kubectl_kproxy.kube import access
from kubectl_kproxy.model import Finding, Node, counted, listed
from kubectl_kproxy.observe.inventory import Selection
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.record.store import RecordLocation, Store
from kubectl_kproxy.reports.cleanup import Cleanup
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.image import check_reference

_NOT_REACHED = Cleaned(CleanupReason.CLEANUP_FAILED, "the command stopped before this node")


def run(session: Session, selection: Selection, options: CleanupOptions) -> Cleanup:
    """Clean the selected nodes, holding the lock."""
    if options.image:
        check_reference(options.image)
    namespace = session.scope.namespace or discovery.SYSTEM
    proxies = session.census.active or session.census.proxies
    home = RecordLocation.beside(proxies[0]) if proxies else RecordLocation(namespace)
    if missing := command_pod.missing_permission(session.api, home.namespace):
        raise Refused(missing, grant_hint("probe"))
    # Taking the lock then proves that no change has begun since the nodes were read.
    store = Store(session.api, home)
    store.wait_until_free(session.progress)
    seen = session.inspector.inspect(selection)
    nodes = {node.name: node for node in seen.census.nodes.items.values() if node.os == "linux"}
    nodes = {name: nodes[name] for name in sorted(selection.nodes or nodes) if not nodes[name].is_virtual}
    work = ClusterCleanup(session, options, seen, home, discovery.everywhere(session.api, seen.census))
    work.results |= {
        n: _NOT_REACHED if node.ready else Cleaned(CleanupReason.NOT_READY, "NotReady") for n, node in nodes.items()
    }
    with _locked(work, store):
        _go_through(work, [node for node in nodes.values() if node.ready])
    return _report(work)


def _go_through(work: ClusterCleanup, nodes: Sequence[Node]) -> None:
    """Read every node, and then clean one alone. If that fails, leave the rest as they are."""
    each = work.session.runtime.each
    clean = partial(work.visit, removes=True)
    each(work.visit, nodes)
    holding = [node for node in nodes if work.results[node.name].reason is CleanupReason.OLD_RULES_STAY]
    if holding and not work.options.dry_run:
        clean(holding[0])
        if work.results[holding[0].name].reason is not CleanupReason.CLEANUP_FAILED:
            each(clean, holding[1:])


@contextmanager
def _locked(work: ClusterCleanup, store: Store) -> Iterator[None]:
    """Hold the lock. A dry run removes nothing, and so takes none."""
    session = work.session
    record = store.record
    session.runtime.on_signals(lambda name: work.halt(f"stopped by {name}"))
    if work.options.dry_run:
        yield
        return
    store.acquire(record, access.username(session.api), lambda error: work.halt(error.message))
    try:
        yield
    except LockLost as error:
        work.halt(error.message)
    else:
        with suppress(KproxyError):  # it then expires
            store.release(record)
    finally:
        store.stop_renewing()


def _report(work: ClusterCleanup) -> Cleanup:
    results = work.results
    is_dry = work.options.dry_run
    findings = list(node_cleanup.warnings(results))
    if bare := [name for name, mode in work.modes.items() if not mode]:
        message = f"no kube-proxy runs on {listed(sorted(bare))}, so the rules of every mode are treated as old"
        findings.insert(0, Finding("note", message, reason=NodeReason.NOT_WANTED))
    states = {each.state for each in results.values() if not (is_dry and each.reason is CleanupReason.OLD_RULES_STAY)}
    clean = sum(1 for each in results.values() if each.is_clean)
    exit_code = Exit.NOT_VERIFIED if states & {"skipped", "unknown"} else Exit.OK
    return Cleanup(
        exit_code=Exit.UNFINISHED if "holds" in states else exit_code,
        summary=f"{'dry run: ' if is_dry else ''}{clean} of {counted(len(results), 'node')} free of old rules",
        nodes=node_cleanup.rows(results),
        findings=findings,
        error=work.error,
    )
