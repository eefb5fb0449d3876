"""The report of `status`."""

from dataclasses import dataclass

from kubectl_kproxy.model import Json
from kubectl_kproxy.reports.base import Report, moment
from kubectl_kproxy.reports.probe import TrafficRow


@dataclass(frozen=True)
class Workload:
    """One way in which kube-proxy runs in the cluster."""

    runs_as: str
    name: str | None
    version: str
    mode: str | None
    settings_in: str
    nodes: int

    def data(self) -> Json:
        """Return the row as JSON."""
        return {
            "runsAs": self.runs_as,
            "name": self.name,
            "version": self.version,
            "mode": self.mode,
            "settingsIn": self.settings_in,
            "nodes": self.nodes,
        }


@dataclass(frozen=True)
class Page:
    """What is gathered only for a node that is asked for by name."""

    last_ending: str | None
    # Those that run off their defaults.
    values: dict[str, str]
    errors: list[str]
    events: list[str]

    def data(self) -> Json:
        """Return the row as JSON."""
        return {"lastEnding": self.last_ending, "values": self.values, "errors": self.errors, "events": self.events}


@dataclass(frozen=True, slots=True)
class StatusRow:
    """The state of one node's kube-proxy."""

    name: str
    state: str
    detail: str
    reason: str
    version: str | None = None
    mode: str | None = None
    pod: str | None = None
    image: str | None = None
    restarts: int | None = None
    started: float = 0
    synced: float = 0
    lag: int | None = None
    health_port: str | None = None
    page: Page | None = None

    def data(self) -> Json:
        """Return the row as JSON."""
        return {
            "name": self.name,
            "state": self.state,
            "detail": self.detail,
            "version": self.version,
            "mode": self.mode,
            "since": moment(self.started),
            "reason": self.reason,
            "pod": self.pod,
            "image": self.image,
            "restarts": self.restarts,
            "lastSync": moment(self.synced),
            "lagSeconds": self.lag,
            "healthPort": self.health_port,
        } | (self.page.data() if self.page else {})


@dataclass(kw_only=True)
class Status(Report):
    """The result of `status`."""

    summary: str
    distribution: str
    owner: str | None
    owner_evidence: str | None
    overwrites: str | None
    workloads: list[Workload]
    nodes: list[StatusRow]
    # None if it was not tested.
    traffic: list[TrafficRow] | None
    # For the text alone: the API server's time, which ages are counted from, and what the flags have asked for.
    now: float
    is_selection: bool
    is_wide: bool

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {
            "summary": self.summary,
            "distribution": self.distribution,
            "owner": self.owner,
            "ownerEvidence": self.owner_evidence,
            "overwrites": self.overwrites,
            "workloads": [each.data() for each in self.workloads],
            "nodes": [row.data() for row in self.nodes],
            "traffic": None if self.traffic is None else [row.data() for row in self.traffic],
        }
