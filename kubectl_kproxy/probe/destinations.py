"""The addresses that a probe connects to."""

from dataclasses import dataclass
from typing import Literal

from kubectl_kproxy.model import family_of, host_and_port

DestinationKind = Literal[
    # The `kubernetes` Service, and the Service that the probe makes.
    "old",
    "clusterIP",
    "nodePort",
    # What the cluster has anyway. From another node, `nodePort` is one of these too.
    "dns",
    "healthCheck",
    # A Service that the operator has named.
    "service",
    "serviceNodePort",
    "endpoint",
    # Only tells whether another's failure is the node's fault.
    "control",
]
# The probed node's own network, a pod on it, or another node.
Origin = Literal["node", "pod", "peer"]

_NAMES = {
    "old": "an existing Service",
    "clusterIP": "a new ClusterIP",
    "nodePort": "a new NodePort",
    "dns": "the DNS Service (UDP)",
    "control": "the reference address",
}


@dataclass(frozen=True, slots=True)
class Destination:
    """An address that a probe connects to, and where it connects from."""

    kind: DestinationKind
    host: str
    port: int
    origin: Origin = "node"
    service: str = ""  # NAMESPACE/NAME:PORT, of a Service that the probe has not made
    protocol: Literal["tcp", "udp"] = "tcp"
    # The name that is looked up there, in place of a bare connection, and the IP family of the answer.
    query: tuple[str, str] | None = None
    # The pod behind an endpoint.
    pod: str = ""
    # The nodes that have its endpoints, if all are on nodes, and one of the endpoints.
    hosts: frozenset[str] = frozenset()
    backend: tuple[str, int] | None = None
    # If it does not answer, these are tried too.
    controls: tuple["Destination", ...] = ()

    @property
    def family(self) -> str:
        """The IP family."""
        return family_of(self.host)

    @property
    def address(self) -> str:
        """The host and the port."""
        return host_and_port(self.host, self.port)

    @property
    def is_new(self) -> bool:
        """Whether it belongs to the Service that the probe has made."""
        return self.kind in ("clusterIP", "nodePort") and not self.service

    @property
    def is_on_the_node(self) -> bool:
        """Whether it is a port on the probed node's own address, which nodeport-addresses decides on."""
        return self.kind in ("nodePort", "serviceNodePort", "healthCheck")

    @property
    def role(self) -> tuple[str, ...]:
        """A key that is equal from one probe to the next, although each has a new Service."""
        return self.kind, self.family, self.origin, self.service

    def __str__(self) -> str:
        over = " over IPv6" if self.family == "IPv6" else ""
        return f"{self._name}{over}{' from a pod' if self.origin == 'pod' else ''}"

    @property
    def _name(self) -> str:
        service = self.service.partition(":")[0]
        if self.kind == "endpoint":
            return f"the endpoint {self.address} of {service}"
        if self.is_on_the_node and service:
            return f"the {'health check port' if self.kind == 'healthCheck' else 'NodePort'} {self.port} of {service}"
        return _NAMES.get(self.kind, self.service)
