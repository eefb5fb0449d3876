"""Where kube-proxy's own rules send a new connection, in each of the three modes."""

import re
from collections.abc import Iterator, Sequence
from ipaddress import ip_network
from typing import NamedTuple, Protocol

from kubectl_kproxy.dataplane.expected import Backend, Backends, Expected, Frontend, RunningProxy
from kubectl_kproxy.dataplane.kernel.ipvs import VirtualServer
from kubectl_kproxy.dataplane.kernel.packet import Packet, parse_address
from kubectl_kproxy.dataplane.kernel.routing import Routing
from kubectl_kproxy.dataplane.kernel.ruleset import Table
from kubectl_kproxy.dataplane.kernel.tracer import Tracer, Where
from kubectl_kproxy.dataplane.node_state import NodeState
from kubectl_kproxy.model import family_of, host_and_port
from kubectl_kproxy.options import addresses
from kubectl_kproxy.options.table import BY_FLAG

# Addresses for documentation, which stand for any client outside the cluster.
_OUTSIDE = {"IPv4": "198.51.100.7", "IPv6": "2001:db8:ffff::7"}
# For each rule of kube-proxy's, how many may be tested in all. A healthy node needs about five.
_STEPS_PER_RULE = 100
_SERVICE_CHAIN = re.compile(r"(KUBE-(SVC|SVL|EXT|FW|XLB|SEP)|service|external|endpoint)-[A-Z2-7]{8}")


class Reached(NamedTuple):
    """The backends that connections to a frontend get."""

    backends: Backends
    # None if it is not known.
    is_masqueraded: bool | None = None
    # Whether a rule on the way was not understood.
    is_guess: bool = False


class Programmed(Protocol):
    """The rules of one proxy mode on one node."""

    def reach(self, client: str, frontend: Frontend) -> Reached:
        """Return where a client's new connections go."""

    def frontends(self) -> Iterator[Frontend]:
        """Yield every frontend that has a rule."""

    def describe(self, clients: Sequence[str], frontend: Frontend) -> list[str]:
        """Return the rules that these clients' connections pass, as their tool prints them."""


def outside_client(expected: Expected) -> str:
    """Return the address of a client outside the cluster which the Service admits."""
    family = family_of(expected.frontend.host)
    ranges = [each for each in expected.service.source_ranges if family_of(each) == family]
    if expected.kind != "load balancer IP" or not ranges:
        return _OUTSIDE[family]
    network = ip_network(ranges[0], strict=False)
    return _OUTSIDE[family] if parse_address(_OUTSIDE[family]) in network else str(network[-1])


def first_packet(client: str, frontend: Frontend, routing: Routing) -> Packet:
    """Return the packet with which a client opens a connection, on no interface."""
    return Packet(
        client,
        frontend.host,
        frontend.protocol,
        frontend.port,
        source_type=routing.type_of(client),
        destination_type=routing.type_of(frontend.host),
    )


def running_rules(state: NodeState, proxy: RunningProxy) -> Programmed:
    """Return the rules of the mode that runs."""
    if state.mode == "ipvs":
        return VirtualServers(state, proxy)
    return NatRules([each for each in state.tables if each.serves_services and state.is_running(each)], state, proxy)


class NatRules:
    """Implements Programmed for iptables and nftables."""

    def __init__(self, tables: Sequence[Table], state: NodeState, proxy: RunningProxy) -> None:
        self._tables = [table.only_kube_proxys() for table in tables]
        self._routing = state.routing
        self._proxy = proxy
        size = sum(len(chain.rules) + 1 for table in self._tables for chain in table.chains.values())
        self._tracer = Tracer(self._tables, state.routing, _STEPS_PER_RULE * (size + 10_000))

    def reach(self, client: str, frontend: Frontend) -> Reached:
        """Follow the first packet to its endpoints, and one of those on to the masquerading."""
        tracer = self._tracer
        tracer.has_guessed = False
        endings = tracer.arrive(first_packet(client, frontend, self._routing))
        sent = [each for each in endings if each.verdict == "accept" and "dnat" in each.packet.states]
        is_guess = tracer.has_guessed
        is_masqueraded = None
        if sent:
            is_masqueraded = any("snat" in each.packet.states for each in tracer.through("postrouting", sent[0]))
        return Reached(
            frozenset((each.packet.destination, each.packet.port) for each in sent), is_masqueraded, is_guess
        )

    def frontends(self) -> Iterator[Frontend]:
        """Yield the frontends in the rules that lead to other chains. One with no address is a NodePort."""
        for table in self._tables:
            node_address = self._proxy.node_port_hosts.get(table.families[0])
            for name in ("KUBE-SERVICES", "KUBE-NODEPORTS", "services"):
                for rule in table.chains[name].rules if name in table.chains else ():
                    host = rule.only_value("destination") if name != "KUBE-NODEPORTS" else None
                    protocol = rule.only_value("protocol")
                    port = rule.only_value("port")
                    if (host or node_address) and isinstance(protocol, str) and isinstance(port, int):
                        yield Frontend(str(host or node_address), protocol, port)

    def describe(self, clients: Sequence[str], frontend: Frontend) -> list[str]:
        """Return the shared chains' rules that match, and all of the Service's own. Those of nft get their chain."""
        visited: list[Where] = []
        self._tracer.visited = visited
        for client in clients:
            self.reach(client, frontend)
        self._tracer.visited = None
        lines = []
        for table, chain, matching in visited:
            prefix = f"{chain.name}: " if table.tool == "nft" else ""
            rules = chain.rules if _SERVICE_CHAIN.match(chain.name) else filter(None, [matching])
            lines += [prefix + rule.text for rule in rules]
        return lines


class VirtualServers:
    """Implements Programmed for ipvs."""

    def __init__(self, state: NodeState, proxy: RunningProxy) -> None:
        self._servers = state.virtual_servers
        self._own_addresses = set(state.own_addresses or ())
        self._proxy = proxy

    def reach(self, client: str, frontend: Frontend) -> Reached:
        """Return a virtual server's backends. It gets no packet unless its address is one of the node's."""
        is_bound = frontend.host in self._own_addresses
        return Reached(frozenset(self._backends(frontend) if is_bound else ()))

    def frontends(self) -> Iterator[Frontend]:
        """Yield the virtual servers outside ipvs-exclude-cidrs. A NodePort is taken on one address only."""
        proxy = self._proxy
        spared = [addresses.network(each) for each in proxy.value(BY_FLAG["ipvs-exclude-cidrs"]) or ()]
        served = {(each.protocol, each.port) for each in self._servers if str(each.address) in proxy.node.addresses}
        served |= {(e.protocol, e.port) for e in self._servers if str(e.address) in proxy.node_port_hosts.values()}
        for server in self._servers:
            if server.address is None or any(server.address in network for network in spared):
                continue
            host = str(server.address)
            if host in proxy.node_port_hosts.values() or (server.protocol, server.port) not in served:
                yield Frontend(host, server.protocol, server.port)

    def describe(self, clients: Sequence[str], frontend: Frontend) -> list[str]:
        """Return a line for each backend of the virtual server."""
        return [f"{frontend} -> {host_and_port(*backend)}" for backend in sorted(self._backends(frontend))]

    def _backends(self, frontend: Frontend) -> set[Backend]:
        return self._servers.get(VirtualServer(frontend.protocol, parse_address(frontend.host), frontend.port), set())
