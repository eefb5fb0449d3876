"""What the probe saw on one node, and what that means."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kubectl_kproxy.dataplane.comparison import Difference
from kubectl_kproxy.dataplane.node_check import NodeCheck
from kubectl_kproxy.model import Node, listed
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_table import RULES
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.probe.destinations import Destination, DestinationKind

# What kept a probe from running: the cluster refused it, this node cannot run it, its containers do not start, or
# something took too long.
Obstacle = Literal["cluster", "node", "containers", "time"]


@dataclass(frozen=True, slots=True)
class Attempt:
    """The result of connecting to one destination."""

    destination: Destination
    state: Literal["ok", "failed", "untested"]
    error: str = ""
    # For a failure: the address that it came from, and the rule or sysctl on the node that stops it, or may stop it.
    client: str = ""
    blocked_by: str = ""
    suspect: str = ""
    # Why it may be meant to fail. That holds until the same connection is seen to work elsewhere or earlier.
    excuse: str = ""
    # Who has the fault, if not the probed node: other nodes, or with an empty tuple the destination itself.
    culprits: tuple[str, ...] | None = None
    # Whether it is untested only because its pod was slow to start.
    is_late: bool = False

    def excused(self) -> "Attempt":
        """Return a failure as untested, if it has an excuse and nothing on the node is seen to block it."""
        is_excused = self.state == "failed" and self.excuse and not self.blocked_by
        return replace(self, state="untested", error=self.excuse) if is_excused else self

    @property
    def why(self) -> str:
        """What stops a failed connection, or else its error."""
        if self.blocked_by:
            return f"blocked by: {self.blocked_by}"
        return f"{self.error}; suspect: {self.suspect}" if self.suspect else self.error


@dataclass(frozen=True, slots=True)
class Traffic:
    """The results of one probe of one node."""

    attempts: tuple[Attempt, ...] = ()
    # Why no connection was made.
    untested_because: str = ""
    obstacle: Obstacle | None = None
    # None if nobody has asked for them.
    rules: NodeCheck | None = None

    @property
    def failures(self) -> list[Attempt]:
        """The attempts that failed, and are charged to this node."""
        return [attempt for attempt in self.attempts if attempt.state == "failed" and attempt.culprits is None]

    @property
    def has_failures(self) -> bool:
        """Whether a connection has failed, or the rules are wrong."""
        return bool(self.failures) or (self.rules is not None and self.rules.has_faults)

    @property
    def has_checked_rules(self) -> bool:
        """Whether the rules were compared with the Services."""
        return self.rules is not None and not self.rules.unchecked_because

    def answered(self, destination: Destination) -> bool:
        """Return whether the destination in the same role answered in this probe."""
        return any(attempt.state == "ok" and attempt.destination.role == destination.role for attempt in self.attempts)

    def under(self, config: Configuration) -> "Traffic":
        """Return the traffic without the NodePorts that these settings do not serve."""
        asked = (
            each
            for each in self.attempts
            if not each.destination.is_on_the_node or config.serves_node_ports(each.destination.host)
        )
        return replace(self, attempts=tuple(asked))

    def verdict(self, config: Configuration) -> Verdict | None:
        """Return the verdict on a node with these settings, or None if nothing is seen to be wrong."""
        if failures := self.failures:
            first = next((each for each in failures if each.blocked_by), failures[0])
            return Verdict(self.cause(first, config), (names_of(failures),), first.why)
        return self.rules_verdict

    @property
    def rules_verdict(self) -> Verdict | None:
        """The verdict on the rules alone, or None if they are not seen to be wrong."""
        rules = self.rules
        if rules and rules.differences:
            return Verdict(NodeReason.RULES_DIFFER, (rules.name_differing(),), str(rules.differences[0]))
        if rules and rules.misled:
            return Verdict(NodeReason.OLD_RULES_MISLEAD, (rules.misled[0].service,))
        if rules and rules.stale_flows:
            return Verdict(NodeReason.STALE_UDP_FLOW, (rules.stale_flows[0].service,))
        return None

    def cause(self, failed: Attempt, config: Configuration) -> NodeReason:
        """Return the likely cause of a failed connection, from the node's rules and from what else answers."""
        reason = self._cause_by_connections(failed.destination, config)
        rules = self.rules or NodeCheck()
        if failed.blocked_by:
            is_precise = reason in (NodeReason.FORWARDING_BLOCKED, NodeReason.NODE_PORTS_DEAD)
            return reason if is_precise else NodeReason.TRAFFIC_BLOCKED
        if _concerns(rules.misled, failed.destination):
            return NodeReason.OLD_RULES_MISLEAD
        if reason is NodeReason.RULES_MISSING:
            return NodeReason.TRAFFIC_BLOCKED if self.has_checked_rules and not rules.differences else reason
        return NodeReason.RULES_DIFFER if _concerns(rules.differences, failed.destination) else reason

    def _cause_by_connections(self, failed: Destination, config: Configuration) -> NodeReason:
        def seen(kind: DestinationKind, state: str) -> Iterator[Destination]:
            destinations = (attempt.destination for attempt in self.attempts if attempt.state == state)
            return (each for each in destinations if (each.kind, each.origin) == (kind, "node"))

        if failed.origin == "pod" and self.answered(replace(failed, origin="node")):
            return NodeReason.FORWARDING_BLOCKED
        if any(destination.family == failed.family for destination in seen("clusterIP", "failed")):
            if any(seen("clusterIP", "ok")):
                return NodeReason.FAMILY_DEAD
            return NodeReason.RULES_STALE if any(seen("old", "ok")) else NodeReason.RULES_MISSING
        if failed.is_on_the_node:
            is_served = config.serves_node_ports(failed.host)
            return NodeReason.NODE_PORTS_DEAD if is_served else NodeReason.NODE_PORTS_EXCLUDED
        return NodeReason.BACKEND_NOT_RESPONDING


