"""`no-proxy add`, `remove`, `sync` and `list`."""

from functools import partial

from kubectl_kproxy.change import new, unfinished
from kubectl_kproxy.change.run import ChangeRun
from kubectl_kproxy.cluster import networks
from kubectl_kproxy.commands import on_nodes
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, listed
from kubectl_kproxy.nodes.via import Via
from kubectl_kproxy.plan import no_proxy_list, planner
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record.history import NodeTask
from kubectl_kproxy.reports.base import Document
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax import no_proxy
from kubectl_kproxy.syntax.credentials import is_redacted, redact_all

_ONE_CIDR = Finding(
    "note",
    "kube-proxy itself dials only the API server, yet each new node's address here costs a restart on every node",
    "add one CIDR that covers the nodes, or sync with --no-nodes",
    reason=Reason.NODES_LISTED,
)


def add(session: Session, policy: Policy, words: list[str], via: Via | None = None) -> ChangeReport:
    entries = _entries(words)
    for entry in entries:
        no_proxy.check(entry)
    if via:
        task, command = NodeTask("static-pods", add=tuple(entries)), f"no-proxy add {' '.join(entries)} --static-pods"
        return on_nodes.following(session, policy, via, command, task, partial(add, session, words=words))
    change = ChangeRun(session, policy, no_proxy_list.as_settings(entries))
    # What is added by hand is no longer a sync's to remove.
    synced = no_proxy_list.removed(change.start.record.intended.synced, entries)
    result = no_proxy_list.added(_present(change), entries)
    return _write(change, f"no-proxy add {' '.join(entries)}", result, synced)


def remove(session: Session, policy: Policy, words: list[str], via: Via | None = None) -> ChangeReport:
    entries = _entries(words)
    if via:
        task = NodeTask("static-pods", remove=tuple(entries))
        command = f"no-proxy remove {' '.join(entries)} --static-pods"
        return on_nodes.following(session, policy, via, command, task, partial(remove, session, words=words))
    change = ChangeRun(session, policy)
    present = _present(change)
    result, notes = no_proxy_list.removed(present, entries), []
    for entry in entries:
        if no_proxy_list.removed(present, [entry]) == present:
            no_proxy.check(entry)
            notes.append(Finding("note", f"{entry} is not in the list", reason=Reason.NO_EFFECT))
        if no_proxy.Matcher(result).covers(entry):
            notes.append(Finding("warning", f"another entry still covers {entry}", reason=Reason.NO_EFFECT))
    synced = no_proxy_list.removed(change.start.record.intended.synced, entries)
    return _write(change, f"no-proxy remove {' '.join(entries)}", result, synced, *notes)


def sync(session: Session, policy: Policy, *, no_nodes: bool, via: Via | None = None) -> ChangeReport:
    if via:
        command, task = f"no-proxy sync{' --no-nodes' * no_nodes} --static-pods", _sync_task(session, no_nodes=no_nodes)
        return on_nodes.following(session, policy, via, command, task, partial(sync, session, no_nodes=no_nodes))
    change = ChangeRun(session, policy)
    live, earlier = change.start.installation, change.start.record.intended.synced
    needed, notes = networks.internal(session.api, session.census, live)
    nodes = list(session.census.nodes.items.values())
    result, synced = no_proxy_list.synced(_present(change), needed, nodes, earlier, add_nodes=not no_nodes)
    if set(synced) - set(earlier):
        notes.append(_ONE_CIDR)
    return _write(change, f"no-proxy sync{' --no-nodes' * no_nodes}", result, synced, *notes)


def _sync_task(session: Session, *, no_nodes: bool) -> NodeTask:
    """The static pods gain the DaemonSet's whole list, and lose the nodes that have left it."""
    live, record = session.installation(), session.record().intended
    needed, nodes = networks.internal(session.api, session.census, live)[0], list(session.census.nodes.items.values())
    result, _ = no_proxy_list.synced(no_proxy_list.both(live), needed, nodes, record.synced, add_nodes=not no_nodes)
    # An earlier sync may have been without --static-pods, or have ended before them.
    ever = [*record.synced, *(entry for change in record.changes for entry in change.synced_before or ())]
    gone = no_proxy_list.removed(list(dict.fromkeys(ever)), result)
    return NodeTask("static-pods", add=tuple(result), remove=tuple(gone))


def show(session: Session, *, one_line: bool) -> Document:
    live = session.installation()
    entries, findings = no_proxy_list.current(live), []
    if entries != no_proxy_list.both(live):
        findings.append(
            Finding(
                "warning", "no_proxy has entries that NO_PROXY lacks, and NO_PROXY wins", reason=Reason.VARIABLES_DIFFER
            )
        )
    for entry in entries:
        try:
            no_proxy.check(entry)
        except Refused as error:
            findings.append(Finding("warning", error.message, error.hint, reason=Reason.DEAD_ENTRY))
    for finding in findings:
        session.progress.finding(finding)
    safe = redact_all(entries)
    text = "".join(f"{line}\n" for line in ([",".join(safe)] if one_line else safe))
    return Document(text=text, content={"entries": safe, "value": ",".join(safe)})


def _present(change: ChangeRun) -> list[str]:
    """The live list, with what the record wants and an upgrade has wiped: writing the list replaces the record's."""
    held = unfinished.held_in_trial(change.start)
    live = no_proxy_list.both(held.target if held else change.start.installation)
    recorded = next(
        (s.value for s in change.start.record.intended.wanted if (s.kind, s.name) == ("env", "NO_PROXY")), None
    )
    entries = no_proxy_list.added(live, no_proxy.split("" if is_redacted(recorded) else recorded or ""))
    if lost := entries[len(live) :]:
        change.session.progress.finding(
            Finding("note", f"putting back what the list has lost: {listed(lost)}", reason=Reason.SETTINGS_LOST)
        )
    return entries


def _entries(words: list[str]) -> list[str]:
    entries = no_proxy.split(",".join(words))
    if not entries:
        raise Refused("no entry is given", "write an IP address, a CIDR, a host[:port] or a .domain")
    return entries


def _write(change: ChangeRun, command: str, entries: list[str], synced: list[str], *notes: Finding) -> ChangeReport:
    asked = no_proxy_list.as_settings(entries)

    def plan(live: Installation) -> Plan:
        result = planner.plan(live, asked)
        result.findings += notes
        return result

    return new.make(change, new.Intent(command, plan, asked, synced=tuple(synced)))
