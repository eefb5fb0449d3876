"""Every node's kube-proxy, however it runs, and what it says about itself."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from kubectl_kproxy.cluster import discovery, probe_pod
from kubectl_kproxy.cluster.discovery import Census
from kubectl_kproxy.distributions import table
from kubectl_kproxy.errors import KproxyError, Refused
from kubectl_kproxy.model import Node, NoReading, Pod, Pulse, Reading, Version
from kubectl_kproxy.nodes.judge import Evidence, is_own
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.session import Session

NO_POD = NoReading("closed", "it has no kube-proxy pod")


@dataclass(frozen=True)
class Selection:
    nodes: list[str] | None = None
    selector: str | None = None
    probe_image: str | None = None


@dataclass(slots=True)
class Instance:
    node: Node
    kind: Literal["daemonset", "static pod", "process"]
    installation: Installation | None = None
    # Its own pod, or for a plain process any pod in the node's network.
    pod: Pod | None = None
    reading: Reading | NoReading = field(default=NoReading("unreachable", "NotReady"))
    # None if its health port was not asked.
    pulse: Pulse | NoReading | None = None

    @property
    def own_pod(self) -> Pod | None:
        return self.pod if self.installation else None

    @property
    def is_configuration_known(self) -> bool:
        return not self.installation.obstacle if self.installation else self.node.declared is not None

    @property
    def configuration(self) -> Configuration:
        if self.installation:
            return self.installation.on(self.node)
        flags: dict[str, list[str]] = {}
        for name, equals, value in (item.lstrip("-").partition("=") for item in self.node.declared or ()):
            flags.setdefault(name, []).append(value if equals else "true")
        version = self.reading.version if isinstance(self.reading, Reading) else ""
        return Configuration(Version.parse(version or self.node.kubelet), flags)

    @property
    def evidence(self) -> Evidence:
        if self.reading == NO_POD:
            return Evidence(self.node, None)
        pulse = self.pulse if isinstance(self.pulse, Pulse) else None
        # A closed port may have been turned off. The log tells whether it could not be opened.
        taken = self.pulse if isinstance(self.pulse, NoReading) and self.pulse.kind == "foreign" else None
        return Evidence(self.node, self.own_pod, self.reading, self.is_configuration_known, taken, pulse=pulse)

    @property
    def likeness(self) -> object:
        """Equal for instances that agree in everything but the node's own name and address."""
        reading = self.reading
        seen = reading.likeness if isinstance(reading, Reading) else reading
        return id(self.installation), self.own_pod and id(self.own_pod.container), self.node.declared, seen


@dataclass
class Observation:
    census: Census
    daemonsets: list[Installation]
    instances: list[Instance]
    # Ready Linux nodes that no daemonset wants a pod on.
    uncovered: list[str]
    signs: set[str]
    # Nodes that have a pod of more than one daemonset, with their names.
    doubled: dict[str, list[str]]

    @property
    def ready(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.node.ready]

    @property
    def pods(self) -> list[Pod]:
        return [pod for instance in self.instances if (pod := instance.own_pod)]


def observe(
    session: Session, selection: Selection, metrics_address: str | None = None, *, wants_pulse: bool = False
) -> Observation:
    """`metrics_address` is one more place at which to look for the metrics port."""
    found = locate(session, selection)
    read(session, found, found.ready, selection.probe_image, metrics_address, wants_pulse=wants_pulse)
    if not found.census.active and table.first(table.REPLACEMENTS, found.signs):
        # An embedded one that does not answer has been turned off.
        kept = [each for each in found.instances if each.installation or isinstance(each.reading, Reading)]
        off = {each.node.name for each in found.ready} - {each.node.name for each in kept}
        found.instances, found.uncovered = kept, sorted([*found.uncovered, *off])
    return found


