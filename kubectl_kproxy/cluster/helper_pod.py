"""The one kind of pod that the plugin makes for its own work: short-lived, on a chosen node, and removed afterwards."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

from kubectl_kproxy.cluster import objects
from kubectl_kproxy.errors import ApiError, KproxyError, Refused
from kubectl_kproxy.kube import access, paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import MANAGER, PROBE_LABEL, Json, Pod

# What keeps kube-proxy's own image running, and does nothing.
IDLE = ("kube-proxy", "--config=/dev/stdin")

_MANAGED = {"app.kubernetes.io/managed-by": MANAGER}
_CLEANUP_LABELS = _MANAGED | {"app.kubernetes.io/component": "cleanup"}
_MAKER = "kubectl-kproxy/maker"
_LIFETIME = "kubectl-kproxy/lifetime"
# In the order in which a sweep removes them.
_RESOURCES = ("endpointslices", "pods", "services", "jobs")
_START_SECONDS = 60
_POLL_SECONDS = 0.3


class HelperPod:
    """A pod on one node, and the objects that are made with it. The kubelet ends it after `lifetime` seconds.

    Without `needs_lock`, it is made also when the lock is lost, and each object is tried only once.
    """

    def __init__(
        self,
        api: Api,
        namespace: str,
        node: str,
        lifetime: int,
        purpose: Literal["probe", "cleanup", "prewarm"] = "probe",
        *,
        needs_lock: bool = True,
    ) -> None:
        self._needs_lock = needs_lock
        self._api = api
        self.namespace = namespace
        self._node = node
        self._lifetime = lifetime
        self.name = f"kproxy-{purpose}-{api.runtime.unique()}"
        self._labels = _MANAGED | {PROBE_LABEL: self.name} if purpose == "probe" else _CLEANUP_LABELS
        self._owners: list[Json] = []
        # Each as its resource and its name.
        self._made: list[tuple[str, str]] = []

    def belong_to(self, pod: Pod) -> None:
        """Let the cluster delete what is made from now on when this pod goes."""
        self._owners = [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}]

    def start_timer(self, seconds: int) -> None:
        """Let the cluster delete what is made from now on after this long, if we may create a Job.

        The Job runs no pod. At its deadline it deletes itself, and with that all that it owns.
        """
        template = {"spec": {"restartPolicy": "Never", "containers": [unprivileged_container("none", "none")]}}
        spec = {"parallelism": 0, "activeDeadlineSeconds": seconds, "ttlSecondsAfterFinished": 0, "template": template}
        with suppress(ApiError):
            uid = self.create("jobs", {"spec": spec})["metadata"]["uid"]
            self._owners = [{"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": uid}]

    def manifest(self, containers: Sequence[Json], more: Mapping[str, object] | None = None) -> Json:
        """Return the pod with these containers, and with `more` in its spec."""
        spec = {
            "nodeName": self._node,
            "hostNetwork": True,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": self._lifetime,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "dnsPolicy": "Default",
            "tolerations": [{"operator": "Exists"}],
            "containers": list(containers),
        }
        return {"spec": {**spec, **(more or {})}}

    def create(self, resource: str, body: Json, suffix: str = "") -> Json:
        """Create the pod, or an object that goes with it."""
        body = self._with_metadata(body, suffix)
        path = paths.build(resource, self.namespace)
        self._made.append((resource, body["metadata"]["name"]))  # first: a write that fails may have gone through
        if self._needs_lock:
            return self._api.create(path, body)
        return self._api.write("POST", path, body, gated=False, once=True)

    def dry_run(self, pod: Json) -> None:
        """Raise ApiError if the pod would not be admitted."""
        self._api.write(
            "POST", paths.build("pods", self.namespace), self._with_metadata(pod), dry_run=True, gated=False
        )

    def list_pods(self) -> list[Json]:
        """Return the pods of this probe as they are now."""
        found = self._api.get(paths.build("pods", self.namespace), labelSelector=f"{PROBE_LABEL}={self.name}")
        return list(found.get("items") or [])

    def follow(self, seconds: float, stop: threading.Event, pause: float = _POLL_SECONDS) -> Iterator[Json]:
        """Yield the pod as it is now, again and again, until the time is up or `stop` is set."""
        for _ in self._api.runtime.poll(seconds, pause, stop):
            # Everyone who may use the plugin may list pods, and not all may get one.
            found = self._api.get(paths.build("pods", self.namespace), fieldSelector=f"metadata.name={self.name}")
            if not found.get("items"):
                raise ApiError(404, f"the pod {self.name} was deleted")
            yield found["items"][0]

    def wait_until_running(self, seconds: float, stop: threading.Event) -> Pod:
        """Return the pod once its first container runs. Raises NotStarted if that fails or takes too long."""
        why = ""
        for item in self.follow(seconds, stop):
            pod = objects.pod(item, item["spec"]["containers"][0]["name"])
            if pod.state == "running":
                return pod
            why = pod.message
            if pod.broken:
                break
        raise NotStarted(why or "timed out")

    def end_pod(self, seconds: float, stop: threading.Event) -> None:
        """Delete the pod gracefully, and wait until its processes have ended."""
        path = paths.build("pods", self.namespace, self.name)
        with suppress(ApiError):  # it was never made, or is gone
            self._api.write("DELETE", path, {}, gated=False)
            for _ in self.follow(seconds, stop, _POLL_SECONDS / 3):
                pass

    def remove(self, resource: str, name: str) -> None:
        """Delete one of the objects now."""
        _delete(self._api, resource, self.namespace, name)
        self._made.remove((resource, name))

    def close(self) -> None:
        """Delete all the objects. What cannot be deleted now goes with the timer, or in a later run's sweep."""

        def remove(item: tuple[str, str]) -> None:
            with suppress(KproxyError):
                self.remove(*item)

        self._api.runtime.each(remove, list(self._made))

    def _with_metadata(self, body: Json, suffix: str = "") -> Json:
        own = body.get("metadata", {})
        # These tell a later run whether the object is still in use.
        annotations = {_MAKER: json.dumps(self._api.runtime.process()), _LIFETIME: str(self._lifetime)}
        metadata: Json = {
            "name": f"{self.name}-{suffix}" if suffix else self.name,
            "labels": self._labels | own.get("labels", {}),
            "annotations": annotations | own.get("annotations", {}),
        }
        if self._owners:
            metadata["ownerReferences"] = self._owners
        return body | {"metadata": metadata}