def _concerns(differences: Sequence[Difference], destination: Destination) -> bool:
    return any(each.frontend == (destination.host, destination.protocol, destination.port) for each in differences)


def lost(before: Traffic | None, after: Traffic, config: Configuration, node: Node) -> str:
    """Describe what worked, should still work under `config`, and does not.

    With no `before`, all counts as having worked.
    """
    gone = [
        attempt for attempt in after.under(config).failures if before is None or before.answered(attempt.destination)
    ]
    if not gone:
        return ""
    first = next((each for each in gone if each.blocked_by), gone[0])
    cause = RULES[after.cause(first, config)].likely_cause
    return f"{describe_failures(node.name, gone)} ({first.why}): {cause}"


def describe_failures(nodes: str, failures: Sequence[Attempt]) -> str:
    """Say what these nodes cannot reach, and what other nodes cannot reach on them."""
    own = [each for each in failures if each.destination.origin != "peer"]
    parts = [f"{nodes} cannot reach {names_of(own)}"] if own else []
    if from_peers := [each for each in failures if each.destination.origin == "peer"]:
        parts.append(f"other nodes cannot reach {names_of(from_peers)} on {nodes}")
    return ", and ".join(parts)


def names_of(attempts: Sequence[Attempt]) -> str:
    """Name the destinations of these attempts."""
    in_pods = [attempt.destination for attempt in attempts if attempt.destination.origin == "pod"]
    if len(in_pods) == len(attempts):
        return f"{_list_destinations([replace(each, origin='node') for each in in_pods])} from a pod"
    return _list_destinations([attempt.destination for attempt in attempts])


def _list_destinations(destinations: Sequence[Destination]) -> str:
    names = listed([str(each) for each in destinations], _MOST_NAMED)
    return f"{names} destinations" if len(destinations) > _MOST_NAMED else names


def describe_tests(traffic: Sequence[Traffic]) -> str:
    """Name the paths and the protocols that were tested on every one of these nodes."""

    def is_tested(kinds: tuple[str, ...], origin: str) -> bool:
        def tests(attempt: Attempt) -> bool:
            to = attempt.destination
            return attempt.state != "untested" and to.kind in kinds and to.origin == origin

        return all(any(map(tests, each.attempts)) for each in traffic)

    tests = []
    if all(each.has_checked_rules for each in traffic):
        tests.append("the rules")
    for name, kinds in (("TCP", ("old", "clusterIP")), ("DNS over UDP", ("dns",))):
        if origins := [words for origin, words in _ORIGINS.items() if is_tested(kinds, origin)]:
            tests.append(f"{name} from {listed(origins)}")
    ports = {"a NodePort": "nodePort", "health check ports": "healthCheck"}
    if from_peers := [name for name, kind in ports.items() if is_tested((kind,), "peer")]:
        tests.append(f"TCP to {listed(from_peers)} from another node")
    return "; ".join(tests)


_MOST_NAMED = 3
_ORIGINS = {"node": "the node", "pod": "a pod"}
