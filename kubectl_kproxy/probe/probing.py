"""For `probe` and `status --probe`: the traffic of many nodes, and what was left untested."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.kube import paths
from kubectl_kproxy.model import Finding, Node, Reading, counted, listed
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.probe.patience import Patience, traffic_seconds
from kubectl_kproxy.probe.prober import Prober
from kubectl_kproxy.probe.traffic import Attempt, Destination, Traffic
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.probe import AttemptRow, TrafficRow
from kubectl_kproxy.session import Session

NOT_READY = Traffic(untested_because="NotReady")
_SECONDS = 10
_START_SECONDS = 30
# Each takes a container on every node.
_MOST_TARGETS = 20
_NAME = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"


def subjects(inventory: Inventory) -> list[KubeProxy]:
    """Return the nodes to probe, including those without a kube-proxy, where Services may still work."""
    nodes: dict[str, Node] = {node.name: node for node in inventory.census.nodes.items.values()}
    bare = [KubeProxy(nodes[name], "process") for name in inventory.uncovered]
    return sorted([*inventory.proxies, *bare], key=lambda each: each.node.name)


def resolve_services(session: Session, words: Sequence[str]) -> list[Destination]:
    """Return a destination for each TCP port of these Services, in each IP family."""
    matches = [re.fullmatch(rf"({_NAME})/({_NAME})(?::(\d+|{_NAME}))?", word) for word in words]
    if None in matches:
        message = f'invalid value "{words[matches.index(None)]}" for --service'
        raise Refused(f"{message}: expected NAMESPACE/NAME or NAMESPACE/NAME:PORT", "see: kubectl get services -A")
    found = [
        destination
        for match in matches
        if match
        for destination in _resolve_service(session, match[1], match[2], match[3])
    ]
    if len(found := list(dict.fromkeys(found))) > _MOST_TARGETS:
        hint = "name fewer Services, or one port: NAMESPACE/NAME:PORT"
        raise Refused(f"that makes {len(found)} addresses to dial, and the most is {_MOST_TARGETS}", hint)
    return found


def _resolve_service(session: Session, namespace: str, name: str, wanted: str | None) -> list[Destination]:
    service = session.api.find(paths.build("services", namespace, name))
    label = f"{namespace}/{name}"
    if service is None:
        raise Refused(f"there is no Service {label}", f"see: kubectl -n {namespace} get services")
    hosts = [host for host in service["spec"].get("clusterIPs", []) if host != "None"]
    if not hosts:
        raise Refused(f"the Service {label} has no cluster IP, so kube-proxy has no part in it")
    tcp = [port for port in service["spec"].get("ports", []) if port["protocol"] == "TCP"]
    ports = [port["port"] for port in tcp if wanted in (None, str(port["port"]), port.get("name"))]
    if not ports:
        hint = f"it has {listed([str(port['port']) for port in tcp])}" if tcp else "only TCP can be probed"
        raise Refused(f"the Service {label} has no TCP port {wanted or ''}".rstrip(), hint)
    return [Destination("service", host, port, service=f"{label}:{port}") for port in ports for host in hosts]


def probe_nodes(
    session: Session,
    inventory: Inventory,
    image: str | None,
    services: Sequence[Destination] = (),
    seconds: float | None = None,
) -> dict[str, Traffic]:
    """Probe every Ready node, and return the traffic by node name."""
    every = subjects(inventory)
    stop = threading.Event()
    ready = [each for each in every if each.node.ready]
    usual = next(iter(inventory.daemonsets), None)
    # Every kube-proxy serves the probe's Service, also on the nodes that were not asked about.
    configs = [each.best_guess for each in inventory.daemonsets]
    configs += [each.configuration for each in inventory.proxies if each.kind != "daemonset"]
    namespace = session.scope.namespace
    probers = {
        installation: Prober(session.api, installation, configs, namespace=namespace, image=image, services=services)
        for installation in dict.fromkeys(each.installation or usual for each in ready)
    }
    by_namespace = {prober.namespace: prober for prober in probers.values()}
    obstacles = {namespace: prober.obstacle() for namespace, prober in by_namespace.items()}
    for prober in by_namespace.values():
        if not obstacles[prober.namespace]:
            prober.sweep()
    done: list[str] = []

    def one(proxy: KubeProxy) -> Traffic:
        prober = probers[proxy.installation or usual]
        if obstacle := obstacles[prober.namespace]:
            return Traffic(untested_because=obstacle)
        patience = Patience(seconds or _allowed(proxy), to_start=_START_SECONDS)
        traffic = prober.probe(proxy.node, patience, stop)
        done.append(proxy.node.name)
        session.progress.nodes(len(done), len(ready))
        return traffic

    found = dict(zip([each.node.name for each in ready], session.runtime.each(one, ready, stop), strict=True))
    return {each.node.name: found.get(each.node.name, NOT_READY) for each in every}


def _allowed(proxy: KubeProxy) -> float:
    """Return how long a new Service may take to work on a node. A large cluster syncs seldom and slowly."""
    sync_seconds = proxy.reading.sync_seconds if isinstance(proxy.reading, Reading) else 0
    return traffic_seconds(_SECONDS, proxy.configuration.min_sync_period, sync_seconds)


def is_partial(traffic: Mapping[str, Traffic]) -> bool:
    """Return whether some Ready node was not probed, or no node is Ready."""
    ready = [each for each in traffic.values() if each is not NOT_READY]
    return not ready or any(each.untested_because for each in ready)


def row(proxy: KubeProxy, traffic: Traffic) -> TrafficRow:
    """Return a node's traffic as a row of a report."""
    name = proxy.node.name
    config = proxy.configuration
    if traffic.untested_because:
        return TrafficRow(
            name,
            "unread",
            traffic.untested_because,
            NodeReason.NOT_PROBED if proxy.node.ready else NodeReason.NOT_READY,
        )

    def as_row(attempt: Attempt) -> AttemptRow:
        to = attempt.destination
        cause = traffic.cause(attempt.destination, config) if attempt.state == "failed" else ""
        return AttemptRow(
            to.kind, to.service or None, to.origin, to.family, to.address, attempt.state, attempt.error, cause
        )

    attempts = tuple(map(as_row, traffic.attempts))
    if verdict := traffic.verdict(config):
        return TrafficRow(name, "failed", verdict.detail, verdict.reason, attempts)
    return TrafficRow(name, "ok", "", NodeReason.VERIFIED, attempts)


