"""A pod of our own that runs a change on one node, in place of the DaemonSet's. The controller takes it for its own.

It needs no copy of a ConfigMap, which could outlive it or come too late: each changed file is an annotation of the
pod, mounted through the downward API. It goes through the scheduler, and so proves the way of later pods.
"""

import copy

from kubectl_kproxy.model import CHANGE_ANNOTATION, TRIAL_ANNOTATION, Json, dig
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.placement import Placement
from kubectl_kproxy.syntax.credentials import redact_file

GENERATION_LABEL = "pod-template-generation"
_FILE_ANNOTATION = "kubectl-kproxy/file-{}"


def as_the_controller_would(live: Installation, template: Json, node: str, name: str) -> Json:
    """Return a pod of this template for a node, which the controller of `live` counts as up to date."""
    spec = copy.deepcopy(template["spec"])
    metadata = template.get("metadata", {})
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": [term]}
    spec["tolerations"] = Placement(template["spec"]).tolerations
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": live.name, "uid": live.workload["metadata"]["uid"]}
    metadata = {
        "name": f"{live.name[:40]}-{name}",
        "labels": metadata.get("labels", {}) | {GENERATION_LABEL: str(live.template_generation)},
        "annotations": dict(metadata.get("annotations", {})),
        "ownerReferences": [owner | {"controller": True}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def pod(
    live: Installation, after: Installation, node: str, name: str, marks: tuple[str | None, str], seconds: int
) -> Json:
    """Return the trial pod that runs `after` on a node. `marks` are the change's token and the trial's annotation."""
    result = as_the_controller_would(live, after.template, node, f"trial-{name}")
    texts = mount_changed_files(result["spec"], live, after)
    annotations = result["metadata"]["annotations"] | {CHANGE_ANNOTATION: marks[0], TRIAL_ANNOTATION: marks[1]} | texts
    result["metadata"]["annotations"] = {key: value for key, value in annotations.items() if value is not None}
    result["spec"]["activeDeadlineSeconds"] = seconds
    _wait_for_old_pod(result["spec"], live)
    return result


def mount_changed_files(spec: Json, live: Installation, after: Installation) -> dict[str, str]:
    """Have a pod take each changed file from an annotation of its own, and return those annotations."""
    files = {file: _FILE_ANNOTATION.format(number) for number, file in enumerate(changed_files(live, after))}
    if volumes := spec.get("volumes"):
        spec["volumes"] = [_with_own_files(volume, after, files) for volume in volumes]
    return {annotation: after.configmaps[owner]["data"][key] for (owner, key), annotation in files.items()}


def credential_obstacle(live: Installation, after: Installation) -> str:
    """Return why a pod must not hold the changed files: more people may read a pod than a ConfigMap."""
    for name, key in changed_files(live, after):
        text = after.configmaps[name]["data"][key]
        if redact_file(text) != text:
            return f"the trial pod would contain a copy of the credential in configmap/{name} {key}"
    return ""


def _wait_for_old_pod(spec: Json, live: Installation) -> None:
    """Keep the pod off its node until the pod that it replaces has ended.

    Two kube-proxies then never share the ports. Nor does the scheduler evict a workload, since that would not help.
    """
    term = {"labelSelector": live.workload["spec"]["selector"], "topologyKey": "kubernetes.io/hostname"}
    anti_affinity = spec["affinity"].setdefault("podAntiAffinity", {})
    anti_affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(term)


def changed_files(live: Installation, after: Installation) -> list[tuple[str, str]]:
    """Return the ConfigMap and the key of each file that a change edits."""
    return [
        (name, key)
        for name, item in after.configmaps.items()
        for key, text in item.get("data", {}).items()
        if text != dig(live.configmaps, name, "data", key)
    ]


def _with_own_files(volume: Json, after: Installation, files: dict[tuple[str, str], str]) -> Json:
    holder = volume.get("projected") or volume.get("configMap") or {}
    sources = holder.get("sources") or ([{"configMap": holder}] if "configMap" in volume else [])
    edited = {owner for owner, _ in files}
    if not any(dig(source, "configMap", "name") in edited for source in sources):
        return volume

    def split(source: Json) -> list[Json]:
        name = dig(source, "configMap", "name")
        if name not in edited:
            return [source]
        keys = [key for part in ("data", "binaryData") for key in after.configmaps[name].get(part, {})]
        items = source["configMap"].get("items") or [{"key": key, "path": key} for key in keys]
        kept = [item for item in items if (name, item["key"]) not in files]
        own = [
            {key: value for key, value in item.items() if key != "key"}
            | {"fieldRef": {"fieldPath": f"metadata.annotations['{files[name, item['key']]}']"}}
            for item in items
            if item not in kept
        ]
        # With no items, a ConfigMap would give all its keys.
        shared = {"name": name, "items": kept, "optional": source["configMap"].get("optional", False)}
        parts: list[Json] = [{"configMap": shared}] if kept else []
        if own:
            parts.append({"downwardAPI": {"items": own}})
        return parts

    mode = {"defaultMode": holder["defaultMode"]} if "defaultMode" in holder else {}
    return {"name": volume["name"], "projected": mode | {"sources": [part for s in sources for part in split(s)]}}
