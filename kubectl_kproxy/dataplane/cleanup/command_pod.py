"""Runs a few programs of an image in a node's network: one pod, with a container for each."""

import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

from kubectl_kproxy.cluster.helper_pod import HelperPod, sweep_cleanup_pods
from kubectl_kproxy.dataplane import programs
from kubectl_kproxy.dataplane.cleanup.old_rules import INPUT
from kubectl_kproxy.dataplane.programs import Command, Output
from kubectl_kproxy.dataplane.toolbox import NOT_STARTED
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.kube import access, paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Json, Pod, dig

SECONDS = 120
_PERMISSIONS = (("create", "pods"), ("delete", "pods"), ("get", "pods/log"))
_MAKE_ROOM = "the node is at its maxPods limit; move one pod to another node"
_WAITS_IN_VAIN = ("ErrImage", "ImagePull", "InvalidImage", "CreateContainerConfigError")


def missing_permission(api: Api, namespace: str) -> str:
    """Describe the first permission that we lack for running such pods, or return ""."""
    return access.missing(api, [(*permission, namespace, None) for permission in _PERMISSIONS])


@dataclass(frozen=True)
class CommandRunner:
    """Runs commands on one node, in privileged helper pods."""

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
        """Delete the pods that a killed run has left on this node."""
        sweep_cleanup_pods(self.api, self.namespace, self.node)

    def run(self, commands: Sequence[Command]) -> dict[str, Output]:
        """Run the commands all at once, and return their outputs by name. Raises KproxyError if the pod fails."""
        self._raise_if_stopped()
        with closing(self._make_helper()) as helper:
            # A pod that has ended stays, so a Job stands between it and its owner.
            helper.start_timer(round(2 * self.seconds))
            helper.create("pods", self._manifest(helper, commands))
            path = paths.build("pods", self.namespace, helper.name)
            return {each["name"]: self._output(path, each) for each in self._wait(helper, len(commands))}

    def dry_run(self, commands: Sequence[Command]) -> None:
        """Raise ApiError if the pod would not be admitted."""
        helper = self._make_helper()
        helper.dry_run(self._manifest(helper, commands))

    def _make_helper(self) -> HelperPod:
        helper = HelperPod(self.api, self.namespace, self.node, round(self.seconds), "cleanup")
        if self.owner:
            helper.belong_to(self.owner)
        return helper

    def _manifest(self, helper: HelperPod, commands: Sequence[Command]) -> Json:
        inputs = {command.name: command.input for command in commands if command.input}
        items = [{"path": key, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}} for key in inputs]
        volumes = [{"name": "input", "downwardAPI": {"items": items}}, *programs.kernel_volumes(self.like)]
        borrowed: Json = {key: self.like[key] for key in ("serviceAccountName", "imagePullSecrets") if key in self.like}
        pod = helper.manifest([self._container(command) for command in commands], {"volumes": volumes, **borrowed})
        return pod | {"metadata": {"annotations": inputs}}

    def _container(self, command: Command) -> Json:
        mounts: list[Json] = [
            {"name": "input", "mountPath": INPUT},
            *programs.KERNEL_MOUNTS,
            *programs.mounts_that_hide(command.hidden),
        ]
        return {
            "name": command.name,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": list(command.words),
            "env": [programs.RESTRICTED_PATH] if command.hidden else [],
            "securityContext": {"privileged": True},
            "volumeMounts": mounts,
        }

    def _wait(self, helper: HelperPod, count: int) -> list[Json]:
        """Return the status of each container, once all have ended."""
        for pod in helper.follow(self.seconds, self.stop):
            status = pod.get("status", {})
            containers: list[Json] = status.get("containerStatuses", [])
            if status.get("reason") or (status.get("phase") == "Failed" and not containers):
                hint = _MAKE_ROOM if status.get("reason") == "OutOfpods" else ""
                raise KproxyError(f"the helper pod failed: {status.get('message') or status.get('reason')}", hint)
            if sum(1 for each in containers if dig(each, "state", "terminated") or _lacks_program(each)) == count:
                return containers
            for waiting in (dig(each, "state", "waiting", default={}) for each in containers):
                if waiting.get("reason", "").startswith(_WAITS_IN_VAIN):
                    raise KproxyError(f"the helper pod cannot start: {waiting.get('message') or waiting['reason']}")
        self._raise_if_stopped()
        raise KproxyError(f"the helper pod did not finish within {self.seconds:.0f}s")

    def _raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise KproxyError("interrupted")

    def _output(self, path: str, status: Json) -> Output:
        if _lacks_program(status):
            return Output(None, status["state"]["waiting"]["message"])
        ended = status["state"]["terminated"]
        if ended.get("reason") in ("StartError", "ContainerCannotRun"):
            return Output(None, ended.get("message", ""))
        log = self.api.raw(f"{path}/log", timeout=self.seconds, container=status["name"])
        return Output(ended["exitCode"], log.decode(errors="replace"))


def _lacks_program(status: Json) -> bool:
    """Return whether a container waits for a program that its image lacks, which is how CRI-O reports that."""
    waiting = dig(status, "state", "waiting", default={})
    return waiting.get("reason") == "CreateContainerError" and bool(NOT_STARTED.search(waiting.get("message", "")))
