"""What gets in the way of connections to Services, besides kube-proxy's own rules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from kubectl_kproxy.dataplane.expected import Backend, Expected, Frontend, RunningProxy
from kubectl_kproxy.dataplane.kernel import ruleset
from kubectl_kproxy.dataplane.kernel.packet import Match, Packet
from kubectl_kproxy.dataplane.kernel.routing import Routing
from kubectl_kproxy.dataplane.kernel.ruleset import NAT_PRIORITY, Action, Chain, Hook, Rule, Table
from kubectl_kproxy.dataplane.kernel.tracer import Ending, TooComplex, Tracer, Where
from kubectl_kproxy.dataplane.node_state import NodeState
from kubectl_kproxy.dataplane.programmed import first_packet, outside_client
from kubectl_kproxy.model import family_of, first_by_family, listed
from kubectl_kproxy.options import addresses, table

Origin = Literal["the node", "pods", "outside"]

# A second or two of work. A firewall that needs more is followed for as many Services as fit.
_STEPS = 1_000_000


class Connection(NamedTuple):
    """A client's way to a Service, or to its health check port."""

    origin: Origin
    client: str
    frontend: Frontend
    service: str = ""
    # One of the endpoints that it should reach. None if the node itself answers.
    backend: Backend | None = None
    is_masqueraded: bool = False


class Obstacle(NamedTuple):
    """A rule, a policy or a sysctl, and the connections that it stops."""

    cause: str
    connections: tuple[Connection, ...]

    def describe_connections(self) -> str:
        """Name a few of the connections. An obstacle with none is a bridge's."""
        names = dict.fromkeys(f"{each.service} at {each.frontend} from {each.origin}" for each in self.connections)
        return f"connections to {listed(list(names), 2)}" if names else "replies between pods on the same node"


class Firewall:
    """Follows connections through all of a node's tables."""

    def __init__(self, tables: Sequence[Table], routing: Routing, *, is_ipvs: bool) -> None:
        self._routing = routing
        self._is_ipvs = is_ipvs
        self._tracer = Tracer(tables, routing, _STEPS)

    @classmethod
    def on(cls, state: NodeState) -> "Firewall":
        """Return the firewall as it is, without the tables that an earlier kube-proxy has left."""
        tables = [
            each.under(state.mode) if state.is_running(each) else each.without_kube_proxys() for each in state.tables
        ]
        return cls(tables, state.routing, is_ipvs=state.mode == "ipvs")

    def find_block(self, connection: Connection) -> str:
        """Return what stops a connection whichever way it goes, or "" if it may get through."""
        cause = ""
        for cause in self._follow(connection):
            if not cause:
                break
        return cause  # the last way is that past every rule which only may match

    def find_suspect(self, connection: Connection) -> str:
        """Return what stops a connection on one of the ways that it may go, or ""."""
        return next(filter(None, self._follow(connection)), "")

    def _follow(self, connection: Connection) -> Iterator[str]:
        """Yield what stops each way, or "" for one that gets through. kube-proxy's own drops are no obstacle."""
        packet = first_packet(connection.client, connection.frontend, self._routing)
        if connection.origin == "the node":
            is_local = packet.destination_type == "local"
            packet = packet._replace(outgoing="lo" if is_local else None)
        else:
            packet = packet._replace(incoming=self._interface_of(connection))
        for ending in self._tracer.cross(packet):
            if cause := _blame(ending):
                yield cause
            elif ending.verdict == "accept" and (reply := self._reply(connection, packet, ending)):
                yield from map(_blame, self._tracer.forward(Ending("accept", reply)))
            else:
                yield ""

    def _interface_of(self, connection: Connection) -> str | None:
        """Return the interface on which a client's packets arrive. A pod's is known only if it is a shared one."""
        route = self._routing.route_to(connection.client)
        if connection.origin == "pods" and (route is None or route.has_gateway):
            return None
        return self._routing.interface_to(connection.client)

    def _reply(self, connection: Connection, first: Packet, ending: Ending) -> Packet | None:
        """Return the endpoint's reply, if the node has to forward it."""
        sent = ending.packet
        backend = connection.backend if self._is_ipvs else (sent.destination, sent.port)
        is_sent_on = self._is_ipvs or "dnat" in sent.states
        if not (backend and is_sent_on) or "local" in (first.source_type, self._routing.type_of(backend[0])):
            return None
        return Packet(
            backend[0],
            first.source,
            first.protocol,
            first.source_port,
            source_port=backend[1],
            states=frozenset({"established", "dnat"}),
            incoming=self._routing.interface_to(backend[0]),
        )