def locate(session: Session, selection: Selection) -> Observation:
    """No node is read yet."""
    api, scope = session.api, session.scope
    census = discovery.census(api, scope, selection.selector)
    nodes = _selected(census, selection)
    daemonsets = [discovery.load(api, item) for item in census.proxies]
    found: dict[str, Instance] = {}
    owners: dict[str, list[str]] = defaultdict(list)
    owed = 0
    for installation in daemonsets:
        pods = discovery.by_node(discovery.pods(api, installation).items.values())
        owed += max(0, installation.desired - len(pods))
        for name in pods.keys() & nodes.keys():
            if not (pods[name].deleting and name in found):
                found[name] = Instance(nodes[name], "daemonset", installation, pods[name])
            owners[name] += [] if pods[name].deleting else [installation.name]
    signs = census.signs(*daemonsets)
    if nodes.keys() - found.keys() and not scope.daemonset:
        for installation, pod in discovery.static_pods(api, scope.namespace):
            if pod.node in nodes:
                found.setdefault(pod.node, Instance(nodes[pod.node], "static pod", installation, pod))
    rest = sorted(nodes.keys() - found.keys())
    # Nodes that no daemonset wants are left out. Without a daemonset, every node is expected to run kube-proxy.
    is_replaced = not census.active and table.first(table.REPLACEMENTS, signs)
    if rest and (owed if census.active else not is_replaced or table.distribution(signs).embedded):
        neighbours = {} if census.active else discovery.host_network_pods(api)
        found |= {name: Instance(nodes[name], "process", None, neighbours.get(name)) for name in rest}
    uncovered = [name for name in rest if name not in found and nodes[name].ready]
    doubled = {name: names for name, names in owners.items() if len(names) > 1}
    return Observation(census, daemonsets, [found[name] for name in sorted(found)], uncovered, signs, doubled)


def read(
    session: Session,
    observation: Observation,
    instances: Sequence[Instance],
    image: str | None,
    address: str | None = None,
    *,
    wants_pulse: bool,
) -> None:
    stop, has_daemonset = threading.Event(), bool(observation.census.active)

    def one(instance: Instance) -> None:
        is_missing = has_daemonset and instance.kind == "process"
        instance.reading = NO_POD if is_missing else _read(session, instance, image, address, stop, wants_pulse)

    session.runtime.each(one, instances, stop)


def read_again(session: Session, image: str | None, instances: Sequence[Instance]) -> list[Reading | NoReading]:
    stop = threading.Event()
    return session.runtime.each(lambda instance: _read(session, instance, image, None, stop), instances, stop)


def _selected(census: Census, selection: Selection) -> dict[str, Node]:
    nodes = {node.name: node for node in census.nodes.items.values() if node.os == "linux"}
    for name in selection.nodes or []:
        if name not in nodes:
            raise Refused(f'there is no Linux node "{name}"', "see: kubectl get nodes")
    if selection.selector and not nodes:
        raise Refused(f'no Linux node matches "{selection.selector}"', "see: kubectl get nodes --show-labels")
    return {name: nodes[name] for name in selection.nodes} if selection.nodes else nodes


def _read(
    session: Session,
    instance: Instance,
    image: str | None,
    address: str | None,
    stop: threading.Event,
    wants_pulse: bool = False,
) -> Reading | NoReading:
    elsewhere = [address] if address else []

    def find(pod: Pod) -> Reading | NoReading:
        if wants_pulse:
            reading, instance.pulse = session.reader.find_with_pulse(pod, instance.configuration, *elsewhere)
            return reading
        return session.reader.find(pod, instance.configuration, *elsewhere)

    name = instance.node.name
    if pod := instance.own_pod:
        if pod.state != "running":
            return NoReading("closed", pod.message or "its container has not started")
        reading = find(pod)
        is_foreign = isinstance(reading, Reading) and instance.kind == "daemonset" and not is_own(reading, pod)
        return NoReading("foreign", "an older kube-proxy process answers on its port") if is_foreign else reading
    if embedded := session.reader.read_kubelet(name):
        return embedded
    if instance.pod:
        return find(instance.pod)
    if not image:
        return NoReading("unreachable", "no hostNetwork pod runs there; --probe-image starts one")
    try:
        with probe_pod.on(session.api, session.scope.namespace or discovery.SYSTEM, name, image, stop) as probe:
            return find(probe)
    except KproxyError as error:
        return NoReading("unreachable", error.message)
