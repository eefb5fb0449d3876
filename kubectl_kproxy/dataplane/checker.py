"""Checks nodes' rules against the Services, and tells a fault from a change that is on its way."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

from kubectl_kproxy.cluster import service_listing
from kubectl_kproxy.cluster.services import Services, count_endpoints
from kubectl_kproxy.dataplane import comparison, firewall, node_state, programmed
from kubectl_kproxy.dataplane.expected import RunningProxy
from kubectl_kproxy.dataplane.kernel.tracer import TooComplex
from kubectl_kproxy.dataplane.node_check import NodeCheck, ServiceRules
from kubectl_kproxy.dataplane.node_state import NodeState
from kubectl_kproxy.dataplane.toolbox import Toolbox
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.kube.api import Api, is_transient
from kubectl_kproxy.model import Node, NoReading, Pod, Reading
from kubectl_kproxy.observe.inventory import KubeProxy
from kubectl_kproxy.observe.syncs import awaited_period
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.runtime import CONCURRENCY

T = TypeVar("T")

# How long a node's tools may take, and how many endpoints add a second to that.
_SECONDS = 15
_ENDPOINTS_A_SECOND = 200
# The nodes that are read at once have about this many endpoints in all, which bounds the memory.
_ENDPOINTS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Subject:
    """A node, and the kube-proxy through whose container it is read."""

    node: Node
    pod: Pod | None
    config: Configuration
    reading: Reading | NoReading | None = None

    @classmethod
    def for_proxy(cls, proxy: KubeProxy) -> "Subject":
        """Return the subject for a kube-proxy that an inspecting command has found."""
        return cls(proxy.node, proxy.own_pod, proxy.configuration, proxy.reading)

    @property
    def sync_seconds(self) -> float:
        """How long a sync takes there, or 0 if that is not known."""
        return self.reading.sync_seconds if isinstance(self.reading, Reading) else 0

    @property
    def next_sync_seconds(self) -> float:
        """How long a change may take to reach the rules: the minimum period, a sync under way, and its own."""
        return 1 + awaited_period(self.config.min_sync_period) + 2 * self.sync_seconds


class Focus(NamedTuple):
    """The one Service that is checked."""

    service: str
    # Whether its rules are wanted as text.
    with_text: bool = False


@dataclass(frozen=True)
class Inspection:
    """A node's state, and the kube-proxy that runs there."""

    state: NodeState
    proxy: RunningProxy


