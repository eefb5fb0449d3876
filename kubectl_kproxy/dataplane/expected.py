"""What the Services and their EndpointSlices require of one node's rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from kubectl_kproxy.cluster.services import Endpoint, Service, ServicePort
from kubectl_kproxy.dataplane.kernel.packet import parse_address
from kubectl_kproxy.model import Node, Reading, Version, family_of, first_by_family, host_and_port
from kubectl_kproxy.observe.syncs import node_families
from kubectl_kproxy.options import addresses, node_ports, running, table
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.option import Option

Backend = tuple[str, int]
Backends = frozenset[Backend]
FrontendKind = Literal["ClusterIP", "NodePort", "external IP", "load balancer IP"]

_ZONE_LABEL = "topology.kubernetes.io/zone"
# The feature gates that decide which endpoints are used, and the minor version from which each is on by default.
_GATES = {
    "ServiceInternalTrafficPolicy": 22,
    "TopologyAwareHints": 24,
    "ProxyTerminatingEndpoints": 26,
    "LoadBalancerIPMode": 30,
    "ServiceTrafficDistribution": 31,
    "PreferSameTrafficDistribution": 34,
}
# From this version, topology-mode is read too, and any value but "disabled" turns the hints on.
_TOPOLOGY_MODE_FROM = 27
# From this version, externalTrafficPolicy also counts for the external IPs of a Service of the type ClusterIP.
_POLICY_FOR_CLUSTER_IP_FROM = 29
# Before this version, nftables mode looks for a Service's endpoints before it has translated the node's own packets.
_NFTABLES_SPARES_NODE_FROM = 34


class Frontend(NamedTuple):
    """An address at which clients reach a Service."""

    host: str
    protocol: str
    port: int

    def __str__(self) -> str:
        return f"{host_and_port(self.host, self.port)}/{self.protocol.upper()}"


class Expected(NamedTuple):
    """Where new connections to one frontend should go."""

    service: Service
    port: ServicePort
    kind: FrontendKind
    frontend: Frontend
    from_node: Backends
    from_outside: Backends
    # Why kube-proxy may choose otherwise, if it may.
    ambiguity: str = ""


@dataclass(frozen=True)
class RunningProxy:
    """A node's kube-proxy, as far as its settings decide the rules."""

    node: Node
    config: Configuration
    reading: Reading

    @property
    def mode(self) -> str:
        """The proxy mode."""
        return self.reading.mode

    @cached_property
    def version(self) -> Version:
        """The version of kube-proxy."""
        running_version = Version.parse(self.reading.version)
        return running_version if running_version.readable else self.config.version

    @cached_property
    def features(self) -> set[str]:
        """The feature gates that are on, of those that decide which endpoints are used."""

        def is_on(gate: str, since: int) -> bool:
            value = self.reading.gates.get(gate, self.value(table.gate(gate)))
            return self.version.minor >= since if value is None else value is True

        return {gate for gate, since in _GATES.items() if is_on(gate, since)}

    @property
    def drops_own_traffic(self) -> bool:
        """Whether the node's own connections may be dropped with outside ones, if Local leaves them no endpoint."""
        return self.mode == "nftables" and self.version.minor < _NFTABLES_SPARES_NODE_FROM

    def value(self, option: Option) -> Any:
        """Return the value that an option runs with, or if that is not shown, the configured one."""
        seen = running.value(option, self.reading)
        return self.config.value(option) if seen is running.NOT_SHOWN else seen

    @cached_property
    def node_port_hosts(self) -> dict[str, str]:
        """By IP family, an address of the node on which NodePorts are served."""
        try:
            served = node_ports.served(self.value(node_ports.ADDRESSES), self.node)
        except (ValueError, TypeError):
            served = []
        return first_by_family(served)

    def takes_for_a_pod(self, address: str) -> bool:
        """Return whether an address is in cluster-cidr, and so may be treated as a pod's."""
        ranges = filter(None, str(self.value(table.BY_FLAG["cluster-cidr"]) or "").split(","))
        try:
            return any(parse_address(address) in addresses.network(each) for each in ranges)
        except ValueError:
            return False


