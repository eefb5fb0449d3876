"""Reports about changes: made, past, or still to make."""

from dataclasses import dataclass, field

from kubectl_kproxy.model import Edit, Json
from kubectl_kproxy.reports.base import Report, VerdictRow


@dataclass(kw_only=True)
class ChangeReport(Report):
    """The result of a changing command."""

    context: str
    server: str
    daemon_set: str = ""
    version: str = ""
    outcome: str = "unchanged"
    summary: str = ""
    change: int | None = None
    settings: list[str] = field(default_factory=list)
    diff: str = ""
    nodes: list[VerdictRow] = field(default_factory=list)
    restored: list[VerdictRow] = field(default_factory=list)
    # After a change of the mode.
    old_rules: list[VerdictRow] = field(default_factory=list)
    template_generation_before: int = 0
    template_generation: int = 0
    seconds: float = 0
    until: str | None = None

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {
            "context": self.context,
            "server": self.server,
            "daemonSet": self.daemon_set,
            "version": self.version,
            "outcome": self.outcome,
            "summary": self.summary,
            "change": self.change,
            "settings": self.settings,
            "diff": self.diff,
            "nodes": [row.data() for row in self.nodes],
            "restored": [row.data() for row in self.restored],
            "oldRules": [row.data() for row in self.old_rules],
            "templateGenerationBefore": self.template_generation_before,
            "templateGeneration": self.template_generation,
            "seconds": self.seconds,
            "until": self.until,
        }


@dataclass(kw_only=True)
class Difference(Report):
    """The result of `diff`."""

    settings: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    # With --prune: what is set, and not among the settings.
    extra: list[str] = field(default_factory=list)
    diff: str = ""

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {
            "settings": self.settings,
            "missing": self.missing,
            "extra": self.extra,
            "diff": self.diff,
        }


@dataclass(frozen=True)
class HistoryRow:
    """One recorded change."""

    id: int
    started: str | None
    finished: str | None
    user: str
    command: str
    note: str
    outcome: str
    error: str
    edits: list[Edit]
    nodes: list[str] = field(default_factory=list)
    until: str | None = None

    def data(self) -> Json:
        """Return the row as JSON."""
        edits = [
            {"kind": e.place.kind, "place": str(e.place), "before": e.before, "after": e.after} for e in self.edits
        ]
        return {
            "id": self.id,
            "started": self.started,
            "finished": self.finished,
            "user": self.user,
            "command": self.command,
            "reason": self.note,
            "outcome": self.outcome,
            "error": self.error,
            "edits": edits,
            "nodes": self.nodes,
            "until": self.until,
        }


@dataclass(kw_only=True)
class History(Report):
    """The result of `history`."""

    changes: list[HistoryRow]

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {"changes": [row.data() for row in self.changes]}
