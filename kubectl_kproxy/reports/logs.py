"""The report of `logs`."""

from dataclasses import dataclass

from kubectl_kproxy.model import Json
from kubectl_kproxy.reports.base import Report


@dataclass(frozen=True, slots=True)
class LogLine:
    """One line of a node's kube-proxy log."""

    # The runtime's own timestamp, which sorts as text.
    time: str
    node: str
    text: str

    def data(self) -> Json:
        """Return the row as JSON."""
        return {"time": self.time, "node": self.node, "text": self.text}


@dataclass(kw_only=True)
class Logs(Report):
    """The result of `logs`."""

    nodes: list[str]
    lines: list[LogLine]

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {"nodes": self.nodes, "lines": [line.data() for line in self.lines]}
