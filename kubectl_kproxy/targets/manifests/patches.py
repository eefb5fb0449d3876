"""A change as strategic merge patches, which Kustomize takes."""

from typing import Any

from kubectl_kproxy.model import Json, dig
from kubectl_kproxy.plan.installation import Installation

# The lists of a pod template that are merged by a key. A patch replaces any other list.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}


def between(before: Installation, after: Installation) -> list[Json]:
    """Return a patch for each object that differs."""
    bodies = [
        ("v1", "ConfigMap", name, {"data": _patch(dig(before.configmaps, name, "data"), item["data"])})
        for name, item in after.configmaps.items()
        if item != before.configmaps[name]
    ]
    if after.template != before.template:
        body = {"spec": {"template": _patch(before.template, after.template)}}
        bodies.append(("apps/v1", "DaemonSet", before.name, body))
    return [
        {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": before.namespace}, **body}
        for version, kind, name, body in bodies
    ]


def _patch(old: Any, new: Any, field: str = "") -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _patch(old.get(key), new.get(key), key) for key in new | old if old.get(key) != new.get(key)}
    if isinstance(old, list) and (key := _MERGE_KEYS.get(field)):
        had = {entry[key]: entry for entry in old}
        has = {entry[key]: entry for entry in new or []}
        changed = [{key: name} | _patch(had.get(name), entry) for name, entry in has.items() if had.get(name) != entry]
        return [*changed, *({key: name, "$patch": "delete"} for name in had if name not in has)]
    return new
