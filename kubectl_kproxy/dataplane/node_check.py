"""The result of checking one node's rules."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kubectl_kproxy.cluster.services import ServicePort
from kubectl_kproxy.dataplane.comparison import Difference, OldRules, StaleFlow
from kubectl_kproxy.dataplane.expected import Backend, Backends
from kubectl_kproxy.dataplane.firewall import Obstacle
from kubectl_kproxy.dataplane.node_state import ConntrackUse
from kubectl_kproxy.model import listed

_CHANGING = "the Service kept changing while the node was read"


@dataclass(frozen=True, kw_only=True)
class ServiceRules:
    """What one node's rules have of one Service."""

    programmed: Mapping[ServicePort, Backends]
    missing: Collection[tuple[ServicePort, Backend]]
    stale: Collection[tuple[ServicePort, Backend]]
    # As the node's tool prints them.
    raw: tuple[str, ...]

    def backends(self, port: ServicePort) -> Backends:
        """Return the backends that the rules for a port lead to."""
        return self.programmed.get(port, frozenset())

    def state_of(self, port: ServicePort, backend: Backend) -> str:
        """Return the word for how a backend stands in the rules. `unused` is one that rightly has none."""
        if (port, backend) in self.missing:
            return "missing"
        if (port, backend) in self.stale:
            return "stale"
        return "yes" if backend in self.backends(port) else "unused"


@dataclass(frozen=True, kw_only=True)
class NodeCheck:
    """How one node's rules compare with the Services, and what else is in the way of their traffic."""

    # Why nothing was compared, if nothing was.
    unchecked_because: str = ""
    # Whether another try could succeed.
    is_unanswered: bool = False
    differences: tuple[Difference, ...] = ()
    stale_flows: tuple[StaleFlow, ...] = ()
    old_rules: tuple[OldRules, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()
    # By Service, why it was left out; and why other parts of the node's state are not known.
    unchecked_services: Mapping[str, str] = field(default_factory=dict)
    gaps: tuple[str, ...] = ()
    # How many Services were compared, and how many backends their rules have.
    services: int = 0
    endpoints: int = 0
    conntrack: ConntrackUse = field(default_factory=ConntrackUse)
    is_forwarding_off: bool = False
    # All of the node's, if they could be read.
    addresses: Sequence[str] | None = None
    # Only if a single Service was checked.
    service_rules: ServiceRules | None = None

    @property
    def suspects(self) -> set[Difference | StaleFlow]:
        """What a sync that is due could still put right."""
        return {*self.differences, *self.stale_flows}

    @property
    def misled(self) -> list[Difference]:
        """The frontends that old rules send to something that is no backend."""
        return [each for old in self.old_rules for each in old.differences]

    @property
    def has_faults(self) -> bool:
        """Whether some Service is seen to lead to the wrong place."""
        return bool(self.differences or self.stale_flows or self.misled)

    @property
    def differing(self) -> list[str]:
        """The Services whose rules differ. The empty name stands for those that no longer exist."""
        return sorted({each.service for each in self.differences})

    def name_differing(self) -> str:
        """Name a few of the Services whose rules differ."""
        return listed([name or "a deleted Service" for name in self.differing], 3)

    def without(self, services: Collection[str]) -> "NodeCheck":
        """Return the result without the differences of these Services."""
        return replace(self, differences=tuple(each for each in self.differences if each.service not in services))

    def confirming(self, earlier: "NodeCheck", changed: Collection[str]) -> "NodeCheck":
        """Return this result with only the suspects that the earlier one had too, and whose Service has not changed."""
        frontends = {each.frontend for each in earlier.differences}
        flows = {(each.service, each.flow.backend) for each in earlier.stale_flows}
        differences = [each for each in self.differences if each.frontend in frontends]
        changing = {each.service: _CHANGING for each in differences if each.service in changed}
        return replace(
            self,
            differences=tuple(each for each in differences if each.service not in changed),
            stale_flows=tuple(
                each
                for each in self.stale_flows
                if (each.service, each.flow.backend) in flows and each.service not in changed
            ),
            unchecked_services={**self.unchecked_services, **changing},
        )
