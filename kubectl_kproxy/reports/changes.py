"""Reports about changes: made, past, or still to make."""

from dataclasses import dataclass, field

from kubectl_kproxy.model import Edit, Json
from kubectl_kproxy.reports.base import Report, VerdictRow, moment


@dataclass(kw_only=True)
class ChangeReport(Report):
    """The result of a changing command."""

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
class FileEdit(ChangeReport):
    """The result of a changing command with --edit."""

    files: list[str] = field(default_factory=list)

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {"files": self.files}


@dataclass(kw_only=True)
class Difference(Report):
    """The result of `diff`."""

    settings: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    # With --prune: what is set, and not among the settings.
    extra: list[str] = field(default_factory=list)
    diff: str = ""
    # For the text alone: what the cluster was compared with.
    source: str = "the record"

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


@dataclass(frozen=True)
class OtherEdit:
    """A write of another tool to one of kube-proxy's objects."""

    time: float
    manager: str | None
    subject: str
    # None if it cannot be known which settings it has changed.
    settings: tuple[str, ...] | None = None
    is_creation: bool = False

    def data(self) -> Json:
        """Return the row as JSON."""
        return {
            "time": moment(self.time),
            "manager": self.manager,
            "object": self.subject,
            "action": "created" if self.is_creation else "edited",
            "settings": self.settings,
        }


@dataclass(kw_only=True)
class History(Report):
    """The result of `history`."""

    changes: list[HistoryRow]
    other_edits: list[OtherEdit] = field(default_factory=list)
    is_one_change: bool = False

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {
            "changes": [row.data() for row in self.changes],
            "otherEdits": [row.data() for row in self.other_edits],
        }
