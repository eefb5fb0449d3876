"""`no-proxy add`, `remove`, `sync` and `list`."""

from kubectl_kproxy.change.requests import AddNoProxy, RemoveNoProxy, SyncNoProxy
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding
from kubectl_kproxy.plan import no_proxy_list
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.base import Document, Report
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax import no_proxy
from kubectl_kproxy.syntax.credentials import redact_all
from kubectl_kproxy.targets.choice import carry_out
from kubectl_kproxy.targets.routes import Route


def add(session: Session, policy: Policy, route: Route, words: list[str]) -> Report:
    """Add entries to the list."""
    entries = _split_entries(words)
    for entry in entries:
        no_proxy.check(entry)
    command = f"no-proxy add {' '.join(entries)}"
    request = AddNoProxy(command=command, settings=no_proxy_list.as_settings(entries), entries=entries)
    return carry_out(session, policy, route, request)


def remove(session: Session, policy: Policy, route: Route, words: list[str]) -> Report:
    """Remove entries from the list."""
    entries = _split_entries(words)
    request = RemoveNoProxy(command=f"no-proxy remove {' '.join(entries)}", entries=entries)
    return carry_out(session, policy, route, request)


def sync(session: Session, policy: Policy, route: Route, *, no_nodes: bool) -> Report:
    """Add the cluster's own names and addresses to the list, and remove those of nodes that have left."""
    request = SyncNoProxy(command="no-proxy sync --no-nodes" if no_nodes else "no-proxy sync", adds_nodes=not no_nodes)
    return carry_out(session, policy, route, request)


def show(session: Session, *, one_line: bool) -> Document:
    """List the entries, with a warning for each that can never match."""
    live = session.installation()
    entries = no_proxy_list.current(live)
    findings = []
    if entries != no_proxy_list.both(live):
        findings.append(
            Finding(
                "warning",
                "no_proxy has entries that NO_PROXY does not have. kube-proxy uses NO_PROXY",
                reason=FindingReason.VARIABLES_DIFFER,
            )
        )
    for entry in entries:
        try:
            no_proxy.check(entry)
        except Refused as error:
            findings.append(Finding("warning", error.message, error.hint, reason=FindingReason.DEAD_ENTRY))
    for finding in findings:
        session.progress.finding(finding)
    safe = redact_all(entries)
    text = "".join(f"{line}\n" for line in ([",".join(safe)] if one_line else safe))
    wire = session.api.wire
    content = {"entries": safe, "value": ",".join(safe), "context": wire.context, "server": wire.server}
    return Document(text=text, content=content)


def _split_entries(words: list[str]) -> tuple[str, ...]:
    entries = no_proxy.split(",".join(words))
    if not entries:
        raise Refused("no entry is given", "write an IP address, a CIDR, a host[:port] or a .domain")
    return tuple(entries)
