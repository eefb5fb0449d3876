"""The record: wanted settings and the history of changes. docs/record.md has the format."""

import json
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal, get_args

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Edit, Json, Place, Setting, Settings, Splice, camel, edited_configmaps
from kubectl_kproxy.plan import settings
from kubectl_kproxy.plan.durability import without_credentials
from kubectl_kproxy.syntax.credentials import redact, redact_all

FORMAT = 1
KEY = "record.json"
# A ConfigMap holds 1 MiB. Old changes are dropped to stay within the first two limits.
MOST_CHANGES, USUAL_BYTES, MOST_BYTES = 50, 128 * 1024, 768 * 1024

Outcome = Literal[
    "open", "paused", "halted", "rolling-back",
    "done", "unproven", "unverified",
    "rolled-back", "undone", "superseded", "overridden", "failed",
]  # fmt: skip
UNFINISHED = ("open", "paused", "halted", "rolling-back")
IN_EFFECT = ("done", "unproven", "unverified")


@dataclass(frozen=True)
class Change:
    id: int
    command: str
    user: str
    started: float
    outcome: Outcome = "open"
    reason: str = ""
    error: str = ""
    finished: float | None = None
    edits: tuple[Edit, ...] = ()
    # The template's annotation with the change, and without it.
    token: str | None = None
    previous_token: str | None = None
    # The update strategy to restore.
    strategy: str = "RollingUpdate"
    # When the first edit that a rollback would reverse was written, which may be by a change that this one took over.
    since: float = 0
    # What success does to the wanted settings, and what `undo` needs to reverse that.
    settings: Settings = ()
    forgets: Settings = ()
    replaced: Settings = ()
    synced: tuple[str, ...] | None = None
    synced_before: tuple[str, ...] | None = None
    undoes: int | None = None
    # Set by `restart --node`.
    nodes: tuple[str, ...] = ()
    # Nodes that did not work beforehand, and so need not work after a rollback.
    failing: tuple[str, ...] = ()

    @property
    def files(self) -> list[str]:
        return edited_configmaps(self.edits)

    @property
    def ways_out(self) -> str:
        """With its number, since a bare `undo` would finish an unfinished undo."""
        return f"finish it with `kubectl kproxy resume`, or take it back with `kubectl kproxy undo {self.id}`"


@dataclass(frozen=True)
class Record:
    wanted: Settings = ()
    # The NO_PROXY entries that a sync added for nodes, and so may remove.
    synced: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()

    @property
    def unfinished(self) -> Change | None:
        return self.changes[-1] if self.changes and self.changes[-1].outcome in UNFINISHED else None

    @property
    def intended(self) -> "Record":
        """As it will be once an unfinished change, which a new one takes over, is through."""
        change = self.unfinished
        return self.with_success(change) if change and change.outcome != "rolling-back" else self

    @property
    def next_id(self) -> int:
        return self.changes[-1].id + 1 if self.changes else 1

    def find(self, number: int | None) -> Change | None:
        return next((change for change in self.changes if change.id == number), None)

    def with_change(self, change: Change) -> "Record":
        others = [other for other in self.changes if other.id != change.id]
        return replace(self, changes=tuple(sorted([*others, change], key=lambda each: each.id)))

    def with_success(self, change: Change) -> "Record":
        forgotten = set(map(settings.subject, change.forgets))
        wanted = settings.merged((s for s in self.wanted if settings.subject(s) not in forgotten), change.settings)
        displaced = tuple(s for s in self.wanted if s not in wanted or s in change.settings)
        result = replace(self, wanted=wanted).with_change(replace(change, replaced=displaced))
        if change.synced is not None:
            change = replace(change, replaced=displaced, synced_before=self.synced)
            result = replace(result, synced=change.synced or ()).with_change(change)
        return result._reversing(change, "undone")

    def reversal(self, change: Change) -> tuple[Settings, Settings]:
        """What undoing a change wants again, and what it forgets. What has been asked for since stays."""
        standing = tuple(s for s in change.settings if s in self.wanted)
        moved_on = {settings.subject(s) for s in (*change.settings, *self.wanted) if s not in standing}
        return tuple(s for s in change.replaced if settings.subject(s) not in moved_on), standing

    def _reversing(self, change: Change, outcome: Outcome) -> "Record":
        """Mark what the change undoes, itself or through those that it took over. Undoing an undo is a redo."""
        places, result = {edit.place for edit in change.edits}, self
        taken_over = [
            old
            for old in self.changes
            if (old.outcome, old.since) == ("superseded", change.since) and {e.place for e in old.edits} <= places
        ]
        for other in filter(None, (self.find(each.undoes) for each in (*taken_over, change))):
            if other.id < change.id:
                result = result.with_change(replace(other, outcome=outcome))
                result = result._reversing(other, "done" if outcome == "undone" else "undone")
        return result


