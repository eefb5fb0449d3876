"""Reports about kube-proxy's options and their values."""

from dataclasses import dataclass

from kubectl_kproxy.model import Json
from kubectl_kproxy.reports.base import Report, VerdictRow


@dataclass(frozen=True)
class ValueRow:
    """One option's configured value, and the value that a group of nodes runs."""

    name: str
    configured: str | None
    source: str | None
    running: str | None
    nodes: list[str]

    def data(self) -> Json:
        """Return the row as JSON."""
        values = {"configured": self.configured, "source": self.source, "running": self.running}
        return {"name": self.name, **values, "nodes": self.nodes}


@dataclass(kw_only=True)
class Values(Report):
    """The result of `get`."""

    values: list[ValueRow]

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {"values": [row.data() for row in self.values]}


@dataclass(kw_only=True)
class Verification(Report):
    """The result of `verify`."""

    settings: list[str]
    summary: str
    nodes: list[VerdictRow]

    def data(self) -> Json:
        """Return the report as JSON."""
        nodes = [row.data() for row in self.nodes]
        return super().data() | {"settings": self.settings, "summary": self.summary, "nodes": nodes}


@dataclass(frozen=True)
class OptionRow:
    """The description of one option."""

    name: str
    flag: str | None
    field: str | None
    type: str
    default: str
    summary: str
    choices: list[str]
    flag_versions: str | None
    field_versions: str | None
    flag_beats_file: bool
    modes: list[str]
    accepts: str
    forbidden: str

    def data(self) -> Json:
        """Return the row as JSON."""
        return {
            "name": self.name,
            "flag": self.flag,
            "field": self.field,
            "type": self.type,
            "default": self.default,
            "summary": self.summary,
            "choices": self.choices,
            "flagVersions": self.flag_versions,
            "fieldVersions": self.field_versions,
            "flagBeatsFile": self.flag_beats_file,
            "modes": self.modes,
            "accepts": self.accepts,
            "forbidden": self.forbidden,
        }


@dataclass(kw_only=True)
class Explanation(Report):
    """The result of `explain`."""

    options: list[OptionRow]

    def data(self) -> Json:
        """Return the report as JSON."""
        return super().data() | {"options": [row.data() for row in self.options]}
