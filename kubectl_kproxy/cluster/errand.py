"""Running a few programs of an image in a node's network: one pod, with a container for each."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from kubectl_kproxy.cluster import access, paths, probe_pod
from kubectl_kproxy.cluster.api import Api
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.model import MANAGER, Json, Pod, dig
from kubectl_kproxy.plan.old_rules import INPUT, Command, Output

LABELS = {"app.kubernetes.io/managed-by": MANAGER, "app.kubernetes.io/component": "cleanup"}
SECONDS = 120
_RIGHTS = (("create", "pods"), ("get", "pods"), ("delete", "pods"), ("get", "pods/log"))
# Where the images keep their tools. A command with hidden programs finds nothing but these.
_TOOL_FOLDERS = ("/usr/sbin", "/sbin")
_WAITS_IN_VAIN = ("ErrImage", "ImagePull", "InvalidImage", "CreateContainerConfigError")


def missing_right(api: Api, namespace: str) -> str:
    return access.missing(api, [(*right, namespace, None) for right in _RIGHTS])


@dataclass(frozen=True)
class Errands:
    api: Api
    namespace: str
    node: str
    image: str
    stop: threading.Event
    # For each pod. The kubelet ends it then, even if we were killed.
    seconds: float = SECONDS
    # kube-proxy's own pod spec, for the account and the secrets that let its image be pulled and run.
    like: Json = field(default_factory=dict)
    # The pod whose mode is kept. When it goes ours do too, so that none runs late, under another mode.
    owner: Pod | None = None

    def sweep(self) -> None:
        """Delete what a killed run left on this node. Only the holder of the lock can know that it is no live one's."""
        selector = ",".join(f"{name}={value}" for name, value in LABELS.items())
        query = {"labelSelector": selector, "fieldSelector": f"spec.nodeName={self.node}"}
        with suppress(KproxyError):
            for pod in self.api.get(paths.of("pods", self.namespace), once=True, **query).get("items") or []:
                self._delete("pods", pod["metadata"]["name"])

    def run(self, commands: Sequence[Command]) -> dict[str, Output]:
        """All at once. Raises KproxyError if the pod is refused, or does not end."""
        self._raise_if_stopped()
        pod = self._manifest(commands)
        name = pod["metadata"]["name"]
        path = paths.of("pods", self.namespace, name)
        try:
            # A pod that has ended stays, so a Job stands between it and its owner.
            own = {key: value for key, value in pod["metadata"].items() if key != "annotations"}
            pod["metadata"] |= probe_pod.start_timer(self.api, self.namespace, own, round(2 * self.seconds))
            self.api.create(paths.of("pods", self.namespace), pod)
            ended = self._wait(path, len(commands))
            return {each["name"]: self._output(path, each) for each in ended}
        finally:
            self._delete("pods", name)
            self._delete("jobs", name)

    def rehearse(self, commands: Sequence[Command]) -> None:
        """Raises ApiError if the pod would not be admitted."""
        self.api.write("POST", paths.of("pods", self.namespace), self._manifest(commands), dry_run=True, gated=False)

    def _manifest(self, commands: Sequence[Command]) -> Json:
        name = f"kproxy-cleanup-{self.api.runtime.unique()}"
        inputs = {command.name: command.input for command in commands if command.input}
        items = [{"path": key, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}} for key in inputs]
        metadata: Json = {"name": name, "labels": LABELS, "annotations": inputs}
        if self.owner:
            owner = {"apiVersion": "v1", "kind": "Pod", "name": self.owner.name, "uid": self.owner.uid}
            metadata["ownerReferences"] = [owner]
        spec = {
            "nodeName": self.node,
            "hostNetwork": True,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": round(self.seconds),
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "tolerations": [{"operator": "Exists"}],
            "containers": [self._container(command) for command in commands],
            "volumes": [
                {"name": "input", "downwardAPI": {"items": items}},
                {"name": "lock", "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"}},
                {"name": "modules", "hostPath": {"path": self._modules}},
                {"name": "nothing", "hostPath": {"path": "/dev/null"}},
            ],
        } | {key: self.like[key] for key in ("serviceAccountName", "imagePullSecrets") if key in self.like}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    @property
    def _modules(self) -> str:
        """Some systems keep them elsewhere, which kube-proxy's own volume then says."""
        folders = [dig(volume, "hostPath", "path", default="") for volume in self.like.get("volumes", [])]
        return next((str(each) for each in folders if each.rstrip("/").endswith("/modules")), "/lib/modules")

    def _container(self, command: Command) -> Json:
        mounts: list[Json] = [
            {"name": "input", "mountPath": INPUT},
            {"name": "lock", "mountPath": "/run/xtables.lock"},
            {"name": "modules", "mountPath": "/lib/modules", "readOnly": True},
            *({"name": "nothing", "mountPath": f"{at}/{name}"} for name in command.hidden for at in _TOOL_FOLDERS),
        ]
        path = [{"name": "PATH", "value": ":".join((*_TOOL_FOLDERS, "/usr/local/bin"))}]
        return {
            "name": command.name,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": list(command.words),
            "env": path if command.hidden else [],
            "securityContext": {"privileged": True},
            "volumeMounts": mounts,
        }

    def _wait(self, path: str, count: int) -> list[Json]:
        runtime = self.api.runtime
        deadline = runtime.now() + self.seconds
        while True:
            status = self.api.get(path).get("status", {})
            containers: list[Json] = status.get("containerStatuses", [])
            if status.get("reason") or (status.get("phase") == "Failed" and not containers):
                raise KproxyError(f"its pod failed: {status.get('message') or status.get('reason')}")
            if sum(bool(dig(each, "state", "terminated")) for each in containers) == count:
                return containers
            for waiting in (dig(each, "state", "waiting", default={}) for each in containers):
                if waiting.get("reason", "").startswith(_WAITS_IN_VAIN):
                    raise KproxyError(f"its pod cannot start: {waiting.get('message') or waiting['reason']}")
            self._raise_if_stopped()
            if runtime.now() > deadline:
                raise KproxyError(f"its pod did not end within {self.seconds:.0f}s")
            runtime.sleep(0.3)

    def _raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise KproxyError("it was interrupted")

    def _output(self, path: str, status: Json) -> Output:
        ended = status["state"]["terminated"]
        if ended.get("reason") in ("StartError", "ContainerCannotRun"):
            return Output(None, ended.get("message", ""))
        log = self.api.raw(f"{path}/log", timeout=self.seconds, container=status["name"])
        return Output(ended["exitCode"], log.decode(errors="replace"))

    def _delete(self, resource: str, name: str) -> None:
        """What cannot be deleted now goes at the Job's deadline."""
        with suppress(KproxyError):
            probe_pod.remove(self.api, resource, self.namespace, name)