class NotStarted(KproxyError):
    """A helper pod's container does not run. The message says why."""


def unprivileged_container(name: str, image: str) -> Json:
    """Return a container that runs as nobody, with no capabilities."""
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


@contextmanager
def idle_pod(
    api: Api, namespace: str, node: str, image: str, stop: threading.Event, command: Sequence[str] = ()
) -> Iterator[Pod]:
    """Run an unprivileged pod in a node's network, for a port-forward to arrive at. Raises Refused if it fails."""
    if not access.may(api, "delete", "pods", namespace):
        raise Refused(f"no probe pod was started: no permission to delete pods in {namespace}")
    helper = HelperPod(api, namespace, node, 2 * _START_SECONDS)
    try:
        helper.create("pods", helper.manifest([unprivileged_container("probe", image) | {"command": list(command)}]))
        yield helper.wait_until_running(_START_SECONDS, stop)
    except NotStarted as error:
        raise Refused(f"the probe pod did not start: {error.message}") from None
    finally:
        try:
            helper.remove("pods", helper.name)
        except ApiError as error:
            raise Refused(f"the probe pod {namespace}/{helper.name} could not be removed: {error.message}") from None


def sweep_abandoned(api: Api, namespace: str) -> None:
    """Delete the probe objects that killed runs have left. Another operator's probe that is under way stays."""

    def list_metadata(resource: str) -> list[Json]:
        return _list_metadata(api, resource, namespace, labelSelector=PROBE_LABEL)

    with suppress(KproxyError):
        for resource, found in zip(_RESOURCES, api.runtime.each(list_metadata, _RESOURCES), strict=True):
            for metadata in found:
                if _is_abandoned(api, metadata):
                    _delete(api, resource, namespace, metadata["name"])


def sweep_cleanup_pods(api: Api, namespace: str, node: str, sparing: str = "") -> None:
    """Delete the pods that change a node's rules. Only the holder of the lock can know that none is a live run's."""
    with suppress(KproxyError):
        for pod in list_cleanup_pods(api, namespace, fieldSelector=f"spec.nodeName={node}"):
            if pod["metadata"]["name"] != sparing:
                _delete(api, "pods", namespace, pod["metadata"]["name"])


def list_cleanup_pods(api: Api, namespace: str, **query: Any) -> list[Json]:
    """Return the pods that change nodes' rules, or none if they cannot be listed."""
    selector = ",".join(f"{name}={value}" for name, value in _CLEANUP_LABELS.items())
    with suppress(KproxyError):
        found = api.listing(paths.build("pods", namespace), dict, once=True, labelSelector=selector, **query)
        return list(found.items.values())
    return []


def _list_metadata(api: Api, resource: str, namespace: str, **query: Any) -> list[Json]:
    with suppress(ApiError):
        return list(
            api.listing(paths.build(resource, namespace), lambda item: item["metadata"], **query).items.values()
        )
    return []


def _delete(api: Api, resource: str, namespace: str, name: str) -> None:
    options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
    try:
        api.write("DELETE", paths.build(resource, namespace, name), options, gated=False)
    except ApiError as error:
        if error.status != 404:
            raise


def _is_abandoned(api: Api, metadata: Json) -> bool:
    try:
        maker = json.loads(metadata["annotations"][_MAKER])
        lifetime = int(metadata["annotations"][_LIFETIME])
        is_local = maker["machine"] and maker["machine"] == api.runtime.process()["machine"]
        if is_local and api.runtime.has_ended(maker["pid"]):
            return True
    except (KeyError, TypeError, ValueError):
        return False  # not made by us
    return api.server_time > objects.timestamp(metadata["creationTimestamp"]) + lifetime
