"""Chooses what else to connect to, among the Services that a cluster has. Nothing new is exposed for that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kubectl_kproxy.cluster.services import Endpoint, Service, ServicePort, Services
from kubectl_kproxy.dataplane.node_check import NodeCheck
from kubectl_kproxy.model import Node, family_of
from kubectl_kproxy.probe.destinations import Destination, DestinationKind, Origin

# Each takes half a container on every node.
MOST_ENDPOINTS = 20
MOST_HEALTH_PORTS = 3
USUAL_DOMAIN = "cluster.local"
_DNS_PORT = 53


@dataclass(frozen=True)
class Named:
    """A Service that the operator has asked for, and which of its ports."""

    service: Service
    ports: tuple[ServicePort, ...]
    # False if its EndpointSlices may not be listed.
    has_known_endpoints: bool = True

    @property
    def tcp_ports(self) -> list[ServicePort]:
        """The ports that can be connected to. What a datagram should hold, only the application knows."""
        return [port for port in self.ports if port.protocol == "tcp"]

    @property
    def is_down(self) -> bool:
        """Whether it is known to have no ready endpoint."""
        return self.has_known_endpoints and not has_ready_endpoint(self.service)

    def is_absent_on(self, node: Node) -> bool:
        """Return whether `internalTrafficPolicy: Local` leaves a node without it."""
        is_local = self.service.is_internal_local and self.has_known_endpoints
        return is_local and not any(each.is_ready and each.node == node.name for each in self.service.all_endpoints)


@dataclass(frozen=True)
class Catalog:
    """What a cluster has to connect to, and the nodes to connect from."""

    services: Services | None = None
    # If not, they are those of kube-system.
    has_all_services: bool = True
    named: Sequence[Named] = ()
    # Ready nodes that can run a probe pod.
    nodes: Sequence[Node] = ()
    # The cluster's DNS domain, if it is known.
    domain: str = ""
    # Whether the probe connects to nothing but the named Services.
    is_only_named: bool = False
    uses_pod_network: bool = True

    def for_node(self, check: NodeCheck | None) -> "Catalog":
        """Return one node's catalog. A CNI plugin turns forwarding on for a new pod, which would hide a fault."""
        return replace(self, uses_pod_network=False) if check and check.is_forwarding_off else self

    def peers(self, node: Node) -> list[Node]:
        """Return up to two other nodes to connect from. Each node has its turn."""
        later = [each for each in self.nodes if each.name > node.name][:2]
        return [*later, *(each for each in self.nodes[:2] if each.name < node.name)][:2]

    def destinations(self, node: Node, node_port_hosts: dict[str, str], api_family: str) -> list[Destination]:
        """Return the destinations of one node's probe. `node_port_hosts` are its addresses for NodePorts, by family."""
        found = [] if self.is_only_named else list(self._dns(api_family))
        if self.peers(node) and not self.is_only_named:
            found += self._from_outside(node_port_hosts)
        for named in self.named:
            found += self._to_service(named, node, node_port_hosts)
        return [*found, *self.endpoints[:MOST_ENDPOINTS]]

    @cached_property
    def dns_service(self) -> Service | None:
        """The cluster's DNS Service."""
        candidates = (each for each in (self.services or {}).values() if each.is_dns and each.cluster_ips)
        return next((each for each in candidates if _find_dns_port(each)), None)

    @cached_property
    def node_port(self) -> tuple[Service, ServicePort] | None:
        """A NodePort that every node has to forward: its policy is Cluster, and its endpoints are pods."""
        own = {address for node in self.nodes for address in node.addresses}
        candidates = [
            (len(ready), service, port)
            for service in self.served
            if not service.is_external_local
            for port in service.ports
            if port.node_port and port.protocol == "tcp"
            if (ready := _ready(service, port, service.families[0])) and own.isdisjoint(e.host for e, _ in ready)
        ]
        # The one with the most endpoints is the least likely to be down itself.
        best = max(candidates, key=lambda each: each[0], default=None)
        return best[1:] if best else None

    @cached_property
    def health_checked(self) -> list[Service]:
        """The Services that have a health check port."""
        return [service for service in self.served if service.health_port]

    @cached_property
    def endpoints(self) -> list[Destination]:
        """Each ready endpoint of the named Services."""
        return [
            Destination(
                "endpoint",
                endpoint.host,
                number,
                service=f"{named.service.name}:{port.port}",
                pod=endpoint.pod,
                hosts=_hosts([endpoint]),
            )
            for named in self.named
            for port in named.tcp_ports
            for family in named.service.families
            for endpoint, number in _ready(named.service, port, family)
        ]

    @cached_property
    def served(self) -> list[Service]:
        """The Services that kube-proxy serves, but for the probes' own, sorted by name."""
        services = (self.services or {}).values()
        return sorted((each for each in services if each.cluster_ips and not each.is_probe), key=lambda e: e.name)

    def _dns(self, api_family: str) -> Iterator[Destination]:
        service = self.dns_service
        port = service and _find_dns_port(service)
        if not (service and port and has_ready_endpoint(service)) or service.is_internal_local:
            return
        query = (f"kubernetes.default.svc.{self.domain or USUAL_DOMAIN}.", api_family)
        origins: tuple[Origin, ...] = ("node", "pod")
        for origin in origins:
            dns = replace(_through(service, port, "dns", service.cluster_ips[0]), origin=origin, protocol="udp")
            # If the domain is a guess, a server that takes connections and does not know the name is no failure.
            over_tcp = replace(dns, kind="control", protocol="tcp")
            controls = () if self.domain else (over_tcp, replace(over_tcp, query=query))
            yield replace(dns, query=query, controls=controls)

    def _from_outside(self, node_port_hosts: dict[str, str]) -> Iterator[Destination]:
        if self.node_port:
            service, port = self.node_port
            if host := node_port_hosts.get(service.families[0]):
                yield _from_peer(service, port, "nodePort", host)
        for service in self.health_checked[:MOST_HEALTH_PORTS]:
            if host := node_port_hosts.get(service.families[0]):
                yield Destination("healthCheck", host, service.health_port, "peer", service.name)

    def _to_service(self, named: Named, node: Node, node_port_hosts: dict[str, str]) -> Iterator[Destination]:
        service = named.service
        for port in () if named.is_down else named.tcp_ports:
            for cluster_ip in service.cluster_ips:
                family = family_of(cluster_ip)
                if not named.is_absent_on(node):
                    yield _through(service, port, "service", cluster_ip)
                if not (port.node_port and (host := node_port_hosts.get(family))):
                    continue
                # With the policy Local, a node without an endpoint answers only itself and its pods.
                has_endpoint = any(endpoint.node == node.name for endpoint, _ in _ready(service, port, family))
                if self.peers(node) and (has_endpoint or not service.is_external_local):
                    yield _from_peer(service, port, "serviceNodePort", host)
                else:
                    yield replace(_through(service, port, "serviceNodePort", host), port=port.node_port)


