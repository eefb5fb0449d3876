"""For `probe` and `status --probe`: the traffic of many nodes, and what was left untested."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kubectl_kproxy.cluster import paths
from kubectl_kproxy.commands.observation import Instance, Observation
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Node, Reading, counted, listed
from kubectl_kproxy.nodes import sentences
from kubectl_kproxy.nodes.judge import of_traffic
from kubectl_kproxy.nodes.prober import Patience, Prober
from kubectl_kproxy.nodes.traffic import Dial, Target, Traffic
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.reports.probe import DialRow, TrafficRow
from kubectl_kproxy.rollout.policy import traffic_seconds
from kubectl_kproxy.session import Session

NOT_READY = Traffic(unread="NotReady")
_SECONDS, _START_SECONDS = 10, 30
# Each takes a container on every node.
_MOST_TARGETS = 20
_NAME = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"


def subjects(observation: Observation) -> list[Instance]:
    """Also the nodes without a kube-proxy: whether Services work there is still a fair question."""
    nodes: dict[str, Node] = {node.name: node for node in observation.census.nodes.items.values()}
    bare = [Instance(nodes[name], "process") for name in observation.uncovered]
    return sorted([*observation.instances, *bare], key=lambda each: each.node.name)


def targets(session: Session, words: Sequence[str]) -> list[Target]:
    """Each TCP port of these Services, in each IP family."""
    matches = [re.fullmatch(rf"({_NAME})/({_NAME})(?::(\d+|{_NAME}))?", word) for word in words]
    if None in matches:
        message = f'invalid value "{words[matches.index(None)]}" for --service'
        raise Refused(f"{message}: expected NAMESPACE/NAME or NAMESPACE/NAME:PORT", "see: kubectl get services -A")
    found = [target for match in matches if match for target in _of_service(session, match[1], match[2], match[3])]
    if len(found := list(dict.fromkeys(found))) > _MOST_TARGETS:
        hint = "name fewer Services, or one port: NAMESPACE/NAME:PORT"
        raise Refused(f"that makes {len(found)} addresses to dial, and the most is {_MOST_TARGETS}", hint)
    return found


def _of_service(session: Session, namespace: str, name: str, wanted: str | None) -> list[Target]:
    service, label = session.api.find(paths.of("services", namespace, name)), f"{namespace}/{name}"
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
    return [Target("service", host, port, service=f"{label}:{port}") for port in ports for host in hosts]


def dial(
    session: Session,
    observation: Observation,
    image: str | None,
    services: Sequence[Target] = (),
    seconds: float | None = None,
) -> dict[str, Traffic]:
    every, stop = subjects(observation), threading.Event()
    ready = [each for each in every if each.node.ready]
    usual = next(iter(observation.daemonsets), None)
    # Every kube-proxy serves the probe's Service, also on the nodes that were not asked about.
    configs = [each.best_guess for each in observation.daemonsets]
    configs += [each.configuration for each in observation.instances if each.kind != "daemonset"]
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

    def one(instance: Instance) -> Traffic:
        prober = probers[instance.installation or usual]
        if obstacle := obstacles[prober.namespace]:
            return Traffic(unread=obstacle)
        patience = Patience(seconds or _allowed(instance), to_start=_START_SECONDS)
        traffic = prober.probe(instance.node, patience, stop)
        done.append(instance.node.name)
        session.progress.nodes(len(done), len(ready))
        return traffic

    found = dict(zip([each.node.name for each in ready], session.runtime.each(one, ready, stop), strict=True))
    return {each.node.name: found.get(each.node.name, NOT_READY) for each in every}


def _allowed(instance: Instance) -> float:
    """A large cluster may well sync only every few seconds, and take as long for it."""
    sync_seconds = instance.reading.sync_seconds if isinstance(instance.reading, Reading) else 0
    return traffic_seconds(_SECONDS, instance.configuration.min_sync_period, sync_seconds)


def is_partial(traffic: Mapping[str, Traffic]) -> bool:
    ready = [each for each in traffic.values() if each is not NOT_READY]
    return not ready or any(each.unread for each in ready)


def row(instance: Instance, traffic: Traffic) -> TrafficRow:
    name, config = instance.node.name, instance.configuration
    if traffic.unread:
        return TrafficRow(
            name, "unread", traffic.unread, Reason.NOT_PROBED if instance.node.ready else Reason.NOT_READY
        )

    def of(dial: Dial) -> DialRow:
        to, cause = dial.target, traffic.cause(dial.target, config) if dial.state == "failed" else ""
        return DialRow(to.kind, to.service or None, to.origin, to.family, to.address, dial.state, dial.error, cause)

    dials = tuple(map(of, traffic.dials))
    if verdict := of_traffic(traffic, config):
        return TrafficRow(name, "failed", sentences.detail(verdict), verdict.reason, dials)
    return TrafficRow(name, "ok", "", Reason.VERIFIED, dials)


def summary(traffic: Mapping[str, Traffic]) -> str:
    ready = [each for each in traffic.values() if each is not NOT_READY]
    failed, unread = sum(each.has_failures for each in ready), sum(bool(each.unread) for each in ready)
    whole = counted(len(ready), "Ready node")
    if unread == len(ready):
        return "no node was probed"
    head = f"Services fail on {failed} of {whole}" if failed else f"Services work on {len(ready) - unread} of {whole}"
    return head + (f"; {unread} not probed" if unread else "")


def gaps(traffic: Mapping[str, Traffic], image: str | None) -> Iterator[Finding]:
    """What the results do not cover."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, each in traffic.items():
        untested = [dial for dial in each.dials if dial.state == "untested"]
        if each.unread or untested:
            what = listed([str(dial.target) for dial in untested], 3)
            groups[what, each.unread or untested[0].error].append(name)
    for (what, why), names in list(groups.items())[:10]:
        if what:
            yield Finding("warning", f"not tested on {listed(names)}: {what}: {why}", reason=Reason.PATH_NOT_COVERED)
        else:
            yield Finding("warning", f"{listed(names)} not probed: {why}", reason=Reason.NOT_PROBED)
    if any(each.dials for each in traffic.values()):
        message = f"not covered: UDP, and traffic from {'' if image else 'pods or from '}outside the cluster"
        hint = "" if image else "to dial from a pod too: kubectl kproxy probe --probe-image busybox"
        yield Finding("note", message, hint, reason=Reason.PATH_NOT_COVERED)
