"""Nodes and pods, cut down to what is needed. Equal parts are shared, which keeps 5,000 of them small."""

import json
import sys
from collections.abc import Iterable, Mapping
from datetime import datetime
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import Any

from kubectl_kproxy.model import CHANGE_ANNOTATION, KUBELET_PORT, TRIAL_ANNOTATION, Json, Node, Pod, PodFault, dig
from kubectl_kproxy.syntax import quantity

_STARTING = ("ContainerCreating", "PodInitializing")
_PULLING = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_SIGKILLED = 137
_YOUNG_SECONDS = 10
_KEPT_OF_A_CONTAINER = ("name", "image", "command", "args", "env", "livenessProbe", "startupProbe")


def timestamp(text: str | None) -> float:
    """Parse an API timestamp, in seconds since the epoch. A missing one is 0."""
    return datetime.fromisoformat(text).timestamp() if text else 0


def latest_write(items: Iterable[Json]) -> float:
    """Return when any of these objects was last written."""
    return max(map(last_written, items), default=0)


def last_written(item: Json, *, other_than: str = "") -> float:
    """Return when an object was last written, by the API server's clock, ignoring the manager `other_than`."""
    entries = item["metadata"].get("managedFields", [])
    times = [entry.get("time") or "" for entry in entries if entry.get("manager") != other_than]
    return timestamp(max([*times, item["metadata"].get("creationTimestamp") or ""]))


def node(item: Json) -> Node:
    """Parse a Node object."""
    metadata = item["metadata"]
    status = item.get("status", {})
    info = status.get("nodeInfo", {})
    labels = metadata.get("labels", {})
    annotations = metadata.get("annotations", {})
    addresses = [
        a["address"] for kind in ("InternalIP", "ExternalIP") for a in status.get("addresses", []) if a["type"] == kind
    ]
    provider = dig(item, "spec", "providerID", default="").partition(":")[0]
    return Node(
        name=metadata["name"],
        ready=any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", [])),
        addresses=tuple(dict.fromkeys(addresses)),
        kernel=info.get("kernelVersion", ""),
        kubelet=info.get("kubeletVersion", ""),
        os=labels.get("kubernetes.io/os") or info.get("operatingSystem") or "linux",
        pod_cidrs=tuple(dig(item, "spec", "podCIDRs", default=())),
        signs=_signs((*labels, *annotations), info.get("kubeletVersion"), info.get("osImage"), provider),
        declared=_declared(annotations.get("k3s.io/node-args") or annotations.get("rke2.io/node-args")),
        labels={sys.intern(key): sys.intern(value) for key, value in labels.items()},
        taints=tuple((t["key"], t.get("value", ""), t["effect"]) for t in dig(item, "spec", "taints", default=())),
        cores=int(cores) if (cores := dig(status, "capacity", "cpu", default="")).isdecimal() else 0,
        allocatable=_shared(json.dumps(status.get("allocatable", {}))),
        runtime=sys.intern(info.get("containerRuntimeVersion", "").partition(":")[0]),
        runtime_version=sys.intern(info.get("containerRuntimeVersion", "").partition("://")[2]),
        os_image=sys.intern(info.get("osImage", "")),
        architecture=sys.intern(info.get("architecture", "")),
        created=timestamp(metadata.get("creationTimestamp")),
        kubelet_port=dig(status, "daemonEndpoints", "kubeletEndpoint", "Port") or KUBELET_PORT,
    )


def pod(item: Json, container_name: str) -> Pod:
    """Parse a Pod object, for one of its containers."""
    metadata = item["metadata"]
    spec = item["spec"]
    status = item.get("status", {})
    container: Json = next((c for c in spec["containers"] if c["name"] == container_name), {})
    own: Json = next((s for s in status.get("containerStatuses", []) if s["name"] == container_name), {})
    state: Any = next(iter(own.get("state") or ["unseen"]))
    generation = dig(metadata, "labels", "pod-template-generation", default="")
    restarts = own.get("restartCount", 0)
    is_limited = dig(container, "resources", "limits", "memory") is not None
    troubles = [_trouble(own, is_limited=is_limited), *map(_init_trouble, status.get("initContainerStatuses", []))]
    fault, message = next((found for found in troubles if found[0]), (None, ""))
    if status.get("reason") == "DeadlineExceeded":
        state = "terminated"
        fault = PodFault.TRIAL_EXPIRED
        message = ""
    elif status.get("phase") == "Failed" and state != "terminated":
        state = "terminated"
        fault = PodFault.CANNOT_START
        message = status.get("message", "the pod failed")
    elif state == "unseen":
        refusals = (c.get("message", "") for c in status.get("conditions", []) if c.get("reason") == "Unschedulable")
        message = next(refusals, message)
    return Pod(
        name=metadata["name"],
        namespace=metadata["namespace"],
        uid=metadata["uid"],
        node=spec.get("nodeName") or _bound_for(spec),
        token=dig(metadata, "annotations", CHANGE_ANNOTATION),
        template_generation=int(generation) if generation.isdecimal() else 0,
        container=_shared(json.dumps({key: container.get(key) for key in _KEPT_OF_A_CONTAINER})),
        requests=requests(spec),
        container_id=own.get("containerID", ""),
        state=state,
        fault=fault,
        message=message,
        last_fault=_ending(dig(own, "lastState", "terminated"), is_limited=is_limited),
        is_scheduled=bool(spec.get("nodeName")),
        is_static="kubernetes.io/config.mirror" in metadata.get("annotations", {}),
        trial=dig(metadata, "annotations", TRIAL_ANNOTATION, default=""),
        lifetime=spec.get("activeDeadlineSeconds", 0),
        restarts=restarts,
        deleting="deletionTimestamp" in metadata,
        grace=spec.get("terminationGracePeriodSeconds", 30),
        accepted=timestamp(status.get("startTime")),
        started=timestamp(dig(own, "state", "running", "startedAt")),
        created=timestamp(metadata.get("creationTimestamp")),
        touched=last_written(item) if restarts else timestamp(metadata.get("creationTimestamp")),
    )


