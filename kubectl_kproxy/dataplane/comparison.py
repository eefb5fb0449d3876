"""Compares a node's rules and UDP flows with what the Services require."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_network
from typing import NamedTuple

from kubectl_kproxy.cluster.services import ServicePort, Services
from kubectl_kproxy.dataplane import expected as expectations
from kubectl_kproxy.dataplane.expected import Backend, Backends, Expected, Frontend, RunningProxy
from kubectl_kproxy.dataplane.kernel.conntrack import Flow
from kubectl_kproxy.dataplane.kernel.packet import parse_address
from kubectl_kproxy.dataplane.node_state import NodeState
from kubectl_kproxy.dataplane.programmed import NatRules, Programmed, Reached, outside_client, running_rules
from kubectl_kproxy.model import family_of, host_and_port, listed


class Difference(NamedTuple):
    """A frontend whose rules are not as they should be. One that no Service has any more has no `service`."""

    service: str
    frontend: Frontend
    missing: Backends = frozenset()
    stale: Backends = frozenset()
    lacks_masquerade: bool = False

    def __str__(self) -> str:
        if not self.service:
            return f"{self.frontend} belongs to no Service, and still leads to {name_backends(self.stale)}"
        parts = [f"is missing the {_name_endpoints(self.missing)}"] if self.missing else []
        if self.stale:
            parts.append(f"leads to the stale {_name_endpoints(self.stale)}")
        if self.lacks_masquerade:
            parts.append("is not masqueraded, so replies from other nodes are lost")
        return f"{self.frontend} {' and '.join(parts)}"


def _name_endpoints(backends: Backends) -> str:
    return f"endpoint{'s' if len(backends) > 1 else ''} {name_backends(backends)}"


class StaleFlow(NamedTuple):
    """A UDP flow that conntrack still delivers to something that is no endpoint of its Service."""

    service: str
    flow: Flow


class OldRules(NamedTuple):
    """A table that an earlier kube-proxy has left, and the frontends that it sends elsewhere."""

    table: str
    differences: tuple[Difference, ...]


@dataclass
class Comparison:
    """How a node's rules compare with the Services."""

    expected: list[Expected]
    differences: list[Difference] = field(default_factory=list)
    stale_flows: list[StaleFlow] = field(default_factory=list)
    old_rules: list[OldRules] = field(default_factory=list)
    # By Service, why it was not checked.
    unchecked: dict[str, str] = field(default_factory=dict)
    # By Service and port, the backends that the rules lead to.
    programmed: dict[tuple[str, ServicePort], set[Backend]] = field(default_factory=dict)


def name_backends(backends: Backends) -> str:
    """Name a few backends."""
    return listed([host_and_port(*backend) for backend in sorted(backends)], 3)


def compare(state: NodeState, proxy: RunningProxy, services: Services, only: str = "") -> Comparison:
    """Compare the node's state with the Services, or `only` one. Raises TooComplex if its rules cannot be followed."""
    every = [each for service in services.values() for each in expectations.frontends(service, proxy)]
    claims = Counter(each.frontend for each in every)
    result = Comparison([])
    for each in (each for each in every if only in ("", each.service.name)):
        if claims[each.frontend] > 1:
            result.unchecked[each.service.name] = "another Service has the same address and port"
        elif each.ambiguity:
            result.unchecked[each.service.name] = each.ambiguity
        elif not each.service.is_probe:
            result.expected.append(each)
    rules = running_rules(state, proxy)
    for each in result.expected:
        _compare_frontend(each, rules, proxy, result)
    if not only:
        result.differences += _find_orphans(rules, proxy, claims)
    result.stale_flows += _find_stale_flows(state, result.expected)
    for table in state.tables:
        if table.serves_services and not state.is_running(table):
            misled = _find_misled(NatRules([table], state, proxy), result.expected, proxy)
            result.old_rules.append(OldRules(str(table), tuple(misled)))
        elif state.is_running(table) and table.left_by_other_modes(state.mode):
            result.old_rules.append(OldRules(str(table), ()))
    return result


