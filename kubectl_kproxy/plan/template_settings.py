"""Settings whose value is a piece of Kubernetes' JSON: a part of the template, or a variable's whole entry."""

import json
import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Place, Setting, Settings, dig
from kubectl_kproxy.plan import settings, template
from kubectl_kproxy.syntax import quantity

# As much of Kubernetes' types as is read here before the API server has seen the value. A key with ? may be absent.
_PORT = (int, str)
_PROBE = {"httpGet?": {"port": _PORT, "host?": str, "path?": str}, "tcpSocket?": {"port": _PORT, "host?": str}}
_MOUNT = {"name": str, "mountPath": str, "subPath?": str}
_SOURCE = {"configMapKeyRef?": {"name": str, "key": str}, "secretKeyRef?": {"name": str, "key": str}}
_ENTRY = {"value?": str, "valueFrom?": _SOURCE | {"fieldRef?": {"fieldPath": str}}}
_ENV_FROM = [{"prefix?": str, "configMapRef?": {"name": str}, "secretRef?": {"name": str}}]
_CONTAINER = {"name": str, "image": str, "command?": [str], "args?": [str], "volumeMounts?": [_MOUNT]}
_CONTAINER |= {"env?": [_ENTRY | {"name": str}], "envFrom?": _ENV_FROM}
_CONFIGMAP = {"configMap?": {"name": str, "items?": [{"key": str, "path": str}]}}
_RULES = [{"key": str, "operator": str, "values?": [str]}]
_TERMS = {"nodeSelectorTerms": [{"matchExpressions?": _RULES, "matchFields?": _RULES}]}
_SHAPES: dict[str, dict[str, Any]] = {
    "container": {
        **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
        "resources": [dict], "volumeMounts": _MOUNT, "envFrom": _ENV_FROM,
        "ports": [{"containerPort": int, "name?": str}],
        "securityContext": dict, "lifecycle": dict, "imagePullPolicy": str, "workingDir": str,
    },
    "pod": {
        **dict.fromkeys(("annotations", "labels", "nodeSelector", "priorityClassName", "serviceAccountName"), str),
        "containers": _CONTAINER, "initContainers": _CONTAINER,
        "volumes": {"name": str, **_CONFIGMAP, "projected?": {"sources": [_CONFIGMAP]}},
        "tolerations": [dict.fromkeys(("key?", "operator?", "value?", "effect?"), str)],
        "affinity": {"nodeAffinity?": {"requiredDuringSchedulingIgnoredDuringExecution?": _TERMS}},
        "imagePullSecrets": [{"name": str}], "hostNetwork": bool, "securityContext": dict,
    },
}  # fmt: skip
_TYPE_NAMES = {
    str: "text, so quote it",
    int: "a whole number",
    bool: "true or false",
    dict: "a mapping",
    list: "a list",
}
_HOMES = {"image": "imageRepository", "command": "args", "args": "args", "env": "env"}
_REFERENCE = r"([a-z0-9][a-z0-9.-]{0,252})/([\w.-]{1,253})"
_BYTES = ("memory", "ephemeral-storage", "hugepages-")


def part(place: Place, value: Any) -> Setting:
    """Validate a part of the template, and return its setting. A value of None removes the part."""
    shapes = _SHAPES[place.kind]
    field = str(place.path[0])
    if place.path in template.NO_PARTS[place.kind] or field in ("spec", "metadata"):
        raise Refused(f"{place} cannot be set under {place.kind}", f"use {_HOMES[field]}" if field in _HOMES else "")
    if field not in shapes and (near := get_close_matches(field, shapes, n=1, cutoff=0.85)):
        raise Refused(f'a {place.kind} has no field "{field}"', f"did you mean {near[0]}?")
    if template.place_of(place.kind, str(place)) != place:
        raise Refused(f'a {place.kind} has no field "{place}"', "nest the keys, as in a manifest")
    if value is not None and field == "resources" and len(place.path) == 3:
        _check_quantity(str(place.path[2]), value)
    elif value is not None:
        _check_shape(value, shapes.get(field, object), str(place))
    return from_stored(place, value)


def check_pod_spec(spec: Any) -> None:
    """Refuse a pod spec from a file if the parts that are read here are not as the API server would have them."""
    pod = _SHAPES["pod"]
    container = _CONTAINER | {f"{name}?": dict for name in ("resources", "securityContext")}
    shape: dict[str, Any] = {"containers": [container], "initContainers?": [container], "volumes?": [pod["volumes"]]}
    shape |= {"nodeSelector?": dict, "affinity?": pod["affinity"], "tolerations?": pod["tolerations"]}
    _check_shape(spec, shape, "spec.template.spec")
    volumes = {volume["name"] for volume in spec.get("volumes", [])}
    for mount in (mount for each in spec["containers"] for mount in each.get("volumeMounts", [])):
        if mount["name"] not in volumes:
            raise Refused(f"the mount at {mount['mountPath']} has no volume")


