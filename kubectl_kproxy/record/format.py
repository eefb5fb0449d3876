"""The record as it is stored. Its keys are a promise, so each is written out. See docs/dev/record-format.md."""

import json
from collections.abc import Callable
from dataclasses import MISSING, fields, replace
from typing import Any, NamedTuple, get_args

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Edit, Json, Place, Setting, Settings, Splice
from kubectl_kproxy.plan import places, settings
from kubectl_kproxy.record.history import Change, NodeKind, NodeTask, Outcome, Record
from kubectl_kproxy.syntax.credentials import as_hidden, has_placeholder, is_redacted, redact, redact_typed

FORMAT = 2
KEY = "record.json"
# A ConfigMap holds 1 MiB. Old changes are dropped to stay within the first two limits.
MOST_CHANGES = 50
USUAL_BYTES = 128 * 1024
MOST_BYTES = 768 * 1024

_PLAIN_SETTINGS = ("arg", "env", "repository", "server")


def encode(record: Record) -> str:
    """Return the record as JSON, with as much of the history as fits, and with no credential."""
    changes = [_write_change(change) for change in record.changes[-MOST_CHANGES:]]
    sizes = [len(json.dumps(change)) for change in changes]
    while len(changes) > 1 and sum(sizes) > USUAL_BYTES:
        del changes[0], sizes[0]
    data = {"format": FORMAT, "wanted": _write_settings(record.wanted), "synced": record.synced, "changes": changes}
    return json.dumps(data, separators=(",", ":"))


def decode(text: str | None, where: str) -> Record:
    """Parse a record of any released format. `where` is the ConfigMap as kubectl's arguments, for the hint."""
    start_over = f"save a copy of the ConfigMap, then delete it to start a new record: kubectl delete {where}"
    try:
        data = json.loads(text or "")
        if data["format"] > FORMAT:
            message = f"the record has format {data['format']}, and this release reads up to {FORMAT}"
            raise Refused(message, "upgrade the plugin: kubectl krew upgrade kproxy")
        changes = tuple(map(_read_change, data["changes"]))
        if data["format"] == 1:
            changes = tuple(map(_migrate_format_1, changes))
        return Record(_read_settings(data["wanted"]), _read_texts(data["synced"]), changes)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise Refused(f"the record is damaged ({reason})", start_over) from None


def _migrate_format_1(change: Change) -> Change:
    """Mark an unfinished undo, which format 1 shows only as a rollback that has no error."""
    return replace(change, is_undoing=change.outcome == "rolling-back" and not change.error)


def _write_change(change: Change) -> Json:
    values = {key: (getattr(change, name), name, codec) for key, (name, codec) in _CHANGE.items()}
    return {
        key: codec.write(value)
        for key, (value, name, codec) in values.items()
        if key == "outcome" or value != _DEFAULTS.get(name, MISSING)
    }


def _read_change(data: Json) -> Change:
    values = {name: codec.read(data[key]) for key, (name, codec) in _CHANGE.items() if data.get(key) is not None}
    return Change(**values | {"outcome": _read_outcome(data["outcome"])})


def _write_edit(edit: Edit) -> Json:
    place = edit.place
    splice = edit.splice
    hide = places.access_to(edit.place).hide
    values = {"before": hide(edit.before), "after": hide(edit.after)}
    data = {
        "place": {"kind": place.kind, "owner": place.owner, "path": place.path},
        **values,
        "splice": splice
        and {"digest": splice.digest, "start": splice.start, "end": splice.end, "earlier": splice.earlier},
        "position": edit.position,
        "revision": edit.revision,
    }
    hidden = [key for key, value in values.items() if is_redacted(value)]
    if hidden != _sides_that_look_hidden(data, hide):
        data["hidden"] = hidden
    return {key: value for key, value in data.items() if value is not None}


def _read_edit(data: Json) -> Edit:
    place = Place(data["place"]["kind"], data["place"]["owner"], tuple(data["place"]["path"]))
    if place.kind not in places.KINDS or not (place.path or place.kind == "image"):
        raise ValueError("an edit has an unknown place")
    found = data.get("splice")
    splice = found and Splice(found["digest"], found["start"], found["end"], found["earlier"])
    hidden = data.get("hidden", _sides_that_look_hidden(data, places.access_to(place).hide))
    before, after = (as_hidden(data.get(key)) if key in hidden else data.get(key) for key in ("before", "after"))
    return Edit(place, before, after, splice, data.get("position"), data.get("revision"))


