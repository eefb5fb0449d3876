"""Reads and writes places, and applies or reverses edits."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import CHANGE_ANNOTATION, Edit, Place, Splice
from kubectl_kproxy.plan import places
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.syntax import spans
from kubectl_kproxy.syntax.credentials import is_redacted


def read(installation: Installation, place: Place) -> Any:
    """Return the value at a place, or None if it is empty."""
    return places.access_to(place).read(installation)


def holds(installation: Installation, place: Place, value: Any) -> bool:
    """Return whether a place has this value. A hidden credential matches any value that is hidden alike."""
    access = places.access_to(place)
    try:
        current = access.read(installation)
    except Refused:
        return False
    if is_redacted(value):
        return access.same(access.hide(current), access.hide(value))  # a stored one may have only a part hidden
    return access.same(current, value)


def write(installation: Installation, place: Place, value: Any, position: int | None = None) -> Installation:
    """Return the installation with a value at a place. A value with a hidden credential is refused."""
    if is_redacted(value):
        raise Refused(f"the value of {place} contains a credential, which is never stored", "give the value again")
    return places.access_to(place).write(installation, value, position)


def make(installation: Installation, place: Place, value: Any) -> tuple[Installation, Edit]:
    """Write a value, and return the result with the Edit that can reverse it."""
    access = places.access_to(place)
    result = write(installation, place, value)
    splice = _way_back(access, installation, result)
    return result, Edit(place, access.read(installation), value, splice, access.position(installation))


def with_token(installation: Installation, token: str | None) -> Installation:
    """Return the installation with this change token on its pod template, or with none."""
    metadata = dict(installation.template.get("metadata", {}))
    annotations = metadata.pop("annotations", {}) | {CHANGE_ANNOTATION: token}
    if annotations := {key: value for key, value in annotations.items() if value is not None}:
        metadata["annotations"] = annotations
    return installation.with_template(installation.template | {"metadata": metadata})


def net(edits: Sequence[Edit]) -> list[Edit]:
    """Return one edit for each place, from its first value to its last."""
    by_place: dict[Place, Edit] = {}
    for edit in edits:
        by_place[edit.place] = replace(by_place.get(edit.place, edit), after=edit.after)
    return list(by_place.values())


def forward(installation: Installation, edits: Sequence[Edit]) -> tuple[Installation, list[Place]]:
    """Make the edits that are not made yet. Also return the places that someone else has changed."""
    conflicts = []
    for edit in net(edits):
        if is_redacted(edit.after):
            hint = "undo the other edits with `kubectl kproxy undo`, then run the original command again"
            raise Refused(
                f"{edit.place} was not written. Its value contains a credential, so it was not recorded", hint
            )
        if holds(installation, edit.place, edit.after):
            continue
        if not any(holds(installation, step.place, step.before) for step in edits if step.place == edit.place):
            conflicts.append(edit.place)
        else:
            installation = write(installation, edit.place, edit.after, edit.position)
    return installation, conflicts


def backward(installation: Installation, edits: Sequence[Edit]) -> tuple[Installation, list[Edit], list[Place]]:
    """Reverse the edits that are still in place. Also return the reversing edits, and the places left unrestored."""
    made = []
    for edit in reversed(edits):
        if not holds(installation, edit.place, edit.after) or is_redacted(edit.before):
            continue
        access = places.access_to(edit.place)
        result = _spliced_back(access, installation, edit.splice)
        result = result or write(installation, edit.place, edit.before, edit.position)
        inverse = _way_back(access, installation, result)
        position = edit.position if edit.after is None else access.position(installation)
        made.append(Edit(edit.place, access.read(installation), edit.before, inverse, position))
        installation = result
    # Two hidden credentials look alike, so one that could not be looked up never counts as restored.
    left = [edit for edit in net(edits) if is_redacted(edit.before) or not holds(installation, edit.place, edit.before)]
    return installation, made, [edit.place for edit in left]


def _way_back(access: places.Access, earlier: Installation, later: Installation) -> Splice | None:
    """Return the splice that restores the earlier text, or None if it would hold part of a credential."""
    if not isinstance(access, places.InText) or is_redacted(access.hide(access.read(earlier))):
        return None
    old = access.text(earlier)
    new = access.text(later)
    start, end, kept = spans.differing(old, new)
    is_safe = kept == spans.differing(access.hide_text(old), access.hide_text(new))[2]
    return Splice(_digest(access, new), start, end, kept) if is_safe else None


def _spliced_back(access: places.Access, live: Installation, splice: Splice | None) -> Installation | None:
    if not splice or not isinstance(access, places.InText) or splice.digest != _digest(access, access.text(live)):
        return None
    text = access.text(live)
    return access.with_text(live, text[: splice.start] + splice.earlier + text[splice.end :])


def _digest(access: places.InText, text: str) -> str:
    # With its length, since two credentials redact to the same text and would shift the offsets.
    return hashlib.sha256(f"{len(text)} {access.hide_text(text)}".encode()).hexdigest()[:16]