@dataclass
class RuleChecker:
    """Reads nodes, and compares them with the Services."""

    api: Api
    focus: Focus | None = None
    # The latest listing. None if the Services may not be listed.
    services: Services | None = None
    toolbox: Toolbox = field(init=False)

    def __post_init__(self) -> None:
        self.toolbox = Toolbox(self.api)
        self._size = 0
        self._slots = self.api.runtime.slots(CONCURRENCY)

    @property
    def _namespace(self) -> str | None:
        return self.focus.service.partition("/")[0] if self.focus else None

    def list_services(self) -> Services | None:
        """List the Services anew."""
        self.services = services = service_listing.list_services(self.api, self._namespace)
        size = count_endpoints(services or {})
        if size > 2 * self._size:
            self._size = size
            self._slots = self.api.runtime.slots(max(1, min(CONCURRENCY, _ENDPOINTS_AT_ONCE // size)))
        return services

    def check(self, subjects: Sequence[Subject], stop: threading.Event | None = None) -> dict[str, NodeCheck]:
        """Check these nodes, and return the results by node name.

        Endpoints change while a node is read. So a difference counts only if it is still there after kube-proxy's next
        sync is due, and again after twice that time, while its Service has not been written.
        """
        checks = self.check_once(subjects)
        doubtful = [each for each in subjects if checks[each.node.name].suspects]
        earlier = self.list_services() if doubtful else None
        for factor in (1, 2):
            if not doubtful or earlier is None:
                break
            self._sleep(factor * max(each.next_sync_seconds for each in doubtful), stop)
            if stop and stop.is_set():
                break
            again = self._each(partial(self._check_node, earlier), doubtful)
            later = self.list_services() or {}
            changed = {
                name for name in earlier.keys() | later.keys() if _versions(earlier, name) != _versions(later, name)
            }
            for name, check in again.items():
                checks[name] = check.confirming(checks[name], changed)
            doubtful = [each for each in doubtful if checks[each.node.name].suspects]
            earlier = later
        return checks

    def check_once(self, subjects: Sequence[Subject]) -> dict[str, NodeCheck]:
        """Check these nodes without waiting. A difference may only be a change that is on its way."""
        try:
            services = self.list_services()
        except KproxyError as error:
            return {each.node.name: _unchecked(error) for each in subjects}
        return self._each(partial(self._check_node, services), subjects)

    def inspect(self, subject: Subject, work: Callable[[Inspection], T]) -> T:
        """Read a node, and return what `work` makes of it. Raises KproxyError if it cannot be read or followed."""
        reading = subject.reading
        run = self._enter(subject)
        if not isinstance(reading, Reading) or not reading.mode:
            raise KproxyError("kube-proxy cannot be read, so the mode is unknown")
        with self._slots.taken():
            state = NodeState.read(run, subject.node, reading.mode, with_text=bool(self.focus and self.focus.with_text))
            node = subject.node.with_addresses(state.own_addresses)
            try:
                return work(Inspection(state, RunningProxy(node, subject.config, reading)))
            except (ValueError, TypeError) as error:
                why = str(error) if isinstance(error, TooComplex) else f"the rules cannot be parsed: {error}"
                raise KproxyError(why) from None

    def read_for_people(self, subject: Subject, mode: str) -> dict[str, str]:
        """Return a node's rules, routes and sysctls as text, by file name. Raises KproxyError if it cannot be read."""
        return node_state.read_for_people(self._enter(subject), subject.node, mode)

    def _enter(self, subject: Subject) -> node_state.Run:
        """Return a function that runs commands in the node's kube-proxy container."""
        if subject.pod is None or subject.pod.state != "running":
            raise KproxyError("no kube-proxy container runs on the node")
        seconds = _SECONDS + self._size / _ENDPOINTS_A_SECOND + 2 * subject.sync_seconds
        return partial(self.toolbox.run, subject.pod, seconds=seconds)

    def complete_addresses(self, node: Node, pod: Pod | None) -> Node:
        """Return the node with the addresses that its Node object does not list, if it can be asked."""
        try:
            outputs = self.toolbox.run(pod, node_state.ADDRESSES, _SECONDS) if pod and node.ready else None
        except KproxyError:
            return node
        return node.with_addresses(node_state.parse_addresses(outputs) if outputs else None)

    def read_conntrack(self, pod: Pod) -> node_state.ConntrackUse:
        """Return how full a node's conntrack table is. Raises KproxyError if the node cannot be asked."""
        return node_state.parse_conntrack(self.toolbox.run(pod, node_state.CONNTRACK, _SECONDS))

    def _check_node(self, services: Services | None, subject: Subject) -> NodeCheck:
        if services is None:
            return NodeCheck(unchecked_because=service_listing.NO_PERMISSION)
        try:
            return self.inspect(subject, partial(_check, services, self.focus))
        except KproxyError as error:
            return _unchecked(error)

    def _each(self, work: Callable[[Subject], NodeCheck], subjects: Sequence[Subject]) -> dict[str, NodeCheck]:
        return dict(zip((each.node.name for each in subjects), self.api.runtime.each(work, subjects), strict=True))

    def _sleep(self, seconds: float, stop: threading.Event | None) -> None:
        for _ in self.api.runtime.poll(seconds, 0.5, stop):
            pass


def _unchecked(error: KproxyError) -> NodeCheck:
    return NodeCheck(unchecked_because=error.message, is_unanswered=is_transient(error))


def _versions(services: Services, name: str) -> frozenset[str] | None:
    return services[name].versions if name in services else None


def _check(services: Services, focus: Focus | None, inspection: Inspection) -> NodeCheck:
    state = inspection.state
    proxy = inspection.proxy
    check = NodeCheck(
        conntrack=node_state.parse_conntrack(state.outputs),
        is_forwarding_off=bool(state.routing.not_forwarding),
        addresses=state.own_addresses,
    )
    if why := state.why_rules_are_unknown():
        return replace(check, unchecked_because=why)
    compared = comparison.compare(state, proxy, services, only=focus.service if focus else "")
    obstacles = firewall.find_obstacles(state, proxy, compared.expected)
    return replace(
        check,
        differences=tuple(compared.differences),
        stale_flows=tuple(compared.stale_flows),
        old_rules=tuple(compared.old_rules),
        obstacles=tuple(obstacles),
        unchecked_services=compared.unchecked,
        gaps=tuple(state.gaps),
        services=len({name for name, _ in compared.programmed} - compared.unchecked.keys()),
        endpoints=len({(name, host) for (name, _), backends in compared.programmed.items() for host, _ in backends}),
        service_rules=_describe(compared, inspection, focus) if focus and not compared.unchecked else None,
    )


def _describe(compared: comparison.Comparison, inspection: Inspection, focus: Focus) -> ServiceRules:
    """Return what a node has of the one Service that was compared."""
    lines: list[str] = []
    if focus.with_text:
        rules = programmed.running_rules(inspection.state, inspection.proxy)
        for each in compared.expected:
            lines += rules.describe([client for client, _ in comparison.clients(each, inspection.proxy)], each.frontend)
    ports = {each.frontend: each.port for each in compared.expected}
    return ServiceRules(
        programmed={port: frozenset(backends) for (_, port), backends in compared.programmed.items()},
        missing={(ports[each.frontend], backend) for each in compared.differences for backend in each.missing},
        stale={(ports[each.frontend], backend) for each in compared.differences for backend in each.stale},
        raw=tuple(dict.fromkeys(lines)),
    )