def _blame(ending: Ending) -> str:
    """Describe the other program's rule or the sysctl that has dropped or diverted a packet, if one has."""
    cause = ending.cause
    if cause is None or (isinstance(cause, Where) and cause.chain.is_kube_proxys):
        return ""
    return str(cause)


def usual_connections(expected: Sequence[Expected], proxy: RunningProxy) -> Iterator[Connection]:
    """Yield the ways to each frontend that has backends, and to each health check port. Those from outside go first."""
    node = proxy.node
    own = first_by_family(node.addresses)
    pods = {family_of(cidr): str(addresses.network(cidr)[-1] - 1) for cidr in node.pod_cidrs}
    for each in sorted(expected, key=lambda each: (each.kind == "ClusterIP", not each.service.is_dns)):
        family = family_of(each.frontend.host)
        name = each.service.name
        if each.kind == "NodePort" and each.service.health_port:
            health = Frontend(each.frontend.host, "tcp", each.service.health_port)
            yield Connection("outside", outside_client(each), health, name)
        if not each.from_outside:
            continue
        backend = min(each.from_outside)
        if each.kind != "ClusterIP":
            is_masqueraded = not each.service.is_external_local
            yield Connection("outside", outside_client(each), each.frontend, name, backend, is_masqueraded)
            continue
        if family in own:
            yield Connection("the node", own[family], each.frontend, name, backend, is_masqueraded=True)
        if family in pods:
            yield Connection("pods", pods[family], each.frontend, name, backend)


def find_obstacles(state: NodeState, proxy: RunningProxy, expected: Sequence[Expected]) -> list[Obstacle]:
    """Return what is certain to stop connections to these frontends."""
    found: dict[str, list[Connection]] = defaultdict(list)
    if ruleset.can_block(each.under(state.mode) for each in state.tables) or state.routing.not_forwarding:
        firewall = Firewall.on(state)
        try:
            for connection in usual_connections(expected, proxy):
                if cause := firewall.find_block(connection):
                    found[cause].append(connection)
        except TooComplex:
            state.gaps.append("the firewall has too many rules to check every Service")
    obstacles = [Obstacle(cause, tuple(connections)) for cause, connections in found.items()]
    return [*obstacles, *(Obstacle(cause, ()) for cause in state.bypassed_bridges)]


def predict_obstacles(state: NodeState, proxy: RunningProxy, expected: Sequence[Expected], mode: str) -> list[Obstacle]:
    """Return what would stop connections in nftables or ipvs mode, which get through now.

    Neither accepts a Service's new connections in another program's chains, as iptables mode does.
    Raises TooComplex.
    """
    found: dict[str, list[Connection]] = defaultdict(list)
    if not ruleset.can_block(state.tables):
        return []
    others = [each.without_kube_proxys() for each in state.tables]
    # In ipvs mode the Services' addresses are the node's own, and health check ports are accepted.
    connections = [each for each in usual_connections(expected, proxy) if each.backend or mode == "nftables"]
    if mode == "ipvs":
        local = state.routing.local_addresses | {each.frontend.host for each in connections}
        # It keeps its packets from other programs' nat rules, and accepts the replies that it forwards.
        filters = [each.without_nat() for each in others]
        later = Firewall(filters, replace(state.routing, local_addresses=local), is_ipvs=False)
    else:
        services = {each.frontend.host for each in expected if each.kind != "NodePort"} - set(proxy.node.addresses)
        routing = replace(state.routing, local_addresses=state.routing.local_addresses - services)
        later = Firewall([*others, _imitate_nftables(connections, proxy)], routing, is_ipvs=False)
    now = Firewall.on(state)
    for connection in connections:
        if (cause := later.find_block(connection)) and not now.find_block(connection):
            found[cause].append(connection)
    return [Obstacle(cause, tuple(each)) for cause, each in found.items()]


def _imitate_nftables(connections: Sequence[Connection], proxy: RunningProxy) -> Table:
    """Return a table that sends each of these connections to its backend, as nftables mode would."""
    bit = 1 << int(proxy.value(table.for_role("masqueradeBit", proxy.mode)))
    rules = []
    for each in connections:
        host, protocol, port = each.frontend
        matches = (Match(("destination", "protocol", "port", "source"), ((host, protocol, port, each.client),)),)
        if each.is_masqueraded:
            rules.append(Rule(matches, Action("mark", (~bit, bit)), ""))
        if each.backend:
            rules.append(Rule(matches, Action("dnat", each.backend), ""))
    hooks: tuple[Hook, ...] = ("prerouting", "output")
    chains: dict[str, Chain] = {
        hook: Chain(hook, is_kube_proxys=True, rules=rules, hook=hook, priority=NAT_PRIORITY, is_nat=True)
        for hook in hooks
    }
    return Table("nft", "kube-proxy", ("IPv4", "IPv6"), chains)
