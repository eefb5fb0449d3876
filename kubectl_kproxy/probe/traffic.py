"""What the probe saw on one node, and what that means."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from kubectl_kproxy.model import Node, listed
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_table import RULES
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options.configuration import Configuration

# `backend` is the new Service's backend, reached without the Service. It shows that the probe itself works.
DestinationKind = Literal["backend", "old", "clusterIP", "nodePort", "service"]
Origin = Literal["node", "pod"]
# What kept a probe from running: the cluster refused it, this node cannot run it, its containers do not start, or
# something took too long.
Obstacle = Literal["cluster", "node", "containers", "time"]

_NAMES = {
    "backend": "the backend",
    "old": "an old Service",
    "clusterIP": "a new ClusterIP",
    "nodePort": "a new NodePort",
}


def family_of(host: str) -> str:
    """Return the IP family of an address."""
    return "IPv6" if ":" in host else "IPv4"


@dataclass(frozen=True, slots=True)
class Destination:
    """An address that a probe connects to, and where it connects from."""

    kind: DestinationKind
    host: str
    port: int
    origin: Origin = "node"
    service: str = ""  # for the operator's own: NAMESPACE/NAME:PORT

    @property
    def family(self) -> str:
        """The IP family."""
        return family_of(self.host)

    @property
    def address(self) -> str:
        """The host and the port."""
        return f"[{self.host}]:{self.port}" if self.family == "IPv6" else f"{self.host}:{self.port}"

    @property
    def role(self) -> tuple[str, ...]:
        """A key that is equal from one probe to the next, although each has a new Service."""
        return self.kind, self.family, self.origin, self.service

    def __str__(self) -> str:
        over = " over IPv6" if self.family == "IPv6" else ""
        return f"{self.service or _NAMES[self.kind]}{over}{' from a pod' if self.origin == 'pod' else ''}"


@dataclass(frozen=True, slots=True)
class Attempt:
    """The result of connecting to one destination."""

    destination: Destination
    state: Literal["ok", "failed", "untested"]
    error: str = ""


@dataclass(frozen=True, slots=True)
class Traffic:
    """The results of one probe of one node."""

    attempts: tuple[Attempt, ...] = ()
    # Why the node was not probed.
    untested_because: str = ""
    obstacle: Obstacle | None = None

    @property
    def failures(self) -> list[Attempt]:
        """The attempts that failed."""
        return [attempt for attempt in self.attempts if attempt.state == "failed"]

    @property
    def has_failures(self) -> bool:
        """Whether any attempt failed."""
        return bool(self.failures)

    def answered(self, destination: Destination) -> bool:
        """Return whether the destination in the same role answered in this probe."""
        return any(attempt.state == "ok" and attempt.destination.role == destination.role for attempt in self.attempts)

    def under(self, config: Configuration) -> "Traffic":
        """Return the traffic without the NodePorts that these settings do not serve."""
        asked = (
            d for d in self.attempts if d.destination.kind != "nodePort" or config.serves_node_ports(d.destination.host)
        )
        return replace(self, attempts=tuple(asked))

    def verdict(self, config: Configuration) -> Verdict | None:
        """Return the verdict on a node with these settings, or None if no connection has failed."""
        if not (failures := self.failures):
            return None
        return Verdict(self.cause(failures[0].destination, config), (names_of(failures),), failures[0].error)

    def cause(self, failed: Destination, config: Configuration) -> NodeReason:
        """Return the likely cause of a failed connection, from which other destinations answer."""

        def seen(kind: DestinationKind, state: str) -> Iterator[Destination]:
            attempts = (attempt for attempt in self.attempts if attempt.state == state)
            return (
                attempt.destination
                for attempt in attempts
                if (attempt.destination.kind, attempt.destination.origin) == (kind, "node")
            )

        if failed.origin == "pod" and self.answered(Destination(failed.kind, failed.host, 0, "node", failed.service)):
            return NodeReason.FORWARDING_BLOCKED
        if any(destination.family == failed.family for destination in seen("clusterIP", "failed")):
            if any(seen("clusterIP", "ok")):
                return NodeReason.FAMILY_DEAD
            return NodeReason.RULES_STALE if any(seen("old", "ok")) else NodeReason.RULES_MISSING
        if failed.kind == "nodePort":
            return (
                NodeReason.NODE_PORTS_DEAD if config.serves_node_ports(failed.host) else NodeReason.NODE_PORTS_EXCLUDED
            )
        return NodeReason.BACKEND_NOT_RESPONDING


def lost(before: Traffic | None, after: Traffic, config: Configuration, node: Node) -> str:
    """Describe what worked, should still work under `config`, and does not.

    With no `before`, all counts as having worked.
    """
    gone = [
        attempt for attempt in after.under(config).failures if before is None or before.answered(attempt.destination)
    ]
    if not gone:
        return ""
    cause = RULES[after.cause(gone[0].destination, config)].likely_cause
    return f"{node.name} cannot reach {names_of(gone)} ({gone[0].error}): {cause}"


def names_of(attempts: list[Attempt]) -> str:
    """Name the destinations of these attempts."""
    return listed([str(attempt.destination) for attempt in attempts], 3)
