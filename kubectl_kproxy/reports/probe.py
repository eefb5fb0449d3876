"""The report of `probe`."""

from dataclasses import dataclass

from kubectl_kproxy.model import Json
from kubectl_kproxy.reports.base import Report


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptRow:
    """One connection that a probe tried."""

    kind: str
    service: str | None
    origin: str
    family: str
    address: str
    protocol: str
    pod: str | None
    state: str
    error: str
    reason: str
    blocked_by: str | None

    def data(self) -> Json:
        """Return the row as JSON."""
        return {
            "kind": self.kind,
            "service": self.service,
            "from": self.origin,
            "family": self.family,
            "address": self.address,
            "protocol": self.protocol,
            "pod": self.pod,
            "state": self.state,
            "error": self.error,
            "reason": self.reason,
            "blockedBy": self.blocked_by,
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class DifferenceRow:
    """A frontend whose rules do not match its Service."""

    service: str | None
    frontend: str
    missing: list[str]
    stale: list[str]
    lacks_masquerade: bool

    def data(self) -> Json:
        """Return the row as JSON."""
        return {
            "service": self.service,
            "frontend": self.frontend,
            "missing": self.missing,
            "stale": self.stale,
            "lacksMasquerade": self.lacks_masquerade,
        }


@dataclass(frozen=True, slots=True)
class RulesRow:
    """How one node's rules compare with the Services."""

    state: str
    detail: str
    services: int | None = None
    differences: tuple[DifferenceRow, ...] = ()

    def data(self) -> Json:
        """Return the row as JSON."""
        differences = [each.data() for each in self.differences]
        return {"state": self.state, "detail": self.detail, "services": self.services, "differences": differences}


@dataclass(frozen=True, slots=True)
class TrafficRow:
    """The result of probing one node."""

    name: str
    state: str
    detail: str
    reason: str
    rules: RulesRow
    targets: tuple[AttemptRow, ...] = ()

    def data(self) -> Json:
        """Return the row as JSON."""
        return {
            "name": self.name,
            "state": self.state,
            "detail": self.detail,
            "reason": self.reason,
            "rules": self.rules.data(),
            "targets": [target.data() for target in self.targets],
        }


@dataclass(kw_only=True)
class Probe(Report):
    """The result of `probe`."""

    summary: str
    nodes: list[TrafficRow]

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {"summary": self.summary, "nodes": [row.data() for row in self.nodes]}
