"""What every report has."""

import time
from dataclasses import dataclass, field

from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import Finding, Json


@dataclass(kw_only=True)
class Report:
    """The result of a command: its exit code, its findings and its error."""

    exit_code: Exit = Exit.OK
    findings: list[Finding] = field(default_factory=list)
    error: str = ""
    hint: str = ""
    # None if no cluster was chosen.
    context: str | None = None
    server: str | None = None

    def data(self) -> Json:
        """Return the report as JSON."""
        findings = [
            {"level": f.level, "message": f.message, "hint": f.hint, "reason": f.reason or ""} for f in self.findings
        ]
        return {
            "exitCode": int(self.exit_code),
            "findings": findings,
            "error": self.error,
            "hint": self.hint,
            "context": self.context,
            "server": self.server,
        }


@dataclass(kw_only=True)
class Document(Report):
    """A result that is itself a file. With -o json, `content` is printed in place of the report."""

    text: str
    content: Json | None = None


@dataclass(frozen=True, slots=True)
class VerdictRow:
    """The state of one node, with its reason."""

    name: str
    state: str
    detail: str = ""
    reason: str = ""

    def data(self) -> Json:
        """Return the row as JSON."""
        return {"name": self.name, "state": self.state, "detail": self.detail, "reason": self.reason}


def moment(seconds: float | None) -> str | None:
    """Format a time in RFC 3339. A missing time gives None."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else None
