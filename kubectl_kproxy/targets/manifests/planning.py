"""What a request means for an installation that comes from manifests."""

from dataclasses import replace

from kubectl_kproxy.change import requests
from kubectl_kproxy.change.findings import Findings
from kubectl_kproxy.cluster import networks, patching
from kubectl_kproxy.distributions import stock
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Settings
from kubectl_kproxy.plan import comparison, no_proxy_list, wanted
from kubectl_kproxy.plan.drift import Drift
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.session import Session


def interpret(request: requests.Request, before: Installation, session: Session | None, findings: Findings) -> Settings:
    """Return the settings that a request asks for. `session` is None where no cluster is reached."""
    match request:
        case requests.Apply():
            return _apply(request, before, session, findings)
        case requests.AddNoProxy():
            return no_proxy_list.as_settings(no_proxy_list.added(no_proxy_list.both(before), request.entries))
        case requests.RemoveNoProxy():
            return no_proxy_list.as_settings(no_proxy_list.removed(no_proxy_list.both(before), request.entries))
        case requests.SyncNoProxy():
            return _sync(request, before, _require(session, "no-proxy sync reads the addresses"), findings)
        case requests.Patch():
            session = _require(session, "the API server computes the result of a patch")
            live = session.installation()
            return comparison.interpret_patch(live, patching.preview(session.api, live, request.patch))
    return request.settings


def _apply(request: requests.Apply, before: Installation, session: Session | None, findings: Findings) -> Settings:
    asked = request.settings
    if request.path is None:
        asked = _require(session, "without -f, apply reads the recorded settings").record().wanted
    sorted_out = wanted.sort_out(before, asked)
    findings.tell(each if request.path is None else replace(each, level="objection") for each in sorted_out.findings)
    if not request.prune:
        return sorted_out.usable
    drift = session.census.drift(before) if session else Drift(before, stock.UNKNOWN)
    findings.tell(drift.doubts())
    return (*sorted_out.usable, *drift.surplus(sorted_out.usable, asked).values())


def _sync(request: requests.SyncNoProxy, before: Installation, session: Session, findings: Findings) -> Settings:
    """Add what the list lacks. Nothing records which entries a sync has put in a file, so none is removed."""
    needed, notes = networks.internal(session.api, session.census, before)
    findings.tell(notes)
    nodes = list(session.census.nodes.items.values())
    entries, _ = no_proxy_list.synced(no_proxy_list.both(before), needed, nodes, (), add_nodes=request.adds_nodes)
    return no_proxy_list.as_settings(entries)


def _require(session: Session | None, why: str) -> Session:
    if session is None:
        raise Refused(f"this needs the cluster: {why}", "check the connection with: kubectl cluster-info")
    return session