def encode(record: Record) -> str:
    """As much of the history as fits, with no credential in it."""
    changes = [_change_data(change) for change in record.changes[-MOST_CHANGES:]]
    sizes = [len(json.dumps(change)) for change in changes]
    while len(changes) > 1 and sum(sizes) > USUAL_BYTES:
        del changes[0], sizes[0]
    data = {"format": FORMAT, "wanted": _settings_data(record.wanted), "synced": record.synced, "changes": changes}
    return json.dumps(data, separators=(",", ":"))


def decode(text: str | None, where: str) -> Record:
    start_over = f"keep a copy, then start a new record with: kubectl delete {where}"
    try:
        data = json.loads(text or "")
        if data["format"] > FORMAT:
            message = f"the record has format {data['format']}, and this release reads up to {FORMAT}"
            raise Refused(message, "upgrade the plugin: kubectl krew upgrade kproxy")
        return Record(_settings(data["wanted"]), _texts(data["synced"]), tuple(map(_change, data["changes"])))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Refused(f"the record is damaged ({reason})", start_over) from None


def _settings_data(items: Settings) -> list[Json]:
    return [asdict(setting) for setting in without_credentials(items)]


def _change_data(change: Change) -> Json:
    data: Json = {}
    for member in fields(change):
        value = getattr(change, member.name)
        if value == member.default and member.name != "outcome":
            continue
        if member.name == "edits":
            value = [{key: item for key, item in asdict(edit).items() if item is not None} for edit in value]
            value = [
                edit | {side: redact_all(edit[side]) for side in ("before", "after") if side in edit} for edit in value
            ]
        elif member.type is Settings:
            value = _settings_data(value)
        data[camel(member.name)] = redact(value) if isinstance(value, str) else value
    return data


def _change(data: Json) -> Change:
    values: dict[str, Any] = {}
    for member in fields(Change):
        if (value := data.get(camel(member.name))) is None:
            continue
        if member.name == "edits":
            value = tuple(map(_edit, value))
        elif member.type is Settings:
            value = _settings(value)
        elif member.type in (tuple[str, ...], tuple[str, ...] | None):
            value = _texts(value)
        elif not isinstance(value, str if member.type in (str, str | None, Outcome) else int | float):
            raise ValueError(f"{camel(member.name)} has the wrong type")
        values[member.name] = value
    if values["outcome"] not in get_args(Outcome):
        raise ValueError(f"unknown outcome {values['outcome']}")
    return Change(**values)


def _edit(data: Json) -> Edit:
    place = Place(data["place"]["kind"], data["place"]["owner"], tuple(data["place"]["path"]))
    if place.kind not in ("field", "flag", "env", "image") or not (place.path or place.kind == "image"):
        raise ValueError("an edit has an unknown place")
    splice = Splice(**data["splice"]) if "splice" in data else None
    return Edit(place, data.get("before"), data.get("after"), splice, data.get("position"), data.get("revision"))


def _settings(items: list[Json]) -> Settings:
    found = tuple(Setting(item["kind"], item["name"], item["value"]) for item in items)
    if any(setting.kind not in ("arg", "env", "repository", "server") for setting in found):
        raise ValueError("a setting has an unknown kind")
    _texts([text for setting in found for text in (setting.name, setting.value or "")])
    return found


def _texts(items: list[Any]) -> tuple[str, ...]:
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError("a list holds something other than text")
    return tuple(items)