def has_ready_endpoint(service: Service) -> bool:
    """Return whether any of a Service's endpoints is ready."""
    return any(endpoint.is_ready for endpoint in service.all_endpoints)


def _find_dns_port(service: Service) -> ServicePort | None:
    return next((port for port in service.ports if (port.protocol, port.port) == ("udp", _DNS_PORT)), None)


def _ready(service: Service, port: ServicePort, family: str) -> list[tuple[Endpoint, int]]:
    return [each for each in service.endpoints(port, family) if each[0].is_ready]


def _hosts(endpoints: Sequence[Endpoint]) -> frozenset[str]:
    nodes = frozenset(endpoint.node for endpoint in endpoints)
    return frozenset() if "" in nodes else nodes


def _through(service: Service, port: ServicePort, kind: DestinationKind, host: str) -> Destination:
    ready = _ready(service, port, family_of(host))
    return Destination(
        kind,
        host,
        port.port,
        service=f"{service.name}:{port.port}",
        hosts=_hosts([endpoint for endpoint, _ in ready]),
        backend=next(((endpoint.host, number) for endpoint, number in ready), None),
    )


def _from_peer(service: Service, port: ServicePort, kind: DestinationKind, host: str) -> Destination:
    """Return a NodePort for another node to connect to. Its failure counts if that node reaches the Service itself."""
    cluster_ip = next(each for each in service.cluster_ips if family_of(each) == family_of(host))
    control = replace(_through(service, port, "control", cluster_ip), origin="peer")
    controls = () if service.is_internal_local else (control,)
    return replace(_through(service, port, kind, host), port=port.node_port, origin="peer", controls=controls)
