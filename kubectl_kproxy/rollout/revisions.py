"""Credentials are never recorded. The DaemonSet's ControllerRevisions already hold them, so the record points there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kubectl_kproxy.cluster import discovery, paths
from kubectl_kproxy.cluster.api import Api
from kubectl_kproxy.model import Edit, Json
from kubectl_kproxy.plan import edits
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.syntax.credentials import is_redacted, redact_all


def located(api: Api, installation: Installation, made: Sequence[Edit]) -> tuple[Edit, ...]:
    """The edits, each that replaces a credential with the revision that has it."""
    secret = [edit for edit in made if edit.place.kind != "field" and redact_all(edit.before) != edit.before]
    revisions = _templates(api, installation) if secret else {}

    def locate(edit: Edit) -> Edit:
        holding = (name for name, old in revisions.items() if edits.holds(old, edit.place, edit.before))
        return replace(edit, revision=next(holding, None)) if edit in secret else edit

    return tuple(map(locate, made))


def revealed(api: Api, installation: Installation, recorded: Sequence[Edit]) -> tuple[Edit, ...]:
    """The edits with their earlier values in full, as far as the revisions still exist."""
    revisions = _templates(api, installation) if any(edit.revision for edit in recorded) else {}
    return tuple(
        replace(edit, before=edits.read(revisions[edit.revision], edit.place))
        if edit.revision in revisions and is_redacted(edit.before)
        else edit
        for edit in recorded
    )


def _templates(api: Api, installation: Installation) -> dict[str, Installation]:
    def parse(item: Json) -> tuple[str, Installation] | None:
        owners = [owner["uid"] for owner in item["metadata"].get("ownerReferences", [])]
        is_ours = installation.workload["metadata"]["uid"] in owners
        return (item["metadata"]["name"], Installation(item["data"], {})) if is_ours else None

    path = paths.of("controllerrevisions", installation.namespace)
    found = discovery.if_allowed(partial(api.listing, path, parse, labelSelector=discovery.selector(installation)))
    return dict(found.items.values()) if found else {}
