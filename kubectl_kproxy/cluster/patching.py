"""What the API server would make of an edit of the DaemonSet. Nothing is written."""

from collections.abc import Iterator
from typing import Any

from kubectl_kproxy.errors import ApiError, Refused
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Json, Settings
from kubectl_kproxy.plan import comparison, planner, settings
from kubectl_kproxy.plan.installation import Installation


def preview(api: Api, live: Installation, patch: Json | list[Json]) -> Installation:
    """Return the installation as the API server would store it after the patch. Refuse unknown fields."""
    try:
        result = api.write("PATCH", paths.build("daemonsets", live.namespace, live.name), patch, dry_run=True)
    except ApiError as error:
        if error.status in (401, 403, 429):
            raise
        raise Refused(f"the API server rejects the change: {error.message}", "nothing was changed") from None
    # The server drops a field that it does not know, and before 1.25 it does not even warn.
    if unknown := sorted(_written(patch) - set(_fields(result)), key=len):
        hint = "check the field's spelling and position: kubectl explain daemonset.spec.template.spec"
        raise Refused(f"a DaemonSet has no field {'.'.join(unknown[0])}", hint)
    return Installation(result, live.configmaps, live.versions)


def as_stored(api: Api, live: Installation, asked: Settings) -> Settings:
    """Return the settings as the API server would store them, with the defaults that it adds."""
    pieces = tuple(setting for setting in asked if setting.is_json)
    plan = planner.plan(live, pieces)
    if not plan.edits:
        return asked
    stored = preview(api, live, [{"op": "replace", "path": "/spec/template", "value": plan.target.template}])
    theirs = {settings.subject(each): each for each in comparison.compare_templates(plan.target, stored)}
    return tuple(theirs.get(settings.subject(s), s) if s in pieces else s for s in asked)


def _written(patch: Json | list[Json]) -> set[tuple[str, ...]]:
    if isinstance(patch, dict):
        return set(_fields(patch))
    found: set[tuple[str, ...]] = set()
    for step in (step for step in patch if step.get("op") in ("add", "replace")):
        keys = [key.replace("~1", "/").replace("~0", "~") for key in step["path"].split("/")[1:] if key != "-"]
        found |= set(_fields(step.get("value"), tuple(key for key in keys if not key.isdecimal())))
    return found


def _fields(value: Any, under: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the keys that lead to each value that is not empty, without list indexes and patch directives."""
    if isinstance(value, list):
        for item in value:
            yield from _fields(item, under)
    elif isinstance(value, dict):
        for key, item in value.items() if value.get("$patch") != "delete" else ():
            if not (key.startswith("$") or key.isdecimal()):
                yield from _fields(item, (*under, key))
    elif value:
        yield under
