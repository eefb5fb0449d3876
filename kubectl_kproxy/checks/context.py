"""What the checks are told about the rest of the cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kubectl_kproxy.model import Json, Node, Reading, Version


@dataclass(frozen=True)
class Surroundings:
    """What the rest of the cluster shows."""

    nodes: Sequence[Node] = ()
    other_daemonsets: Sequence[Json] = ()
    # For a switch of the mode: the daemonsets of all namespaces, and the Services with a NodePort.
    neighbours: Sequence[Json] = ()
    node_port_services: Sequence[str] = ()
    readings: dict[str, Reading] = field(default_factory=dict)
    api_server: Version | None = None
    # By the API server's clock.
    now: float = 0
    service_ranges: Sequence[str] = ()
    load_balancers: Sequence[str] = ()
    # Those with `externalTrafficPolicy: Local`.
    local_services: Sequence[str] = ()
    # For a switch to ipvs: each Service's external and load balancer addresses, and the API servers' own.
    external_addresses: Mapping[str, Sequence[str]] = field(default_factory=dict)
    api_addresses: Sequence[str] = ()
    # Whether the target itself reads the nodes' firewalls and writes the new mode's rules first, and reports on that.
    enters_nodes: bool = False
