"""What every command returns. Text and JSON are two views of it, and its field names are a promise to scripts."""

import time
from dataclasses import dataclass, field

from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import Finding, Json


@dataclass(kw_only=True)
class Report:
    exit_code: Exit = Exit.OK
    findings: list[Finding] = field(default_factory=list)
    error: str = ""
    hint: str = ""


@dataclass(frozen=True, slots=True)
class NodeState:
    name: str
    state: str
    detail: str = ""


@dataclass(kw_only=True)
class Document(Report):
    """A result that is itself a file. With -o json, `data` is printed in place of the report."""

    text: str
    data: Json | None = None


@dataclass(kw_only=True)
class ChangeReport(Report):
    context: str
    server: str
    daemon_set: str
    version: str
    outcome: str = "unchanged"
    summary: str = ""
    change: int | None = None
    settings: list[str] = field(default_factory=list)
    diff: str = ""
    nodes: list[NodeState] = field(default_factory=list)
    restored: list[NodeState] = field(default_factory=list)
    template_generation_before: int = 0
    template_generation: int = 0
    seconds: float = 0


def moment(seconds: float | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else None
