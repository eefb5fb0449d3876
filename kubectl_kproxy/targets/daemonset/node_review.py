"""Reads the nodes' firewalls before a switch of the mode."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from kubectl_kproxy.cluster import service_listing
from kubectl_kproxy.cluster.services import Services
from kubectl_kproxy.dataplane import expected, firewall, service_access
from kubectl_kproxy.dataplane.checker import Inspection, RuleChecker, Subject
from kubectl_kproxy.dataplane.firewall import Obstacle
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.model import Finding, counted, listed
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.rollout import ordering
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.daemonset.instances import NodeWithPod

_MOST_READ = 50
_MOST_FINDINGS = 5
# Why each mode needs more of a node's firewall than iptables mode does.
_NEEDS = {
    "nftables": "nftables mode does not open ports in the node's firewall",
    "ipvs": "in ipvs mode, traffic to Services passes a node's INPUT chain",
}


def review_firewalls(
    session: Session, live: Installation, members: Sequence[NodeWithPod], mode: str
) -> Iterator[Finding]:
    """Object to each rule or policy on the nodes that would stop traffic in the new mode, and does not now."""
    if mode not in _NEEDS:
        return
    checker = RuleChecker(session.api)
    services = checker.list_services()
    ready = [member for member in members if member.node.ready and member.pod]
    first_of_kind = {ordering.kind(member): member.name for member in reversed(ready)}.values()
    chosen = sorted(ready, key=lambda member: member.name not in first_of_kind)[:_MOST_READ]

    def predict(member: NodeWithPod) -> list[Obstacle] | str:
        if services is None or member.pod is None:
            return service_listing.NO_PERMISSION
        config = live.on(member.node)
        subject = Subject(member.node, member.pod, config, session.reader.find(member.pod, config))
        try:
            return checker.inspect(subject, partial(_predict, services, mode))
        except KproxyError as error:
            return error.message

    results = dict(zip((member.name for member in chosen), session.runtime.each(predict, chosen), strict=True))
    yield from _describe(results, mode, len(ready))


def _predict(services: Services, mode: str, inspection: Inspection) -> list[Obstacle] | str:
    state = inspection.state
    proxy = inspection.proxy
    if why := state.why_rules_are_unknown():
        return why
    frontends = [
        each for service in services.values() if not service.is_probe for each in expected.frontends(service, proxy)
    ]
    return firewall.predict_obstacles(state, proxy, frontends, mode) or next(iter(state.gaps), "") or []


def _describe(results: dict[str, list[Obstacle] | str], mode: str, total: int) -> Iterator[Finding]:
    blocked: dict[str, tuple[Obstacle, list[str]]] = {}
    unread: dict[str, list[str]] = defaultdict(list)
    for name, result in sorted(results.items()):
        if isinstance(result, str):
            unread[result].append(name)
        else:
            for obstacle in result:
                blocked.setdefault(obstacle.cause, (obstacle, []))[1].append(name)
    for obstacle, names in list(blocked.values())[:_MOST_FINDINGS]:
        message = f"on {listed(names)}, {obstacle.cause} would block {obstacle.describe_connections()}"
        hint = f"{_NEEDS[mode]}. Make sure that the firewall accepts traffic from all your clients"
        yield Finding("objection", message, hint, FindingReason.FIREWALL_BLOCKS)
    for why, names in list(unread.items())[:_MOST_FINDINGS]:
        message = f"{_NEEDS[mode]}, and the firewall of {listed(names)} is not fully checked: {why}"
        yield Finding("warning", message, service_access.hint_for(why), FindingReason.RULES_NOT_CHECKED)
    if results and not (blocked or unread):
        share = counted(total, "node") if len(results) == total else f"{len(results)} of {total} nodes"
        message = f"no firewall rule that blocks Service traffic in {mode} mode was found on {share}"
        yield Finding("note", message, reason=FindingReason.MODE_SWITCH)
