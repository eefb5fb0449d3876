"""The reports of `describe service`, `top` and `dump`."""

from dataclasses import dataclass

from kubectl_kproxy.model import Json
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.reports.probe import TrafficRow


@dataclass(frozen=True, kw_only=True)
class EndpointRow:
    """One backend of a Service, as one node has it."""

    address: str
    protocol: str
    pod: str | None
    node: str | None
    # None for a backend that only the rules have.
    is_ready: bool | None
    in_rules: str
    connection: str

    def data(self) -> Json:
        """Return the row as JSON."""
        return {
            "address": self.address,
            "protocol": self.protocol,
            "pod": self.pod,
            "node": self.node,
            "ready": self.is_ready,
            "inRules": self.in_rules,
            "connection": self.connection,
        }


@dataclass(frozen=True)
class ServiceOnNode:
    """One node's view of a Service."""

    traffic: TrafficRow
    endpoints: tuple[EndpointRow, ...]
    # None if they were not asked for, or could not be read.
    raw_rules: tuple[str, ...] | None

    def data(self) -> Json:
        """Return the row as JSON."""
        raw = None if self.raw_rules is None else list(self.raw_rules)
        return self.traffic.data() | {"endpoints": [each.data() for each in self.endpoints], "rawRules": raw}


@dataclass(kw_only=True)
class ServiceDescription(Report):
    """The result of `describe service`."""

    service: str
    # Each as its kind and its address, such as ("ClusterIP", "10.96.10.1:80/TCP").
    frontends: list[tuple[str, str]]
    internal_policy: str
    # None for a Service that only the cluster can reach.
    external_policy: str | None
    nodes: list[ServiceOnNode]

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {
            "service": self.service,
            "frontends": [{"kind": kind, "address": address} for kind, address in self.frontends],
            "internalTrafficPolicy": self.internal_policy,
            "externalTrafficPolicy": self.external_policy,
            "nodes": [row.data() for row in self.nodes],
        }


@dataclass(frozen=True, kw_only=True)
class LoadRow:
    """The load on one node's kube-proxy. None is not known."""

    name: str
    mode: str | None = None
    services: int | None = None
    endpoints: int | None = None
    # The mean of all syncs, and of each kind where the version tells them apart.
    sync_seconds: float | None = None
    full_sync_seconds: float | None = None
    partial_sync_seconds: float | None = None
    conntrack_entries: int | None = None
    conntrack_limit: int | None = None
    conntrack_drops: int | None = None
    memory_bytes: int | None = None

    def data(self) -> Json:
        """Return the row as JSON."""
        return {
            "name": self.name,
            "mode": self.mode,
            "services": self.services,
            "endpoints": self.endpoints,
            "syncSeconds": self.sync_seconds,
            "fullSyncSeconds": self.full_sync_seconds,
            "partialSyncSeconds": self.partial_sync_seconds,
            "conntrackEntries": self.conntrack_entries,
            "conntrackLimit": self.conntrack_limit,
            "conntrackDrops": self.conntrack_drops,
            "memoryBytes": self.memory_bytes,
        }


@dataclass(kw_only=True)
class Top(Report):
    """The result of `top`."""

    nodes: list[LoadRow]

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {"nodes": [row.data() for row in self.nodes]}


@dataclass(kw_only=True)
class Dump(Report):
    """The result of `dump`."""

    summary: str
    file: str
    contents: list[str]

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {"summary": self.summary, "file": self.file, "contents": self.contents}