def clients(expected: Expected, proxy: RunningProxy) -> list[tuple[str, Backends]]:
    """Return a client outside the node and the node itself, each with the backends that it should get."""
    found = [(outside_client(expected), expected.from_outside)]
    own = _own_address(proxy, expected.frontend)
    may_be_dropped = proxy.drops_own_traffic and expected.kind != "ClusterIP" and not expected.from_outside
    return [*found, (own, expected.from_node)] if own and _admits(expected, own) and not may_be_dropped else found


def _admits(expected: Expected, client: str) -> bool:
    """Return whether a load balancer's source ranges, if there are any, let a client in."""
    ranges = expected.service.source_ranges if expected.kind == "load balancer IP" else ()
    return not ranges or any(parse_address(client) in ip_network(each, strict=False) for each in ranges)


def _own_address(proxy: RunningProxy, frontend: Frontend) -> str:
    return next((each for each in proxy.node.addresses if family_of(each) == family_of(frontend.host)), "")


def _compare_frontend(expected: Expected, rules: Programmed, proxy: RunningProxy, result: Comparison) -> None:
    name = expected.service.name
    missing = Backends()
    stale = Backends()
    lacks_masquerade = False
    for client, wanted in clients(expected, proxy):
        reached = rules.reach(client, expected.frontend)
        result.programmed.setdefault((name, expected.port), set()).update(reached.backends)
        if reached.is_guess:
            result.unchecked[name] = "one of the Service's rules is not understood"
            break
        if reached.backends != wanted and _counts_as_inside(client, proxy):
            wanted = expected.from_node
        missing |= wanted - reached.backends
        stale |= reached.backends - wanted
        lacks_masquerade |= _lacks_masquerade(expected, reached, proxy)
    if missing or stale or lacks_masquerade:
        result.differences.append(Difference(name, expected.frontend, missing, stale, lacks_masquerade))


def _counts_as_inside(client: str, proxy: RunningProxy) -> bool:
    """Return whether kube-proxy takes a client for the node or a pod, as one in a source range may be."""
    return client in proxy.node.addresses or proxy.takes_for_a_pod(client)


def _lacks_masquerade(expected: Expected, reached: Reached, proxy: RunningProxy) -> bool:
    """Return whether traffic from outside goes to other nodes with its own source. Later versions may differ."""
    is_needed = expected.kind != "ClusterIP" and not expected.service.is_external_local
    return is_needed and reached.is_masqueraded is False and proxy.version.known


def _find_orphans(rules: Programmed, proxy: RunningProxy, claims: Counter[Frontend]) -> Iterator[Difference]:
    """Yield the frontends that lead somewhere, although no Service has them."""
    for frontend in dict.fromkeys(rules.frontends()):
        client = "" if frontend in claims else _own_address(proxy, frontend)
        if client and (backends := rules.reach(client, frontend).backends):
            yield Difference("", frontend, stale=backends)


def _find_misled(old: Programmed, expected: Sequence[Expected], proxy: RunningProxy) -> Iterator[Difference]:
    """Yield the frontends that old rules send to something that is no backend now."""
    for each in expected:
        reached = (old.reach(client, each.frontend).backends for client, _ in clients(each, proxy))
        if stale := Backends().union(*reached) - each.from_outside - each.from_node:
            yield Difference(each.service.name, each.frontend, stale=stale)


def _find_stale_flows(state: NodeState, expected: Sequence[Expected]) -> Iterator[StaleFlow]:
    """Yield one flow for each wrong place that flows to a frontend go to.

    A flow may stay with an endpoint that is not ready. Without any backend, it has nowhere better to go.
    """
    udp = {each.frontend: each for each in expected if each.frontend.protocol == "udp" and each.from_outside}
    distinct = {(flow.host, flow.port, flow.backend): flow for flow in (state.udp_flows if udp else ())}
    for flow in distinct.values():
        each = udp.get(Frontend(flow.host, "udp", flow.port))
        if each is None or any(endpoint.host == flow.backend[0] for endpoint in each.service.all_endpoints):
            continue
        # An untranslated flow to an external address may just be passing through.
        if each.kind == "ClusterIP" or flow.backend[0] != flow.host:
            yield StaleFlow(each.service.name, flow)
