"""The report of `cleanup`."""

from dataclasses import dataclass

from kubectl_kproxy.model import Json
from kubectl_kproxy.reports.base import Report, VerdictRow


@dataclass(kw_only=True)
class Cleanup(Report):
    """The result of `cleanup`."""

    summary: str
    nodes: list[VerdictRow]

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {"summary": self.summary, "nodes": [row.data() for row in self.nodes]}
