"""`history`: who changed what, when, and how it ended."""

from dataclasses import dataclass

from kubectl_kproxy.commands.report import Report, moment
from kubectl_kproxy.commands.session import Session
from kubectl_kproxy.model import Json
from kubectl_kproxy.plan import edits


@dataclass(frozen=True)
class Entry:
    id: int
    started: str | None
    finished: str | None
    user: str
    command: str
    reason: str
    outcome: str
    error: str
    edits: list[Json]


@dataclass(kw_only=True)
class History(Report):
    changes: list[Entry]


def run(session: Session) -> History:
    entries = []
    for each in session.record().changes:
        made = [
            {"kind": e.place.kind, "place": str(e.place), "before": e.before, "after": e.after}
            for e in edits.net(each.edits)
        ]
        times = moment(each.started), moment(each.finished)
        entries.append(Entry(each.id, *times, each.user, each.command, each.reason, each.outcome, each.error, made))
    return History(changes=entries)
