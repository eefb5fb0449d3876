"""Finding the kube-proxy of each node, and the way to its ports."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kubectl_kproxy.cluster import discovery, helper_pod
from kubectl_kproxy.cluster.discovery import Census, Scope
from kubectl_kproxy.distributions import table
from kubectl_kproxy.errors import KproxyError, Refused
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Node, NoReading, Pod, Reading
from kubectl_kproxy.observe import syncs
from kubectl_kproxy.observe.inventory import NO_POD, Inventory, KubeProxy, Selection
from kubectl_kproxy.observe.reader import Reader
from kubectl_kproxy.plan.placement import Placement


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How the ports are read."""

    # For a short-lived pod, where no other pod reaches kube-proxy.
    image: str | None = None
    # One more place at which the metrics port may be.
    metrics_address: str | None = None
    health_port: bool = False


@dataclass(frozen=True)
class Inspector:
    """Makes the inventory that the inspecting commands work from."""

    api: Api
    reader: Reader
    scope: Scope

    def inspect(
        self, selection: Selection, metrics_address: str | None = None, *, health_port: bool = False
    ) -> Inventory:
        """Locate the selected nodes' kube-proxies, and read those on Ready nodes."""
        found = self.locate(selection)
        self.read_all(
            found, ReadOptions(image=selection.probe_image, metrics_address=metrics_address, health_port=health_port)
        )
        return found

    def read_all(self, found: Inventory, options: ReadOptions) -> None:
        """Read the kube-proxy of each Ready node, and drop those that turn out to be disabled."""
        self.read(found, found.ready, options)
        if not found.census.active and table.first(table.REPLACEMENTS, found.signs):
            # An embedded one that does not answer has been turned off.
            kept = [each for each in found.proxies if each.installation or isinstance(each.reading, Reading)]
            off = {each.node.name for each in found.ready} - {each.node.name for each in kept}
            found.proxies = kept
            found.uncovered = sorted([*found.uncovered, *off])

    def locate(self, selection: Selection) -> Inventory:
        """Find how kube-proxy runs on each selected node, without reading any."""
        api = self.api
        census = discovery.census(api, self.scope, selection.selector)
        nodes = _select_nodes(census, selection)
        daemonsets = [discovery.load(api, item) for item in census.proxies]
        found: dict[str, KubeProxy] = {}
        owners: dict[str, list[str]] = defaultdict(list)
        lacks_pods = False
        for installation in daemonsets:
            pods = discovery.by_node(discovery.pods(api, installation).items.values())
            lacks_pods = lacks_pods or installation.desired > len(pods)
            for name in pods.keys() & nodes.keys():
                if not (pods[name].deleting and name in found):
                    found[name] = KubeProxy(nodes[name], "daemonset", installation, pods[name])
                if not pods[name].deleting:
                    owners[name].append(installation.name)
        if nodes.keys() - found.keys() and not self.scope.daemonset:
            for installation, pod in discovery.static_pods(api, self.scope.namespace):
                if pod.node in nodes:
                    found.setdefault(pod.node, KubeProxy(nodes[pod.node], "static pod", installation, pod))
        signs = census.signs(*daemonsets)
        # A node that is asked for by name counts in any case.
        left_out = [] if selection.nodes else _find_left_out(census, [nodes[n] for n in nodes.keys() - found.keys()])
        rest = sorted(nodes.keys() - found.keys() - set(left_out))
        # Without a daemonset, every node is expected to run kube-proxy.
        is_expected = not table.first(table.REPLACEMENTS, signs) or table.distribution(signs).embedded
        if rest and (lacks_pods if census.active else is_expected):
            neighbours = {} if census.active else discovery.host_network_pods(api)
            found |= {name: KubeProxy(nodes[name], "process", None, neighbours.get(name)) for name in rest}
        uncovered = [name for name in rest if name not in found and nodes[name].ready]
        doubled = {name: names for name, names in owners.items() if len(names) > 1}
        proxies = [found[name] for name in sorted(found)]
        return Inventory(census, daemonsets, proxies, uncovered, signs, doubled, left_out)

    def read(self, inventory: Inventory, proxies: Sequence[KubeProxy], options: ReadOptions) -> None:
        """Give each of these its reading."""
        stop = threading.Event()
        has_daemonset = bool(inventory.census.active)

        def read_one(proxy: KubeProxy) -> None:
            is_missing = has_daemonset and proxy.kind == "process"
            proxy.reading = NO_POD if is_missing else self._read(proxy, options, stop)

        self.api.runtime.each(read_one, proxies, stop)

    def read_again(self, proxies: Sequence[KubeProxy], image: str | None = None) -> list[Reading | NoReading]:
        """Return a new reading of each of these, and leave the one that it has."""
        stop = threading.Event()
        return self.api.runtime.each(lambda proxy: self._read(proxy, ReadOptions(image=image), stop), proxies, stop)

    def _read(self, proxy: KubeProxy, options: ReadOptions, stop: threading.Event) -> Reading | NoReading:
        pod = proxy.own_pod
        if not pod:
            return self._read_process(proxy, options, stop)
        if pod.state != "running":
            return NoReading("closed", pod.message or "the container has not started")
        reading = self._read_through(pod, proxy, options)
        if isinstance(reading, Reading) and proxy.kind == "daemonset" and not syncs.is_own(reading, pod):
            return NoReading("foreign", "an older kube-proxy process still answers on the metrics port")
        return reading

    def _read_process(self, proxy: KubeProxy, options: ReadOptions, stop: threading.Event) -> Reading | NoReading:
        """Read a kube-proxy that has no pod: through its kubelet, any pod in the node's network, or one of ours."""
        name = proxy.node.name
        if embedded := self.reader.read_kubelet(name):
            return embedded
        if proxy.pod:
            return self._read_through(proxy.pod, proxy, options)
        if not options.image:
            return NoReading("unreachable", "no hostNetwork pod runs on the node; add --probe-image to start one")
        try:
            namespace = self.scope.namespace or discovery.SYSTEM
            with helper_pod.idle_pod(self.api, namespace, name, options.image, stop) as pod:
                return self._read_through(pod, proxy, options)
        except KproxyError as error:
            return NoReading("unreachable", error.message)

    def _read_through(self, pod: Pod, proxy: KubeProxy, options: ReadOptions) -> Reading | NoReading:
        elsewhere = [options.metrics_address] if options.metrics_address else []
        if not options.health_port:
            return self.reader.find(pod, proxy.configuration, *elsewhere)
        reading, proxy.healthz = self.reader.find_with_healthz(pod, proxy.configuration, *elsewhere)
        return reading


def _find_left_out(census: Census, nodes: Sequence[Node]) -> list[str]:
    """Return those of these nodes that are meant to have no kube-proxy. A missing toleration shows no such intent."""
    placements = [Placement(item["spec"]["template"]["spec"]) for item in census.active]
    return sorted(
        node.name
        for node in nodes
        if node.is_virtual or (placements and not any(each.selects(node) for each in placements))
    )


def _select_nodes(census: Census, selection: Selection) -> dict[str, Node]:
    nodes = {node.name: node for node in census.nodes.items.values() if node.os == "linux"}
    for name in selection.nodes or []:
        if name not in nodes:
            raise Refused(f'there is no Linux node "{name}"', "see: kubectl get nodes")
    if selection.selector and not nodes:
        raise Refused(f'no Linux node matches "{selection.selector}"', "see: kubectl get nodes --show-labels")
    return {name: nodes[name] for name in selection.nodes} if selection.nodes else nodes