def summary(traffic: Mapping[str, Traffic]) -> str:
    """Return the line that says on how many nodes Services work."""
    ready = [each for each in traffic.values() if each is not NOT_READY]
    failed = sum(1 for each in ready if each.has_failures)
    untested = sum(1 for each in ready if each.untested_because)
    whole = counted(len(ready), "Ready node")
    if untested == len(ready):
        return "no node was probed"
    head = f"Services fail on {failed} of {whole}" if failed else f"Services work on {len(ready) - untested} of {whole}"
    return f"{head}; {untested} not probed" if untested else head


def gaps(traffic: Mapping[str, Traffic], image: str | None) -> Iterator[Finding]:
    """Yield findings on what was not tested."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, each in traffic.items():
        untested = [attempt for attempt in each.attempts if attempt.state == "untested"]
        if each.untested_because or untested:
            what = listed([str(attempt.destination) for attempt in untested], 3)
            groups[what, each.untested_because or untested[0].error].append(name)
    for (what, why), names in list(groups.items())[:10]:
        if what:
            yield Finding(
                "warning", f"not tested on {listed(names)}: {what}: {why}", reason=FindingReason.PATH_NOT_COVERED
            )
        else:
            yield Finding("warning", f"{listed(names)} not probed: {why}", reason=NodeReason.NOT_PROBED)
    if any(each.attempts for each in traffic.values()):
        message = f"not covered: UDP, and traffic from {'' if image else 'pods or from '}outside the cluster"
        hint = "" if image else "to dial from a pod too: kubectl kproxy probe --probe-image busybox"
        yield Finding("note", message, hint, reason=FindingReason.PATH_NOT_COVERED)