def requests(spec: Json) -> Mapping[str, Fraction]:
    """Return what the scheduler counts for a pod with this spec, by resource."""
    init = spec.get("initContainers", [])
    sidecars = [each for each in init if each.get("restartPolicy") == "Always"]
    together = [each.get("resources", {}) for each in (*spec["containers"], *sidecars)]
    alone = [each.get("resources", {}) for each in (*init, spec)]
    return _requests(json.dumps([together, alone, spec.get("overhead", {})]))


@lru_cache(maxsize=1024)
def _requests(text: str) -> dict[str, Fraction]:
    together, alone, overhead = json.loads(text)

    def amount(resources: Json, name: str) -> Fraction:
        """Return a container's request. A limit without a request is the request too."""
        return quantity.amount(str(dig(resources, "requests", name, default=dig(resources, "limits", name, default=0))))

    names = {name for each in (*together, *alone) for side in ("requests", "limits") for name in each.get(side, {})}
    return {
        name: max(sum((amount(each, name) for each in together), Fraction()), *(amount(each, name) for each in alone))
        + quantity.amount(overhead.get(name, "0"))
        for name in sorted(names)
    }


def _trouble(status: Json, *, is_limited: bool = False) -> tuple[PodFault | None, str]:
    if ended := dig(status, "state", "terminated"):
        message = f"exited with code {ended['exitCode']}" + (f": {ended['message']}" if ended.get("message") else "")
        return _ending(ended, is_limited=is_limited), message
    waiting = dig(status, "state", "waiting", default={})
    if waiting.get("reason") == "CrashLoopBackOff":
        ending = _ending(dig(status, "lastState", "terminated"), is_limited=is_limited)
        return ending or PodFault.CRASHED, "CrashLoopBackOff"
    if waiting.get("reason") in (None, *_STARTING):
        return None, ""
    fault = PodFault.IMAGE_PULL_FAILS if waiting["reason"] in _PULLING else PodFault.CANNOT_START
    return fault, ": ".join(filter(None, [waiting["reason"], waiting.get("message")]))


def _ending(terminated: Json | None, *, is_limited: bool) -> PodFault | None:
    """Return why a container ended. containerd may report an OOM kill just after the start as a plain SIGKILL."""
    if not terminated:
        return None
    life = timestamp(terminated.get("finishedAt")) - timestamp(terminated.get("startedAt"))
    is_unreported = is_limited and terminated.get("exitCode") == _SIGKILLED and life <= _YOUNG_SECONDS
    is_said = terminated.get("reason") == "OOMKilled" or "OOM-killed" in terminated.get("message", "")
    return PodFault.OOM_KILLED if is_said or is_unreported else PodFault.CRASHED


def _init_trouble(status: Json) -> tuple[PodFault | None, str]:
    fault, message = (None, "") if dig(status, "state", "terminated", "exitCode") == 0 else _trouble(status)
    return fault, f"init container {status['name']}: {message}"


def _bound_for(spec: Json) -> str:
    """Return the node of an unscheduled DaemonSet pod, which only its affinity names."""
    required = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    return str(dig(required, "nodeSelectorTerms", 0, "matchFields", 0, "values", 0, default=""))


@lru_cache(maxsize=64)
def _shared(text: str) -> Json:
    return {key: value for key, value in json.loads(text).items() if value}


@lru_cache(maxsize=256)
def _signs(keys: tuple[str, ...], kubelet: str, system: str, provider: str) -> frozenset[str]:
    return frozenset([*(f"node:{key}" for key in keys), f"kubelet:{kubelet}", f"os:{system}", f"provider:{provider}"])


def _declared(annotation: str | None) -> tuple[str, ...] | None:
    """Return the kube-proxy items of a node-args annotation. The other items may hold secrets."""
    try:
        words = [str(word) for word in json.loads(annotation or "")]
    except (ValueError, TypeError):
        return None
    return tuple(value for flag, value in pairwise(words) if flag == "--kube-proxy-arg")