def _sides_that_look_hidden(edit: Json, hide: Callable[[Any], Any]) -> list[str]:
    """Return the sides of an edit that count as hidden where the record has no `hidden` key."""
    return [key for key in ("before", "after") if has_placeholder(edit.get(key), hide)]


def _looks_hidden(setting: Setting) -> bool:
    # The first release also hid the value of a gate with a name like a credential's.
    return settings.has_placeholder(replace(setting, kind="env") if setting.kind == "arg" else setting)


def _write_settings(items: Settings) -> list[Json]:
    return [
        {"kind": each.kind, "name": each.name, "value": each.value}
        | ({} if is_redacted(each.value) == _looks_hidden(each) else {"hidden": is_redacted(each.value)})
        for each in map(settings.hidden, items)
    ]


def _read_settings(items: list[Json]) -> Settings:
    return tuple(map(_read_setting, items))


def _read_setting(data: Json) -> Setting:
    setting = Setting(data["kind"], data["name"], data["value"])
    if setting.kind not in _PLAIN_SETTINGS and not setting.is_json:
        raise ValueError("a setting has an unknown kind")
    _read_texts([setting.name, setting.value or ""])
    if setting.is_json:
        _require_type(dict if setting.kind == "entry" else object)(json.loads(setting.value or "null"))
    is_hidden = data.get("hidden", _looks_hidden(setting))
    return replace(setting, value=as_hidden(setting.value)) if is_hidden else setting


def _write_task(task: NodeTask) -> Json:
    data: Json = {"kind": task.kind, "add": task.add, "remove": task.remove, "repository": task.repository}
    data |= {"restarts": task.restarts, "only": task.only, "follows": task.follows}
    return {key: value for key, value in data.items() if value}


def _read_task(data: Json) -> NodeTask:
    if data["kind"] not in get_args(NodeKind):
        raise ValueError("a change on the nodes has an unknown kind")
    add, remove, only = (_read_texts(data.get(key, [])) for key in ("add", "remove", "only"))
    repository = _require_type(str)(data.get("repository", ""))
    follows = _require_type(type(None), int)(data.get("follows"))
    return NodeTask(
        data["kind"], add, remove, repository, restarts=bool(data.get("restarts")), only=only, follows=follows
    )


def _read_texts(items: list[Any]) -> tuple[str, ...]:
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError("a list contains a value that is not a string")
    return tuple(items)


def _read_outcome(value: Any) -> Any:
    if value not in get_args(Outcome):
        raise ValueError(f"unknown outcome {value}")
    return value


def _require_type(*types: type) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if not isinstance(value, types):
            raise ValueError(f"{value!r:.40} is not a {types[-1].__name__}")
        return value

    return read


class _Codec(NamedTuple):
    read: Callable[[Any], Any]
    write: Callable[[Any], Any] = lambda value: value


_NUMBER = _Codec(_require_type(int, float))
_TEXT = _Codec(_require_type(str), redact)
_TEXTS = _Codec(_read_texts)
_SETTINGS = _Codec(_read_settings, _write_settings)
_OUTCOME = _Codec(_read_outcome)
_EDITS = _Codec(lambda items: tuple(map(_read_edit, items)), lambda items: list(map(_write_edit, items)))
_DEFAULTS = {member.name: member.default for member in fields(Change)}

# A stored key, and the attribute of Change that it holds.
_CHANGE = {
    "id": ("id", _NUMBER),
    "command": ("command", _TEXT),
    "user": ("user", _TEXT),
    "started": ("started", _NUMBER),
    "outcome": ("outcome", _OUTCOME),
    "reason": ("reason", _Codec(_require_type(str), redact_typed)),
    "error": ("error", _TEXT),
    "finished": ("finished", _NUMBER),
    "edits": ("edits", _EDITS),
    "token": ("token", _TEXT),
    "previousToken": ("previous_token", _TEXT),
    "strategy": ("strategy", _TEXT),
    "since": ("since", _NUMBER),
    "settings": ("settings", _SETTINGS),
    "forgets": ("forgets", _SETTINGS),
    "replaced": ("replaced", _SETTINGS),
    "synced": ("synced", _TEXTS),
    "syncedBefore": ("synced_before", _TEXTS),
    "undoes": ("undoes", _NUMBER),
    "nodes": ("nodes", _TEXTS),
    "failing": ("failing", _TEXTS),
    "onNodes": ("on_nodes", _Codec(_read_task, _write_task)),
    "until": ("until", _NUMBER),
    "podsOnly": ("is_pods_only", _Codec(_require_type(bool))),
    "undoing": ("is_undoing", _Codec(_require_type(bool))),
}
