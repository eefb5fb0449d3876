"""A root shell on a node, through a short-lived privileged pod. Its input and output are in no object and no log."""

import threading

from kubectl_kproxy.cluster.helper_pod import HelperPod, NotStarted, unprivileged_container
from kubectl_kproxy.errors import ApiError, NoShell
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Node
from kubectl_kproxy.runtime import MOST_OUTPUT, TOO_MUCH_OUTPUT

_LIFETIME = 600
_ENTER = ["sh", "-c", "exec nsenter -t 1 -m -u -i -n -- /bin/sh"]


class PodShell:
    """Implements Shell. Each node's pod is made when it is first needed, and again when its time is nearly up."""

    def __init__(self, api: Api, namespace: str, image: str, seconds: float) -> None:
        self._api = api
        self._namespace = namespace
        self._image = image
        self._seconds = seconds
        # By node: the name of its pod, and when that ends.
        self._pods: dict[str, tuple[str, float]] = {}
        self._helpers: list[HelperPod] = []

    def run(self, node: Node, script: str, stop: threading.Event) -> tuple[str, str]:
        """Run the script in the node's own namespaces, and return its output and its complaints."""
        name, until = self._pods.get(node.name, ("", 0))
        if not name or self._api.runtime.now() + self._seconds > until:
            name = self._start(node, stop)
        path = paths.build("pods", self._namespace, name)
        try:
            ended = self._api.execute(
                f"{path}/exec", "shell", _ENTER, timeout=self._seconds, most=MOST_OUTPUT, text=script
            )
        except ApiError as error:
            if error.status in (400, 404):  # it is gone, or has ended
                self._pods.pop(node.name, None)
            raise
        return ("", f"the shell {TOO_MUCH_OUTPUT}") if ended.is_cut else (ended.output, ended.errors)

    def close(self) -> None:
        """Delete the pods."""
        self._api.runtime.each(HelperPod.close, self._helpers)

    def _start(self, node: Node, stop: threading.Event) -> str:
        until = self._api.runtime.now() + _LIFETIME
        # A node has to be restored also when the lock cannot be renewed.
        helper = HelperPod(self._api, self._namespace, node.name, _LIFETIME, needs_lock=False)
        self._helpers.append(helper)
        container = unprivileged_container("shell", self._image) | {
            "command": ["sleep", str(_LIFETIME)],
            "securityContext": {"privileged": True, "runAsUser": 0},
        }
        helper.create("pods", helper.manifest([container], {"hostPID": True}))
        try:
            helper.wait_until_running(2 * self._seconds, stop)
        except NotStarted as error:
            raise NoShell(f"the helper pod did not start: {error.message}", "check --probe-image") from None
        self._pods[node.name] = (helper.name, until)
        return helper.name