def frontends(service: Service, proxy: RunningProxy) -> Iterator[Expected]:
    """Yield each of a Service's frontends on a node, with the backends that it should lead to."""
    has_type_cluster_ip = not service.health_port and not any(port.node_port for port in service.ports)
    if has_type_cluster_ip and proxy.version.minor < _POLICY_FOR_CLUSTER_IP_FROM:
        service = replace(service, is_external_local=False)
    families = node_families(proxy.node)
    for cluster_ip in service.cluster_ips:
        family = family_of(cluster_ip)
        for port in service.ports if family in families else ():
            external = list(_external_frontends(service, port, family, proxy))
            endpoints = service.endpoints(port, family)
            everywhere, local = choose_backends(service, endpoints, proxy)
            is_internal_local = service.is_internal_local and "ServiceInternalTrafficPolicy" in proxy.features
            if proxy.mode == "ipvs" and (external or port.node_port):
                local = local or everywhere  # IPVS cannot tell clients apart, and lets those in the cluster through
            internal = local if is_internal_local else everywhere
            outside = local if service.is_external_local else everywhere
            ambiguity = _find_ambiguity(endpoints)
            frontend = Frontend(cluster_ip, port.protocol, port.port)
            yield Expected(service, port, "ClusterIP", frontend, internal, internal, ambiguity)
            for kind, frontend in external:
                from_node = outside if proxy.mode == "ipvs" else everywhere
                yield Expected(service, port, kind, frontend, from_node, outside, ambiguity)


def choose_backends(
    service: Service, endpoints: Sequence[tuple[Endpoint, int]], proxy: RunningProxy
) -> tuple[Backends, Backends]:
    """Return the backends for the traffic policy Cluster, and those for Local."""
    ready = [each for each in endpoints if each[0].is_ready]
    draining = [each for each in endpoints if each[0].is_draining and "ProxyTerminatingEndpoints" in proxy.features]
    name = proxy.node.name
    local = [each for each in ready if each[0].node == name] or [each for each in draining if each[0].node == name]
    everywhere = _follow_hints(service, ready, proxy) or draining
    return _as_backends(everywhere), _as_backends(local)


def _as_backends(endpoints: Sequence[tuple[Endpoint, int]]) -> Backends:
    return frozenset((endpoint.host, port) for endpoint, port in endpoints)


def _follow_hints(
    service: Service, ready: list[tuple[Endpoint, int]], proxy: RunningProxy
) -> list[tuple[Endpoint, int]]:
    """Return the ready endpoints that the topology hints give to this node. Hints count only if all have them."""
    own = [each for each in ready if proxy.node.name in each[0].for_nodes]
    if own and "PreferSameTrafficDistribution" in proxy.features and all(endpoint.for_nodes for endpoint, _ in ready):
        return own
    if all(endpoint.for_zones for endpoint, _ in ready) and _obeys_zone_hints(service, proxy):
        zone = proxy.node.labels.get(_ZONE_LABEL)
        return [each for each in ready if zone in each[0].for_zones] or ready
    return ready


def _obeys_zone_hints(service: Service, proxy: RunningProxy) -> bool:
    if "TopologyAwareHints" not in proxy.features:
        return False
    if "ServiceTrafficDistribution" in proxy.features:
        return True
    if proxy.version.minor < _TOPOLOGY_MODE_FROM:
        return service.old_hints_mode in ("Auto", "auto")
    mode = service.hints_mode if service.old_hints_mode is None else service.old_hints_mode
    return mode not in (None, "", "Disabled", "disabled")


def _external_frontends(
    service: Service, port: ServicePort, family: str, proxy: RunningProxy
) -> Iterator[tuple[FrontendKind, Frontend]]:
    if port.node_port and (host := proxy.node_port_hosts.get(family)):
        yield "NodePort", Frontend(host, port.protocol, port.node_port)
    for host in service.external_ips:
        if family_of(host) == family:
            yield "external IP", Frontend(host, port.protocol, port.port)
    skipped = service.proxied_ips if "LoadBalancerIPMode" in proxy.features else ()
    for host in service.load_balancer_ips:
        if family_of(host) == family and host not in (*skipped, *service.external_ips):
            yield "load balancer IP", Frontend(host, port.protocol, port.port)


def _find_ambiguity(endpoints: Sequence[tuple[Endpoint, int]]) -> str:
    """Say whether an endpoint is listed twice in different ways. Which one kube-proxy takes is then left to chance."""
    distinct = {(endpoint._replace(pod=""), port) for endpoint, port in endpoints} if len(endpoints) > 1 else ()
    is_ambiguous = len({(endpoint.host, port) for endpoint, port in distinct}) < len(distinct)
    return "the EndpointSlices list one endpoint twice, with different conditions" if is_ambiguous else ""
