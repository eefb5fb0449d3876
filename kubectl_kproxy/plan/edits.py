"""Reading and writing places, and playing edits forward and back."""

import copy
import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import CHANGE_ANNOTATION, Edit, Json, Place, Splice, dig
from kubectl_kproxy.options.table import BY_FIELD
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.mounts import File
from kubectl_kproxy.syntax import config_text
from kubectl_kproxy.syntax.credentials import is_redacted, redact, redact_all


def read(installation: Installation, place: Place) -> Any:
    """A field's value, a flag's list of values, a variable's entry, or an image."""
    if place.kind == "field":
        return dig(installation.parsed(_file(place)), *place.path[1:])
    if place.kind == "flag":
        return installation.line.values().get(str(place.path[0]))
    container = _container(installation.workload, place)
    if place.kind == "image":
        return container.get("image")
    return next((entry for entry in reversed(container.get("env", [])) if entry["name"] == place.path[0]), None)


def holds(installation: Installation, place: Place, value: Any) -> bool:
    try:
        current = read(installation, place)
    except Refused:
        return False
    # kubeadm rewrites the file in its own spelling: 90s becomes 1m30s.
    option = BY_FIELD.get(str(place)) if place.kind == "field" else None
    return bool(current == value or redact_all(current) == value or (option and option.same(current, value)))


def write(installation: Installation, place: Place, value: Any, position: int | None = None) -> Installation:
    if place.kind == "field":
        return _with_document(
            installation, place, config_text.put(_document(installation, place), place.path[1:], value)
        )
    if place.kind == "flag":
        lists = installation.line.with_flag(str(place.path[0]), value or [])
        return _with_document(installation, place, json.dumps(lists))
    workload = copy.deepcopy(installation.workload)
    container = _container(workload, place)
    if place.kind == "image":
        container["image"] = value
    else:
        entries = [entry for entry in container.get("env", []) if entry["name"] != place.path[0]]
        at = next((at for at in (_position(installation, place), position) if at is not None), len(entries))
        entries[at:at] = [value] if value else []
        _set_list(container, "env", entries)
    return replace(installation, workload=workload)


def make(installation: Installation, place: Place, value: Any) -> tuple[Installation, Edit]:
    """Write a value, and describe that so that it can be reversed."""
    result = write(installation, place, value)
    edit = Edit(place, read(installation, place), value, position=_position(installation, place))
    if place.kind in ("field", "flag") and redact_all(edit.before) == edit.before:
        edit = replace(edit, splice=_splice(_document(installation, place), _document(result, place)))
    return result, edit


def with_token(installation: Installation, token: str | None) -> Installation:
    workload = copy.deepcopy(installation.workload)
    metadata = workload["spec"]["template"].setdefault("metadata", {})
    annotations = metadata.pop("annotations", {}) | {CHANGE_ANNOTATION: token}
    if annotations := {key: value for key, value in annotations.items() if value is not None}:
        metadata["annotations"] = annotations
    return replace(installation, workload=workload)


def net(edits: Sequence[Edit]) -> list[Edit]:
    """One edit for each place, from its first value to its last."""
    by_place: dict[Place, Edit] = {}
    for edit in edits:
        by_place[edit.place] = replace(by_place.get(edit.place, edit), after=edit.after)
    return list(by_place.values())


def forward(installation: Installation, edits: Sequence[Edit]) -> tuple[Installation, list[Place]]:
    """Make the edits that are not made yet. Also returns the places that someone else has changed."""
    conflicts = []
    for edit in net(edits):
        if is_redacted(edit.after):
            hint = "take the rest back with `kubectl kproxy undo`, and run the command again"
            raise Refused(f"{edit.place} was not written, and its value was not recorded: it has a credential", hint)
        if holds(installation, edit.place, edit.after):
            continue
        if not any(holds(installation, step.place, step.before) for step in edits if step.place == edit.place):
            conflicts.append(edit.place)
        else:
            installation = write(installation, edit.place, edit.after)
    return installation, conflicts


def backward(installation: Installation, edits: Sequence[Edit]) -> tuple[Installation, list[Edit], list[Place]]:
    """Reverse the edits that still stand. Also returns the edits that did it, and the places that others changed."""
    made = []
    for edit in reversed(edits):
        if not holds(installation, edit.place, edit.after) or is_redacted(edit.before):
            continue
        text, splice = _document(installation, edit.place), edit.splice
        if splice and splice.digest == _digest(text):
            earlier = text[: splice.start] + splice.earlier + text[splice.end :]
            result, inverse = _with_document(installation, edit.place, earlier), _splice(text, earlier)
        else:
            result, inverse = write(installation, edit.place, edit.before, edit.position), None
        now = read(installation, edit.place)
        made.append(Edit(edit.place, now, edit.before, inverse if redact_all(now) == now else None, edit.position))
        installation = result
    # Two hidden credentials look alike, so one that could not be looked up never counts as restored.
    left = [edit for edit in net(edits) if is_redacted(edit.before) or not holds(installation, edit.place, edit.before)]
    return installation, made, [edit.place for edit in left]


def _file(place: Place) -> File:
    return File(place.owner, str(place.path[0]))


def _container(workload: Json, place: Place) -> Json:
    spec = workload["spec"]["template"]["spec"]
    everyone = [*spec["containers"], *spec.get("initContainers", [])]
    return next((container for container in everyone if container["name"] == place.owner), {})


def _position(installation: Installation, place: Place) -> int | None:
    entries = _container(installation.workload, place).get("env", []) if place.kind == "env" else []
    return next((at for at, entry in enumerate(entries) if entry["name"] == place.path[0]), None)


def _set_list(container: Json, key: str, items: list[Any]) -> None:
    container[key] = items
    if not items:
        del container[key]


def _document(installation: Installation, place: Place) -> str:
    """The text that a field or a flag stands in."""
    if place.kind == "field":
        return installation.text(_file(place))
    container = _container(installation.workload, place)
    return json.dumps({key: container.get(key, []) for key in ("command", "args")})


def _with_document(installation: Installation, place: Place, text: str) -> Installation:
    if place.kind == "field":
        configmap = installation.configmaps[place.owner]
        configmap = configmap | {"data": configmap["data"] | {place.path[0]: text}}
        return replace(installation, configmaps=installation.configmaps | {place.owner: configmap})
    workload = copy.deepcopy(installation.workload)
    for key, items in json.loads(text).items():
        _set_list(_container(workload, place), key, items)
    return replace(installation, workload=workload)


def _digest(text: str) -> str:
    # With its length, since two credentials redact to the same text and would shift the offsets.
    return hashlib.sha256(f"{len(text)} {redact(text)}".encode()).hexdigest()[:16]


def _shared_start(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _splice(earlier: str, later: str) -> Splice:
    start = _shared_start(earlier, later)
    tail = _shared_start(earlier[start:][::-1], later[start:][::-1])
    return Splice(_digest(later), start, len(later) - tail, earlier[start : len(earlier) - tail])
