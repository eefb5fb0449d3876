"""Short-lived, unprivileged pods on a chosen node: to be port-forwarded to, or for the kubelet to dial from."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from kubectl_kproxy.cluster import access, objects, paths
from kubectl_kproxy.cluster.api import Api
from kubectl_kproxy.errors import ApiError, Refused
from kubectl_kproxy.model import MANAGER, Json, Pod

# Its value is shared by the objects of one probe of one node.
LABEL = "kubectl-kproxy/probe"
_MAKER = "kubectl-kproxy/maker"
_LIFETIME = "kubectl-kproxy/lifetime"
# In the order in which they are removed.
RESOURCES = ("endpointslices", "pods", "services", "jobs")
_START_SECONDS = 60
# What keeps kube-proxy's own image running, and does nothing.
IDLE = ("kube-proxy", "--config=/dev/stdin")


@contextmanager
def on(
    api: Api, namespace: str, node: str, image: str, stop: threading.Event, command: Sequence[str] = ()
) -> Iterator[Pod]:
    if not access.may(api, "delete", "pods", namespace):
        raise Refused(f"no probe pod was started, because you may not delete pods in {namespace}")
    own = metadata(api, 2 * _START_SECONDS)
    body = {
        "metadata": own,
        "spec": spec(node, [container("probe", image) | {"command": list(command)}], 2 * _START_SECONDS),
    }
    try:
        pod = objects.pod(api.create(paths.of("pods", namespace), body), "probe")
        deadline = api.runtime.now() + _START_SECONDS
        while pod.state != "running":
            if pod.broken or api.runtime.now() > deadline or stop.is_set():
                raise Refused(f"the probe pod did not start: {pod.message or 'it took too long'}")
            api.runtime.sleep(0.3)
            pod = objects.pod(api.get(paths.of("pods", namespace, pod.name)), "probe")
        yield pod
    finally:
        try:
            remove(api, "pods", namespace, own["name"])
        except ApiError as error:
            raise Refused(f"the probe pod {namespace}/{own['name']} could not be removed: {error.message}") from None


def pull(api: Api, namespace: str, node: str, image: str, stop: threading.Event) -> None:
    """Raises Refused unless the node has the image afterwards."""
    with on(api, namespace, node, image, stop):
        pass


def metadata(api: Api, lifetime: int) -> Json:
    """A new name, and what tells a later run whether the object is still in use."""
    name = f"kproxy-probe-{api.runtime.unique()}"
    return {
        "name": name,
        "labels": {"app.kubernetes.io/managed-by": MANAGER, LABEL: name},
        "annotations": {_MAKER: json.dumps(api.runtime.process()), _LIFETIME: str(lifetime)},
    }


def container(name: str, image: str) -> Json:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "stdin": True,  # keeps a shell alive, and a kube-proxy that reads its config from there
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65534,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def spec(node: str, containers: Sequence[Json], lifetime: int) -> Json:
    return {
        "nodeName": node,
        "hostNetwork": True,
        "restartPolicy": "Never",
        "activeDeadlineSeconds": lifetime,  # ends it even if we are killed
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "dnsPolicy": "Default",
        "tolerations": [{"operator": "Exists"}],
        "containers": list(containers),
    }


def start_timer(api: Api, namespace: str, own: Json, lifetime: int) -> Json:
    """If we may, make a Job that runs no pod. At its deadline it deletes itself, and what has the returned metadata."""
    template = {"spec": {"restartPolicy": "Never", "containers": [container("none", "none")]}}
    job = {"parallelism": 0, "activeDeadlineSeconds": lifetime, "ttlSecondsAfterFinished": 0, "template": template}
    try:
        uid = api.create(paths.of("jobs", namespace), {"metadata": own, "spec": job})["metadata"]["uid"]
    except ApiError:
        return {}
    return {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": own["name"], "uid": uid}]}


def remove(api: Api, resource: str, namespace: str, name: str) -> None:
    options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
    try:
        api.write("DELETE", paths.of(resource, namespace, name), options, gated=False)
    except ApiError as error:
        if error.status != 404:
            raise


def sweep(api: Api, namespace: str) -> None:
    """Remove what killed runs left. Another operator's probe that is under way stays."""

    def listing(resource: str) -> list[Json]:
        with suppress(ApiError):
            found = api.listing(paths.of(resource, namespace), lambda item: item["metadata"], labelSelector=LABEL)
            return list(found.items.values())
        return []

    for resource, found in zip(RESOURCES, api.runtime.each(listing, RESOURCES), strict=True):
        for each in found:
            if _is_abandoned(api, each):
                remove(api, resource, namespace, each["name"])


def _is_abandoned(api: Api, found: Json) -> bool:
    try:
        maker, lifetime = json.loads(found["annotations"][_MAKER]), int(found["annotations"][_LIFETIME])
        is_local = maker["machine"] and maker["machine"] == api.runtime.process()["machine"]
        if is_local and api.runtime.has_ended(maker["pid"]):
            return True
    except (KeyError, TypeError, ValueError):
        return False  # not made by us
    return api.server_time > objects.timestamp(found["creationTimestamp"]) + lifetime
