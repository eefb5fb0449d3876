"""What the probe saw on one node, and what that means."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from kubectl_kproxy.model import Node, listed
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.reasons import Reason

# `backend` is the new Service's backend, dialled without the Service. It shows that the probe itself works.
Kind = Literal["backend", "old", "clusterIP", "nodePort", "service"]
Origin = Literal["node", "pod"]
# What kept a probe from running: the cluster refused it, this node cannot run it, or something took too long.
Obstacle = Literal["cluster", "node", "time"]

_NAMES = {
    "backend": "the backend",
    "old": "an old Service",
    "clusterIP": "a new ClusterIP",
    "nodePort": "a new NodePort",
}
CAUSES = {
    Reason.RULES_MISSING: "the node has no working Service rules",
    Reason.RULES_STALE: "kube-proxy does not follow the cluster: it is frozen, cut off, or syncs too seldom",
    Reason.FAMILY_DEAD: "the rules of one IP family do not work",
    Reason.NODE_PORTS_EXCLUDED: "nodeport-addresses leaves out the node's address",
    Reason.NODE_PORTS_DEAD: "NodePorts are not served on the node's address",
    Reason.FORWARDING_BLOCKED: "it works from the node, so pods' traffic is not forwarded or not masqueraded",
    Reason.BACKEND_SILENT: "the node's rules work, so the Service has no endpoint that answers from there",
}


def family_of(host: str) -> str:
    return "IPv6" if ":" in host else "IPv4"


@dataclass(frozen=True, slots=True)
class Target:
    kind: Kind
    host: str
    port: int
    origin: Origin = "node"
    service: str = ""  # for the operator's own: NAMESPACE/NAME:PORT

    @property
    def family(self) -> str:
        return family_of(self.host)

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if self.family == "IPv6" else f"{self.host}:{self.port}"

    @property
    def role(self) -> tuple[str, ...]:
        """Equal from one probe to the next, although each has a new Service."""
        return self.kind, self.family, self.origin, self.service

    def __str__(self) -> str:
        over = " over IPv6" if self.family == "IPv6" else ""
        return f"{self.service or _NAMES[self.kind]}{over}{' from a pod' if self.origin == 'pod' else ''}"


@dataclass(frozen=True, slots=True)
class Dial:
    target: Target
    state: Literal["ok", "failed", "untested"]
    error: str = ""


@dataclass(frozen=True, slots=True)
class Traffic:
    dials: tuple[Dial, ...] = ()
    # Why the node was not probed.
    unread: str = ""
    obstacle: Obstacle | None = None

    @property
    def failures(self) -> list[Dial]:
        return [dial for dial in self.dials if dial.state == "failed"]

    @property
    def has_failures(self) -> bool:
        return bool(self.failures)

    def answered(self, target: Target) -> bool:
        return any(dial.state == "ok" and dial.target.role == target.role for dial in self.dials)

    def under(self, config: Configuration) -> "Traffic":
        """Without the NodePorts that these settings do not ask for."""
        asked = (d for d in self.dials if d.target.kind != "nodePort" or config.serves_node_ports(d.target.host))
        return replace(self, dials=tuple(asked))

    def cause(self, failed: Target, config: Configuration) -> Reason:
        """The likely one, from which other targets answer."""

        def seen(kind: Kind, state: str) -> Iterator[Target]:
            dials = (dial for dial in self.dials if dial.state == state)
            return (dial.target for dial in dials if (dial.target.kind, dial.target.origin) == (kind, "node"))

        if failed.origin == "pod" and self.answered(Target(failed.kind, failed.host, 0, "node", failed.service)):
            return Reason.FORWARDING_BLOCKED
        if any(target.family == failed.family for target in seen("clusterIP", "failed")):
            if any(seen("clusterIP", "ok")):
                return Reason.FAMILY_DEAD
            return Reason.RULES_STALE if any(seen("old", "ok")) else Reason.RULES_MISSING
        if failed.kind == "nodePort":
            return Reason.NODE_PORTS_DEAD if config.serves_node_ports(failed.host) else Reason.NODE_PORTS_EXCLUDED
        return Reason.BACKEND_SILENT


def lost(before: Traffic | None, after: Traffic, config: Configuration, node: Node) -> str:
    """What worked, should still work under `config`, and does not. With no `before`, all is presumed to have worked."""
    gone = [dial for dial in after.under(config).failures if before is None or before.answered(dial.target)]
    if not gone:
        return ""
    return f"{node.name} cannot reach {names_of(gone)} ({gone[0].error}): {CAUSES[after.cause(gone[0].target, config)]}"


def names_of(dials: list[Dial]) -> str:
    return listed([str(dial.target) for dial in dials], 3)
