"""The rest of the pod template, as parts that are set, recorded and undone one by one.

A part belongs to kube-proxy's own `container` or to the `pod`. It is one entry of a collection, such as an annotation
or a volume, or else a whole field, such as a probe or the tolerations. The container's image, command line and
variables are no parts: they have places of their own.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from kubectl_kproxy.model import CHANGE_ANNOTATION, Json, Path, Place, dig
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.syntax import quantity

PartKind = Literal["container", "pod"]
KINDS: tuple[PartKind, ...] = ("container", "pod")
METADATA = ("annotations", "labels")
MAPS: dict[str, list[Path]] = {
    "container": [("resources",), ("resources", "limits"), ("resources", "requests")],
    "pod": [("annotations",), ("labels",), ("nodeSelector",)],
}
# Lists, and the key that names an entry.
LISTS = {
    "container": {"volumeMounts": "mountPath"},
    "pod": {"volumes": "name", "containers": "name", "initContainers": "name"},
}
NO_PARTS: dict[str, set[Path]] = {
    "container": {("name",), ("image",), ("command",), ("args",), ("env",)},
    "pod": {
        ("serviceAccount",),
        ("annotations", CHANGE_ANNOTATION),
        ("annotations", "kubectl.kubernetes.io/restartedAt"),
    },
}
# What the API server fills in or leaves out, by key, or by the keys of the parent and of the value.
_DEFAULTS: dict[str | tuple[str, str], Any] = {
    ("pod", "restartPolicy"): "Always", ("pod", "terminationGracePeriodSeconds"): 30, ("pod", "securityContext"): {},
    "dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler", "imagePullPolicy": "IfNotPresent",
    "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    "resources": {}, "limits": {}, "requests": {}, "protocol": "TCP", "defaultMode": 0o644, "divisor": "0",
    "initialDelaySeconds": 0, "timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3,
    ("httpGet", "path"): "/", ("httpGet", "scheme"): "HTTP", ("fieldRef", "apiVersion"): "v1",
    ("serviceAccountToken", "expirationSeconds"): 3600,
    **dict.fromkeys(("readOnly", "hostNetwork", "hostPID", "hostIPC", "stdin", "stdinOnce", "tty"), False),
}  # fmt: skip


def root(live: Installation, kind: str) -> Json:
    """Return the tree that a part's path starts from. The pod's annotations and labels join the fields of its spec."""
    if kind == "container":
        return live.container
    metadata = live.template.get("metadata", {})
    return {key: metadata[key] for key in METADATA if key in metadata} | dict(live.template["spec"])


def parts(live: Installation) -> dict[Place, Any]:
    """Return the value of each part of the template."""
    found = {Place(kind, "", path): value for kind in KINDS for path, value in _split(kind, root(live, kind))}
    del found[Place("pod", "", ("containers", live.container["name"]))]
    return {place: value for place, value in found.items() if place.path not in NO_PARTS[place.kind]}


def _split(kind: str, tree: Json, under: Path = ()) -> Iterator[tuple[Path, Any]]:
    for key, value in tree.items():
        if (*under, key) in MAPS[kind]:
            yield from _split(kind, value, (*under, key))
        elif name := LISTS[kind].get(key) if not under else None:
            yield from (((key, entry[name]), entry) for entry in value)
        else:
            yield (*under, key), value


def place_of(kind: Any, name: str) -> Place:
    """Return the place of a name such as `annotations.prometheus.io/port`, whose last key may contain dots."""
    for holder in [*reversed(MAPS[kind]), *((key,) for key in LISTS[kind])]:
        if name.startswith(prefix := f"{'.'.join(map(str, holder))}."):
            return Place(kind, "", (*holder, name.removeprefix(prefix)))
    return Place(kind, "", (name,))


def trimmed(value: Any, keys: Path) -> Any:
    """Return a value without the API server's defaults, or None if nothing is left. `keys` lead to the value."""
    parent, key = map(str, ("", *keys)[-2:])
    if parent in (*METADATA, "nodeSelector", "matchLabels"):
        return value
    if isinstance(value, list):
        value = [item and (trimmed(item, keys) or {}) if isinstance(item, dict) else item for item in value]
    elif isinstance(value, dict):
        value = {name: kept for name, item in value.items() if (kept := trimmed(item, (*keys, name))) is not None}
    return None if value in ("", [], _DEFAULTS.get((parent, key), _DEFAULTS.get(key))) else value


def same(one: Any, other: Any, keys: Path) -> bool:
    """Return whether the API server would store both values alike."""
    return bool(one == other or _comparable(trimmed(one, keys), keys) == _comparable(trimmed(other, keys), keys))


def _comparable(value: Any, keys: Path) -> Any:
    if isinstance(value, list):
        return [_comparable(item, keys) for item in value]
    if isinstance(value, dict):
        # On the host's network, servers before 1.28 copy each port.
        copied = "hostPort" if dig(value, "hostPort") == dig(value, "containerPort") else None
        return {key: _comparable(item, (*keys, key)) for key, item in value.items() if key != copied}
    if keys[-1] == "sizeLimit" or {"limits", "requests"} & set(keys[-2:-1]):
        with suppress(ValueError):
            return quantity.amount(str(value))
    return value
