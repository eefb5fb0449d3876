"""The NO_PROXY list that a `no-proxy` command leaves in the DaemonSet."""

from collections.abc import Sequence
from dataclasses import dataclass

from kubectl_kproxy.change.requests import AddNoProxy, RemoveNoProxy, SyncNoProxy
from kubectl_kproxy.cluster import networks
from kubectl_kproxy.model import Finding, Settings, listed
from kubectl_kproxy.plan import no_proxy_list, planner
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import no_proxy
from kubectl_kproxy.syntax.credentials import is_redacted
from kubectl_kproxy.targets.daemonset import takeover
from kubectl_kproxy.targets.daemonset.start import StartingPoint

_ONE_CIDR = Finding(
    "note",
    "kube-proxy connects only to the API server, but adding each new node's address restarts kube-proxy on every node",
    "add one CIDR that covers the nodes, or sync with --no-nodes",
    reason=FindingReason.NODES_LISTED,
)


@dataclass(frozen=True)
class EditedList:
    """The new list, and those of its entries that a later sync may remove."""

    entries: Sequence[str]
    synced: Sequence[str]
    notes: Sequence[Finding] = ()

    @property
    def settings(self) -> Settings:
        """Both spellings of the variable, set to the list."""
        return no_proxy_list.as_settings(self.entries)

    def plan(self, live: Installation) -> Plan:
        """Plan the edits that write the list."""
        plan = planner.plan(live, self.settings)
        plan.findings += self.notes
        return plan


def edit(start: StartingPoint, request: AddNoProxy | RemoveNoProxy | SyncNoProxy) -> EditedList:
    """Return the list as the request wants it."""
    if isinstance(request, SyncNoProxy):
        return _sync(start, request)
    present = _read_present(start)
    # What is added or removed by hand is no longer a sync's to remove.
    synced = no_proxy_list.removed(start.record.intended.synced, request.entries)
    if isinstance(request, AddNoProxy):
        return EditedList(no_proxy_list.added(present, request.entries), synced)
    result = no_proxy_list.removed(present, request.entries)
    notes = []
    for entry in request.entries:
        if no_proxy_list.removed(present, [entry]) == present:
            no_proxy.check(entry)
            notes.append(Finding("note", f"{entry} is not in the list", reason=FindingReason.NO_EFFECT))
        if no_proxy.Matcher(result).covers(entry):
            notes.append(Finding("warning", f"another entry still covers {entry}", reason=FindingReason.NO_EFFECT))
    return EditedList(result, synced, notes)


def _sync(start: StartingPoint, request: SyncNoProxy) -> EditedList:
    session = start.session
    earlier = start.record.intended.synced
    needed, notes = networks.internal(session.api, session.census, start.installation)
    nodes = list(session.census.nodes.items.values())
    result, synced = no_proxy_list.synced(_read_present(start), needed, nodes, earlier, add_nodes=request.adds_nodes)
    if set(synced) - set(earlier):
        notes.append(_ONE_CIDR)
    return EditedList(result, synced, notes)


def _read_present(start: StartingPoint) -> list[str]:
    """Return the live list, with what the record wants and an upgrade has removed: a new list replaces the record's."""
    paused = takeover.paused_in_trial(start)
    live = no_proxy_list.both(paused.target if paused else start.installation)
    wanted = start.record.intended.wanted
    recorded = next((each.value for each in wanted if each.kind == "env" and each.name == "NO_PROXY"), None)
    if not recorded or is_redacted(recorded):
        return live
    entries = no_proxy_list.added(live, no_proxy.split(recorded))
    if lost := entries[len(live) :]:
        message = f"restoring the entries that were lost: {listed(lost)}"
        start.session.progress.finding(Finding("note", message, reason=FindingReason.SETTINGS_LOST))
    return entries
