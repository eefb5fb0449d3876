"""The report of a command on several clusters."""

from dataclasses import dataclass

from kubectl_kproxy.model import Json
from kubectl_kproxy.reports.base import Report


@dataclass(frozen=True)
class ClusterResult:
    """How the command has ended on one cluster. One that it never reached has no report."""

    context: str
    state: str
    report: Report | None = None

    def data(self) -> Json:
        """Return the cluster's own report as JSON, with its state."""
        own = self.report.data() if self.report else {"exitCode": None, "server": None}
        return own | {"context": self.context, "state": self.state}


@dataclass(kw_only=True)
class Fleet(Report):
    """The result of a command with --contexts."""

    summary: str
    clusters: list[ClusterResult]

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {"summary": self.summary, "clusters": [each.data() for each in self.clusters]}
