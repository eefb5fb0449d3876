"""The report of `probe`."""

from dataclasses import dataclass

from kubectl_kproxy.model import Json
from kubectl_kproxy.reports.base import Report


@dataclass(frozen=True, slots=True)
class AttemptRow:
    """One connection that a probe tried."""

    kind: str
    service: str | None
    origin: str
    family: str
    address: str
    state: str
    error: str
    reason: str

    def data(self) -> Json:
        """Return the row as JSON."""
        return {
            "kind": self.kind,
            "service": self.service,
            "from": self.origin,
            "family": self.family,
            "address": self.address,
            "state": self.state,
            "error": self.error,
            "reason": self.reason,
        }


@dataclass(frozen=True, slots=True)
class TrafficRow:
    """The result of probing one node."""

    name: str
    state: str
    detail: str
    reason: str
    targets: tuple[AttemptRow, ...] = ()

    def data(self) -> Json:
        """Return the row as JSON."""
        targets = [target.data() for target in self.targets]
        return {
            "name": self.name,
            "state": self.state,
            "detail": self.detail,
            "reason": self.reason,
            "targets": targets,
        }


@dataclass(kw_only=True)
class Probe(Report):
    """The result of `probe`."""

    summary: str
    nodes: list[TrafficRow]

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {"summary": self.summary, "nodes": [row.data() for row in self.nodes]}
