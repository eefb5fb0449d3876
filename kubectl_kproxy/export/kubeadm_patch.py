"""What `kubeadm upgrade` would remove from the DaemonSet, as the patch that kubeadm applies itself from 1.37."""

from typing import Any

from kubectl_kproxy.distributions import upgrades
from kubectl_kproxy.export import defaults
from kubectl_kproxy.model import Json, Setting, Settings, Version
from kubectl_kproxy.options import names
from kubectl_kproxy.plan import planner, template
from kubectl_kproxy.plan.installation import Installation

FILE = "kubeproxydaemonset+strategic.yaml"
# The lists that a strategic merge patch merges, and by which key.
_MERGED = {"env": "name", **template.LISTS["container"], **template.LISTS["pod"]}


def is_taken_by(version: Version) -> bool:
    """Return whether this version of kubeadm applies patches to the kube-proxy DaemonSet."""
    return version.readable and version.minor >= upgrades.PATCHES_SINCE


def expresses(setting: Setting, version: Version) -> bool:
    """Return whether a setting belongs in the patch. An option does so only if the config file cannot hold it."""
    if setting.kind != "arg":
        return setting.kind in ("env", "entry", *template.KINDS)
    option = names.resolve(setting.name)
    return setting.value is not None and option.beats_file and not option.pinned and not option.has_field(version)


def document(asked: Settings, version: Version) -> Json:
    """Return the patch. It is empty if these settings leave kubeadm's DaemonSet as it is."""
    objects = dict(defaults.objects("https://unknown.invalid", version, "kube-system"))
    before = Installation(objects["DaemonSet"], {"kube-proxy": objects["ConfigMap"]})
    after = planner.plan(before, asked).target
    own = after.container
    command = before.container["command"]
    # As `args`, which kubeadm leaves empty, so that the patch need not repeat its command.
    flags = [word for word in own["command"] if word not in command]
    own = own | {"command": command} | ({"args": flags} if flags else {})
    spec = after.template["spec"]
    spec = spec | {"containers": [own if each["name"] == own["name"] else each for each in spec["containers"]]}
    patch = _patch(before.template, after.template | {"spec": spec})
    return {"spec": {"template": patch}} if patch else {}


def _patch(old: Json, new: Json) -> Json:
    result: Json = {key: None for key in old if key not in new and key not in _MERGED}
    for key in new | old:
        before = old.get(key)
        after = new.get(key)
        if before == after:
            continue
        if key in _MERGED and isinstance(before or after, list):
            result[key] = _entries(before or [], after or [], _MERGED[key])
        else:
            result[key] = _patch(before, after) if isinstance(before, dict) and isinstance(after, dict) else after
    return result


def _entries(old: list[Json], new: list[Json], key: str) -> list[Any]:
    """Return the patch of a merged list. Unchanged entries are named too, to keep the order of variables."""
    earlier = {entry[key]: entry for entry in old}
    kept = [{key: entry[key]} | _patch(earlier.pop(entry[key], {}), entry) for entry in new]
    return [*kept, *({key: name, "$patch": "delete"} for name in earlier)]
