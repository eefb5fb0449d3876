"""Credentials are never recorded. The DaemonSet's ControllerRevisions already hold them, so the record points there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kubectl_kproxy.cluster import discovery
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Edit, Json
from kubectl_kproxy.plan import edits, places
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.record.history import Change
from kubectl_kproxy.syntax.credentials import is_redacted


def located(api: Api, installation: Installation, made: Sequence[Edit]) -> tuple[Edit, ...]:
    """Return the edits, pointing each that replaces a credential to the revision that holds it."""
    secret = [
        edit
        for edit in made
        if edit.place.kind != "field" and is_redacted(places.access_to(edit.place).hide(edit.before))
    ]
    revisions = _templates(api, installation) if secret else {}

    def locate(edit: Edit) -> Edit:
        holding = (name for name, old in revisions.items() if edits.holds(old, edit.place, edit.before))
        return replace(edit, revision=next(holding, None)) if edit in secret else edit

    return tuple(map(locate, made))


def revealed(api: Api, live: Installation, change: Change) -> tuple[Edit, ...]:
    """Return the change's edits with their credentials, as far as the revisions still exist."""
    hidden = [edit for edit in change.edits if edit.place.kind != "field" and is_redacted((edit.before, edit.after))]
    revisions = _templates(api, live) if hidden else {}
    # Later templates keep the annotation, so the oldest that has it is the one that the change wrote.
    written = next((each for each in (*revisions.values(), live) if each.token == change.token), None)
    latest = {edit.place: edit for edit in change.edits}

    def reveal(edit: Edit) -> Edit:
        before = edits.read(revisions[edit.revision], edit.place) if edit.revision in revisions else edit.before
        is_there = written and latest[edit.place] is edit and edits.holds(written, edit.place, edit.after)
        return replace(
            edit, before=before, after=edits.read(written, edit.place) if written and is_there else edit.after
        )

    return tuple(reveal(edit) if edit in hidden else edit for edit in change.edits)


def list_revisions(api: Api, installation: Installation) -> list[Json] | None:
    """Return the DaemonSet's ControllerRevisions, oldest first, or None if they may not be listed."""

    def parse(item: Json) -> Json | None:
        owners = [owner["uid"] for owner in item["metadata"].get("ownerReferences", [])]
        is_ours = installation.workload["metadata"]["uid"] in owners
        return item if is_ours else None

    path = paths.build("controllerrevisions", installation.namespace)
    found = discovery.if_allowed(partial(api.listing, path, parse, labelSelector=discovery.selector(installation)))
    if found is None:
        return None
    return sorted(found.items.values(), key=lambda item: (item["metadata"]["creationTimestamp"], item["revision"]))


def _templates(api: Api, installation: Installation) -> dict[str, Installation]:
    return {
        item["metadata"]["name"]: Installation(item["data"], {}) for item in list_revisions(api, installation) or ()
    }