def from_stored(place: Place, value: Any) -> Setting:
    """Return the setting of a part that comes from the API server, and so needs no validation."""
    kind: Any = place.kind
    return Setting(kind, str(place), None if value is None else json.dumps(value, ensure_ascii=False))


def entry(name: str, body: Any) -> Setting:
    """Validate a variable's `value` or `valueFrom`, and return its setting."""
    settings.variable(name, None)
    if not isinstance(body, dict) or list(body) not in (["value"], ["valueFrom"]):
        raise Refused(f"{name} needs a single value, or valueFrom", "quote a value that begins with { or [")
    _check_shape(body, _ENTRY, name)
    for source in filter(None, (dig(body, "valueFrom", kind) for kind in ("secretKeyRef", "configMapKeyRef"))):
        if not re.fullmatch(_REFERENCE, f"{source['name']}/{source['key']}", re.ASCII):
            raise Refused(f"{name} refers to an invalid name or key", "check the name and the key for extra characters")
        if unknown := source.keys() - {"name", "key", "optional"}:
            raise Refused(f'{name} has the unknown key "{min(unknown)}"', "a reference has name, key and optional")
    return Setting("entry", name, json.dumps(body, ensure_ascii=False))


def from_secret(words: Sequence[str], source: str) -> Settings:
    """Parse the arguments of `set-env --from-secret`."""
    hint = "write it like: kubectl kproxy set-env HTTPS_PROXY --from-secret proxy/url"
    if not (match := re.fullmatch(f"(?:secrets?/)?{_REFERENCE}", source, re.ASCII)):
        # Not repeated, since it may be the password itself.
        raise Refused("--from-secret takes the name of a Secret, a slash, and one of its keys", hint)
    if any("=" in word or word.endswith("-") for word in words):
        raise Refused("with --from-secret, give only the names of variables", hint)
    return settings.distinct(
        entry(w, {"valueFrom": {"secretKeyRef": {"name": match[1], "key": match[2]}}}) for w in words
    )


def from_resources(requests: Sequence[str], limits: Sequence[str]) -> Settings:
    """Parse --requests and --limits as `kubectl set resources` does. A quantity of 0 removes one, as does NAME-."""
    found = []
    for section, texts in {"requests": requests, "limits": limits}.items():
        for item in (item.strip() for text in texts for item in text.split(",")):
            name, equals, text = item.partition("=")
            if not equals and not name.endswith("-"):
                raise Refused(
                    f'"{item}" in --{section} has no value', f"write it like --{section}=cpu=100m,memory=256Mi"
                )
            place = Place("container", "", ("resources", section, name if equals else name[:-1]))
            _check_quantity(str(place.path[2]), text if equals else "0")
            found.append(from_stored(place, text if equals and quantity.amount(text) else None))
    if not found:
        raise Refused("set-resources needs --requests or --limits", "see: kubectl kproxy set-resources --help")
    return settings.distinct(found)


def _check_quantity(name: str, value: Any) -> None:
    if not re.fullmatch(r"cpu|memory|ephemeral-storage|hugepages-\w+|[a-z0-9.-]+/[\w.-]+", name):
        raise Refused(f'there is no resource "{name}"', "the usual ones are cpu, memory and ephemeral-storage")
    try:
        amount = quantity.amount(str(value))
    except ValueError as error:
        raise Refused(f'invalid value "{value}" for {name}: {error}', "sizes end in Ki, Mi or Gi") from None
    if name.startswith(_BYTES) and amount and str(value).endswith("m"):
        raise Refused(f"{name}={value} means thousandths of a byte", f"did you mean {str(value)[:-1]}Mi?")


def _check_shape(value: Any, shape: Any, name: str) -> None:
    kind = type(shape) if isinstance(shape, dict | list) else shape
    if not isinstance(value, kind):
        raise Refused(f"{name} must be {_TYPE_NAMES.get(kind, 'a number or a name')}")
    if shape is _PORT and isinstance(value, str) and value.isdecimal():
        raise Refused(f"{name} is in quotes, which makes it the name of a port", f"write {value} without quotes")
    if isinstance(shape, list):
        for item in value:
            _check_shape(item, shape[0], f"each entry of {name}")
    for key, inner in shape.items() if isinstance(shape, dict) else ():
        if key.rstrip("?") in value:
            _check_shape(value[key.rstrip("?")], inner, f"{name}.{key.rstrip('?')}")
        elif not key.endswith("?"):
            raise Refused(f"{name} lacks {key}")
